import os
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from sottovoce import clock
from sottovoce.board.ring import render_frame
from sottovoce.capture import sources
from sottovoce.daemon import capture_loop
from sottovoce.daemon.listening_log import ListeningLog
from sottovoce.daemon.segment_queue import SegmentQueue
from sottovoce.health.status import build_status
from sottovoce.storage import timeline
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.store import Store
from support import (
    RATE,
    assert_consistent,
    create_settings,
    find_child_pids,
    get_demo_slots,
    read_states,
    simulate_array,
    wait_until,
)


def assert_capture_recovers(box, soundcard):
    box.wait_for_state("listening")
    output_count = len(box.read_output())
    soundcard.play(simulate_array(get_demo_slots(1)))
    wait_until(lambda: len(box.read_output()) > output_count)
    box.stop()
    assert_consistent(box.data)


def test_the_device_is_busy_or_missing_at_the_first_ten_opens(soundcard, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(soundcard.home))
    monkeypatch.setattr(capture_loop, "RETRY_DELAY_RANGE_S", (0.01, 0.01))
    soundcard.unplug()
    states, read_device = [], sources.read_device

    def read_device_after_ten_failures(*arguments):
        states.append(loop.state)
        if len(states) == 11:
            soundcard.plug()
        return read_device(*arguments)

    def stop_once_listening():
        if loop.state == "listening":
            loop.stop_event.set()

    monkeypatch.setattr(sources, "read_device", read_device_after_ten_failures)
    loop = capture_loop.CaptureLoop(
        create_settings(tmp_path), SegmentQueue(10), stop_once_listening, lambda _: False, print
    )
    loop.run()
    assert (states, loop.state) == (["starting"] + 10 * ["no_device"], "listening")


def test_the_device_vanishes_mid_utterance_and_returns_under_another_number(box, soundcard):
    box.start("[capture]\nstall_s = 1").wait_for_state("listening")
    soundcard.play(simulate_array(get_demo_slots(0)))
    wait_until(lambda: len(soundcard.pending) < 3 * RATE * 16)
    soundcard.unplug()
    soundcard.is_stalled = True
    soundcard.play(np.zeros((0, 8)))
    assert not box.wait_for_state("no_device").well
    wait_until(lambda: box.ring.read_bytes() == render_frame("fault", 35, dim=False))
    wait_until(box.read_output)  # what was said until then is kept
    soundcard.is_stalled = False
    soundcard.plug(preceding_device_count=2)
    assert_capture_recovers(box, soundcard)
    assert "no_device" in read_states(box.data)


def test_the_device_stays_open_and_sends_nothing(box, soundcard):
    box.start("[capture]\nstall_s = 1").wait_for_state("listening")
    (hung_pid,) = find_child_pids(box.process.pid, "capture")
    soundcard.is_stalled = True
    assert "sends nothing" in box.wait_for_state("stalled").problems[0]
    soundcard.is_stalled = False
    assert_capture_recovers(box, soundcard)
    assert not Path(f"/proc/{hung_pid}").exists()


def test_the_device_sends_only_zeros(box, soundcard):
    room_noise, soundcard.idle = soundcard.idle, bytes(len(soundcard.idle))
    box.start("[capture]\nsilent_s = 1.5")
    assert "only zeros" in box.wait_for_state("silent").problems[0]
    soundcard.idle = room_noise
    assert_capture_recovers(box, soundcard)


