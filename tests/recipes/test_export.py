"""Each network's LiteRT export matches its torch original."""

import numpy as np
import pytest
import torch

from sottovoce.audio.spectrum import MEL_BAND_COUNT, compute_log_mel
from sottovoce.errors import NotFoundError
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Network
from sottovoce_lab.export.bundles import open_or_copy_bundle, write_model
from sottovoce_lab.export.tflite_builder import Graph
from sottovoce_lab.train import embedder, emotion_network, encoder, speech
from sottovoce_lab.train.checkpoints import load_checkpoint, save_checkpoint
from sottovoce_lab.train.head import Head
from support import MAN, get_demo_slots


@pytest.fixture(autouse=True)
def seed_and_disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(params=[9, 150])
def row_count(request):
    """The exported networks take any number of rows."""
    return request.param


def randomise_batch_norm(network):
    """A newly initialised batch norm is the identity, which would hide an error in its export."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            for values in (layer.running_var, layer.weight):
                if values is not None:
                    values.uniform_(0.5, 2)
            for values in (layer.running_mean, layer.bias):
                if values is not None:
                    values.normal_(0, 0.3)
    return network.eval()


def run_model(model, rows):
    return Network(model)(rows.numpy())


@pytest.fixture(params=["float32", "int8"])
def assert_close(request, monkeypatch):
    """In float32 the outputs must be equal. In int8, as shipped, quantisation may change them by a few per cent."""
    if request.param == "float32":
        monkeypatch.setattr(Graph, "_add_quantised_weights", Graph._add_constant)

    def check(exported, original, int8_tolerance=0.04):
        original, tolerance = np.asarray(original), int8_tolerance if request.param == "int8" else 0.003
        assert exported.shape == original.shape
        assert np.linalg.norm(exported - original) < tolerance * np.linalg.norm(original)

    return check


def test_head(row_count, assert_close):
    """The speech verifier, the timing model and the digit recogniser are each one Head."""
    head, rows = randomise_batch_norm(Head(96, 48, [1, 2, 8], 5)), torch.randn(row_count, 96)
    scale, shift = np.linspace(0.5, 3, 5), np.linspace(-1, 1, 5)
    assert_close(run_model(head.export(scale, shift), rows), head(rows[None])[0].numpy() * scale + shift)


def test_spotter(row_count, assert_close):
    spotter, rows = randomise_batch_norm(speech.Spotter(4)), torch.randn(row_count, 3 * MEL_BAND_COUNT)
    assert_close(run_model(spotter.export(), rows), spotter(rows[None])[0])


def test_encoder(assert_close):
    network, mels = encoder.Encoder().eval(), torch.from_numpy(compute_log_mel(get_demo_slots(MAN[0])))
    frames = network(mels[None])[0]
    network.mean, network.deviation = frames.mean(0), frames.std(0)
    assert_close(run_model(network.export(), mels), network(mels[None])[0], int8_tolerance=0.12)


def test_built_in_encoder_has_a_checkpoint_with_its_weights():
    mels = torch.from_numpy(compute_log_mel(get_demo_slots(MAN[0])))
    exported, built_in = encoder.load_frozen_encoder(Bundle()).export(), Bundle().read_model("encoder")
    assert np.array_equal(run_model(exported, mels), run_model(built_in, mels))


def test_checkpoint_of_another_version_of_the_model_is_not_loaded(tmp_path):
    bundle = open_or_copy_bundle(tmp_path, "")
    save_checkpoint(bundle, "timing", head := Head(512, 48, [1], 2))
    for key, values in load_checkpoint(bundle, "timing").items():
        assert torch.allclose(values, head.state_dict()[key], atol=1e-3), key
    write_model(tmp_path, "timing", head.export())
    with pytest.raises(NotFoundError, match=r"timing-\w{12}\.pt: no such checkpoint"):
        load_checkpoint(Bundle(tmp_path), "timing")


def test_emotion_network(row_count, assert_close):
    network, columns = randomise_batch_norm(emotion_network.Network()), emotion_network.INPUT_WIDTH
    baseline_offset, steps = torch.randn(1, columns), torch.randn(row_count, columns)
    graph = Graph(columns)
    model = graph.serialise(network.build(graph, graph.slice_rows(graph.input, 1), graph.slice_rows(graph.input, 0, 1)))
    original = network((steps - emotion_network.BASELINE_SHARE * baseline_offset)[None])
    assert_close(run_model(model, torch.cat([baseline_offset, steps])), original)


def test_speaker_and_talker(row_count, assert_close):
    """The exported model's rows sum to the embedding, up to a scale factor."""
    network, rows = randomise_batch_norm(embedder.Embedder(3)), torch.randn(row_count, 4 * MEL_BAND_COUNT)
    summed, original = run_model(network.export(), rows).sum(axis=0), network(rows[None], 1)[0]
    assert_close(summed / np.linalg.norm(summed), original / original.norm())
