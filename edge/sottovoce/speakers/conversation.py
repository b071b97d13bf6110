"""Measures conversation: a resident and a second speaker who take turns.

A person stops when the other speaks, however long the turns are. A television continues, so that the resident's speech
is overlapped. Identification weighs that evidence; this module groups its results into exchanges and sums them.
"""

from functools import cached_property

import numpy as np

from sottovoce.speakers.diarisation import Clusters
from sottovoce.speakers.parameters import Array
from sottovoce.speakers.windows import MAX_GAP_S, WindowArrays

MIN_HANDOVERS = 2  # a television that is switched on or off makes one
_MID_TURN_WEIGHT = 0.02


def pool_over_handovers(windows: WindowArrays, clusters: Clusters, values: Array) -> Array:
    """Returns the mean of `values` over each window's cluster in its exchange, mostly where the speaker changes.

    The middle of a long turn is like a monologue, so only its ends show whether the speaker takes turns.
    """
    changes = (1 - clusters.same_speaker.diagonal(1)) ** 2 * windows.is_concurrent.diagonal(1)
    is_at_handover = np.pad(changes, (1, 0)) + np.pad(changes, (0, 1)) + _MID_TURN_WEIGHT
    weights = clusters.weights_s * windows.is_concurrent * is_at_handover
    return np.asarray(weights @ values / weights.sum(axis=1))


def split_exchanges(windows: WindowArrays, is_included: Array) -> list[Array]:
    """Returns the indices of the windows in `is_included`, in runs with no silence of over `MAX_GAP_S`."""
    indices = np.flatnonzero(is_included)
    return np.split(indices, np.flatnonzero(windows.gaps_s[indices[:-1], indices[1:]] > MAX_GAP_S) + 1)


class Exchanges:
    """The runs of people's speech among the recent windows.

    `is_same_speaker` is (windows, windows). `takes_turns` marks the windows of people who talk with another, and
    `is_resident` those that are, or may well be, a resident's.
    """

    def __init__(self, windows: WindowArrays, is_same_speaker: Array, takes_turns: Array, is_resident: Array) -> None:
        self._windows, self._is_resident = windows, is_resident
        self.is_same_speaker = is_same_speaker
        self._exchanges = [
            exchange
            for exchange in split_exchanges(windows, takes_turns)
            if np.sum(~is_same_speaker[exchange[:-1], exchange[1:]]) >= MIN_HANDOVERS
        ]

    @cached_property
    def is_other_person(self) -> Array:
        """(windows, windows): whether the second window is by a person, and not by the first's speaker."""
        is_person = self._is_resident.copy()
        for exchange in self._exchanges:
            is_person[exchange] = True
        return np.asarray(is_person & ~self.is_same_speaker)

    def is_near_other_person(self, index: int) -> bool:
        """Returns whether a person other than window `index`'s speaker talks within `MAX_GAP_S` of it."""
        return bool((self._windows.gaps_s[index, self.is_other_person[index]] < MAX_GAP_S).any())

    @cached_property
    def contributions(self) -> dict[int, tuple[float, float, int]]:
        """By window index: other speech and conversation in seconds, and the number of turns that begin.

        In a conversation, the silence before a window counts too.
        """
        contributions = {}
        for exchange in self._exchanges:
            is_conversation = self._is_resident[exchange].any()
            for previous, index in zip([exchange[0], *exchange], exchange.tolist(), strict=False):
                speech_s = float(np.ptp(self._windows.spans_s[index]))
                is_new_turn = previous == index or not self.is_same_speaker[previous, index]
                contributions[index] = (
                    0 if self._is_resident[index] else speech_s,
                    speech_s + float(self._windows.gaps_s[previous, index]) if is_conversation else 0,
                    int(is_conversation and is_new_turn),
                )
        return contributions
