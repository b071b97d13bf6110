from collections import Counter
from datetime import date, timedelta
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sottovoce.errors import InvalidInputError
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import LabelStore
from sottovoce_study.annotation import sampling
from sottovoce_study.annotation.draw_history import Draw, DrawHistory, SamplingMethod

METHODS = get_args(SamplingMethod)


def create_frame(strata, label="neutral"):
    """`strata` gives the number of clips for each participant and week."""
    rng, rows = np.random.default_rng(0), [stratum for stratum, count in strata.items() for _ in range(count)]

    def create_result(clip, speaker, week, score):
        scores = {label: score, "anger": 1 - score}
        return SimpleNamespace(
            segment=clip,
            speaker=speaker,
            local_day=date(2027, 1, 4) + timedelta(7 * week + int(clip) % 7),
            scores=scores,
        )

    clips = rng.permutation(len(rows))
    return sampling.build_sampling_frame(
        (DataDirectory("elm"), create_result(clip, *row, rng.random())) for clip, row in zip(clips, rows, strict=True)
    )


FRAME = create_frame({("talkative", 0): 100, ("talkative", 1): 20, ("quiet", 0): 12, ("rare", 3): 2})


def test_an_even_draw_balances_participants_and_then_their_weeks():
    for seed in range(5):
        drawn = FRAME[sampling.draw_sample(FRAME, 22, "even", [], np.random.default_rng(seed)).is_drawn]
        assert sorted(Counter(drawn[["participant", "week"]].tolist()).values()) == [2, 5, 5, 10]


@pytest.mark.parametrize("method", ["least-certain", "not-neutral"])
def test_a_ranked_draw_takes_the_top_and_gives_every_clip_a_positive_probability(method):
    sample = sampling.draw_sample(FRAME, 20, method, [], np.random.default_rng(0))
    assert sample.is_drawn[np.argsort(FRAME[method])[:16]].all()
    assert sample.probabilities.min() == pytest.approx(4 / (len(FRAME) - 16))


def test_a_model_with_no_neutral_label_is_rejected():
    with pytest.raises(InvalidInputError, match="no label 'neutral'"):
        sampling.draw_sample(create_frame({("a", 0): 5}, "bright"), 2, "not-neutral", [], np.random.default_rng(0))


@given(st.sampled_from(METHODS), st.integers(1, 150), st.sets(st.integers(0, 120)), st.integers(0, 99))
def test_a_draw_gives_as_many_new_clips_as_were_asked_for(method, count, drawn_before, seed):
    sample = sampling.draw_sample(FRAME, count, method, drawn_before, np.random.default_rng(seed))
    drawn = set(sample.clips[sample.is_drawn].tolist())
    assert len(drawn - drawn_before) == len(drawn) == min(count, len(FRAME) - len(drawn_before))
    assert 0 <= sample.probabilities.min() <= sample.probabilities.max() <= 1


@pytest.mark.parametrize("methods", [("even", "not-neutral"), ("least-certain", "even"), ("random", "random")])
def test_weighting_by_inverse_probabilities_recovers_the_total_after_two_draws(tmp_path, methods):
    rng, neutral, totals = np.random.default_rng(0), FRAME["not-neutral"], []
    with LabelStore(tmp_path) as store:
        store.connection.execute("PRAGMA synchronous = OFF")
        for _ in range(150):
            for method in methods:
                sample = sampling.draw_sample(FRAME, 25, method, store.get_inclusion_probabilities(), rng)
                DrawHistory(store.connection).record_draw(
                    Draw(0, method, 25, len(FRAME), ".."), sample.iterate_outcomes()
                )
            totals.append(
                sum(neutral[clip] / probability for clip, probability in store.get_inclusion_probabilities().items())
            )
            store.erase_clips(range(len(FRAME)))
    assert np.mean(totals) == pytest.approx(neutral.sum(), rel=0.04)
