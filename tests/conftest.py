import compileall
import os
import shutil
import time
from contextlib import closing

import pytest
from hypothesis import settings

from sottovoce import DEMO
from sottovoce_lab.bench.fake_soundcard import FakeSoundcard
from support import (
    MAN,
    ROOT,
    SMALL_RESERVE_TOML,
    DaemonProcess,
    create_noise,
    get_demo_slots,
    run_sottovoce,
    simulate_array,
    write_audio,
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"


def pytest_sessionstart(session):
    """Precompiles the source: without bytecode writing, each of hundreds of subprocesses would compile it again."""
    if not hasattr(session.config, "workerinput"):
        for directory in ("edge", "tools"):
            compileall.compile_dir(ROOT / directory, quiet=2)


@pytest.fixture(autouse=True, scope="session")
def _isolate_user_directories(tmp_path_factory):
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("share"))
    os.environ["SOTTOVOCE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def soundcard(tmp_path):
    with closing(FakeSoundcard(tmp_path, simulate_array(create_noise(4)))) as device:
        yield device


@pytest.fixture
def box(tmp_path):
    with closing(DaemonProcess(tmp_path)) as box:
        yield box


@pytest.fixture
def create_options(tmp_path):
    """Returns a function that writes `toml` to a file and returns the `--config` and `--data` arguments."""

    def create(toml="", data="data"):
        (tmp_path / "settings.toml").write_text(toml if "[storage]" in toml else f"{toml}\n{SMALL_RESERVE_TOML}")
        return "--config", tmp_path / "settings.toml", "--data", tmp_path / data

    return create


@pytest.fixture
def london_timezone(monkeypatch):
    monkeypatch.setenv("TZ", "GMT0BST,M3.5.0/1,M10.5.0")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def onnx_verifier(tmp_path):
    """The smallest model with WeSpeaker's interface: each band's peak over its mean."""
    from onnx import TensorProto, helper, save

    model_input = helper.make_tensor_value_info("feats", TensorProto.FLOAT, [1, "frames", 80])
    model_output = helper.make_tensor_value_info("embs", TensorProto.FLOAT, [1, 80])
    peak = helper.make_node("ReduceMax", ["feats"], ["embs"], axes=[1], keepdims=0)
    graph = helper.make_graph([peak], "peaks", [model_input], [model_output])
    save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), tmp_path / "verifier.onnx"
    )
    return tmp_path / "verifier.onnx"


@pytest.fixture(scope="session")
def enrolled_directory(tmp_path_factory):
    """A data directory in which the demo's man has enrolled. Copy it before modifying it."""
    directory = tmp_path_factory.mktemp("enrolled")
    run_sottovoce(
        "enrol", "Alf Ó", write_audio(directory / "voice.wav", get_demo_slots(*MAN)), "--data", directory / "data"
    )
    return directory / "data"


@pytest.fixture(scope="session")
def _recorded_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recorded")
    (directory / "settings.toml").write_text(f'[home]\nid = "elm"\nroom = "Parlour"\n{SMALL_RESERVE_TOML}')
    run_sottovoce(
        "process",
        DEMO,
        "--start",
        "2027-01-01 15:00",
        "--config",
        directory / "settings.toml",
        "--data",
        directory / "data",
    )
    return directory / "data"


@pytest.fixture
def recorded_directory(tmp_path, _recorded_template):
    """The data directory of the home "elm", holding the demo's six utterances."""
    return shutil.copytree(_recorded_template, tmp_path / "data")


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))
