"""Draws the gate's training examples: excerpts of labelled conversations, varied beyond what the corpora hold.

The corpora have few speakers, mostly English and recorded on one day. Moving the embeddings imitates relatives, a
language or channel that everyone shares, and an enrolment on another day.
"""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from sottovoce.speakers.adaptation import Voiceprint
from sottovoce.speakers.conversation import split_exchanges
from sottovoce.speakers.parameters import Array
from sottovoce.speakers.scoring import Calibration, normalise_l2
from sottovoce.speakers.windows import MAX_GAP_S, WindowArrays, WindowHistory
from sottovoce_lab.data.conversations import HOST, TELEVISION
from sottovoce_lab.train.gate_examples import LabelledConversation

HOST_PROBABILITY = 0.92  # that the resident is the host, and not a guest
COUPLE_PROBABILITY = 0.25
# Each variation's probability, and its greatest strength.
CONTRACTION, SHARED_OFFSET, NOISE, OTHER_DAY = (0.3, 0.25), (0.45, 0.4), (0.3, 0.45), (0.4, 0.6)
DRIFT_RANGE, DRIFT_DIRECTION_COUNT, DRIFT_TIME_RANGE_S = (0.07, 0.2), 3, (1, 20)
POSITION_BLUR, LONGER_SILENCES = (0.4, 0.3), (0.4, 8)
ROOM_OVERLAP_BIAS, SPEAKER_OVERLAP_BIAS = (0.6, 0.6), (0.7, 0.9)
NEW_WORDS_PROBABILITY, NO_ARRAY_PROBABILITY, UNKNOWN_POSITION_PROBABILITY = 0.45, 0.15, 0.15
LONG_EPISODE_PROBABILITY, MIN_EPISODE_WINDOWS = 0.15, 10
MIN_OVERLAP_SHARE = 0.4
_CLEAR_OVERLAP_LOG_ODDS = 2.5
_MIN_SPEECH_SHARE = 0.3  # a window with less is noise, and nobody's


@dataclass(frozen=True)
class Excerpt:
    windows: WindowArrays
    voiceprints: list[Voiceprint]  # the first is the resident whom the targets describe
    position_similarities: Array  # (windows,): to that resident's usual position
    speaker_shares: Array  # (windows, speakers), each from 0 to 1 of the window's speech
    targets: Array  # (windows, 3), in the order of `Attribution`


def _draw_strength(variation: tuple[float, float], random: np.random.Generator) -> float:
    probability, maximum = variation
    return random.uniform(0, maximum) if random.random() < probability else 0


def _move_towards(means: Array, target: Array, fraction: float) -> Array:
    """Returns the shift that turns each row of `means` by `fraction` towards the unit vector `target`."""
    directions = normalise_l2((1 - fraction) * normalise_l2(means) + fraction * target)
    return np.asarray(np.linalg.norm(means, axis=-1, keepdims=True) * directions - means)


class _Source:
    """A labelled conversation as arrays."""

    def __init__(self, conversation: LabelledConversation) -> None:
        history = WindowHistory()
        history.extend(conversation.windows)
        self.windows, self.enrolments = history.arrays, conversation.enrolments
        self.pieces = [np.array(resident.pieces, np.float32) for _, resident in self.enrolments]
        self.position_similarities = [
            history.match_signature(np.array(resident.seat, np.float32)) for _, resident in self.enrolments
        ]
        speech_shares = conversation.speaker_shares.sum(axis=1) - conversation.overlap_shares
        self.speaker_shares = (conversation.speaker_shares / speech_shares.clip(_MIN_SPEECH_SHARE)[:, None]).clip(0, 1)
        self.is_overlapped = conversation.overlap_shares > MIN_OVERLAP_SHARE
        weights_s = self.speaker_shares.T * self.windows.durations_s * ~self.is_overlapped
        self.mean_embeddings = weights_s @ self.windows.embeddings / (weights_s.sum(axis=1, keepdims=True) + 1)
        self.common_voice = normalise_l2(self.mean_embeddings[:TELEVISION].sum(axis=0))
        # What remains of each embedding outside the span of the speakers' means: mostly its words.
        voices = np.vstack([self.mean_embeddings, *(pieces.mean(axis=0) for pieces in self.pieces)])
        self.residuals = self.windows.embeddings @ (np.eye(voices.shape[1]) - np.linalg.pinv(voices, 1e-3) @ voices)


