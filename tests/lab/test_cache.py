import importlib
import os
import subprocess
import sys
from functools import partial

import pytest

from sottovoce_lab.compute.fingerprint import fingerprint_code

SOURCES = {
    "__init__.py": "",
    "job.py": """
from sottovoce_lab.compute.cache import cached
from recipe.helper import scale

@cached
def compute(value):
    print("computed")
    return scale(value)
""",
    "helper.py": """
from pathlib import Path

def scale(value):
    from .constants import FACTOR
    return value * FACTOR + int(Path(__file__).with_name("offset.txt").read_text())
""",
    "constants.py": "FACTOR = 2",
    "offset.txt": "100",
    "unrelated.py": "LIMIT = 2",
}


@pytest.mark.parametrize(
    ("name", "old", "new", "expected_output"),
    [
        ("helper.py", "value * FACTOR", "value + FACTOR", ["computed", "105"]),
        ("constants.py", "2", "5", ["computed", "115"]),
        ("offset.txt", "100", "200", ["computed", "206"]),
        ("constants.py", "2", "2  # a comment", ["106"]),
        ("unrelated.py", "2", "5", ["106"]),
    ],
)
def test_cache_is_invalidated_only_by_code_that_the_function_reaches(tmp_path, name, old, new, expected_output):
    def run_job():
        command = sys.executable, "-B", "-c", "from recipe.job import compute; print(compute(3))"
        environment = os.environ | {"SOTTOVOCE_CACHE": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    (package := tmp_path / "recipe").mkdir()
    for file_name, source in SOURCES.items():
        (package / file_name).write_text(source)
    assert run_job() == ["computed", "106"]
    (package / name).write_text(SOURCES[name].replace(old, new))
    assert run_job() == expected_output
    assert len(list(tmp_path.glob("cache/*/*"))) == 1


@pytest.mark.parametrize(
    "wrap", [lambda function: lambda value: function(value), lambda function: partial(map, function)]
)
def test_fingerprint_covers_the_function_that_a_closure_or_partial_holds(tmp_path, monkeypatch, wrap):
    (path := tmp_path / f"loss_{tmp_path.name}.py").write_text("def compute_loss(value): return value")
    monkeypatch.syspath_prepend(tmp_path)
    wrapper = wrap(importlib.import_module(path.stem).compute_loss)
    fingerprint = fingerprint_code(wrapper)
    assert fingerprint_code(wrapper) == fingerprint
    path.write_text("def compute_loss(value): return 2 * value")
    assert fingerprint_code(wrapper) != fingerprint
