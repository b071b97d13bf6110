"""Self-contained HTML pages and CSV files, in which users' text stays text."""

import csv
from collections.abc import Iterable, Sequence
from functools import cache
from typing import IO, Any

import jinja2


@cache
def _get_environment(package: str) -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("sottovoce_study")])
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)


def render_template(package: str, template: str, **values: Any) -> str:
    """Renders `template` from the directory `templates` of `package`, or else of this one."""
    return _get_environment(package).get_template(template).render(values)


def write_csv(file: IO[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def escape_formula(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    csv.writer(file).writerows(map(escape_formula, row) for row in rows)
