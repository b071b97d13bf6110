"""The device's environment has none of the study's libraries, and commands that need them say so."""

import subprocess
import sys
import tomllib

import pytest

from support import ROOT

STUDY_PACKAGES = {"duckdb", "flask", "jinja2", "joblib", "matplotlib", "openpyxl", "pandas", "pyarrow", "scipy"}


def run_without_extras(*arguments):
    """Runs the command line with the study's packages unimportable."""
    code = f"import sys; sys.modules |= dict.fromkeys({STUDY_PACKAGES}); from sottovoce.cli import main; main()"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_locked_device_environment_has_no_study_package():
    locked = {package["name"]: package for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]}
    installed, pending = set(), [{"name": "sottovoce"}]
    while pending:
        requirement = pending.pop()
        package = locked[requirement["name"]]
        installed.add(package["name"])
        pending += package.get("dependencies", [])
        for extra in requirement.get("extra", []):
            pending += package["optional-dependencies"][extra]
    assert {"numpy", "opensmile"} < installed
    assert not installed & STUDY_PACKAGES


@pytest.mark.parametrize(("group", "heading"), [((), "For technicians:"), (("lab",), "For running a study:")])
def test_help_lists_commands_by_role_without_extras(group, heading):
    result = run_without_extras(*group, "--help")
    assert (result.returncode, heading in result.stdout) == (0, True), result.stderr


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["days"], "study"),
        (["serve", "--port", "0"], "study"),
        (["lab", "collect"], "study"),
        (["lab", "simulate", "demo"], "study"),
        (["lab", "evaluate", "month", "corpus"], "lab"),
        (["lab", "train", "spotter", "corpora", "--out", "bundle"], "train"),
    ],
)
def test_command_names_its_missing_extra(recorded_directory, monkeypatch, arguments, extra):
    monkeypatch.chdir(recorded_directory.parent)
    result = run_without_extras(*arguments, "--data", recorded_directory)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert f"pip install '.[{extra}]'" in result.stderr