def test_named_pipe_is_reopened_after_its_writer_exits(box, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    box.start("", "--source", pipe)
    for count in (1, 2):
        pipe.write_bytes(simulate_array(get_demo_slots(count - 1)).tobytes())
        wait_until(lambda count=count: len(box.read_output()) == count)
        assert not box.get_status().well
    box.stop()
    assert "source_ended" in read_states(box.data)


def test_praat_hangs(box, tmp_path):
    praat = tmp_path / "praat"
    praat.write_text(f'#!/bin/sh\n[ -e {praat}.pid ] && exec praat_nogui "$@"\necho $$ > {praat}.pid\nexec sleep 600\n')
    praat.chmod(0o755)
    toml = 'method = "pitch"\n[analysis]\ntimeout_s = 5'
    box.start(toml, "--source", "-", env={"SOTTOVOCE_PRAAT": str(praat)}, stdin=subprocess.PIPE)
    box.process.communicate(simulate_array(get_demo_slots(0, 1)).tobytes(), timeout=60)
    assert [int(line["start"] // 6.5) for line in box.read_output()] == [1]
    assert build_status(create_settings(box.data), None).today.dropped["analysis_hung"] == 1
    command_line_file = Path(f"/proc/{int((tmp_path / 'praat.pid').read_text())}/cmdline")
    assert not (command_line_file.exists() and command_line_file.read_bytes())
    assert_consistent(box.data)


def test_analysis_child_crashes(box):
    box.start("", "--source", "-", stdin=subprocess.PIPE).wait_for_state("stalled")
    os.kill(*find_child_pids(box.process.pid, "analysis_server"), signal.SIGSEGV)
    box.process.stdin.write(simulate_array(get_demo_slots(0, 1)).tobytes())
    wait_until(box.read_output)
    assert "audio was lost: analysis crashed" in box.get_status().problems
    assert box.get_status().today.dropped["analysis_crashed"] == 1


@pytest.mark.parametrize("signal_number", [signal.SIGSEGV, signal.SIGSTOP], ids=["crash", "hang"])
def test_failed_feature_child_is_replaced_and_nothing_is_lost(box, signal_number):
    box.start("[analysis]\ntimeout_s = 5", "--source", "-", stdin=subprocess.PIPE).wait_for_state("stalled")
    (failed_pid,) = find_child_pids(box.process.pid, "feature_server")
    os.kill(failed_pid, signal_number)
    box.process.communicate(simulate_array(get_demo_slots(0, 1)).tobytes(), timeout=60)
    assert [int(line["start"] // 6.5) for line in box.read_output()] == [0, 1]
    assert "audio was lost" not in box.read_log()
    assert not Path(f"/proc/{failed_pid}").exists()
    assert_consistent(box.data)


def test_analysis_runs_at_half_real_time_under_non_stop_speech(box, soundcard, tmp_path):
    praat = tmp_path / "praat"
    praat.write_text('#!/bin/sh\npraat_nogui "$@" | while read -r line; do sleep 6; echo "$line"; done\n')
    praat.chmod(0o755)
    toml = 'method = "pitch"\n[analysis]\nqueue_s = 3\n[segments]\nmax_segment_s = 3'
    box.start(toml, env={"SOTTOVOCE_PRAAT": str(praat)})
    box.wait_for_state("listening")
    soundcard.play(simulate_array(np.tile(get_demo_slots(0)[RATE : int(4.6 * RATE)], 5)))
    waiting_s = []
    wait_until(lambda: waiting_s.append(box.get_status().waiting_s) or not soundcard.pending)
    status = box.get_status()
    assert 0 < max(waiting_s) <= 6
    assert status.today.dropped["backlog_full"] >= 1
    assert "capture_overflow" not in status.today.dropped
    assert (status.state, status.well, status.today.stored >= 1) == ("listening", False, True)


def test_capture_overflow_is_counted(tmp_path, monkeypatch):
    blocks = (
        sources.Block(simulate_array(get_demo_slots(0)), time.monotonic(), (), overflowed)
        for overflowed in (False, True)
    )
    monkeypatch.setattr(sources, "read_pipe", lambda *_: blocks)
    drop_causes = []
    capture_loop.CaptureLoop(
        create_settings(tmp_path, capture__source="-"),
        SegmentQueue(99),
        lambda: None,
        lambda _: False,
        drop_causes.append,
    ).run()
    assert drop_causes == ["capture_overflow"]


def test_daemon_recovers_from_a_write_failure(box):
    box.start("", "--source", "-", stdin=subprocess.PIPE).wait_for_state("stalled")
    (box.data / "clips").write_text("a file in place of the directory")
    box.process.stdin.write(simulate_array(get_demo_slots(0)).tobytes())
    wait_until(lambda: box.get_status().today.dropped.get("storage_fault"))
    assert "audio was lost: storage fault" in " ".join(box.get_status().problems)
    (box.data / "clips").unlink()
    box.process.communicate(simulate_array(get_demo_slots(1)).tobytes(), timeout=60)
    assert len(box.read_output()) == 1
    assert_consistent(box.data)


def test_the_clock_starts_in_1970_and_jumps(tmp_path, monkeypatch):
    real_time, start_monotonic_s = time.time(), time.monotonic()
    monkeypatch.setattr(clock, "get_time", lambda: 100 + time.monotonic() - start_monotonic_s)
    with closing(Store(create_settings(tmp_path))) as store:
        listening_log = ListeningLog(store)
        listening_log.record_state("listening")
        assert "the clock is not set" in build_status(store.config, None).problems
        time.sleep(0.05)
        monkeypatch.undo()
        listening_log.record_state("listening")
        time.sleep(0.05)
        listening_log.record_state("stopped")
    early, jump, late = [row for row in DataDirectory(tmp_path).read_rows("listening") if row["state"] != "starting"]
    assert (early["state"], jump["state"], late["state"]) == ("listening", "clock_jump", "listening")
    assert float(early["end"]) < 200
    assert float(late["start"]) == pytest.approx(real_time, abs=30, rel=0)
    assert timeline.CaptureInterval.from_monotonic(start_monotonic_s, 0).start == pytest.approx(
        real_time, abs=0.1, rel=0
    )
    assert [
        start < 100 < end for start, end in timeline.find_recent_spans(store.data_directory.read_state().clock, 900)
    ] == [
        False,
        True,
    ]
