"""The files that `days` and `report` write. All are named after `--out`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sottovoce.errors import ConflictError
from sottovoce.storage.data_directory import DATASET_DIRECTORY
from sottovoce.system.outputs import refuse_overwriting_inputs


@dataclass(frozen=True)
class OutputPaths:
    directory: Path
    stem: str

    @classmethod
    def from_option(cls, out: Path, default_stem: str) -> Self:
        """`out` is the main file, whatever its suffix, or a directory for files named `default_stem`."""
        return cls(out.parent, out.stem) if out.suffix and not out.is_dir() else cls(out, default_stem)

    @property
    def csv(self) -> Path:
        return self.directory / f"{self.stem}.csv"

    @property
    def parquet(self) -> Path:
        return self.directory / f"{self.stem}.parquet"

    @property
    def codebook(self) -> Path:
        return self.directory / f"{self.stem}-codebook.csv"

    @property
    def answers(self) -> OutputPaths:
        """The files of the table of questionnaire answers."""
        return OutputPaths(self.directory, f"{self.stem}-answers")

    @property
    def page(self) -> Path:
        return self.directory / f"{self.stem}.html"

    @property
    def methods(self) -> Path:
        return self.directory / f"{self.stem}-methods.html"

    @property
    def participants(self) -> Path:
        return self.directory / f"{self.stem}-participants"

    def refuse_overwriting(self, inputs: Iterable[Path | None], data_directory: Path) -> None:
        """Raises ConflictError if an output is one of `inputs`, or lies in the data set of `data_directory`."""
        tables = [path for paths in (self, self.answers) for path in (paths.csv, paths.parquet, paths.codebook)]
        refuse_overwriting_inputs((*tables, self.page, self.methods), inputs)
        if self.directory.resolve().is_relative_to((data_directory / DATASET_DIRECTORY).resolve()):
            raise ConflictError(f"{self.directory} is part of the study's data set; choose another --out")
