"""The archives of what earlier releases stored."""

import tarfile
from functools import cache
from pathlib import Path

from sottovoce.inference.bundle import BUILT_IN_DIRECTORY
from sottovoce.system.files import compute_sha256

DIRECTORY = Path(__file__).parent


def extract_release(version, output_directory):
    with tarfile.open(DIRECTORY / f"{version}.tar.xz") as archive:
        archive.extractall(output_directory, filter="tar")


@cache
def find_weights(version):
    """Returns the model whose hash starts with `version`. When a built-in model is replaced, it goes into weights/."""
    paths = [*BUILT_IN_DIRECTORY.glob("*.tflite"), *(DIRECTORY / "weights").iterdir()]
    return next(path for path in paths if compute_sha256(path).startswith(version))
