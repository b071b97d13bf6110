"""Measures speaking rate and pauses over whole turns.

The pipeline cuts speech into utterances at about half a second of silence, so the longest pauses lie between
utterances. `TurnTracker` recovers them. Each row stores sums, and a day's measures are ratios of its rows' sums, which
do not depend on where the speech was cut.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.inference.network import FRAME_S, ModelSource, Network, sigmoid
from sottovoce.records import PrecedingWindow, Turn

TIMING_MEASURES = "speaking_rate_hz", "articulation_rate_hz", "pause_share", "pause_s"
MIN_PAUSE_S = 0.2  # a shorter silence may be the closure of a stop consonant
LONG_PAUSE_S = 1.0
MAX_PAUSE_S = 3.0  # a silence of this length ends the turn
MAX_DELAY_S = 5.0  # after a longer silence, speech is no reply
MIN_SPEECH_S = 1.0  # a single word has no rate
MAX_SYLLABLES_PER_FRAME = 0.5
# Probabilities that a preceding window is the resident's. A delay needs another person's window under the first.
UNLIKELY_OWN_PROBABILITY, LIKELY_OWN_PROBABILITY, CERTAIN_OWN_PROBABILITY = 0.2, 0.5, 0.8
_HISTORY_LENGTH = 512  # more turns than can pass while the gate decides on one


class TimingTotals(msgspec.Struct, frozen=True):
    """The additive columns of the voice table, for one utterance or summed over many."""

    syllable_count: float = 0
    phonation_s: float = 0  # speech without its pauses
    pause_count: int = 0
    pause_total_s: float = 0
    pause_squares_s2: float = 0
    long_pause_count: int = 0
    join_count: int = 0  # utterances that continue a turn

    def __add__(self, other: TimingTotals) -> TimingTotals:
        return TimingTotals(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))

    def compute_measures(self, utterance_count: int = 1) -> dict[str, float]:
        """Returns the measures that are defined for these totals, which are of `utterance_count` rows."""
        if (duration_s := self.phonation_s + self.pause_total_s) < MIN_SPEECH_S:
            return {}
        measures = {
            "speaking_rate_hz": self.syllable_count / duration_s,
            "articulation_rate_hz": self.syllable_count / self.phonation_s,
            "pause_share": self.pause_total_s / duration_s,
            "long_pauses_per_min": 60 * self.long_pause_count / duration_s,
        }
        if self.pause_count:
            measures["pause_s"] = mean_s = self.pause_total_s / self.pause_count
            if self.pause_count > 1:
                measures["pause_sd_s"] = math.sqrt(max(0, self.pause_squares_s2 / self.pause_count - mean_s**2))
        if (turn_count := utterance_count - self.join_count) > 0:
            measures["run_length_s"] = self.phonation_s / (self.pause_count + turn_count)
            measures["turn_length_s"] = duration_s / turn_count
        return measures


@dataclass(frozen=True)
class UtteranceTiming:
    """Times are in seconds from the start of the utterance's audio."""

    onset_s: float
    offset_s: float
    pauses_s: list[float]
    syllable_count: float

    @classmethod
    def from_frames(cls, is_speech: FloatArray, syllable_count: float) -> Self | None:
        """`is_speech` has one flag for each encoder frame. Returns None if none is set."""
        if not len(frames := np.flatnonzero(is_speech)):
            return None
        gaps = np.diff(frames) - 1
        pauses_s = gaps[gaps >= round(MIN_PAUSE_S / FRAME_S)] * FRAME_S
        return cls(float(frames[0]) * FRAME_S, float(frames[-1] + 1) * FRAME_S, pauses_s.tolist(), syllable_count)

    def compute_totals(self, leading_silence_s: float | None = None) -> TimingTotals:
        """`leading_silence_s` joins this utterance to the speech before it. It is None at the start of a turn."""
        pauses_s = [pause_s for pause_s in (leading_silence_s or 0, *self.pauses_s) if pause_s >= MIN_PAUSE_S]
        return TimingTotals(
            syllable_count=self.syllable_count,
            phonation_s=self.offset_s - self.onset_s - sum(self.pauses_s),
            pause_count=len(pauses_s),
            pause_total_s=sum(pauses_s),
            pause_squares_s2=sum(pause_s**2 for pause_s in pauses_s),
            long_pause_count=sum(pause_s >= LONG_PAUSE_S for pause_s in pauses_s),
            join_count=int(leading_silence_s is not None),
        )


