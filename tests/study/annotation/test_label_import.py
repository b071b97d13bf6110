import csv
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sottovoce.config import EMOTIONS
from sottovoce.errors import InvalidInputError
from sottovoce.storage.label_database import LabelStore
from sottovoce_study.annotation import label_import
from support import parse_json_lines, read_results, run_sottovoce

CLIP_A, CLIP_B, CLIP_C = 123456789012345, 987654321098765, 555555555555555
KNOWN_CLIPS = {CLIP_A: False, CLIP_B: True, CLIP_C: False}  # whether each is wordless


def test_one_annotators_sheet_does_not_replace_anothers(tmp_path, recorded_directory):
    clip = read_results(recorded_directory)[0]["clip"]
    sheets = [tmp_path / directory / "batch/labels.csv" for directory in ("a", "b")]
    for sheet, label in zip(sheets, ("anger", "fear"), strict=True):
        sheet.parent.mkdir(parents=True)
        sheet.write_text(f"file,emotion\nclips/{clip}.flac,{label}\n")

    def import_and_list(*arguments):
        process = run_sottovoce("labels", "import", *arguments, "--data", recorded_directory, check=False)
        stored_answers = parse_json_lines(run_sottovoce("labels", "list", "--json", "--data", recorded_directory))
        return process.returncode, [(line["annotator"], line["label"]) for line in stored_answers]

    first = [("batch/labels", "anger")]
    assert import_and_list(sheets[0]) == import_and_list(sheets[0]) == (0, first)
    assert import_and_list(sheets[1]) == (1, first)
    assert import_and_list(*sheets, "--annotator", "Bo") == (1, [("Bo", "anger"), *first])
    assert import_and_list(sheets[1], "--annotator", "bo ") == (0, [("Bo", "fear"), *first])


def write_label_studio_json(path, clip, *annotations):
    """Each annotation is a user's number, a label, and the hour of its last change."""
    entries = [
        {
            "completed_by": user,
            "result": [{"from_name": "emotion", "value": {"choices": [label]}}],
            "updated_at": f"2026-01-01T{hour:02}:00:00.123456Z",
        }
        for user, label, hour in annotations
    ]
    path.write_text(json.dumps([{"data": {"clip": f"{clip}.flac"}, "annotations": entries}]))
    return path


def test_two_label_studios_first_users_are_two_people(tmp_path, recorded_directory):
    clip = read_results(recorded_directory)[0]["clip"]

    def import_and_list(annotations, *arguments):
        path = write_label_studio_json(tmp_path / "back.json", clip, *annotations)
        process = run_sottovoce("labels", "import", path, *arguments, "--data", recorded_directory, check=False)
        with LabelStore(recorded_directory) as store:
            return process.returncode, {answer.annotator: answer.label for answer in store.list_answers()}

    assert import_and_list([(1, "anger", 1)], "--annotator", "A") == (0, {"A": "anger"})
    assert import_and_list([(1, "fear", 2)], "--annotator", "B") == (0, both := {"A": "anger", "B": "fear"})
    assert import_and_list([(1, "sadness", 1)], "--annotator", "B") == (0, both)  # an older export
    assert import_and_list([(1, "sadness", 3), (2, "neutral", 4)], "--annotator", "B") == (1, both)
    assert import_and_list([(1, "anger", 1)]) == (0, both | {"label-studio-1": "anger"})
    assert import_and_list([(1, "fear", 2)]) == (1, both | {"label-studio-1": "anger"})
    assert import_and_list([(1, "fear", 2)], "--replace") == (0, both | {"label-studio-1": "fear"})


def read_answers(path):
    label_file = label_import.read_label_file(path, "ann", EMOTIONS, KNOWN_CLIPS)
    return [(answer.clip, answer.label, answer.valence) for answer in label_file.answers]


