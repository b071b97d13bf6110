"""The running daemon stores nothing that its resident has not allowed, however late it gets to the audio."""

import os
import signal
import subprocess
import time

import pytest

from samples import copy_enrolments
from sottovoce.storage.data_directory import DataDirectory
from support import MAN, RATE, find_child_pids, get_demo_slots, read_results, wait_until


def encode_pcm(samples):
    return (samples * 32767).astype("<i2").tobytes()


def speak_in_real_time(box, slot):
    samples = get_demo_slots(slot)
    for start in range(0, len(samples), RATE // 2):
        time.sleep(0.5)
        box.process.stdin.write(encode_pcm(samples[start : start + RATE // 2]))
        box.process.stdin.flush()


def start_on_pipe(box):
    box.start("", "--source", "-", "--channels", "1", stdin=subprocess.PIPE).wait_for_state("stalled")


def test_a_microphone_stays_closed_until_someone_enrols(box, soundcard, enrolled_directory):
    box.start('visitors = "drop"').wait_for_state("no_resident")
    assert not find_child_pids(box.process.pid, "capture")
    copy_enrolments(enrolled_directory, box.data)
    box.wait_for_state("listening")


def test_a_pause_holds_at_once_on_a_stalled_daemon_and_its_speech_is_not_stored_later(box):
    start_on_pipe(box)
    box.process.send_signal(signal.SIGSTOP)
    assert "no daemon" not in box.run_command("pause").stderr
    box.process.stdin.write(encode_pcm(get_demo_slots(MAN[0])))
    box.process.stdin.flush()
    box.run_command("resume")
    box.process.send_signal(signal.SIGCONT)
    wait_until(lambda: "paused" in box.read_log())
    box.wait_for_state("stalled")
    resumed_at = time.time()
    speak_in_real_time(box, MAN[1])
    box.process.communicate(timeout=120)
    assert [float(row["time"]) > resumed_at for row in read_results(box.data)] == [True]


def test_nothing_is_kept_or_learned_from_a_backlog_that_was_erased(box, enrolled_directory):
    copy_enrolments(enrolled_directory, box.data)
    start_on_pipe(box)
    (worker,) = find_child_pids(box.process.pid, "analysis_server")
    os.kill(worker, signal.SIGSTOP)
    box.process.stdin.write(encode_pcm(get_demo_slots(*MAN)))
    box.process.stdin.flush()
    wait_until(lambda: box.get_status().waiting_s)
    box.run_command("forget", "--last", "15m", "--yes")
    os.kill(worker, signal.SIGCONT)
    box.process.communicate(timeout=120)
    assert "forgotten" in box.read_log()
    assert not read_results(box.data)
    assert not DataDirectory(box.data).read_documents("learned", object)


@pytest.mark.parametrize(
    ("command", "expected_count"), [(["forget", "--last", "15m", "--yes"], 0), (["pause"], 2)], ids=["forget", "pause"]
)
def test_speech_that_waits_for_features_is_judged_by_its_capture_time(box, command, expected_count):
    start_on_pipe(box)
    (feature_pid,) = find_child_pids(box.process.pid, "feature_server")
    os.kill(feature_pid, signal.SIGSTOP)
    box.process.stdin.write(encode_pcm(get_demo_slots(*MAN[:2])))
    box.process.stdin.flush()
    wait_until(lambda: box.get_status().waiting_s > 6)
    assert not read_results(box.data)
    box.run_command(*command)
    os.kill(feature_pid, signal.SIGCONT)
    box.process.communicate(timeout=120)
    assert len(read_results(box.data)) == expected_count
