"""Software updates, with the real publisher, TUF client and uv. tests/boot runs real releases under real systemd."""

import itertools
import json
import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from fake_release import write_release, write_systemctl

from samples import add_utterance, run_in_process
from sottovoce.config import override_config
from sottovoce.errors import AuthenticationError, ConfigError, ConflictError, InvalidInputError, StorageError
from sottovoce.health import status
from sottovoce.storage.data_directory import SOFTWARE_CHECK_DIRECTORY
from sottovoce.storage.store import Store
from sottovoce.system.installation import Installation
from sottovoce.updates import software_check, software_update
from sottovoce.updates.repository_client import find_repositories
from sottovoce.updates.software_environment import CommandError, ServiceAccount, SoftwareRelease, build_environment
from sottovoce_study.publishing.software import read_wheel
from support import create_settings


class FakeBox:
    """A box in the home "elm" that runs version 1.0 with the extra `study`, and its study's repository."""

    def __init__(self, directory):
        self.directory, self.installation = directory, Installation(directory / "opt")
        self.config = create_settings(
            directory / "data", home__id="elm", updates__software_root=str(directory / "www/software/root.json")
        )
        (directory / "data").mkdir()
        (directory / "data/store.json").write_text('{"format": 1, "residents": 2}')
        (bootstrap := directory / "opt/venv-bootstrap").mkdir(parents=True)
        (bootstrap / "extras").write_text("study\n")
        (directory / "opt/uv").symlink_to(shutil.which("uv"))
        self.installation.set_link("stable", bootstrap)
        wheel = read_wheel(write_release(directory, "1.0"), is_one_way=False)
        release = SoftwareRelease("installed", wheel.manifest, wheel.content)
        environment = build_environment(self.installation, release)
        for link in ("venv", "stable"):
            self.installation.set_link(link, environment)
        self.run_publish()

    def run_publish(self, *arguments, keys="offline"):
        options = "--repo", self.directory / "www", "--keys", self.directory / keys, "--data", self.directory / "study"
        return run_in_process("lab", "publish", "--software", *arguments, *options)[0]

    def update(self, **changes):
        config, source = override_config(self.config, **changes), str(self.directory / "www")
        return software_update.SoftwareUpdater(self.installation, config, Path("config.toml"), source).update()

    def list_packages(self):
        return sorted(path.stem for path in self.installation.active_environment.glob("lib/*/*/*.dist-info"))

    def assert_runs_only(self, version):
        installation = self.installation
        assert self.list_packages() == ["library-1.0", f"sottovoce-{version}", "web-1.0"]
        assert [*installation.prefix.glob("venv-*"), *installation.prefix.glob("tmp-*")] == [
            installation.stable_environment
        ]
        assert not (self.directory / "data" / SOFTWARE_CHECK_DIRECTORY).exists()


@pytest.fixture
def device(tmp_path, monkeypatch):
    write_systemctl(tmp_path / "bin", tmp_path / "opt")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    (tmp_path / "uv.toml").write_text(f'no-index = true\noffline = true\nfind-links = ["{tmp_path}/index"]\n')
    monkeypatch.setenv("UV_PYTHON_PREFERENCE", "system")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{sys.base_prefix}/bin")
    monkeypatch.setattr(os, "sync", lambda: None)
    monkeypatch.setattr(software_update, "TRIAL_S", 0)
    monkeypatch.setattr(software_update, "REQUIRED_FREE_BYTES", 0)
    device = FakeBox(tmp_path)
    monkeypatch.setattr(status, "find_installation", lambda: device.installation)
    return device


