import numpy as np
import pytest

from sottovoce.inference.network import Network
from sottovoce_lab.export.tflite_builder import Graph


@pytest.mark.parametrize("length", [1, 7, 300])
def test_exported_graph_takes_any_length(length):
    random = np.random.default_rng(0)
    weights, bias, rows = random.normal(size=(5, 8, 3)), random.normal(size=5), random.normal(size=(length, 8))
    graph = Graph(8)
    network = Network(graph.serialise(graph.conv1d(graph.layer_norm(graph.input), weights, bias, dilation=2)))
    padded = np.pad((rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True), [(2, 2), (0, 0)])
    expected = sum(padded[2 * tap :][:length] @ weights[..., tap].T for tap in range(3)) + bias
    np.testing.assert_allclose(network(rows), expected, atol=0.2)
