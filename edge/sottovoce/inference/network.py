"""Runs LiteRT networks on input of any length."""

import math
import os
import threading
import weakref
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from sottovoce.audio.samples import FloatArray
from sottovoce.audio.spectrum import MEL_BAND_COUNT, compute_log_mel

FRAME_S = 0.02
LAYER_WIDTH = 384
ModelSource = bytes | Path  # LiteRT repacks the weights, so bytes stay in memory twice and a mapped file once
_WINDOW_ROWS, _CONTEXT_ROWS = 1000, 100
# A whole file of more rows gets several threads, which give the same outputs. No segment of the pipeline is this long.
_PARALLEL_ABOVE_ROWS, _MAX_THREAD_COUNT = 4000, 4


class Network:
    """A network that maps (rows, `input_width`) to (rows, outputs). Threads that share it take turns.

    An interpreter's working memory never shrinks. After an input of more than `reload_above_rows` the model is
    reloaded, which takes a few milliseconds and frees that memory for the other networks.
    """

    def __init__(self, model: ModelSource, reload_above_rows: int = 200) -> None:
        self._reload_above_rows, self._lock = reload_above_rows, threading.Lock()
        if isinstance(model, bytes):
            self._source: dict[str, bytes | str] = {"model_content": model}
        else:  # kept open, since an update may delete the file
            weakref.finalize(self, os.close, descriptor := os.open(model, os.O_RDONLY))
            self._source = {"model_path": f"/proc/self/fd/{descriptor}"}
        self._load_interpreter()
        (input_details,) = self._interpreter.get_input_details()
        (output_details,) = self._interpreter.get_output_details()
        self._input_index, self.input_width = input_details["index"], int(input_details["shape"][-1])
        self._output_index, self._output_width = output_details["index"], int(output_details["shape"][-1])

    def _load_interpreter(self, thread_count: int = 1) -> None:
        self._interpreter = Interpreter(**self._source, num_threads=thread_count)
        self._interpreter.allocate_tensors()

    def __call__(self, rows: FloatArray) -> FloatArray:
        with self._lock:
            outputs = self._invoke(rows)
            if len(rows) > self._reload_above_rows:
                self._load_interpreter()
        return outputs

    def _invoke(self, rows: FloatArray) -> FloatArray:
        self._interpreter.resize_tensor_input(self._input_index, rows.shape)
        self._interpreter.allocate_tensors()
        self._interpreter.set_tensor(self._input_index, np.ascontiguousarray(rows, np.float32))
        self._interpreter.invoke()
        outputs: FloatArray = self._interpreter.get_tensor(self._output_index)
        return outputs

    def run_windowed(self, rows: FloatArray, stride: int = 1) -> FloatArray:
        """Runs long input in overlapping windows, to bound memory. The network gives one output per `stride` rows."""
        if len(rows) <= _WINDOW_ROWS:
            return self(rows)
        hop = stride * math.ceil(len(rows) / math.ceil(len(rows) / _WINDOW_ROWS) / stride)
        outputs = np.empty((len(rows) // stride, self._output_width), np.float32)
        with self._lock:
            if len(rows) > _PARALLEL_ABOVE_ROWS:
                self._load_interpreter(min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT))
            for start in range(0, len(rows), hop):
                context_start = max(0, start - _CONTEXT_ROWS)
                window_outputs = self._invoke(rows[context_start : start + hop + _CONTEXT_ROWS])
                trimmed = window_outputs[(start - context_start) // stride :][: hop // stride]
                outputs[start // stride :][: len(trimmed)] = trimmed
            self._load_interpreter()
        return outputs


class Encoder:
    """Maps samples to (frames, 4 * LAYER_WIDTH): four transformer layers' outputs, concatenated, every 20 ms."""

    def __init__(self, model: ModelSource) -> None:
        self._network = Network(model, reload_above_rows=500)

    def __call__(self, samples: FloatArray) -> FloatArray:
        return self.encode_mels(compute_log_mel(samples))

    def encode_mels(self, mels: FloatArray) -> FloatArray:
        return self._network.run_windowed(mels, stride=2)


class SpeakerFrameEncoder:
    """Maps samples to one vector every 40 ms. The sum of the vectors of any span is a speaker embedding."""

    def __init__(self, model: ModelSource) -> None:
        self._network = Network(model, reload_above_rows=125)

    def __call__(self, samples: FloatArray) -> FloatArray:
        return self.encode_mels(compute_log_mel(samples))

    def encode_mels(self, mels: FloatArray) -> FloatArray:
        padded = np.pad(mels, [(0, len(mels) % 4), (0, 0)], "edge")
        return self._network.run_windowed(padded.reshape(-1, 4 * MEL_BAND_COUNT))


def pool_statistics(frames: FloatArray) -> FloatArray:
    """Maps (frames, width) to (2 * width,): each column's mean, then each column's standard deviation."""
    mean = frames.mean(axis=0)
    blocks = np.split(frames, range(500, len(frames), 500))
    squares = sum(np.square(block - mean).sum(axis=0) for block in blocks)
    return np.concatenate([mean, np.sqrt(squares / len(frames))])


def sigmoid(logits: FloatArray) -> FloatArray:
    probabilities: FloatArray = 0.5 + 0.5 * np.tanh(logits / 2)
    return probabilities
