"""Simulated residents: the day-to-day variation of their speech, and the pool from which their utterances are drawn."""

from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from sottovoce.config import EMOTIONS
from sottovoce_study.reports.change_points import Values
from sottovoce_study.reports.codebook import DIMENSIONS, FLUENCY, VOICE

FIRST_DAY = date(2027, 1, 4)
MOODS = "neutral", "sadness", "other"
ROOM_CONDITIONS = "usual", "chair", "fan"
PREDICTED_LABELS = (*EMOTIONS, "uncertain")
_MIN_CHANGES = {measure.name: measure.min_change for measure in (*reversed(DIMENSIONS), *VOICE, *FLUENCY)}
MEASURES = tuple(_MIN_CHANGES)
AUTOCORRELATION = 0.3  # of each daily variation, at a lag of one day
YEARLY_SLOWING = 0.1  # in the scenario "slowing"
# A synthetic measure's mean, and a sad utterance's offset in units of its `min_change`. The default is (0, -1).
_SYNTHETIC_LEVELS = {
    "arousal": (0, -3), "valence": (0, -5), "speaking_rate_hz": (3.6, -3), "articulation_rate_hz": (4.4, -2),
    "pause_share": (0.2, 2), "pause_s": (0.55, 2), "delay_s": (0.9, 2), "loudness_sd_db": (4, -1),
    "long_pauses_per_min": (7, 1), "pause_sd_s": (0.45, 1), "run_length_s": (2.2, -1), "turn_length_s": (8, -1),
}  # fmt: skip
Integers = NDArray[np.int64]


def draw_measures(random: np.random.Generator, moods: Integers) -> Values:
    """Returns synthetic values of shape (len(moods), len(MEASURES))."""
    means, sad_offsets = np.transpose([_SYNTHETIC_LEVELS.get(name, (0, -1)) for name in MEASURES])
    is_sad = moods[:, None] == MOODS.index("sadness")
    offsets = 1.5 * random.normal(size=(len(moods), len(MEASURES))) + sad_offsets * is_sad
    return np.asarray(means + offsets * list(_MIN_CHANGES.values()))


@dataclass(frozen=True)
class UtterancePool:
    """The models' outputs for one speaker. Each array has a row for each utterance."""

    moods: Integers  # indices into MOODS, as acted
    conditions: Integers  # indices into ROOM_CONDITIONS
    durations_s: Values
    predictions: Integers  # indices into PREDICTED_LABELS
    scores: Values  # a column for each of EMOTIONS
    measures: Values  # a column for each of MEASURES; NaN if missing

    @property
    def deviations(self) -> Values:
        """The standard deviation of each measure among neutral utterances."""
        return np.asarray(np.ma.masked_invalid(self.measures[self.moods == 0]).std(axis=0).filled(0))

    @classmethod
    def generate(cls, random: np.random.Generator, count: int = 900) -> Self:
        """Returns a synthetic pool, for the demo, benchmarks and tests."""
        moods = np.arange(count) % 3
        conditions = np.arange(count) // 3 % 3
        logits = random.normal(size=(count, len(EMOTIONS)))
        acted = np.choose(moods, [EMOTIONS.index("neutral"), EMOTIONS.index("sadness"), random.integers(5, size=count)])
        logits[np.arange(count), acted] += 3
        scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        predictions = np.where(scores.max(axis=1) < 0.4, len(EMOTIONS), scores.argmax(axis=1))
        return cls(moods, conditions, random.uniform(1, 5, count), predictions, scores, draw_measures(random, moods))


class SimulatedResident:
    """Each array has a value for each day, which a scenario or a test may change.

    `utterance_rate` is the median number of utterances a day. `company_deviation` is the daily standard deviation of
    the logarithm of conversation time.
    """

    def __init__(
        self, random: np.random.Generator, day_count: int, utterance_rate: float, company_deviation: float = 0.35
    ) -> None:
        self.random, self.day_count = random, day_count
        self.listening_fraction = random.choice([1, 0.5, 0], day_count, p=[0.92, 0.03, 0.05])
        self.utterance_rate = utterance_rate * np.exp(self._draw_noise(0.3))
        self.sad_share = np.full(day_count, 0.05)
        self._other_share = np.full(day_count, 0.1)
        self._mood_noise = self._draw_noise(0.5), self._draw_noise(0.5)
        visit_factors = np.where(np.arange(day_count) % 7 == random.integers(7), 2, 1)
        self.conversation_s = random.uniform(900, 5400) * visit_factors * np.exp(self._draw_noise(company_deviation))
        self._other_speech_share = 0.45 * np.exp(self._draw_noise(0.15))
        self._conditions = np.zeros(day_count, np.int64)
        self._direction_deg = random.uniform(0, 360) + self._draw_noise(6)
        self._noise_dbfs = -58 + self._draw_noise(1.5)
        self._chair_angle_deg = random.uniform(40, 320)
        self._measure_noise = np.column_stack([self._draw_noise(0.2) for _ in MEASURES])  # in the pool's deviations
        self.tempo = np.ones(day_count)

    def _draw_noise(self, deviation: float) -> Values:
        """Returns an AR(1) series with that stationary standard deviation."""
        innovations = self.random.normal(0, deviation * np.sqrt(1 - AUTOCORRELATION**2), self.day_count)
        return np.asarray(lfilter([1], [1, -AUTOCORRELATION], innovations))

    def apply_scenario(self, scenario: str, day: int) -> Self:
        """From the index `day`: "sadness", "company", "slowing", or one of ROOM_CONDITIONS."""
        if scenario == "sadness":
            self.sad_share[day:] = 0.25
        elif scenario == "company":
            self.conversation_s[day:] /= 2
        elif scenario == "slowing":
            self.tempo[day:] = 1 - YEARLY_SLOWING * np.arange(self.day_count - day) / 365
        else:
            self._conditions[day:] = ROOM_CONDITIONS.index(scenario)
        return self

    @property
    def other_speech_s(self) -> Values:
        return np.asarray(self.conversation_s * self._other_speech_share)

    @property
    def direction_deg(self) -> Values:
        has_moved = self._conditions == ROOM_CONDITIONS.index("chair")
        return np.asarray((self._direction_deg + self._chair_angle_deg * has_moved) % 360)

    @property
    def noise_dbfs(self) -> Values:
        return np.asarray(self._noise_dbfs + 15 * (self._conditions == ROOM_CONDITIONS.index("fan")))

    @property
    def mood_shares(self) -> Values:
        """Of shape (day_count, len(MOODS))."""
        medians = np.column_stack([1 - self.sad_share - self._other_share, self.sad_share, self._other_share])
        odds = medians * np.exp(np.column_stack([np.zeros(self.day_count), *self._mood_noise]))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def draw_utterance_counts(self, pool: UtterancePool) -> Integers:
        """Returns how often each utterance of `pool` is spoken on each day, with a row for each day."""
        cells = len(MOODS) * pool.conditions + pool.moods
        is_possible = pool.conditions == self._conditions[:, None]
        probabilities = self.mood_shares[:, pool.moods] * is_possible / np.bincount(cells)[cells]
        return np.asarray(self.random.poisson(probabilities * (self.utterance_rate * self.listening_fraction)[:, None]))

    def vary_measures(self, measures: Values, deviations: Values, days: int | slice = slice(None)) -> Values:
        """Returns `measures`, with a column for each of MEASURES, with the noise and the tempo of `days` applied."""
        is_rate = np.char.endswith(MEASURES, "_rate_hz")
        factors = np.where(is_rate, self.tempo[days, None], 1)
        return np.asarray((measures + self._measure_noise[days] * deviations) * factors)
