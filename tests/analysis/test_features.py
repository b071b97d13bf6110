from functools import cache

import numpy as np
import opensmile
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sottovoce.analysis.features import smile
from sottovoce.audio.samples import SAMPLE_RATE, to_floats, to_pcm
from sottovoce.errors import SegmentDropped
from support import get_demo_slots


@cache
def get_public_extractor(feature_set):
    return opensmile.Smile(opensmile.FeatureSet[feature_set])


@settings(max_examples=20)
@given(
    feature_sets=st.lists(st.sampled_from(list(smile.FEATURE_SET_CONFIGS)), min_size=1, unique=True),
    start=st.integers(0, 8 * SAMPLE_RATE),
    length=st.integers(SAMPLE_RATE // 10, 4 * SAMPLE_RATE),
)
def test_merged_feature_sets_equal_public_api_exactly(feature_sets, start, length):
    pcm = to_pcm(get_demo_slots(0, 1)[start : start + length])
    for feature_set, values in zip(feature_sets, smile.extract_features(pcm, *feature_sets), strict=True):
        expected = get_public_extractor(feature_set).process_signal(to_floats(pcm), SAMPLE_RATE)
        assert smile.get_feature_names(feature_set) == tuple(expected.columns)
        np.testing.assert_array_equal(values, expected.to_numpy()[0])


def test_too_short_input_does_not_return_previous_row():
    pcm = to_pcm(get_demo_slots(0))
    (expected,) = smile.extract_features(pcm, "eGeMAPSv02")
    with pytest.raises(SegmentDropped, match="too short"):
        smile.extract_features(pcm[:100], "eGeMAPSv02")
    np.testing.assert_array_equal(smile.extract_features(pcm, "eGeMAPSv02")[0], expected)


def test_voice_that_exceeds_harmonic_limit_equals_public_api():
    pulses = np.arange(SAMPLE_RATE) % (SAMPLE_RATE // 70) == 0
    times_s = np.arange(800) / SAMPLE_RATE
    formants = (np.sin(2 * np.pi * hz * times_s) / order for order, hz in enumerate((300, 2300, 3600, 4500), 1))
    impulse_response = sum(formants) * np.exp(-150 * times_s)
    pcm = to_pcm(0.1 * np.convolve(pulses, impulse_response))
    assert smile._get_cached_extractor(("eGeMAPSv02",))(pcm) is None
    expected = get_public_extractor("eGeMAPSv02").process_signal(to_floats(pcm), SAMPLE_RATE).to_numpy()[0]
    np.testing.assert_array_equal(smile.extract_features(pcm, "eGeMAPSv02")[0], expected)
