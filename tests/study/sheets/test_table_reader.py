import re
import zipfile

import openpyxl
import pytest

from sottovoce.errors import InvalidInputError
from sottovoce_study.sheets import table_reader
from sottovoce_study.sheets.table_reader import read_table


def write_workbook(path, extra_rows_xml):
    """Writes a header and `extra_rows_xml`, which openpyxl itself would refuse to write."""
    workbook = openpyxl.Workbook()
    workbook.active.append(["clip", "emotion"])
    workbook.save(path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in entries.items():
            archive.writestr(name, re.sub("(?=</sheetData>)", extra_rows_xml, xml))
    return path


def test_a_workbook_with_a_huge_row_number_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", '<row r="2000000000"><c r="A2000000000"><v>1</v></c></row>')
    with pytest.raises(InvalidInputError, match="more than 1,048,576 rows"):
        read_table(path, "clip")


def test_cells_that_a_file_leaves_out_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(table_reader, "MAX_CELL_COUNT", 50_000)
    rows_xml = "".join(f'<row r="{row}"><c r="XFD{row}"/></row>' for row in range(2, 9))
    (tmp_path / "a.csv").write_text("clip" + "," * 10_000 + "\n1" * 7)
    for path in (write_workbook(tmp_path / "a.xlsx", rows_xml), tmp_path / "a.csv"):
        with pytest.raises(InvalidInputError, match="more than 50,000 cells"):
            read_table(path, "clip")


def test_the_column_limit_is_excels(tmp_path):
    def read_columns(count):
        (tmp_path / "a.csv").write_text(",".join(["clip", *map(str, range(count - 1))]) + "\n1")
        return read_table(tmp_path / "a.csv", "clip")

    assert len(read_columns(16_384)[2]) == 16_384
    with pytest.raises(InvalidInputError, match="more than 16,384 columns"):
        read_columns(60_000)


def test_a_duplicate_column_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("Title\nclip,emotion,,,Emotion\n")
    with pytest.raises(InvalidInputError, match="line 2: duplicate column 'emotion'"):
        read_table(tmp_path / "a.csv", "clip")
