"""Recognises the exports of REDCap, Qualtrics and LimeSurvey, and marks the columns and rows that each tool adds."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from sottovoce.errors import InvalidInputError
from sottovoce_study.questionnaires.scales import TOTAL_PATTERN, find_total_scale, normalise_column_name
from sottovoce_study.sheets.cell_parser import is_blank
from sottovoce_study.sheets.table_reader import load_table

PERSON_ID_NAME = re.compile(r"(participant|subject)(_?id)?|study_?id|pseudonym")
RECORD_ID_NAME = re.compile(r"(record_?)?id")  # may number the rows, and not the people
_LAYOUT_MARKER = re.compile(r"redcap_\w+|\w+_complete|complete|enddate|(submitdate_)?date_submitted|submitdate")
_MIN_HEADING_COUNT = 3  # an id, a date and a score
# The missing data codes that REDCap offers, which are HL7's null flavours, and the labels of the usual ones.
_MISSING_CODES = "NI|INV|UNK|NASK|ASKU|NAV|MSK|NA|NAVU|NP|QS|QI|TRC|UNC|DER|PINF|NINF|OTH"
_MISSING_LABELS = "no information|invalid|unknown|not asked|asked but unknown|masked|not (applicable|available|present)"
_MISSING_VALUE = re.compile(rf"{_MISSING_CODES}|{_MISSING_LABELS}|.* \(({_MISSING_CODES})\)", re.IGNORECASE)
_REDCAP_COMPLETE, _REDCAP_NOT_COMPLETE = {"2", "complete"}, {"0", "1", "incomplete", "unverified"}
_REDCAP_METADATA = re.compile(r"redcap_\w+|event_name|repeat_in(strument|stance)|data_access_group|survey_identifier")
_QUALTRICS_METADATA = re.compile(
    r"(start|end|recorded)date|status|ipaddress|progress|duration_in_seconds|finished|responseid|recipient\w+"
    r"|location\w+|distributionchannel|userlanguage|q_\w+score"
)
_QUALTRICS_TEST_STATUS = re.compile(r"1|2|8|9|12|17|.*(preview|test|spam).*", re.IGNORECASE)
_LIMESURVEY_CODES = {
    "response_id": "id", "date_submitted": "submitdate", "last_page": "lastpage", "start_language": "startlanguage",
    "seed": "seed", "access_code": "token", "date_started": "startdate", "date_last_action": "datestamp",
    "total_time": "interviewtime",
}  # fmt: skip


@dataclass(eq=False)
class SheetColumn:
    heading: str  # as the file spells it
    name: str  # normalised
    cells: dict[int, str]  # by line number, without missing values
    form: int = 0  # the index of its REDCap instrument
    is_metadata: bool = False  # the tool's own column, which is used only if an option names it
    is_timestamp: bool = False  # when the tool received the answers
    is_person_id: bool = False


@dataclass
class Sheet:
    path: Path
    columns: list[SheetColumn]
    layout: str = "plain sheet"
    record_column: SheetColumn | None = None  # in REDCap, it groups the rows of one person
    skipped: set[tuple[int, int]] = field(default_factory=set)  # form and line of each unfinished or test response
    incomplete: set[tuple[int, int]] = field(default_factory=set)  # and of each form that REDCap's staff left open

    def find_column(self, *names: str) -> SheetColumn | None:
        return next((column for column in self.columns if column.name in names), None)

    def get_answered_cells(self, column: SheetColumn) -> dict[int, str]:
        """Returns the cells of `column` that belong to finished responses."""
        return {line: text for line, text in column.cells.items() if (column.form, line) not in self.skipped}

    def list_lines(self) -> list[int]:
        return sorted({line for column in self.columns for line in column.cells})


def load_sheet(path: Path, id_column: str | None, missing_codes: Collection[str]) -> Sheet:
    """Cells that equal one of `missing_codes` are dropped, as are blank ones and REDCap's standard codes."""

    def find_key(headings: list[str]) -> int | None:
        names = list(map(normalise_column_name, headings))
        if sum(map(bool, names)) < _MIN_HEADING_COUNT:
            return None
        if id_column and (id_name := normalise_column_name(id_column)) in names:
            return names.index(id_name)
        id_indices = (index for index, name in enumerate(names) if _is_id_name(name))
        return next(id_indices, 0 if any(map(_LAYOUT_MARKER.fullmatch, names)) else None)

    if not (table := load_table(path, find_key)):
        problem = f"{id_column!r}, which --id-column names" if id_column else "'participant'; name it with --id-column"
        raise InvalidInputError(f"{path}: no header of three or more columns has the column {problem}")
    if not table.rows:
        raise InvalidInputError(f"{path}: no rows under the header")
    sheet = Sheet(path, [])
    for heading, texts in zip(table.headings, zip(*table.rows.values(), strict=True), strict=True):
        missing = {
            text for text in set(texts) if is_blank(text) or text in missing_codes or _MISSING_VALUE.fullmatch(text)
        }
        cells = {line: text for line, text in zip(table.rows, texts, strict=True) if text not in missing}
        if name := normalise_column_name(heading):
            sheet.columns.append(SheetColumn(heading, name, cells))
    for apply_layout in (_apply_qualtrics_layout, _apply_limesurvey_layout, _apply_redcap_layout):
        if apply_layout(sheet):
            break
    for column in sheet.columns:
        column.is_person_id |= bool(PERSON_ID_NAME.fullmatch(column.name))
    return sheet


def _is_id_name(name: str) -> bool:
    return bool(PERSON_ID_NAME.fullmatch(name) or RECORD_ID_NAME.fullmatch(name))


