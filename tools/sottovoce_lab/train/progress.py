"""Records which recipes `lab train all` has completed, so that an interrupted run continues where it stopped."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from sottovoce.system.files import compute_sha256, write_file_atomically

FILE_NAME = "progress.json"


class _Record(msgspec.Struct):
    seed: int
    scale: float
    index_hashes: dict[str, str]  # by corpus
    output_hashes: dict[str, str] = {}  # by file name


class TrainingProgress:
    """A recipe is complete while its output files are those that it wrote for the same seed, scale and corpora."""

    def __init__(self, output_directory: Path, corpus_directories: Iterable[Path], seed: int, scale: float) -> None:
        self._directory = output_directory
        index_hashes = {directory.name: compute_sha256(directory / "index.csv") for directory in corpus_directories}
        self._record = _Record(seed, scale, index_hashes)
        if (path := output_directory / FILE_NAME).exists():
            stored = msgspec.json.decode(path.read_bytes(), type=_Record)
            if msgspec.structs.replace(stored, output_hashes={}) == self._record:
                self._record = stored

    def iter_pending(self, files_by_recipe: dict[str, list[str]]) -> Iterator[str]:
        """Yields the first incomplete recipe, and all after it since they may depend on it.

        The caller runs each. It is recorded as complete when the caller asks for the next.
        """
        previous_hashes, self._record.output_hashes = self._record.output_hashes, {}
        for recipe, file_names in files_by_recipe.items():
            hashes = self._hash_files(file_names)
            if len(hashes) < len(file_names) or not hashes.items() <= previous_hashes.items():
                previous_hashes = {}
                self._save()
                yield recipe
                hashes = self._hash_files(file_names)
            self._record.output_hashes |= hashes
        self._save()

    def _hash_files(self, file_names: list[str]) -> dict[str, str]:
        return {name: compute_sha256(path) for name in file_names if (path := self._directory / name).exists()}

    def _save(self) -> None:
        write_file_atomically(self._directory / FILE_NAME, msgspec.json.encode(self._record))
