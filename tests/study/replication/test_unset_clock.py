"""A box without a network never learns the time, so its dates cannot be compared with the study's consents."""

from contextlib import contextmanager

import pytest

from sottovoce import clock
from trial import ANN, BOB, START, list_clips, list_segments

DAY_S = 86400


class Clocks:
    """The study's clock is right. The box's is wrong by `box_error_s`, and is set only if that is 0."""

    def __init__(self, monkeypatch, box_error_s):
        self.true_time, self._box_error_s, self._error_s = START + 100 * DAY_S, box_error_s, 0
        monkeypatch.setattr(clock, "get_time", lambda: self.true_time + self._error_s)
        monkeypatch.setattr(clock, "get_uptime_s", lambda: self.true_time - START)
        monkeypatch.setattr(clock, "is_synchronised", lambda: not self._error_s)

    @contextmanager
    def use_box_clock(self):
        self.true_time, self._error_s = self.true_time + 3600, self._box_error_s
        yield
        self.true_time, self._error_s = self.true_time + 3600, 0


def speak(trial, clocks, speaker=ANN):
    with clocks.use_box_clock():
        return trial.elm.speak_live(speaker)


def exchange(trial, clocks):
    with clocks.use_box_clock():
        trial.send(trial.elm)
    trial.collect()


@pytest.mark.parametrize("gets_orders", [True, False])
@pytest.mark.parametrize(("scope", "error_s"), [("none", -40 * DAY_S), ("features", -40 * DAY_S), ("none", -7200)])
def test_speech_after_a_withdrawal_does_not_pass_as_before_it(trial, monkeypatch, scope, error_s, gets_orders):
    clocks = Clocks(monkeypatch, error_s)
    collected = [*trial.ann_segments, *trial.bob_segments, speak(trial, clocks)]
    exchange(trial, clocks)
    trial.run("participants", "consent", "P017", scope)
    after, other_speaker = speak(trial, clocks), speak(trial, clocks, BOB)
    if not gets_orders:
        next(trial.inbox.glob("*.orders")).unlink()
    for _ in range(2):
        exchange(trial, clocks)
        assert list_clips(trial.path) == sorted([*collected, other_speaker])
        assert (after in list_segments(trial.path)) == (scope == "features")
    assert after not in list_clips(trial.elm.path)
    assert (after in list_segments(trial.elm.path)) == (scope == "features")


def test_speech_under_a_renewed_consent_is_kept_when_the_slow_clock_reaches_the_withdrawal(trial, monkeypatch):
    clocks = Clocks(monkeypatch, -2 * DAY_S)
    exchange(trial, clocks)
    for scope in ("none", "clips"):
        trial.run("participants", "consent", "P017", scope)
        exchange(trial, clocks)
        clocks.true_time += DAY_S if scope == "none" else DAY_S / 2
    clocks.true_time += DAY_S / 2
    segment = speak(trial, clocks)
    exchange(trial, clocks)
    assert segment in list_clips(trial.path)


def test_a_clock_that_is_set_keeps_the_unsent_speech_from_before_a_withdrawal(trial, monkeypatch):
    exchange(trial, clocks := Clocks(monkeypatch, 0))
    expected = sorted([*trial.ann_segments, *trial.bob_segments, speak(trial, clocks)])
    trial.run("participants", "consent", "P017", "none")
    assert speak(trial, clocks)
    exchange(trial, clocks)
    assert list_clips(trial.path) == list_clips(trial.elm.path) == expected