def _find_exchange_windows(windows: WindowArrays, speaker_shares: Array) -> Array:
    """Returns whether each window is a person's, in an exchange with another."""
    people_shares, is_in_exchange = speaker_shares[:, :TELEVISION], np.zeros(len(windows), bool)
    for exchange in split_exchanges(windows, people_shares.max(axis=1) > 0.5):
        is_in_exchange[exchange] = len(set(people_shares[exchange].argmax(axis=1))) > 1
    return is_in_exchange


def _draw_rows(windows: WindowArrays, window_count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Returns the indices of `window_count` consecutive windows, and their (windows, 2) spans in seconds.

    It may repeat one episode, since a real visit or monologue lasts longer than a simulated one.
    """
    rows = np.arange(len(windows))
    episodes = [rows for rows in split_exchanges(windows, rows >= 0) if len(rows) >= MIN_EPISODE_WINDOWS]
    if episodes and (window_count > len(rows) or random.random() < LONG_EPISODE_PROBABILITY):
        rows = episodes[random.integers(len(episodes))]
    start = random.integers(max(1, len(rows) - window_count + 1))
    repetitions, indices = np.divmod(start + np.arange(window_count), len(rows))
    period_s = np.ptp(windows.spans_s[rows]) + random.uniform(0.2, 2)
    return rows[indices], windows.spans_s[rows[indices]] + period_s * repetitions[:, None]


def _vary_setting(windows: WindowArrays, speaker_shares: Array, random: np.random.Generator) -> WindowArrays:
    """Lengthens the silences between episodes, and biases the overlap detector, as some rooms and voices do."""
    silences_s = np.diff(windows.spans_s.ravel(), prepend=windows.spans_s[0, 0])[::2]
    delays_s = np.cumsum((silences_s - MAX_GAP_S).clip(0)) * _draw_strength(LONGER_SILENCES, random)
    overlap_features = windows.overlap_features.copy()
    log_odds = overlap_features[:, 0]
    log_odds += _draw_strength(ROOM_OVERLAP_BIAS, random) * (_CLEAR_OVERLAP_LOG_ODDS - log_odds)
    log_odds += speaker_shares @ random.normal(0, _draw_strength(SPEAKER_OVERLAP_BIAS, random), TELEVISION + 1)
    return replace(windows, spans_s=windows.spans_s + delays_s[:, None], overlap_features=overlap_features)


class ExcerptSampler:
    def __init__(self, conversations: list[LabelledConversation], calibration: Calibration) -> None:
        self._sources, self._calibration = list(map(_Source, conversations)), calibration
        self._residuals = normalise_l2(
            np.vstack([source.residuals[source.speaker_shares[:, HOST] > 0.5] for source in self._sources])
        )

    def draw_excerpt(self, window_count: int, random: np.random.Generator) -> Excerpt:
        source = self._sources[random.integers(len(self._sources))]
        rows, spans_s = _draw_rows(source.windows, window_count, random)
        enrolment_indices = self._draw_residents(source, random)
        embeddings, voiceprints = self._vary_voices(source, rows, enrolment_indices, random)
        embeddings = normalise_l2(embeddings + self._draw_drift(source.speaker_shares[rows], spans_s[:, 0], random))

        # Blurring imitates a smaller array, which finds all positions more alike, and a speaker who moves their head.
        lowest, highest = _draw_strength(POSITION_BLUR, random), 1 - _draw_strength(POSITION_BLUR, random)
        spatial_factor = np.nan if random.random() < NO_ARRAY_PROBABILITY else 1
        position_factor = np.nan if random.random() < UNKNOWN_POSITION_PROBABILITY else spatial_factor
        original, speaker_shares = source.windows, source.speaker_shares[rows]
        windows = WindowArrays(
            spans_s,
            original.durations_s[rows],
            embeddings,
            original.overlap_features[rows] * [1, spatial_factor, spatial_factor, spatial_factor],
            original.directions_deg[rows] * spatial_factor,
            (lowest + (highest - lowest) * original.signature_similarities[np.ix_(rows, rows)]) * spatial_factor,
        )
        windows = _vary_setting(windows, speaker_shares, random)
        positions = (lowest + (highest - lowest) * source.position_similarities[enrolment_indices[0]]) * position_factor
        resident, _ = source.enrolments[enrolment_indices[0]]
        targets = (
            speaker_shares[:, resident],
            source.is_overlapped[rows],
            _find_exchange_windows(windows, speaker_shares),
        )
        return Excerpt(windows, voiceprints, positions[rows], speaker_shares, np.column_stack(targets))

    def _draw_residents(self, source: _Source, random: np.random.Generator) -> list[int]:
        """Returns the indices of the enrolments of one or two different speakers, in random order."""
        speakers = np.array([speaker for speaker, _ in source.enrolments])
        first = random.choice(np.flatnonzero((speakers == HOST) == (random.random() < HOST_PROBABILITY)))
        if random.random() >= COUPLE_PROBABILITY:
            return [int(first)]
        return list(random.permutation([first, random.choice(np.flatnonzero(speakers != speakers[first]))]))

    def _vary_voices(
        self, source: _Source, rows: Array, enrolment_indices: list[int], random: np.random.Generator
    ) -> tuple[Array, list[Voiceprint]]:
        """Returns the embeddings of the windows `rows`, and the voiceprints of `enrolment_indices`."""
        contraction, noise = _draw_strength(CONTRACTION, random), _draw_strength(NOISE, random)
        offset = _draw_strength(SHARED_OFFSET, random) * normalise_l2(random.normal(size=len(source.common_voice)))

        def disturb(embeddings: Array) -> Array:
            noises = normalise_l2(random.standard_normal(embeddings.shape, np.float32))
            return normalise_l2(embeddings + offset + noise * noises).astype(np.float32)

        voiceprints = []
        for index in enrolment_indices:
            stranger = normalise_l2(self._sources[random.integers(len(self._sources))].pieces[0].mean(axis=0))
            other_day = normalise_l2(stranger + 0.5 * source.common_voice)
            pieces = source.pieces[index]
            pieces = pieces + _move_towards(pieces.mean(axis=0), other_day, _draw_strength(OTHER_DAY, random))
            pieces = pieces + _move_towards(pieces.mean(axis=0), source.common_voice, contraction)
            resident = structs.replace(source.enrolments[index][1], pieces=disturb(pieces), seat=[])
            voiceprints.append(Voiceprint(resident, None, self._calibration))
        shifts = _move_towards(source.mean_embeddings, source.common_voice, contraction)
        embeddings = self._replace_words(source, rows, random) + source.speaker_shares[rows] @ shifts
        return disturb(embeddings), voiceprints

    def _draw_drift(self, speaker_shares: Array, times_s: Array, random: np.random.Generator) -> Array:
        """Returns (windows, dimensions) slow changes of each voice, which spontaneous talk has and reading lacks."""
        shape = TELEVISION, DRIFT_DIRECTION_COUNT
        covariance = np.exp(-np.abs(times_s[:, None] - times_s) / np.exp(random.uniform(*np.log(DRIFT_TIME_RANGE_S))))
        processes = random.normal(size=(*shape, len(times_s))) @ np.linalg.cholesky(covariance, upper=True)
        directions = self._residuals[random.integers(len(self._residuals), size=shape)]
        drifts = speaker_shares[:, :TELEVISION].T[..., None] * (processes.mT @ directions)
        return np.asarray(random.uniform(*DRIFT_RANGE) * drifts.sum(axis=0))

    def _replace_words(self, source: _Source, rows: Array, random: np.random.Generator) -> Array:
        """Returns the embeddings of the windows `rows`, often with other windows' residuals.

        A speaker's few clips recur in a conversation, whereas real talk never repeats itself.
        """
        embeddings, residuals = source.windows.embeddings[rows], source.residuals[rows]
        is_repeated = len(set(rows)) < len(rows)
        if not is_repeated and random.random() >= NEW_WORDS_PROBABILITY:
            return embeddings
        replacements = self._residuals[random.integers(len(self._residuals), size=len(residuals))]
        replacements = normalise_l2(
            replacements + random.uniform(0, 0.3 if is_repeated else 0.7) * normalise_l2(residuals)
        )
        return np.asarray(embeddings - residuals + np.linalg.norm(residuals, axis=1, keepdims=True) * replacements)
