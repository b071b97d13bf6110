"""A user-supplied speaker model: any ONNX network with WeSpeaker's interface."""

import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.errors import MissingDependencyError, ModelError, NotFoundError


def _import_optional(module_name: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise MissingDependencyError(module_name, "onnx") from error


def fetch_model(name: str) -> Path:
    """Returns the path of `name`: a file, or `owner/repository[/path.onnx][@revision]` on Hugging Face."""
    if Path(name).is_file():
        return Path(name)
    match = re.fullmatch(r"([\w.-]+/[\w.-]+?)(?:/(.+\.onnx))?(?:@([\w./-]+))?", name)
    if not match or match[1].endswith(".onnx") or name.startswith("."):
        raise NotFoundError(f"{name}: no such speaker model file")
    snapshot_download = _import_optional("huggingface_hub").snapshot_download
    repository, pattern, revision = match[1], match[2] or "*.onnx", match[3]
    try:
        paths = sorted(Path(snapshot_download(repository, revision=revision, allow_patterns=pattern)).rglob(pattern))
    except OSError as error:
        raise NotFoundError(
            f"{name}: not a file, and the download from Hugging Face failed ({type(error).__name__})"
        ) from error
    if len(paths) != 1:
        raise ModelError(f"{name}: holds {len(paths)} ONNX files, expected 1; name one as owner/repository/file.onnx")
    return paths[0]


def _create_interface_error(cause: Exception) -> ModelError:
    return ModelError(f"the speaker model is not an ONNX model with WeSpeaker's interface: {str(cause)[:120]}")


def _create_session(weights: bytes) -> Any:
    onnxruntime = _import_optional("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(weights, options)
    except Exception as error:  # the runtime's errors share no base class
        raise _create_interface_error(error) from error


def detect_window_type(weights: bytes) -> str:
    """Returns the filter banks' window: "hamming" for a model with WeSpeaker's tensor names, and otherwise "povey"."""
    session = _create_session(weights)
    return "hamming" if (session.get_inputs()[0].name, session.get_outputs()[-1].name) == ("feats", "embs") else "povey"


class OnnxEmbedder:
    """Wraps a network that maps (1, frames, 80) mean-normalised Kaldi filter banks to one embedding."""

    def __init__(self, weights: bytes, window_type: str) -> None:
        self._kaldi, self._session = _import_optional("kaldi_native_fbank"), _create_session(weights)
        self._window_type = window_type
        try:
            self(np.random.default_rng(0).standard_normal(SAMPLE_RATE, np.float32))
        except Exception as error:
            raise _create_interface_error(error) from error

    def __call__(self, samples: FloatArray) -> FloatArray:
        options = self._kaldi.FbankOptions()
        options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, self._window_type, 80
        filter_banks = self._kaldi.OnlineFbank(options)
        filter_banks.accept_waveform(SAMPLE_RATE, np.resize(samples * 32768, max(len(samples), SAMPLE_RATE // 2)))
        filter_banks.input_finished()
        frames = np.stack([filter_banks.get_frame(index) for index in range(filter_banks.num_frames_ready)])
        inputs = {self._session.get_inputs()[0].name: (frames - frames.mean(axis=0))[None]}
        return np.ravel(self._session.run(None, inputs)[-1])