def test_pilot_then_promotion_installs_the_locked_libraries_and_extras(device, tmp_path):
    assert not device.update()
    release = device.run_publish(write_release(tmp_path, "2.0"), "--pilot", "oak")["pilots"]["oak"]
    assert not device.update()
    device.run_publish("--promote", "1")
    assert [device.update(), device.update()] == [True, False]
    device.assert_runs_only("2.0")
    assert (tmp_path / "started").read_text().strip() == str(device.installation.active_environment)
    assert status.build_status(device.config, None).software_release == release


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("run", "was not installed: `run` failed: error: run is broken"),
        ("process", "was not installed: `process` failed"),
        ("loses", "left 0 of 2 residents"),
        ("migrates", "cannot be undone"),
        ("start", "was rolled back: the daemon did not start"),
        ("stay", "was rolled back: the daemon did not keep running"),
        ("capture", "was rolled back: the daemon's state is no_device"),
    ],
)
def test_faulty_release_is_rejected_once_and_reported(device, tmp_path, fault, message):
    device.run_publish(write_release(tmp_path, "2.0", fault))
    with pytest.raises(CommandError, match=message):
        device.update()
    device.assert_runs_only("1.0")
    if "rolled back" in message:
        assert (tmp_path / "started").read_text().strip() == str(device.installation.active_environment)
    assert json.loads((tmp_path / "data/store.json").read_text()) == {"format": 1, "residents": 2}
    assert not device.update()
    assert message in " ".join(status.build_status(device.config, None).warnings)


def test_one_way_release_is_installed_and_never_rolled_back(device, tmp_path):
    device.run_publish(write_release(tmp_path, "2.0", "migrates", "capture"), "--one-way")
    with pytest.raises(CommandError, match="cannot be rolled back"):
        device.update()
    device.assert_runs_only("2.0")
    device.run_publish(write_release(tmp_path, "3.0", "migrates"))
    assert device.update()
    assert not device.installation.read_state().problem


def test_release_whose_updater_fails_is_not_installed(device, tmp_path):
    device.run_publish(write_release(tmp_path, "2.0", "update"))
    with pytest.raises(CommandError, match="its updater failed"):
        device.update()
    device.assert_runs_only("1.0")