def read_csv_answers(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    return read_answers(tmp_path / "a.csv")


def test_the_later_of_two_answers_to_a_task_wins_unless_one_is_a_flag(tmp_path):
    for annotations, expected_label in (
        ([(1, "anger", 1), (1, "fear", 2)], "fear"),
        ([(1, "fear", 2), (1, "anger", 1)], "fear"),
        ([(1, "fear", 2), (1, "names_someone", 1)], "names_someone"),
    ):
        assert read_answers(write_label_studio_json(tmp_path / "a.json", CLIP_A, *annotations)) == [
            (CLIP_A, expected_label, None)
        ]


@pytest.mark.parametrize(
    "rows",
    [
        f'{CLIP_A}.flac,fear,"loud\n{CLIP_B}.flac,anger,\n{CLIP_C}.flac,fear,',
        f'{CLIP_A}.flac,fear,"loud\n{CLIP_B}.flac,anger\n{CLIP_C}.flac,fear,a 12" record',
        f'{CLIP_A}.flac,"fear,loud',
        f'{CLIP_A}.flac,fear,"loud\n' + f"{CLIP_B}.flac,anger,\n" * 10_000,
    ],
    ids=["never closed", "closed by another", "in the last row", "above many rows"],
)
def test_a_stray_quote_is_named_with_its_line(tmp_path, rows):
    with pytest.raises(InvalidInputError, match="line 2: a quote"):
        read_csv_answers(tmp_path, f"clip,emotion,notes\n{rows}")


@given(st.lists(st.text('ab ",;\n', max_size=8), min_size=3, max_size=3), st.booleans())
def test_notes_never_cost_a_row_silently(tmp_path_factory, notes, quoted):
    cells = ['"{}"'.format(note.replace('"', '""')) if quoted else note for note in notes]
    rows = [f"{clip}.flac,fear,{cell}" for clip, cell in zip((CLIP_A, CLIP_B, CLIP_C), cells, strict=True)]
    try:
        assert len(read_csv_answers(tmp_path_factory.getbasetemp(), "\n".join(["clip,emotion,notes", *rows]))) == 3
    except InvalidInputError:
        assert not quoted


def test_a_workbook_is_read_like_its_csv(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("labels")
    for row in (
        ["Batch 3"],
        [],
        ["Clip", "Emotion", "Valence"],
        [f"{CLIP_A}.flac", "Angry ", 2.0],
        [float(CLIP_B), "fear"],
        [CLIP_C],
    ):
        sheet.append(row)
    workbook.save(path := tmp_path / "a.XLSX")
    assert read_answers(path) == [(CLIP_A, "anger", 2), (CLIP_B, "fear", None)]
    sheet["B5"] = "cross"
    workbook.save(path)
    with pytest.raises(InvalidInputError, match="line 5: unknown label 'cross'"):
        read_answers(path)
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(InvalidInputError, match="all have a column 'clip'"):
        read_answers(path)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InvalidInputError, match="not an Excel workbook"):
        read_answers(path)


def test_a_sheet_is_read_as_a_spreadsheet_saves_it(tmp_path):
    text = (
        f"\ufeffBatch 3;;\r\n\r\nClip;EMOTION;Valence\r\n"
        f"{CLIP_A}.FLAC; Angry ;2,0\r\n;;\r\nclips/{CLIP_B}.flac;Not speech;\r\n"
    )
    assert read_csv_answers(tmp_path, text) == [(CLIP_A, "anger", 2), (CLIP_B, "not_speech", None)]


def test_every_error_is_reported_with_its_line(tmp_path):
    with pytest.raises(InvalidInputError) as error:
        read_csv_answers(
            tmp_path,
            f"clip,emotion,valence\n{CLIP_A},cross,\n1.23457E+14,fear,\n{CLIP_B},fear,7\n{CLIP_B},fear,\n{CLIP_B},anger,",
        )
    for text in (
        "line 2: unknown label 'cross'",
        "line 3: unknown clip '1.23457E+14'",
        "line 4: valence is '7'",
        "line 6: ",
    ):
        assert text in str(error.value)


@pytest.mark.parametrize("value", [{"choices": 5}, {"choices": [["fear"]]}, {"rating": [4]}, 5])
def test_a_malformed_label_studio_value_is_rejected_with_its_path(tmp_path, value):
    annotation = {"result": [{"from_name": "emotion", "value": value}]}
    (tmp_path / "a.json").write_text(json.dumps([{"data": {"clip": CLIP_A}, "annotations": [annotation]}]))
    with pytest.raises(InvalidInputError, match=r"not Label Studio's JSON.*result\[0\]\.value"):
        read_answers(tmp_path / "a.json")


def test_label_studios_csv_gives_the_same_answers_as_its_json(tmp_path):
    def annotate(clip, label, hour, valence=None, *, was_cancelled=False):
        moment, ratings = f"2026-01-01T{hour:02}:00:00.123456Z", [{"rating": valence}] if valence else []
        values = [("emotion", {"choices": [label]}), *(("valence", rating) for rating in ratings)]
        result = [{"from_name": name, "value": value} for name, value in values]
        annotation = {"result": result, "completed_by": 1, "updated_at": moment, "was_cancelled": was_cancelled}
        row = [hour, 1, f"{clip}.flac", label, 3.2, moment, json.dumps(ratings) if ratings else "", was_cancelled]
        return {"data": {"clip": f"{clip}.flac"}, "annotations": [annotation]}, row

    tasks, rows = zip(
        annotate(CLIP_A, "fear", 2, 4),
        annotate(CLIP_A, "anger", 1),
        annotate(CLIP_B, "sadness", 3),
        annotate(CLIP_C, "anger", 4, was_cancelled=True),
        strict=True,
    )
    (tmp_path / "a.json").write_text(json.dumps(tasks))
    with (tmp_path / "a.csv").open("w") as file:
        header = "annotation_id", "annotator", "clip", "emotion", "lead_time", "updated_at", "valence", "was_cancelled"
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows([header, *rows])
    from_csv, from_json = (
        label_import.read_label_file(tmp_path / name, None, EMOTIONS, KNOWN_CLIPS) for name in ("a.csv", "a.json")
    )
    assert from_csv == from_json
    assert [(answer.annotator, answer.label, answer.valence, answer.is_wordless) for answer in from_csv.answers] == [
        ("label-studio-1", "fear", 4, False),
        ("label-studio-1", "sadness", None, True),
    ]
