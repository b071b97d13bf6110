import io
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soundfile

from sottovoce.board.ring import render_frame
from support import (
    DISHES,
    RATE,
    ROOT,
    assert_consistent,
    create_noise,
    find_child_pids,
    get_demo_slots,
    parse_json_lines,
    read_results,
    read_states,
    run_sottovoce,
    simulate_array,
    wait_until,
    write_audio,
)


def test_eight_live_channels_match_file_processing(box, soundcard, create_options, tmp_path):
    scene = simulate_array(get_demo_slots(0, DISHES, 1))
    box.start().wait_for_state("listening")
    start_time = time.time()
    soundcard.play(scene)
    file_results = parse_json_lines(
        run_sottovoce(
            "process", write_audio(tmp_path / "scene.wav", scene), "--json", *create_options(data="from_file")
        )
    )
    wait_until(lambda: len(box.read_output()) == 2)
    status = box.get_status()
    assert [microphone.health for microphone in status.microphones] == 8 * ["ok"]
    assert (status.problems, status.today.stored) == ([], 2)
    assert "mic 7" in box.run_command("status").stdout
    box.stop()
    live_results, offset_s = box.read_output(), box.read_output()[0]["start"] - file_results[0]["start"]
    assert [(line["start"] - offset_s, line["end"] - offset_s) for line in live_results] == [
        pytest.approx((line["start"], line["end"]), abs=0.15) for line in file_results
    ]
    assert [line["direction_deg"] for line in live_results] == [60, 60]
    assert float(read_results(box.data)[0]["time"]) == pytest.approx(
        start_time + file_results[0]["start"], abs=1.5, rel=0
    )
    assert "listening" in read_states(box.data)
    assert_consistent(box.data)


def decode_strace_hex(text):
    return bytes.fromhex(text.replace("\\x", ""))