@pytest.mark.parametrize("next_command", ["process", "residents"])
def test_erasure_during_the_check_postpones_the_release(device, tmp_path, monkeypatch, next_command):
    device.run_publish(write_release(tmp_path, "2.0"))
    run_sottovoce = ServiceAccount.run_sottovoce

    def erase_and_run(account, environment, command, *arguments, **options):
        if command == next_command:
            shutil.rmtree(tmp_path / "data" / SOFTWARE_CHECK_DIRECTORY)
        return run_sottovoce(account, environment, command, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(ConflictError, match="an erasure interrupted"):
        patch.setattr(ServiceAccount, "run_sottovoce", erase_and_run)
        device.update()
    device.assert_runs_only("1.0")
    assert device.update()


def test_erasure_deletes_the_copy_of_the_data(tmp_path):
    with closing(Store(create_settings(data_directory := tmp_path / "data"))) as store:
        add_utterance(store, time.time() - 60)
    data_copy = data_directory / SOFTWARE_CHECK_DIRECTORY / "data"
    subprocess.run([sys.executable, "-m", software_check.__name__, data_directory, data_copy], check=True)
    assert list(data_copy.glob("results/*.arff"))
    run_in_process("forget", "--last", "15m", "--yes", "--data", data_directory)
    assert not data_copy.parent.exists()


def test_failure_to_copy_the_data_does_not_reject_the_release(device, tmp_path):
    device.run_publish(write_release(tmp_path, "2.0"))
    (vanished_file := tmp_path / "data/vanished").symlink_to("nonexistent")
    with pytest.raises(StorageError, match="copying the data failed"):
        device.update()
    vanished_file.unlink()
    assert device.update()


def test_library_that_differs_from_the_lock_is_refused_until_it_matches(device, tmp_path):
    device.run_publish(write_release(tmp_path, "2.0"))
    original = (library := tmp_path / "index/library-1.0-py3-none-any.whl").read_bytes()
    library.write_bytes(original.replace(b"\x00\x00!\x00", b"\x00\x00\x22\x00"))  # the entries' dates
    with pytest.raises(CommandError, match="installing the libraries"):
        device.update()
    device.assert_runs_only("1.0")
    library.write_bytes(original)
    assert device.update()


def test_update_needs_provisioning_the_software_key_and_free_space(device, tmp_path, monkeypatch):
    device.run_publish(wheel := write_release(tmp_path, "2.0"))
    with pytest.raises(ConfigError, match="not provisioned"):
        device.update(updates__software_root="")
    monkeypatch.setattr(software_update, "REQUIRED_FREE_BYTES", 1 << 60)
    with pytest.raises(StorageError, match="free bytes"):
        device.update()
    root_of_trust = shutil.copy(tmp_path / "www/software/root.json", tmp_path)
    shutil.rmtree(tmp_path / "www")
    for _ in range(3):  # so that its version is newer than the box has seen
        device.run_publish(wheel, keys="other")
    with pytest.raises(AuthenticationError, match="not signed"):
        device.update(updates__software_root=root_of_trust)
    device.assert_runs_only("1.0")


def test_publish_refuses_shared_keys_and_other_files(device, tmp_path):
    options = "--repo", tmp_path / "www", "--data", tmp_path / "study"
    with pytest.raises(InvalidInputError, match="holds the software's keys"):
        run_in_process("lab", "publish", "models", "--keys", tmp_path / "offline", *options)
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/targets-0.pem").touch()
    for arguments, keys, message in [
        ([], "keys", "holds the models' keys"),
        ([], "www/keys", "inside the repository"),
        ([tmp_path / "index/web-1.0-py3-none-any.whl"], "offline", "expected sottovoce-VERSION"),
        (["--pin", "elm=built-in"], "offline", "cannot be pinned"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            device.run_publish(*arguments, keys=keys)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("faults", "expected_version"), [((), "2.0"), (("start",), "1.0")])
def test_kill_at_each_step_leaves_a_working_version(device, tmp_path, monkeypatch, faults, expected_version):
    """A step is a rename or a child process. After each kill, the next run must reach the right end alone."""
    monkeypatch.setattr(software_check, "check_software", lambda *_: True)  # it changes only its own copy
    monkeypatch.setattr(software_check, "delete_check_directory", lambda _: None)
    device.run_publish(write_release(tmp_path, "2.0", *faults))
    snapshot = shutil.copytree(tmp_path / "opt", tmp_path / "snapshot", symlinks=True)

    def update_until_killed(kill_step):
        steps = itertools.count(1)

        def count_calls(function):
            return lambda *args, **kwargs: (
                os.kill(os.getpid(), signal.SIGKILL) if next(steps) == kill_step else function(*args, **kwargs)
            )

        os.replace, subprocess.run = count_calls(os.replace), count_calls(subprocess.run)
        device.update()

    for step in itertools.count(1):
        shutil.rmtree(tmp_path / "opt")
        shutil.copytree(snapshot, tmp_path / "opt", symlinks=True)
        (process := multiprocessing.get_context("fork").Process(target=update_until_killed, args=(step,))).start()
        process.join()
        subprocess.run([tmp_path / "opt/stable/bin/sottovoce", "start"], check=True)
        subprocess.run([tmp_path / "opt/venv/bin/sottovoce", "run"], check=True, capture_output=True)
        if process.exitcode != -signal.SIGKILL:
            break
        try:
            device.update()
        except CommandError as error:
            assert "was rolled back" in str(error)
        device.assert_runs_only(expected_version)
    assert step > 15


def test_software_repository_on_a_stick_is_not_taken_for_models(tmp_path):
    for repository in (tmp_path / "stick", tmp_path / "stick/software"):
        (repository / "metadata").mkdir(parents=True)
        (repository / "metadata/timestamp.json").touch()
    assert find_repositories(tmp_path) == [str(tmp_path / "stick")]


def test_data_copy_has_only_committed_rows_and_no_clips(tmp_path):
    (tmp_path / "data/clips").mkdir(parents=True)
    with closing(sqlite3.connect(tmp_path / "data/store.sqlite")) as database:
        database.executescript("CREATE TABLE items (id); INSERT INTO items VALUES (1)")
        database.execute("INSERT INTO items VALUES (2)")
        subprocess.run(
            [sys.executable, "-m", software_check.__name__, tmp_path / "data", tmp_path / "copy"], check=True
        )
    with closing(sqlite3.connect(tmp_path / "copy/store.sqlite")) as copy:
        assert copy.execute("SELECT id FROM items").fetchall() == [(1,)]
    assert [path.name for path in (tmp_path / "copy").iterdir()] == ["store.sqlite"]
