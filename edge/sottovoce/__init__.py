"""The device package, and the Python API for audio. It imports neither the study nor the lab."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sottovoce.api import AnalysedUtterance, Analyser, analyse_file, disguise_audio, recognise_emotion
    from sottovoce.config import load_config

__version__ = "0.3.0"
__all__ = ["AnalysedUtterance", "Analyser", "analyse_file", "disguise_audio", "load_config", "recognise_emotion"]
DEMO = Path(__file__).with_name("demo.flac")

# ONNX Runtime sends telemetry unless this is set before it is imported, whether by this project or by a library.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports the API on first use, so that importing the package, as every command does, loads no numpy."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("sottovoce.config" if name == "load_config" else "sottovoce.api"), name)