@pytest.mark.parametrize("method", ["revoice", "pitch"])
def test_no_file_that_the_daemon_or_its_children_write_holds_raw_audio(box, soundcard, tmp_path, method):
    syscalls = "write,writev,pwrite64,pwritev,pwritev2,openat,creat,connect,sendfile,copy_file_range,splice"
    trace = [*f"strace -ff --seccomp-bpf -y -xx -s 9999999 -e trace={syscalls} -o".split(), tmp_path / "trace"]
    env = {"SOTTOVOCE_PRAAT": "praat_nogui", "PYTHONDONTWRITEBYTECODE": "1"}
    box.start(f'method = "{method}"', prefix=trace, env=env).wait_for_state("listening")
    soundcard.play(simulate_array(speech := get_demo_slots(0)))
    wait_until(box.read_output)
    os.kill(*find_child_pids(box.process.pid, "sottovoce"), signal.SIGTERM)
    assert box.process.wait(60) == 0

    written, opened = {}, set()
    for line in (line for path in tmp_path.glob("trace.*") for line in path.read_text().splitlines()):
        assert "AF_INET" not in line
        assert not line.startswith(("sendfile", "copy_file_range", "splice"))
        if match := re.match(r"(?:openat.*O_(?:WRONLY|RDWR)|creat).* = \d+<([\\x0-9a-f]+)", line):
            opened.add(decode_strace_hex(match[1]).decode())
        elif match := re.match(r"p?write\w*\(\d+<([\\x0-9a-f]+)", line):
            path = decode_strace_hex(match[1]).decode()
            written.setdefault(path, []).append(b"".join(map(decode_strace_hex, re.findall(r'"([^"]*)"', line))))
    in_memory = (
        "/memfd:",
        "/dev/null",
        "/proc/",
        "pipe:",
        "socket:",
        "anon_inode:",
        str(box.ring),
        str(tmp_path / "card"),
    )
    on_disk = {path for path in opened | set(written) if not path.startswith(in_memory)}
    expected = str(box.data), "/dev/shm/jack_db"  # PortAudio creates the second when it probes for JACK
    assert {path for path in on_disk if not path.startswith(expected)} <= {
        str(tmp_path / name) for name in ("out", "log")
    }

    def compute_max_correlation(writes):
        """Returns the peak sign correlation of 2 s of the speech with `writes`, decoded in each common audio format."""
        data = b"".join(writes)
        signals = [
            np.frombuffer(data[offset:][: (len(data) - offset) // size * size], dtype)
            for dtype, size in (("<i2", 2), ("<f4", 4))
            for offset in range(size)
        ]
        signals += [soundfile.read(io.BytesIO(chunk))[0] for chunk in writes if chunk.startswith(b"fLaC")]
        probes = [np.sign(scipy.signal.resample_poly(speech[2 * RATE : 4 * RATE], 1, step)) for step in (1, 4)]
        signs = [np.where(decoded > 0, 1.0, -1.0) for decoded in signals if len(decoded) > RATE]
        correlations = (scipy.signal.correlate(sign, probe) / len(probe) for sign in signs for probe in probes)
        return max((np.abs(correlation).max() for correlation in correlations), default=0)

    # Positive control: the raw voice is found in the in-memory file that Praat reads.
    assert compute_max_correlation(written["/memfd:in"]) > 0.5 if method == "pitch" else "/memfd:in" not in written
    assert any(chunk.startswith(b"fLaC") for writes in written.values() for chunk in writes)
    limit = 0.2 if method == "revoice" else 0.4  # a clip at doubled pitch is made of pieces of the real sound
    assert max(compute_max_correlation(written.get(path, [])) for path in on_disk) < limit


def test_sigterm_finishes_the_open_segment_and_systemd_is_notified(box, soundcard, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{os.getpid()}-notify")
        systemd.settimeout(40)
        box.start(env={"NOTIFY_SOCKET": f"@{os.getpid()}-notify"})
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
    box.wait_for_state("listening")
    for pid in (box.process.pid, *find_child_pids(box.process.pid, "sottovoce")):
        assert re.search(r"Max core file size +0 +0", Path(f"/proc/{pid}/limits").read_text())
    soundcard.play(simulate_array(get_demo_slots(0)))
    wait_until(lambda: len(soundcard.pending) < 3 * RATE * 16)
    assert box.ring.read_bytes() in (render_frame("hearing", 35, dim=False), render_frame("listening", 35, dim=False))
    box.stop()
    assert len(box.read_output()) == 1
    assert box.ring.read_bytes() == bytes(140)


def test_pause_closes_the_microphone_and_survives_a_crash(box, soundcard):
    box.start().wait_for_state("listening")
    box.run_command("pause")
    box.wait_for_state("paused")
    wait_until(
        lambda: (
            not find_child_pids(box.process.pid, "capture")
            and box.ring.read_bytes() == render_frame("paused", 35, dim=False)
        )
    )
    box.close()
    assert box.start().wait_for_state("paused").well
    assert not find_child_pids(box.process.pid, "capture")
    box.run_command("resume")
    box.wait_for_state("listening")
    box.run_command("pause", "2s")
    box.wait_for_state("paused")
    box.wait_for_state("listening")
    box.stop()
    assert {"listening", "paused", "crashed"} <= set(read_states(box.data))


def test_quiet_hours_close_the_microphone(box, soundcard):
    box.start('[resident]\nquiet_hours = ["00:00-24:00"]').wait_for_state("quiet_hours")
    assert not find_child_pids(box.process.pid, "capture")


def test_commands_write_through_the_running_daemon_and_a_second_daemon_is_refused(box, soundcard, tmp_path):
    box.start().wait_for_state("listening")
    second_run = box.run_command("run", check=False)
    assert (second_run.returncode, "in use by another" in second_run.stderr) == (1, True)
    box.run_command("process", write_audio(tmp_path / "a.wav", get_demo_slots(0)))
    assert box.get_status().today.stored == 1
    soundcard.play(simulate_array(get_demo_slots(1)))
    wait_until(lambda: len(soundcard.pending) < 4 * RATE * 16)
    assert parse_json_lines(box.run_command("forget", "--last", "15m", "--yes", "--json")) == [{"erased": 1}]
    wait_until(lambda: box.get_status().today.dropped.get("forgotten"))  # the sentence that was under way
    assert read_results(box.data) == []
    assert_consistent(box.data)


def test_raw_pcm_faster_than_real_time_loses_nothing_and_its_end_is_recorded(box, create_options):
    pcm = simulate_array(np.concatenate([get_demo_slots(0, 1, 3, 4), create_noise(0.1)])).tobytes() + b"odd"
    result = run_sottovoce("run", "--source", "-", "--json", *create_options("[analysis]\nqueue_s = 1"), input=pcm)
    assert len(parse_json_lines(result)) == 4
    assert "source ended" in result.stderr


def test_the_units_verify_and_are_hardened(tmp_path):
    units = shutil.copytree(ROOT / "systemd", tmp_path / "units")
    for unit in units.rglob("*.service"):
        unit.write_text(re.sub(r"=/(opt|usr/local)/\S+", "=/bin/true", unit.read_text()))
    checks = [
        ["verify", "--recursive-errors=no", unit]
        for pattern in ("*.service", "*.timer", "*.mount")
        for unit in units.rglob(pattern)
    ]
    checks += [["security", "--offline=true", "--threshold=25", unit] for unit in units.glob("*.service")]
    for check in checks:
        result = subprocess.run(["systemd-analyze", *check], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_speech_is_stored_once_and_without_waiting_for_a_noise_that_goes_on(box, soundcard):
    scene = np.concatenate([create_noise(2), get_demo_slots(0)[: int(6.3 * RATE)], create_noise(10)])
    scene[7 * RATE : 15 * RATE] += create_noise(8, -44, seed=3)
    box.start("[segments]\nmax_segment_s = 30").wait_for_state("listening")
    soundcard.play(simulate_array(scene))
    wait_until(box.read_output)
    (line,) = box.read_output()
    assert line["end"] - line["start"] == pytest.approx(5.2, abs=0.4)
    assert len(soundcard.pending) > 3.3 * RATE * 16  # the noise has not ended
    wait_until(lambda: box.get_status().today.dropped.get("not_speech"))
    assert len(box.read_output()) == 1
