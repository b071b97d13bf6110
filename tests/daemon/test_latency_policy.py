import time

import pytest

from sottovoce.capture.segment import Segment
from sottovoce.daemon.latency_policy import LatencyPolicy
from support import RATE


@pytest.mark.parametrize(
    ("segments", "is_relaxed"),
    [
        ([(20, 10, False), (10, 0, False)], True),
        ([(20, 10, False), (10, 0, True)], False),  # a resident speaks
        ([(30, 20, False), (10, 0, False)], False),  # with a break between
        ([(10, 6, False), (10, 3, False), (10, 0, False)], False),  # one segment, as it grew
        ([(80, 70, False), (70, 60, False)], False),  # switched off a minute ago
    ],
)
def test_latency_is_relaxed_only_during_long_unstored_sound(segments, is_relaxed):
    policy, now = LatencyPolicy(max_segment_s=10), time.monotonic()
    for start_age_s, end_age_s, is_stored in segments:
        pcm = memoryview(bytes(2 * RATE * (start_age_s - end_age_s)))
        policy.record_segment(Segment(pcm, 1, (), 0, 0, now - start_age_s), is_stored=is_stored)
    assert policy.is_relaxed == is_relaxed
