import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from samples import run_in_process
from sottovoce import clock
from sottovoce.cli import app
from sottovoce.errors import ConflictError


@pytest.mark.slow
def test_the_demo_ends_today_opens_its_report_and_needs_only_the_study_extra(tmp_path):
    script = """
import sys, webbrowser
sys.modules.update(dict.fromkeys(["sklearn", "distributed", "psutil", "onnxruntime", "matplotlib"]))
webbrowser.open = print
from sottovoce.cli import app
app(["lab", "simulate", "demo"], standalone_mode=False)
assert "torch" not in sys.modules"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    study, front = tmp_path / "demo-study", tmp_path / "demo-study/report/index.html"
    assert not process.returncode and process.stdout.endswith(f"{front.as_uri()}\n"), process.stderr
    assert all("This data is synthetic" in page.read_text() for page in front.parent.rglob("*.html"))
    assert f"to {clock.to_utc_date(clock.get_time())}, in local days" in front.read_text()
    changes = {(line["participant"], line["kind"], line["shape"]) for line in run_in_process("trends", "--data", study)}
    assert changes >= {("P02", "mood", "step"), ("P02", "company", "step"), ("P03", "voice", "slope")}
    assert {participant for participant, _, _ in changes} == {"P02", "P03"}
    fleet = CliRunner().invoke(app, ["lab", "fleet", "--json", "--data", str(study)])
    assert [line["home"] for line in map(json.loads, fleet.stdout.splitlines()) if line["reasons"]] == ["oak"]
    assert "<b>1</b> box needs a visit" in front.read_text()


def test_the_demo_refuses_a_directory_with_other_files(tmp_path):
    (tmp_path / "homes").mkdir()
    with pytest.raises(ConflictError, match="holds other files"):
        run_in_process("lab", "simulate", "demo", tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["homes"]
