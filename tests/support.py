"""Test helpers that use real parts: the command line, the daemon, and checks of a data directory."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import arff as liac
import numpy as np
import soundfile

from sottovoce import DEMO, config
from sottovoce.capture.presets import PRESETS
from sottovoce.storage.data_directory import DataDirectory

RATE = 16000
ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "sottovoce"]
MAN, WOMAN, DISHES = (0, 3, 5), (1, 4, 6), 2  # slots of the demo, 6 s each
# Small reserves, so that the tests pass on a nearly full disk.
SMALL_RESERVE_TOML = "[storage]\nreserve_mb = 1\n"


def run_sottovoce(*arguments, check=True, timeout=240, **options):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, timeout=timeout, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def create_settings(data, **changes):
    return config.override_config(config.Config(data=str(data)), **{"storage__reserve_mb": 1} | changes)


def wait_until(condition, timeout_s=40):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.05)
    return value


@cache
def _read_demo():
    return soundfile.read(DEMO, dtype="float32")[0]


def get_demo_slots(*slot_indices):
    """Returns the demo's slots, 6.5 s each: one second of background noise, then one sound."""
    return np.concatenate([_read_demo()[index * 6 * RATE :][: int(6.5 * RATE)] for index in slot_indices])


def create_noise(seconds, dbfs=-60, seed=0):
    return np.random.default_rng(seed).normal(0, 10 ** (dbfs / 20), int(seconds * RATE)).astype("float32")


def simulate_direction(samples, degrees):
    """Returns (samples, 8): a far-field source at `degrees`, as the MATRIX Creator's microphones receive it."""
    unit_vector = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    lead_s = np.array(PRESETS["matrix-creator"].positions_mm) @ unit_vector / 343_000
    hz = np.fft.rfftfreq(len(samples), 1 / RATE)[:, None]
    return np.fft.irfft(np.fft.rfft(samples)[:, None] * np.exp(2j * np.pi * hz * lead_s), len(samples), axis=0)


def simulate_array(samples, degrees=60):
    """Like `simulate_direction`, as int16, with noise and a DC offset on each microphone."""
    random = np.random.default_rng(1)
    signals = simulate_direction(samples, degrees) + random.normal(0, 5e-4, (len(samples), 8))
    return (signals * 32768 + random.uniform(-400, 400, 8)).clip(-32768, 32767).astype("int16")


def write_audio(path, samples, rate=RATE, **options):
    soundfile.write(path, samples, rate, **options)
    return path


def read_results(data):
    return list(DataDirectory(data).read_rows("results"))


def read_states(data):
    return [row["state"] for row in DataDirectory(data).read_rows("listening")]


def assert_tables_open(data):
    for path in Path(data).rglob("*.arff"):
        liac.loads(path.read_text())


def assert_consistent(data):
    """Asserts that every table parses, every clip has a row, and every row has its clip and features."""
    assert_tables_open(data)
    rows, data_directory = read_results(data), DataDirectory(data)
    clips = list(Path(data).rglob("*.flac"))
    assert sorted(path.stem for path in clips) == sorted(row["clip"] for row in rows if row["clip"] != "?")
    assert data_directory.read_state().clip_bytes == sum(path.stat().st_size for path in clips)
    for table in Path(data).glob("features/*"):
        measured = sorted(row["segment"] for row in data_directory.read_rows(f"features/{table.name}"))
        assert measured == sorted(row["segment"] for row in rows if row["emotion"] != "?")


def find_child_pids(pid, module):
    output = subprocess.run(["pgrep", "-P", str(pid), "-f", module], capture_output=True, text=True)
    return [int(pid_text) for pid_text in output.stdout.split()]


class DaemonProcess:
    """`sottovoce run` as a subprocess, with its own HOME."""

    def __init__(self, home):
        self.home, self.data, self.process = home, home / "data", None
        self.ring = home / "ring"
        self.ring.touch()

    def start(self, toml="", *arguments, prefix=(), env=None, **options):
        if not ("visitors" in toml or "--service" in arguments or (self.data / "voiceprints").exists()):
            toml = f'visitors = "keep"\n{toml}'  # otherwise a microphone stays closed until someone enrols
        if "[resident]" not in toml:
            toml += "\n[resident]\n"
        toml = toml.replace("[resident]", f'[resident]\nring = "{self.ring}"\ndim_hours = []')
        (self.home / "config.toml").write_text(toml if "[storage]" in toml else f"{toml}\n{SMALL_RESERVE_TOML}")
        command = [*prefix, *COMMAND, "run", "--json", "--config", self.home / "config.toml", "--data", self.data]
        with (self.home / "out").open("w") as out, (self.home / "log").open("w") as log:
            environment = os.environ | {"HOME": str(self.home)} | (env or {})
            self.process = subprocess.Popen([*command, *arguments], stdout=out, stderr=log, env=environment, **options)
        return self

    def get_status(self):
        from sottovoce.health.client import query_status

        assert self.process.poll() is None, self.read_log()
        return query_status(create_settings(self.data))

    def wait_for_state(self, state):
        return wait_until(lambda: (status := self.get_status()).state == state and status)

    def read_output(self):
        return [json.loads(line) for line in (self.home / "out").read_text().splitlines()]

    def read_log(self):
        return (self.home / "log").read_text()

    def run_command(self, *arguments, **options):
        return run_sottovoce(*arguments, "--data", self.data, **options)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.read_log()

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def create_certificate(directory):
    """Returns the paths of a self-signed certificate for 127.0.0.1 and of its key."""
    files = directory / "certificate.pem", directory / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    return files


@contextmanager
def serve_annotation_page(*arguments):
    """Yields the address of `sottovoce serve`."""
    with subprocess.Popen([*COMMAND, "serve", "--port", "0", "--json", *arguments], stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.kill()


def create_token(data, name, *more):
    return run_sottovoce("annotators", "add", name, *more, "--data", data).stdout.strip()


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Your token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_text("Clip 1.").wait_for()
