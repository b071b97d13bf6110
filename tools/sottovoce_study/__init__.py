"""The study's side: ingest, participants, fleet, annotation, reports and publishing. Needs the extra `study`."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sottovoce_study.api import Study


def open_study(path: str | PathLike[str], model: str | None = None) -> Study:
    """Opens a study's directory, or one home's data directory, for reading.

    With `model`, a version that `lab rescore` has used, days and trends have that model's emotions.
    """
    from sottovoce_study.api import Study  # the command line imports this package without the extra

    return Study(path, model)
