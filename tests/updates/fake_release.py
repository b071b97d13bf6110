"""Wheels whose command imitates Sottovoce's, and a fake systemctl, so that an update takes a second."""

import hashlib
import sys
import zipfile
from pathlib import Path

import msgspec

from sottovoce.updates.software_environment import PROJECT_DIRECTORY
from support import ROOT

# `faults` has the names of the things that this version does wrong. The store is a JSON file with a format number.
_COMMAND_LINE = """
import json, pathlib, sys
import library

def main():
    command, options = sys.argv[1], dict(zip(sys.argv, sys.argv[1:]))
    data_directory = pathlib.Path(options.get("--data", "/nonexistent"))
    if command in faults:
        sys.exit(f"error: {command} is broken")
    if command == "run":
        print("{}")
    elif command == "status":
        print(json.dumps({"running": True, "state": "no_device" if "capture" in faults else "listening"}))
    elif command in ("process", "residents"):
        store = json.loads((data_directory / "store.json").read_text())
        if store["format"] > (store_format := 2 if "migrates" in faults else 1):
            sys.exit("error: from a later release")
        store = {"format": store_format, "residents": store["residents"] - ("loses" in faults)}
        (data_directory / "store.json").write_text(json.dumps(store))
        print("{}\\n" * store["residents"])
"""
_PYTHON = f'requires-python = "=={sys.version_info.major}.{sys.version_info.minor}.*"'
_PROJECT = f"""[project]
name = "sottovoce"
dynamic = ["version"]
{_PYTHON}
dependencies = ["library"]
optional-dependencies.study = ["web"]
"""
_LOCK = f"""version = 1
{_PYTHON}
[[package]]
name = "sottovoce"
source = {{editable = "."}}
dependencies = [{{name = "library"}}]
optional-dependencies.study = [{{name = "web"}}]
"""
_SYSTEMCTL = """#!/bin/sh
case $1 in
restart) "{prefix}/venv/bin/sottovoce" start && readlink "{prefix}/venv" >"{prefix}/../started" ;;
show) if "{prefix}/venv/bin/sottovoce" stay; then echo same; else echo $$; fi ;;
esac
"""


def write_wheel(directory, name, version, files, metadata=""):
    directory.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path := directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for entry, content in (files | {f"{info}/RECORD": "".join(f"{entry},,\n" for entry in files)}).items():
            wheel.writestr(zipfile.ZipInfo(entry), content)
    return path


def write_release(directory, version, *faults):
    """Returns a wheel that locks `library` and `web` at 1.0, and puts those and newer ones in `directory`/index."""
    lock = _LOCK
    for name in ("library", "web"):
        locked, _ = (write_wheel(directory / "index", name, number, {f"{name}.py": ""}) for number in ("1.0", "2.0"))
        sha256 = hashlib.sha256(locked.read_bytes()).hexdigest()
        lock += f'[[package]]\nname = "{name}"\nversion = "1.0"\nsource = {{registry = "http://127.0.0.1"}}\n'
        lock += f'wheels = [{{url = "http://127.0.0.1/{locked.name}", hash = "sha256:{sha256}"}}]\n'
    files = {
        "fake_cli.py": f"faults = {faults!r}\n{_COMMAND_LINE}",
        "real_source.pth": str(ROOT / "edge"),  # for the module that copies the data
        "real_libraries.pth": str(Path(msgspec.__file__).parents[1]),
        f"{PROJECT_DIRECTORY}/pyproject.toml": _PROJECT,
        f"{PROJECT_DIRECTORY}/uv.lock": lock,
        f"sottovoce-{version}.dist-info/entry_points.txt": "[console_scripts]\nsottovoce = fake_cli:main\n",
    }
    metadata = "Requires-Dist: library\nRequires-Dist: not-in-the-lock\n"
    return write_wheel(directory / "dist", "sottovoce", version, files, metadata)


def write_systemctl(directory, prefix):
    """Its `restart` succeeds if the active version can `start`, and records that version in a file beside `prefix`."""
    directory.mkdir()
    (directory / "systemctl").write_text(_SYSTEMCTL.format(prefix=prefix))
    (directory / "systemctl").chmod(0o755)
