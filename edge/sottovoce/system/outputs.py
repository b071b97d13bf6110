"""Guards a command's inputs against its outputs."""

from collections.abc import Iterable
from pathlib import Path

from sottovoce.errors import ConflictError


def refuse_overwriting_inputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Raises ConflictError if one of `outputs` is the same file as one of `inputs`, also by a link or another case."""
    existing_outputs = [path for path in outputs if path.exists()]
    for input_path in filter(Path.exists, filter(None, inputs)):
        for output in filter(input_path.samefile, existing_outputs):
            raise ConflictError(f"writing {output} would overwrite the input {input_path}; choose another name")
