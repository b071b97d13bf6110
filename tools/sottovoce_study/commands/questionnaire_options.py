"""The options with which `days` and `report` read a sheet of questionnaire scores."""

from collections.abc import Callable
from typing import Any

import click

from sottovoce.commands.common import PATH
from sottovoce.errors import InvalidInputError


def _parse_recall_days(_context: object, _option: object, texts: tuple[str, ...]) -> dict[str, int]:
    pairs = [text.rpartition("=")[::2] for text in texts]
    if not all(name and days.isdecimal() for name, days in pairs):
        raise InvalidInputError(f"--recall is {' '.join(texts)!r}; expected NAME=DAYS, such as ucla=30")
    return {name: int(days) for name, days in pairs}


# Apart from the first, their parameters are the fields of QuestionnaireOptions.
_OPTIONS: list[Callable[[Any], Any]] = [
    click.option("--questionnaires", type=PATH, metavar="FILE", help="Scores, as CSV or xlsx."),
    click.option("--id-column", metavar="NAME", help="Its column of participants' ids."),
    click.option(
        "--date-column", "date_columns", multiple=True, metavar="NAME", help="Its column of dates; repeatable."
    ),
    click.option(
        "--score-column", "score_columns", multiple=True, metavar="NAME[=SCALE]", help="A further score; repeatable."
    ),
    click.option(
        "--missing-code", "missing_codes", multiple=True, metavar="TEXT", help="Means no value, as 999; repeatable."
    ),
    click.option(
        "--recall",
        "recall_days",
        multiple=True,
        metavar="NAME=DAYS",
        callback=_parse_recall_days,
        help="The days that one asks about.",
    ),
    click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Of its dates."),
]


def add_questionnaire_options(function: Callable[..., None]) -> Callable[..., None]:
    for add_option in reversed(_OPTIONS):
        function = add_option(function)
    return function
