from datetime import date, timedelta

import pyarrow
from hypothesis import given
from hypothesis import strategies as st

from sottovoce_study.questionnaires.joining import join_scores, summarise_answers
from sottovoce_study.questionnaires.reader import ScoreSeries
from sottovoce_study.reports import codebook


def to_march(day):
    """1 March 2027 is a Monday."""
    return date(2027, 3, 1) + timedelta(day - 1)


def create_series(scores, recall_days=7):
    return ScoreSeries(
        "gds", "GDS", (0, 30), recall_days, {"P017": {to_march(day): score for day, score in scores.items()}}
    )


def create_days(days, **columns):
    keys = {"participant": ["P017"] * len(days), "day": list(map(to_march, days))}
    return pyarrow.table(keys | {"too_little_data": [False] * len(days)} | columns)


def test_a_score_stands_on_the_days_that_it_covers_and_the_earlier_answer_wins():
    joined, entries = join_scores(create_days(range(2, 14)), [create_series({10: 1, 12: 2})], None, None, weeks=False)
    assert joined["gds"].to_pylist() == [None] * 2 + [1] * 7 + [2] * 2 + [None]
    assert [(entry.name, entry.unit) for entry in entries] == [("gds", "0 to 30"), ("gds_date", "date")]


def test_an_answer_outside_the_stored_days_gets_a_row_unless_it_is_outside_the_requested_days():
    days, series = create_days([20], speech_s=[60.0]), [create_series({2: 1, 21: 2, 30: 3})]
    joined, _ = join_scores(days, series, None, None, weeks=False)
    assert [(row["day"].day, row["speech_s"], row["too_little_data"], row["gds"]) for row in joined.to_pylist()] == [
        (2, None, True, 1),
        (20, 60, False, 2),
        (30, None, True, 3),
    ]
    assert join_scores(days, series, to_march(3), to_march(29), weeks=False)[0]["gds"].to_pylist() == [2]


@given(st.sets(st.integers(-60, 90), min_size=1), st.integers(1, 30), st.booleans())
def test_every_answer_appears_in_the_table(answer_days, recall_days, weeks):
    step = 7 if weeks else 1  # a week has room for one answer
    series = create_series({day * step: day for day in answer_days}, recall_days)
    joined, _ = join_scores(create_days(range(1, 29, step)), [series], None, None, weeks=weeks)
    assert set(joined["gds"].to_pylist()) - {None} == answer_days
    assert joined["day"].to_pylist() == sorted(set(joined["day"].to_pylist()))


def test_an_answers_means_leave_out_days_that_were_not_heard_and_mood_leaves_out_sparse_days():
    days = create_days(
        [3, 4, 5, 6, 10, 11],
        speech_s=[999, 300, None, 0, 600, 999],
        valence=[1, -0.2, None, 0.9, -0.4, 1],
        too_little_data=[False, False, True, True, False, False],
    )
    measures = [codebook.SPEECH, codebook.DIMENSIONS[0]]
    answers, entries = summarise_answers(days, [create_series({10: 4, 1: 9})], measures, None, None)
    assert [entry.name for entry in entries] == answers.column_names
    assert [tuple(row.values()) for row in answers.to_pylist()] == [
        ("P017", "gds", to_march(1), 9, 7, 0, 0, None, None),
        ("P017", "gds", to_march(10), 4, 7, 3, 2, 300, -0.3),
    ]
