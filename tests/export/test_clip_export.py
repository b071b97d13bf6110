import csv
import json
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import audformat
import parselmouth
import pytest

from sottovoce.config import EMOTIONS
from sottovoce.storage import audit
from sottovoce.storage.label_database import NON_EMOTION_LABELS
from support import parse_json_lines, read_results, run_sottovoce

STUDY_MODULES = "sottovoce_study", "audformat", "duckdb", "flask", "jinja2", "openpyxl", "pandas", "pyarrow"


@pytest.fixture
def run_command(recorded_directory):
    return lambda *arguments, **options: run_sottovoce(*arguments, "--data", recorded_directory, **options)


def test_an_export_reveals_nothing_but_the_clips(tmp_path, recorded_directory, run_command):
    for name in ("out", "out.zip"):
        run_command("export", tmp_path / name)
    clip_names = sorted(f"{row['clip']}.flac" for row in read_results(recorded_directory))
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == ["README.txt", "labels.csv", *(f"clips/{name}" for name in clip_names)]
        assert {entry.date_time[0] for entry in archive.infolist()} == {2000}
    paths = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert len({path.stat().st_mtime for path in paths}) == 1
    assert (tmp_path / "out/labels.csv").read_text().splitlines()[1:] == [f"{name},,," for name in clip_names]
    for secret in (b"Parlour", b"2027", b"revoice", b"1798"):
        assert not [path for path in paths if secret in path.read_bytes()[:300].split()]
    assert "exists already" in run_command("export", tmp_path / "out", check=False).stderr


def test_export_needs_no_extra_except_for_audformat(tmp_path, recorded_directory):
    def export_without_extras(export_format):
        script = f"import sys; sys.modules |= dict.fromkeys({STUDY_MODULES}); from sottovoce.cli import main; main()"
        arguments = "export", tmp_path / export_format, "--format", export_format, "--data", recorded_directory
        return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)

    assert "needs the extra 'study'" in export_without_extras("audformat").stderr
    assert not (tmp_path / "audformat").exists()
    assert not [event for event in audit.read_events(recorded_directory) if event.action == "export"]
    for export_format in ("label-studio", "textgrid"):
        assert export_without_extras(export_format).stdout.startswith("Wrote 6 clips")


def test_filters_follow_the_imported_labels(tmp_path, recorded_directory, run_command):
    def export_clip_names(*filters):
        run_command("export", output_directory := tmp_path / str(len(list(tmp_path.iterdir()))), *filters)
        return [row["clip"] for row in csv.DictReader((output_directory / "labels.csv").read_text().splitlines())]

    rows = read_results(recorded_directory)
    least_certain = min(rows, key=lambda row: max(float(row[f"p_{label}"]) for label in EMOTIONS))
    assert export_clip_names("--least-certain", 1) == [f"{least_certain['clip']}.flac"]
    first, second, flagged, *unlabelled = export_clip_names("--from", "2027-01-01", "--to", "2027-01-01")
    sheets = tmp_path / "ann.csv", tmp_path / "bo.csv"
    for sheet in sheets:
        sheet.write_text(f"clip,emotion\n{first},fear\n{second},sad\n{flagged},name\n{unlabelled[0]},")
    run_command("labels", "import", *sheets)
    assert parse_json_lines(run_command("labels", "agreement", "--json"))[0]["alpha"] == 1
    assert (export_clip_names("--unlabelled"), export_clip_names()) == (unlabelled, [first, second, *unlabelled])
    assert "no clip matches" in run_command("export", tmp_path / "x", "--from", "2027-01-02", check=False).stderr
    run_command("forget", "--clip", first, "--yes")
    labelled_clips = {answer["clip"] for answer in parse_json_lines(run_command("labels", "list", "--json"))}
    assert labelled_clips == {int(Path(name).stem) for name in (second, flagged)}


def test_other_tools_open_their_formats(tmp_path, run_command):
    for export_format in ("textgrid", "audformat", "label-studio"):
        run_command("export", tmp_path / export_format, "--format", export_format)
    textgrid = next(tmp_path.glob("textgrid/clips/*.TextGrid"))
    duration_s = parselmouth.Sound(str(textgrid.with_suffix(".flac"))).xmax
    assert parselmouth.read(str(textgrid)).xmax == pytest.approx(duration_s)
    database = audformat.Database.load(tmp_path / "audformat")
    assert [(tmp_path / "audformat" / name).exists() for name in database.files] == 6 * [True]
    assert "LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED" in (tmp_path / "label-studio/README.txt").read_text()
    choices = ElementTree.parse(tmp_path / "label-studio/config.xml").iter("Choice")
    assert [choice.get("value") for choice in choices] == [*EMOTIONS, *NON_EMOTION_LABELS]
    tasks = json.loads((tmp_path / "label-studio/tasks.json").read_text())
    result = [
        {"from_name": "emotion", "value": {"choices": ["anger"]}},
        {"from_name": "arousal", "value": {"rating": 5}},
    ]
    tasks[0]["annotations"] = [
        {"completed_by": 7, "result": result},
        {"completed_by": 8, "result": [], "was_cancelled": True},
    ]
    (tmp_path / "answers.json").write_text(json.dumps(tasks))
    run_command("labels", "import", tmp_path / "answers.json")
    (answer,) = parse_json_lines(run_command("labels", "list", "--json"))
    assert (answer["annotator"], answer["label"], answer["arousal"]) == ("label-studio-7", "anger", 5)