def _apply_qualtrics_layout(sheet: Sheet) -> bool:
    """Under the header come a row of question texts and, in CSV, a row of import ids."""
    end_date = sheet.find_column("enddate")
    if not (end_date and sheet.find_column("responseid", "recordeddate", "finished")):
        return False
    sheet.layout, end_date.is_timestamp = "Qualtrics", True
    header_lines = [line for line in sheet.list_lines()[:2] if not re.match(r"[^{]*\d", end_date.cells.get(line, "0"))]
    for column in sheet.columns:
        header_texts = [column.cells.pop(line, "") for line in header_lines]
        question = normalise_column_name(header_texts[0]) if header_texts else ""
        # Scoring categories and questions have generated names, such as SC0 and Q1, unless they were renamed.
        if re.fullmatch(r"(sc|q|qid)\d+", column.name) and (find_total_scale(question) or _is_id_name(question)):
            column.name = question
        column.is_metadata = bool(_QUALTRICS_METADATA.fullmatch(column.name))
        column.is_person_id = column.name in ("externalreference", "externaldatareference")
        column.cells = {line: text for line, text in column.cells.items() if text != "-99"}  # seen, but not answered
    if finished := sheet.find_column("finished"):
        sheet.skipped |= {(0, line) for line, text in finished.cells.items() if text.lower() in ("0", "false")}
    if status := sheet.find_column("status"):
        sheet.skipped |= {(0, line) for line, text in status.cells.items() if _QUALTRICS_TEST_STATUS.fullmatch(text)}
    return True


def _apply_limesurvey_layout(sheet: Sheet) -> bool:
    """Headings are question codes, question texts, or both as "code. text". `id` numbers the responses."""
    has_both = any(column.heading.lower().startswith("submitdate. ") for column in sheet.columns)
    names = [column.heading.split(". ")[0] if has_both else column.heading for column in sheet.columns]
    names = [_LIMESURVEY_CODES.get(name, name) for name in map(normalise_column_name, names)]
    if "submitdate" not in names or not {"id", "lastpage", "startlanguage", "token"} & set(names):
        return False
    sheet.layout = "LimeSurvey"
    for column, name in zip(sheet.columns, names, strict=True):
        column.name, column.is_person_id, column.is_timestamp = name, name == "token", name == "submitdate"
        column.is_metadata = name in _LIMESURVEY_CODES.values() and not column.is_person_id
        if column.is_timestamp:
            sheet.skipped = {(0, line) for line in sheet.list_lines() if line not in column.cells}
            # A survey without date stamps stores this placeholder.
            column.cells = {line: text for line, text in column.cells.items() if not text.startswith("1980-01-01")}
    return True


def _apply_redcap_layout(sheet: Sheet) -> bool:
    """The record's id comes first. Each instrument begins with its survey timestamp, and ends with its status."""
    status_columns = list(filter(_is_redcap_status, sheet.columns))
    has_metadata = any(_REDCAP_METADATA.fullmatch(column.name) for column in sheet.columns)
    if not (status_columns or has_metadata or sheet.columns[0].name == "record_id"):
        return False
    sheet.layout = "REDCap"
    sheet.record_column = sheet.find_column("record_id") or sheet.columns[0]
    form = 0
    for column in sheet.columns:
        is_status = form < len(status_columns) and column is status_columns[form]
        column.form = form
        column.is_metadata = is_status or bool(_REDCAP_METADATA.fullmatch(column.name))
        form += is_status
    for column in sheet.columns:
        status = status_columns[column.form] if column.form < len(status_columns) else None
        if column is status:
            sheet.incomplete |= {
                (column.form, line) for line, text in column.cells.items() if text.lower() in ("0", "incomplete")
            }
        elif column.name.endswith("_timestamp"):
            column.is_timestamp = True
            _skip_unfinished_surveys(sheet, column, status)
        elif re.fullmatch(f"{TOTAL_PATTERN}(_{TOTAL_PATTERN})?", column.name):
            column.name = _qualify_with_instrument(sheet, column, status)
    return True


def _is_redcap_status(column: SheetColumn) -> bool:
    is_status_name = column.name.endswith("_complete") or column.heading.lower() == "complete?"
    return (
        is_status_name and {text.lower() for text in column.cells.values()} <= _REDCAP_COMPLETE | _REDCAP_NOT_COMPLETE
    )


def _skip_unfinished_surveys(sheet: Sheet, timestamp: SheetColumn, status: SheetColumn | None) -> None:
    """REDCap calculates a total from a partial response too. Staff may since have completed the form."""
    for line in [line for line, text in timestamp.cells.items() if text.lower() == "[not completed]"]:
        del timestamp.cells[line]
        if not (status and status.cells.get(line, "").lower() in _REDCAP_COMPLETE):
            sheet.skipped.add((timestamp.form, line))


def _qualify_with_instrument(sheet: Sheet, column: SheetColumn, status: SheetColumn | None) -> str:
    """Returns the name of a column called "Total score" or the like, with its instrument's if that is a known scale."""
    repeated = sheet.find_column("redcap_repeat_instrument", "repeat_instrument")
    instruments = {repeated.cells.get(line, "") for line in column.cells} if repeated else set()
    instruments |= {status.name.removesuffix("complete")} if status else set()
    names = {normalise_column_name(f"{instrument} {column.name}") for instrument in instruments}
    known_names = sorted(filter(find_total_scale, names))
    return known_names[0] if len(set(map(find_total_scale, known_names))) == 1 else column.name
