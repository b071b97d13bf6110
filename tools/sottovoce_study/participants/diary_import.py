"""Reads diary events from a CSV file or a workbook."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sottovoce.errors import InvalidInputError, SottovoceError
from sottovoce_study.participants import diary
from sottovoce_study.participants.roster import Person, Roster
from sottovoce_study.sheets.cell_parser import is_blank, parse_dates
from sottovoce_study.sheets.table_reader import read_table

_PARTICIPANT_ALIASES = "participant_id", "participant id", "study_id", "id"
_COLUMN_NAMES = {
    "kind": ("kind", "event", "type"),
    "from": ("from", "first", "start", "date"),
    "to": ("to", "last", "end", "until"),
    "note": ("note", "notes", "comment"),
}


@contextmanager
def _locate_errors(location: str) -> Iterator[None]:
    try:
        yield
    except SottovoceError as error:
        raise InvalidInputError(f"{location}: {error}") from error


def _map_numeric_ids(roster: Roster) -> dict[str, str]:
    """Returns each numeric id by its digits without leading zeros, which spreadsheets drop, unless it is ambiguous."""
    ids = [person.name for person in roster.list_people() if person.name.isdecimal()]
    counts = Counter(name.lstrip("0") for name in ids)
    return {digits: name for name in ids if (digits := name.lstrip("0")) and counts[digits] == 1}


def read_event_sheet(path: Path, roster: Roster, date_order: str | None) -> list[tuple[Person, diary.Event]]:
    """Returns each row's participant and event. The columns are `participant`, `kind`, `from`, `to` and `note`."""
    rows = read_table(path, "participant", _PARTICIPANT_ALIASES)
    header = {name for row in rows.values() for name in row}
    columns = {key: next(filter(header.__contains__, names), None) for key, names in _COLUMN_NAMES.items()}
    if not (columns["kind"] and columns["from"]):
        raise InvalidInputError(
            f"{path}: expected rows under the columns participant, kind and from; got {sorted(header)}"
        )
    # An end date under another name would otherwise shorten every absence to one day.
    if not columns["to"] and (unknown := sorted(header - {"participant", "", *columns.values()})):
        raise InvalidInputError(f"{path}: no column 'to'; rename {unknown[0]!r} if it is the last day, or add 'to'")
    records = {
        f"{path}, line {line}": {key: row[name] if name else "" for key, name in columns.items()}
        | {"participant": row["participant"]}
        for line, row in rows.items()
    }
    date_cells = {
        record[key]: location
        for location, record in reversed(records.items())
        for key in ("from", "to")
        if key == "from" or not is_blank(record[key])
    }
    dates = parse_dates(dict(reversed(date_cells.items())), date_order)
    events = []
    numeric_ids = _map_numeric_ids(roster)
    for location, record in records.items():
        with _locate_errors(location):
            first = dates[record["from"]]
            event = diary.Event(first, dates.get(record["to"], first), diary.parse_kind(record["kind"]), record["note"])
            participant = record["participant"]
            events.append((roster.find_person(numeric_ids.get(participant.lstrip("0"), participant)), event))
    return events
