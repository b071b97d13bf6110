"""Decides which column of a sheet names the participant, and whom each row is about."""

import re
from collections import defaultdict
from collections.abc import Collection

from sottovoce.errors import InvalidInputError
from sottovoce_study.questionnaires.layouts import RECORD_ID_NAME, Sheet, SheetColumn
from sottovoce_study.sheets.cell_parser import parse_number

_POSSIBLE_ID_NAME = re.compile(r"(^|_)(p?id|code|number|no|token)$|^(participant|subject|patient)")


class ParticipantMatcher:
    """Matches the ids in a sheet to the study's, whatever their letter case and leading zeros."""

    def __init__(self, participants: Collection[str]) -> None:
        self._participants = defaultdict[str, list[str]](list)
        for participant in sorted(participants):
            self._participants[_normalise_id(participant)].append(participant)

    def find_matches(self, text: str) -> list[str]:
        """Returns the participants that `text` can mean. An exact match excludes the others."""
        matches = self._participants.get(_normalise_id(text), [])
        return [text] if text in matches else matches


def _normalise_id(text: str) -> str:
    """A spreadsheet turns 007 into 7, and sometimes into 7.0."""
    digits = re.fullmatch(r"'?(\d+)([.,]0+)?", text)
    return digits[1].lstrip("0") or "0" if digits else text.casefold()


def choose_id_column(sheet: Sheet, matcher: ParticipantMatcher) -> SheetColumn:
    """Raises InvalidInputError, naming --id-column, unless the sheet allows exactly one reading."""

    def has_participants(column: SheetColumn) -> bool:
        return any(map(matcher.find_matches, set(column.cells.values())))

    filled = [column for column in sheet.columns if column.cells and not column.is_metadata]
    if person_columns := [column for column in filled if column.is_person_id]:
        # A column that names nobody, such as the code of the study itself, is no second reading.
        candidates = list(filter(has_participants, person_columns)) or person_columns[:1]
    else:
        candidates = [column for column in filled if RECORD_ID_NAME.fullmatch(column.name)]
        candidates = [sheet.record_column] if sheet.record_column else candidates
        if not candidates:
            raise InvalidInputError(f"{sheet.path}: no column of participants' ids was recognised; give --id-column")
        if not sheet.record_column and _could_number_rows(candidates[0]):
            raise InvalidInputError(
                f"{sheet.path}: {candidates[0].heading!r} could number the rows or the participants; "
                "name the participants' column with --id-column"
            )
        candidates += [column for column in filled if _could_hold_ids(column) and has_participants(column)]
    chosen = max(candidates, key=lambda column: len(read_ids(sheet, column)))
    chosen_ids = read_ids(sheet, chosen)
    for other in candidates:
        for line, text in read_ids(sheet, other).items():
            if matcher.find_matches(text) != matcher.find_matches(chosen_ids.get(line, text)):
                raise InvalidInputError(
                    f"{sheet.path}, line {line}: the participant could be {chosen_ids[line]!r} ({chosen.heading!r}) "
                    f"or {text!r} ({other.heading!r}); give --id-column"
                )
    return chosen


def _could_number_rows(column: SheetColumn) -> bool:
    ids = column.cells.values()
    return all(map(str.isdecimal, ids)) and len(set(ids)) == len(ids)


def _could_hold_ids(column: SheetColumn) -> bool:
    """Ages and item scores can equal numeric ids by chance, so a column of numbers needs a suggestive name."""
    is_text = any(parse_number(text) is None for text in set(column.cells.values()))
    return is_text or bool(_POSSIBLE_ID_NAME.search(column.name))


def read_ids(sheet: Sheet, id_column: SheetColumn) -> dict[int, str]:
    """Returns the id on each line. REDCap writes a field on one row of a record, and it holds for the others."""
    records = sheet.record_column.cells if sheet.record_column else {}
    ids_by_record = defaultdict[str | None, set[str]](set)
    for line, text in id_column.cells.items():
        ids_by_record[records.get(line)].add(text)
    inherited = {line: next(iter(ids)) for line, record in records.items() if len(ids := ids_by_record[record]) == 1}
    return inherited | id_column.cells
