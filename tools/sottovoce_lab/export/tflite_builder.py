"""Writes small networks as LiteRT files with int8 weights and a time axis of any length.

A converter would fix the input's length and need torch. With this module, a study exports its emotion model with numpy
alone.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from sottovoce.inference.graph import Array, GraphBuilder, Tensor

__all__ = ["MAX_Z_SCORE", "Array", "Graph", "Tensor", "build_linear_model"]

MAX_Z_SCORE = 6.0


def build_linear_model(mean: Array, deviation: Array, weights: Array, bias: Array) -> bytes:
    """Returns a model that standardises each row, then applies `weights` (outputs, inputs) and `bias`."""
    graph = Graph(len(mean))
    standardised = graph.multiply(graph.add(graph.input, -mean), 1 / deviation)
    return graph.serialise(graph.dense(graph.clip_outliers(standardised), weights, bias))


class Graph(GraphBuilder):
    """Adds the layers of the lab's networks."""

    def _add_quantised_weights(self, weights: Array) -> Tensor:
        """Quantises symmetrically to int8, with one scale for each output channel."""
        scales = np.maximum(np.abs(weights).reshape(len(weights), -1).max(axis=1), 1e-8) / 127
        quantised = np.rint(weights / scales.reshape(-1, *[1] * (weights.ndim - 1))).astype(np.int8)
        parameters = schema.QuantizationParametersT(scale=scales.tolist(), zeroPoint=[0] * len(scales))
        return self._add_constant(quantised, quantization=parameters)

    def reduce_sum(self, x: Tensor, axis: int) -> Tensor:
        return self.add_operator("SUM", x, [axis], options="Reducer", keepDims=True)

    def reduce_mean(self, x: Tensor, axis: int) -> Tensor:
        return self.add_operator("MEAN", x, [axis], options="Reducer", keepDims=True)

    def clip_outliers(self, z_scores: Tensor) -> Tensor:
        """Limits `z_scores` to MAX_Z_SCORE, since an outlier would take up the range of the 8-bit activations."""
        return self.add_operator("MAXIMUM", self.add_operator("MINIMUM", z_scores, [MAX_Z_SCORE]), [-MAX_Z_SCORE])

    def gelu(self, x: Tensor) -> Tensor:
        return self.add_operator("GELU", x, options="Gelu")

    def softmax(self, x: Tensor) -> Tensor:
        return self.add_operator("SOFTMAX", x, options="Softmax", beta=1.0)

    def dense(self, x: Tensor, weights: Array, bias: Array) -> Tensor:
        """`weights` is (outputs, inputs)."""
        fields = {"keepNumDims": True, "asymmetricQuantizeInputs": True}
        kernel = self._add_quantised_weights(weights)
        return self.add_operator("FULLY_CONNECTED", x, kernel, bias, options="FullyConnected", **fields)

    def conv1d(self, x: Tensor, weights: Array, bias: Array, stride: int = 1, dilation: int = 1) -> Tensor:
        """Equals torch's Conv1d with half padding, over (time, channels). `weights` is (outputs, inputs, taps)."""
        output_channels, input_channels, tap_count = weights.shape
        padding = tap_count // 2 * dilation
        padded = self.reshape(self.add_operator("PAD", x, [[padding, padding], [0, 0]]), 1, 1, -1, input_channels)
        kernel = self._add_quantised_weights(weights.transpose(0, 2, 1)[:, None])
        fields = {"padding": schema.Padding.VALID, "strideW": stride, "strideH": 1, "dilationWFactor": dilation}
        output = self.add_operator("CONV_2D", padded, kernel, bias, options="Conv2D", **fields)
        return self.reshape(output, -1, output_channels)

    def conv2d_relu(self, x: Tensor, weights: Array, bias: Array) -> Tensor:
        """Equals torch's Conv2d with half padding, then ReLU, over (1, time, bands, channels). It halves the bands."""
        padded = self.add_operator("PAD", x, [[0, 0], *([size // 2] * 2 for size in weights.shape[2:]), [0, 0]])
        fields = {"padding": schema.Padding.VALID, "strideW": 2, "strideH": 1}
        kernel = weights.transpose(0, 2, 3, 1)  # too small to gain from quantisation
        return self.add_operator("RELU", self.add_operator("CONV_2D", padded, kernel, bias, options="Conv2D", **fields))

    def layer_norm(self, x: Tensor) -> Tensor:
        """Normalises each row of (time, width), with no scale or shift."""
        centred = self.subtract(x, self.reduce_mean(x, axis=1))
        variance = self.reduce_mean(self.multiply(centred, centred), axis=1)
        return self.multiply(centred, self.add_operator("RSQRT", self.add(variance, np.array([1e-5]))))
