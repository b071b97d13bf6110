"""Splitting a speech region into turns, on synthetic features."""

import numpy as np
import pytest

from sottovoce.analysis.speech import turns


def create_features(*runs):
    """Each run is a speaker's index, or None for a pause, and its length in steps."""
    speakers = [speaker for speaker, step_count in runs for _ in range(step_count)]
    speech = np.array([speaker is not None for speaker in speakers], "float32")
    vectors = np.eye(4, dtype="float32")[[speaker or 0 for speaker in speakers]] * speech[:, None]
    return turns.StepFeatures(speech, 40 * speech - 70, vectors, None)


@pytest.mark.parametrize(("is_followed", "expected_end"), [(False, 126), (True, 121)])
def test_trailing_margin_is_shortened_when_more_speech_follows(is_followed, expected_end):
    features = create_features((1, 50), (None, 15), (2, 50), (None, 11))
    spans = turns.split_into_turns(features, slice(0, 252), is_followed=is_followed)
    assert [span.padded.stop // turns.STEP_FRAMES for span in spans] == [56, expected_end]
