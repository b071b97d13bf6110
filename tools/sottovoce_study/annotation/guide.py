"""Finds the example clips of the annotators' guide."""

from pathlib import Path

from sottovoce.records import WORDLESS

BUILT_IN_EXAMPLES_DIRECTORY = Path(__file__).parent / "examples"  # written by `sottovoce lab examples`
CUSTOM_EXAMPLES_PATH = "annotation/examples"  # relative to the data directory or study
CALM_EXAMPLES = "calm-1", "calm-2"


class Guide:
    def __init__(self, root: Path, labels: tuple[str, ...]) -> None:
        self._custom_directory = root / CUSTOM_EXAMPLES_PATH
        self._names = [prefix + name for prefix in ("", f"{WORDLESS}/") for name in (*CALM_EXAMPLES, *labels)]

    def get_example_path(self, name: str) -> Path | None:
        """`name` is a label or one of CALM_EXAMPLES, or that after "wordless/". A study's own example comes first."""
        if name not in self._names:
            return None
        paths = self._custom_directory / f"{name}.flac", BUILT_IN_EXAMPLES_DIRECTORY / f"{name}.mp3"
        return next(filter(Path.is_file, paths), None)

    def list_built_in_examples(self, prefix: str) -> list[str]:
        """Returns the names that, after `prefix`, have a synthetic caricature as their example. The page says so."""
        paths = {
            name.removeprefix(prefix): self.get_example_path(name) for name in self._names if name.startswith(prefix)
        }
        return [name for name, path in paths.items() if path and path.is_relative_to(BUILT_IN_EXAMPLES_DIRECTORY)]