class TimingModel:
    """Reverberation fills pauses and smears loudness peaks, so a network estimates both from the encoder's frames."""

    def __init__(self, model: ModelSource) -> None:
        self._network = Network(model)

    def __call__(self, frames: FloatArray) -> UtteranceTiming | None:
        speech_probabilities, syllable_shares = sigmoid(self._network.run_windowed(frames)).T
        syllable_count = MAX_SYLLABLES_PER_FRAME * float(syllable_shares.sum())
        return UtteranceTiming.from_frames(speech_probabilities > 0.5, syllable_count)


def _is_by_other_person(window: PrecedingWindow) -> bool:
    return window.is_other_person and window.probability < UNLIKELY_OWN_PROBABILITY


def _ends_other_turn(windows: Sequence[PrecedingWindow], silence_s: float) -> bool:
    """Returns whether the last of `windows`, which `silence_s` follows, is the end of another person's turn.

    The gate is least certain at a change of speaker, so an uncertain window there goes with its nearer neighbour.
    """
    *earlier, last = windows
    if _is_by_other_person(last):
        return True
    if not (earlier and _is_by_other_person(earlier[-1])) or last.probability > CERTAIN_OWN_PROBABILITY:
        return False
    return last.turn.speech_span_s[0] - earlier[-1].turn.speech_span_s[1] < silence_s


class TurnTracker:
    """Classifies the silence before each utterance: a pause in the resident's turn, the delay of a reply, or neither.

    An utterance owns the silence before it, whether or not the speech before that is stored. So dropping an utterance
    removes its speech and its pauses in proportion, and the ratios of the remaining sums stay unbiased.
    """

    def __init__(self) -> None:
        self._utterances = deque[tuple[Turn, UtteranceTiming]](maxlen=_HISTORY_LENGTH)

    def add_utterance(self, turn: Turn, timing: UtteranceTiming) -> None:
        """Records `timing`, which locates the end of the speech more accurately than `turn.speech_span_s`."""
        self._utterances.append((turn, timing))

    def classify_silence(
        self, turn: Turn, timing: UtteranceTiming, preceding: Sequence[PrecedingWindow]
    ) -> tuple[float | None, float | None]:
        """Returns the silence before `turn` in seconds, as (pause, delay). At least one of the two is None."""
        if not preceding:
            return None, None
        previous, first_word_s = preceding[-1], turn.speech_span_s[0]
        # Audio that was trimmed beside another turn can start after the first word.
        onset_s = first_word_s if first_word_s < turn.time_s else turn.time_s + timing.onset_s
        silence_s = max(0, onset_s - self._get_offset_s(previous.turn))
        if _ends_other_turn(preceding, silence_s):
            return None, (silence_s if silence_s < MAX_DELAY_S else None)
        is_own = previous.is_same_speaker or previous.probability > LIKELY_OWN_PROBABILITY
        return (silence_s if is_own and silence_s < MAX_PAUSE_S else None), None

    def _get_offset_s(self, window: Turn) -> float:
        """Returns the stream time at which the speech of `window` ends."""
        last_word_s = window.speech_span_s[1]
        for turn, timing in reversed(self._utterances):
            if (turn.stream, turn.speech_span_s[1]) == (window.stream, last_word_s):
                is_trimmed = last_word_s > turn.time_s + turn.length_s + FRAME_S / 2
                return last_word_s if is_trimmed else turn.time_s + timing.offset_s
        return last_word_s
