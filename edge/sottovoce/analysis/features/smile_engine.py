"""openSMILE's C API (SMILEapi.h). The `opensmile` package supplies the library and its configs.

The package is not imported: its pandas takes 100 MB, and even numpy would be a third of the feature child's memory.
"""

import ctypes
import importlib.util
import platform
from functools import cache
from pathlib import Path

from sottovoce.system.memory import AnonymousFile


class EngineError(Exception):
    """A function of openSMILE has failed."""


@cache
def get_core_directory() -> Path:
    package = importlib.util.find_spec("opensmile")
    assert package and package.origin
    return Path(package.origin).with_name("core")


@cache
def _load_library() -> ctypes.CDLL:
    library = ctypes.CDLL(get_core_directory() / f"bin/manylinux_2_17_{platform.machine()}/libSMILEapi.so")
    library.smile_new.restype, library.smile_error_msg.restype = ctypes.c_void_p, ctypes.c_char_p
    return library


class Engine:
    """Runs the graph in `config_text`, whose source is the component `in` and whose sink is `out`."""

    def __init__(self, config_text: str) -> None:
        self._library = _load_library()
        self._handle = ctypes.c_void_p(self._library.smile_new())
        with AnonymousFile("graph", config_text.encode()) as config:
            self._call("smile_initialize", config.path.encode(), 0, None, 0, 0, 0, None)  # no options, and no log

    def process_audio(self, pcm: bytes) -> None:
        """Runs the graph on the int16 samples `pcm`, and resets it for the next input."""
        self._call("smile_extaudiosource_write_data", b"in", pcm, len(pcm))
        self._call("smile_extaudiosource_set_external_eoi", b"in")
        self._call("smile_run")
        self._call("smile_reset")

    def get_output_names(self) -> tuple[str, ...]:
        """`out` must be a cExternalSink."""
        name_count, name, names = ctypes.c_long(), ctypes.c_char_p(), []
        self._call("smile_extsink_get_num_elements", b"out", ctypes.byref(name_count))
        for index in range(name_count.value):
            self._call("smile_extsink_get_element_name", b"out", ctypes.c_long(index), ctypes.byref(name))
            names.append((name.value or b"").decode())
        return tuple(names)

    def close(self) -> None:
        self._library.smile_free(self._handle)

    def _call(self, function_name: str, *arguments: object) -> None:
        if status := getattr(self._library, function_name)(self._handle, *arguments):
            message = self._library.smile_error_msg(self._handle) or b""
            raise EngineError(f"{function_name} returned {status}: {message.decode(errors='replace')}")
