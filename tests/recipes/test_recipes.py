"""The recipes run for a few steps through the commands, and the device code loads the result."""

import shutil

import numpy as np
import pytest

from sottovoce.errors import SottovoceError
from sottovoce.inference.bundle import Bundle
from sottovoce.speakers.parameters import PARAMETERS_PATH
from sottovoce.updates.bundle_check import run_self_test
from sottovoce_lab.commands.training import BUNDLE_RECIPES, train
from sottovoce_lab.export.bundles import open_or_copy_bundle, write_model
from sottovoce_lab.train import emotion_data
from sottovoce_lab.train.checkpoints import load_checkpoint
from sottovoce_lab.train.embedder import Embedder
from support import MAN, get_demo_slots, parse_json_lines, run_sottovoce, write_audio

SCALE_OPTIONS = "--scale", "0.001"


def test_train_all_covers_every_recipe_and_every_built_in_model():
    assert set(train.commands) == {*BUNDLE_RECIPES, "gate", "all", "emotion"}  # a study's own model is in tests/lab/
    assert {name for names in BUNDLE_RECIPES.values() for name in names} == set(Bundle().models)


def test_train_all_writes_a_bundle_that_the_device_runs(corpora, create_options, tmp_path):
    command = "lab", "train", "all", corpora, "--out", tmp_path / "bundle", "--scale", "0.0001"
    run_sottovoce(*command, timeout=3000)
    assert "Training" not in run_sottovoce(*command).stderr
    bundle = Bundle(tmp_path / "bundle")
    for name in bundle.models:
        model, built_in = bundle.read_model(name), Bundle().read_model(name)
        assert model != built_in and len(run_self_test(model)) == len(run_self_test(built_in)), name
        assert np.isfinite(run_self_test(model)).all(), name
    assert (bundle.directory / PARAMETERS_PATH.name).read_bytes() != PARAMETERS_PATH.read_bytes()
    (talker := Embedder(len((state := load_checkpoint(bundle, "talker"))["centres"]))).load_state_dict(state)
    assert run_self_test(talker.export()) == pytest.approx(
        run_self_test(bundle.read_model("talker")), rel=0.05, abs=0.1
    )
    options = create_options(f'[analysis]\nmodels = "{bundle.directory}"')
    audio_path = write_audio(tmp_path / "alf.wav", get_demo_slots(MAN[0]))
    for arguments in (["process"], ["emotion"], ["digits", "--language", "en"], ["disguise", "--out", "disguised"]):
        run_sottovoce(*arguments, audio_path, *options, cwd=tmp_path)


def test_train_all_names_the_missing_corpora_before_it_trains(tmp_path):
    result = run_sottovoce("lab", "train", "all", tmp_path, "--out", tmp_path / "bundle", check=False)
    assert "no index.csv for accents, an4, " in result.stderr
    assert not (tmp_path / "bundle").exists()


def test_heads_of_another_encoder_are_rejected(create_options, tmp_path):
    open_or_copy_bundle(tmp_path / "bundle", "")
    write_model(tmp_path / "bundle", "encoder", Bundle().read_model("encoder") + b"\0", uses_encoder=False)
    bundle_options = create_options(f'[analysis]\nmodels = "{tmp_path / "bundle"}"')
    result = run_sottovoce(
        "emotion", write_audio(tmp_path / "alf.wav", get_demo_slots(MAN[0])), *bundle_options, check=False
    )
    assert result.returncode == 1 and "trained on another encoder" in result.stderr


def test_emotion_evaluation_covers_every_corpus(corpora):
    command = "lab", "evaluate", "emotion", corpora, "--json", *SCALE_OPTIONS
    records = parse_json_lines(run_sottovoce(*command, timeout=1200))
    experiments = {record["experiment"] for record in records}
    assert {"plain speech", "crema-d", "drift: fan", "emodb, 5 folds", "ravdess left out"} <= experiments
    assert all(0 <= record["uar"] <= 100 for record in records if "uar" in record)


@pytest.mark.parametrize(
    ("corpus", "old", "new", "message"),
    [
        ("an4", ",dev,", ",validation,", "the split 'validation' is none of train, dev, test"),
        ("accents", ",dev,", ",test,", "no clips in the split dev"),
        ("nemo", "neutral", "fear", "the speaker 0 has no neutral clip"),
    ],
)
def test_invalid_corpus_is_rejected_before_encoding(corpus, old, new, message, corpora, tmp_path):
    index_path = shutil.copytree(corpora, tmp_path / "corpora") / corpus / "index.csv"
    index_path.write_text(index_path.read_text().replace(old, new))
    with pytest.raises(SottovoceError, match=message):
        emotion_data.load_examples(tmp_path / "corpora", b"no encoder", 0)
