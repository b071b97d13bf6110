"""The disk cache for results that the lab can compute again."""

import os
import shutil
import warnings
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import joblib

from sottovoce_lab.compute.fingerprint import fingerprint_code

CACHE_DIRECTORY = Path(
    os.environ.get("SOTTOVOCE_CACHE") or Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "sottovoce"
)
CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
warnings.filterwarnings("ignore", "Persisting input arguments")  # joblib warns on each call that is passed a model


def cached[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Caches by a hash of the arguments and of all code that `function` can reach.

    Pass bytes or samples, never a path, so that the key covers the content. A call deletes the results of other
    versions of the code.
    """
    # Computed at import, so that a file that is edited during a run cannot label the old code's results as new.
    fingerprint = fingerprint_code(function)

    @wraps(function)
    def call_cached(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        function_directory = CACHE_DIRECTORY / f"{function.__module__}.{function.__name__}"
        for directory in function_directory.glob("*"):
            if directory.name != fingerprint:
                shutil.rmtree(directory, ignore_errors=True)
        memory: Any = joblib.Memory(function_directory / fingerprint, verbose=0)
        result: Result = memory.cache(function)(*arguments, **keywords)
        return result

    return call_cached
