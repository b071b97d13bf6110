"""Praat as a subprocess, which is how it runs on ARM."""

import numpy as np
import psutil
import pytest

from sottovoce.analysis.disguise.praat import PraatPitchShifter
from sottovoce.audio.samples import SAMPLE_RATE, RawAudio
from sottovoce.errors import SegmentDropped
from support import get_demo_slots


@pytest.fixture(autouse=True)
def use_subprocess(monkeypatch):
    monkeypatch.setenv("SOTTOVOCE_PRAAT", "praat_nogui")


def load_speech(slot):
    return RawAudio(get_demo_slots(slot)[SAMPLE_RATE : (3 + slot) * SAMPLE_RATE].astype(np.float32))


def test_process_is_reused_and_exits_with_its_owner():
    shifter, pids = PraatPitchShifter(), set()
    for audio in (load_speech(1), load_speech(0), load_speech(1)):
        np.testing.assert_array_equal(shifter.double_pitch(audio), PraatPitchShifter().double_pitch(audio))
        pids.add(shifter._process.pid)
    (pid,) = pids
    del shifter
    assert not psutil.pid_exists(pid)


def test_failure_or_silence_does_not_return_previous_clip():
    shifter = PraatPitchShifter()
    expected = shifter.double_pitch(load_speech(0))
    for length, cause in ((SAMPLE_RATE, "unvoiced"), (10, "disguise_failed")):
        with pytest.raises(SegmentDropped) as dropped:
            shifter.double_pitch(RawAudio(np.zeros(length, np.float32)))
        assert dropped.value.cause == cause
    np.testing.assert_array_equal(shifter.double_pitch(load_speech(0)), expected)
