"""Bundles of earlier releases, built here from the built-in one. tests/releases has one that 0.2.0 really wrote."""

import json
import shutil

import msgspec
import numpy as np
import pytest

from sottovoce.analysis.emotion import EmotionModel
from sottovoce.errors import ModelError
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY, MANIFEST_NAME, Bundle, Evaluation
from sottovoce.inference.network import Network
from sottovoce.storage.bundles import load_bundle
from sottovoce_lab.export import bundles
from sottovoce_lab.export.tflite_builder import build_linear_model

CARD = """# emotion {version}

- **Answers:** neutral 70 %, uncertain 30 %.
- **UAR, leaving whole homes out:** 59.9 % (95 % interval over homes: 50.1 to 70.0).
- **UAR of the models that the boxes ran, on the same clips:** not comparable, since they have other labels.
"""


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(BUILT_IN_DIRECTORY, tmp_path / "bundle")


def create_linear_model(weights, bias):
    return build_linear_model(np.zeros(weights.shape[1]), np.ones(weights.shape[1]), weights, np.float32(bias))


def remove_models(directory, *names):
    manifest = json.loads((directory / MANIFEST_NAME).read_text())
    for name in names:
        del manifest["models"][name]
        (directory / f"{name}.tflite").unlink()
    (directory / MANIFEST_NAME).write_text(json.dumps(manifest))


def write_linear_emotion_model(directory):
    """Its two logits are the means of the first two columns."""
    settings = {"labels": ["neutral", "sadness"], "threshold": 0.6, "hears": "original"}
    model = create_linear_model(np.eye(2, 8), [0, 0])
    bundles.write_model(directory, "emotion", model, settings | {"adaptation": 1, "calm": [1, 0]})


def test_current_bundle_is_unchanged(directory):
    assert load_bundle(directory) == Bundle(directory)


def test_missing_models_are_borrowed_and_a_single_speaker_network_is_replaced(directory):
    remove_models(directory, "timing", "talker", "whitening")
    bundles.write_model(directory, "speaker", b"a network of 0.2.0", uses_encoder=False)
    bundle = load_bundle(directory)
    for name in ("timing", "talker", "whitening", "speaker"):
        assert bundle.read_model(name) == Bundle().read_model(name)


def test_model_for_another_encoder_is_not_borrowed(directory):
    remove_models(directory, "timing")
    bundles.write_model(directory, "encoder", b"a study's own encoder", uses_encoder=False)
    assert "timing" not in load_bundle(directory).models


@pytest.mark.parametrize(("name", "width", "zero_columns"), [("revoice", 130, [65, 130]), ("expression", 7, [7, 7])])
def test_narrow_disguise_outputs_are_padded_with_zeros(directory, name, width, zero_columns):
    random = np.random.default_rng(0)
    model = create_linear_model(random.normal(size=(width, 16)), random.normal(size=width))
    bundles.write_model(directory, name, model)
    rows, bundle = random.normal(size=(11, 16)), load_bundle(directory)
    expected = np.insert(Network(model)(rows), zero_columns, 0, axis=1)
    np.testing.assert_array_equal(Network(bundle.get_model_source(name))(rows), expected)
    assert bundle.get_versions("revoice") == Bundle(directory).get_versions("revoice")


def test_linear_emotion_model_removes_a_residents_bias_but_shows_a_later_change_in_full(directory):
    write_linear_emotion_model(directory)
    model = EmotionModel.from_bundle(load_bundle(directory), "revoice")
    sad_baseline = np.eye(8, dtype="float32")[1]

    def predict(sadness_logit, baseline):
        return model.predict_from_frames(np.tile(np.float32([0, sadness_logit, 0, 0]), (9, 1)), baseline)

    def compute_neutral_log_odds(*arguments):
        return np.log(np.divide(*predict(*arguments).scores.values()))

    assert compute_neutral_log_odds(1, None) == pytest.approx(-1, abs=0.05)
    assert compute_neutral_log_odds(1, sad_baseline) == pytest.approx(1, abs=0.05)
    assert compute_neutral_log_odds(3, sad_baseline) == pytest.approx(-1, abs=0.05)
    assert (predict(0.1, None).label, predict(3, None).arousal) == ("uncertain", None)


def test_converted_bundle_survives_a_message_and_a_copy(directory, tmp_path):
    write_linear_emotion_model(directory)
    remove_models(directory, "timing")
    bundle = load_bundle(directory)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(bundle), type=Bundle) == bundle
    copy = bundles.open_or_copy_bundle(tmp_path / "copy", str(directory))
    assert load_bundle(copy.directory) == copy
    assert copy.models == bundle.models
    assert all(copy.read_model(name) == bundle.read_model(name) for name in bundle.models)


def test_figures_are_imported_only_from_the_models_own_card(directory):
    (directory / "emotion.md").write_text(CARD.format(version="another"))
    assert load_bundle(directory).models["emotion"].evaluation is None
    (directory / "emotion.md").write_text(CARD.format(version=Bundle().models["emotion"].version))
    expected = Evaluation(59.9, None, {"neutral": 70, "uncertain": 30})
    assert load_bundle(directory).models["emotion"].evaluation == expected


def test_malformed_model_is_refused_by_name(directory):
    bundles.write_model(directory, "expression", b"not a LiteRT file")
    with pytest.raises(ModelError, match="the expression model is malformed"):
        load_bundle(directory)
