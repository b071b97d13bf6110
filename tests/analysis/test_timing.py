import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sottovoce.analysis.measures.timing import (
    MAX_DELAY_S,
    MAX_PAUSE_S,
    TimingModel,
    TimingTotals,
    TurnTracker,
    UtteranceTiming,
)
from sottovoce.analysis.speech.turns import GUARD_STEPS, STEP_FRAMES
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import FRAME_S, Encoder
from sottovoce.records import PrecedingWindow, Turn
from sottovoce.storage.data_directory import DataDirectory
from support import MAN, RATE, WOMAN, create_noise, get_demo_slots, run_sottovoce, simulate_direction, write_audio

ENCODER = Encoder(Bundle().get_model_path("encoder"))
TIMING = TimingModel(Bundle().get_model_path("timing"))
SYLLABLE_COUNTS = {0: 18, 1: 17, 3: 16, 4: 16, 5: 17, 6: 17}  # of the demo's sentences, by slot


def create_turn(start_s, end_s, stream=0):
    """Returns continuous speech with a margin of 0.2 s on each side, and its timing."""
    turn = Turn(stream, start_s - 0.2, end_s - start_s + 0.4, None, (start_s, end_s))
    return turn, UtteranceTiming(0.2, end_s - start_s + 0.2, [], 4 * (end_s - start_s))


def measure_monologue(utterances):
    """Returns the totals of each of one speaker's consecutive `utterances`, as `create_turn` gives them."""
    tracker, preceding, rows = TurnTracker(), [], []
    for turn, timing in utterances:
        tracker.add_utterance(turn, timing)
        pause_s, _ = tracker.classify_silence(turn, timing, preceding)
        rows.append(timing.compute_totals(pause_s))
        preceding = [PrecedingWindow(turn, 1, is_same_speaker=True)]
    return rows


def trim_sentence(slot):
    samples = get_demo_slots(slot)[: 6 * RATE]
    timing = TIMING(ENCODER(samples))
    return samples[round(timing.onset_s * RATE) : round(timing.offset_s * RATE)]


def test_measures_match_a_worked_example():
    is_speech = np.repeat([0, 1, 0, 1, 0, 1, 0], [30, 50, 25, 35, 5, 35, 40])
    utterance = UtteranceTiming.from_frames(is_speech, 12)
    assert (utterance.compute_totals() + utterance.compute_totals(2.0)).compute_measures(2) == pytest.approx(
        {
            "speaking_rate_hz": 3,
            "articulation_rate_hz": 4.8,
            "pause_share": 3 / 8,
            "pause_s": 1,
            "pause_sd_s": np.std([0.5, 2, 0.5]),
            "long_pauses_per_min": 7.5,
            "run_length_s": 5 / 4,
            "turn_length_s": 8,
        }
    )


def test_one_word_has_no_rate_and_silence_has_no_timing():
    assert UtteranceTiming.from_frames(np.ones(30), 2).compute_totals().compute_measures() == {}
    assert UtteranceTiming.from_frames(np.zeros(300), 0) is None


@given(st.lists(st.tuples(st.integers(30, 200), st.integers(11, 140)), min_size=1, max_size=8))
def test_totals_do_not_depend_on_the_cuts(runs_and_pauses):
    frame_counts = np.ravel(runs_and_pauses)
    is_speech = np.repeat(np.resize([1, 0], len(frame_counts)), frame_counts)
    expected = UtteranceTiming.from_frames(is_speech, 4 * FRAME_S * is_speech.sum()).compute_totals()

    boundaries_s = np.cumsum([50, *frame_counts[:-1]]) * FRAME_S
    utterances = [create_turn(start_s, end_s) for start_s, end_s in boundaries_s.reshape(-1, 2)]
    totals = sum(measure_monologue(utterances), TimingTotals())
    assert totals.compute_measures(len(utterances)) == pytest.approx(expected.compute_measures(), abs=1e-6)


@pytest.mark.parametrize("kept_share", [0.3, 0.6])
def test_dropped_utterances_do_not_make_a_speaker_look_more_fluent(kept_share):
    random = np.random.default_rng(0)
    boundaries_s = np.cumsum(random.uniform([1, 0.5], [3, 3.5], (3000, 2)))
    rows = measure_monologue([create_turn(*span_s) for span_s in boundaries_s[1:-1].reshape(-1, 2)])
    kept_rows = [row for row in rows if random.random() < kept_share]
    expected, actual = (sum(subset, TimingTotals()).compute_measures(len(subset)) for subset in (rows, kept_rows))
    assert actual == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize(
    ("attribution", "silence_s", "expected"),
    [
        ({"probability": 0.99, "is_same_speaker": True}, 2, (2, None)),
        ({"probability": 0.1, "is_same_speaker": True}, 2, (2, None)),
        ({"probability": 0.7}, 2, (2, None)),
        ({"probability": 0.99, "is_same_speaker": True}, MAX_PAUSE_S + 0.1, (None, None)),
        ({"probability": 0, "is_other_person": True}, 2, (None, 2)),
        ({"probability": 0, "is_other_person": True}, MAX_DELAY_S + 0.1, (None, None)),
        ({"probability": 0}, 2, (None, None)),
        ({"probability": 0.4, "is_other_person": True}, 2, (None, None)),
    ],
    ids=["pause", "dropped", "doubtful", "long silence", "reply", "late reply", "unknown source", "doubtful partner"],
)
def test_silence_is_a_pause_after_own_speech_and_a_delay_after_another_person(attribution, silence_s, expected):
    preceding = [PrecedingWindow(create_turn(*span_s)[0], **attribution) for span_s in ((1, 3), (3, 5))]
    assert TurnTracker().classify_silence(*create_turn(5 + silence_s, 12), preceding) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("start_s", "probability", "expected"),
    [(3.1, 0.6, (None, 1)), (4.5, 0.6, (1, None)), (3.1, 0.95, (1, None))],
    ids=["nearer the other person", "nearer the resident", "certainly the resident"],
)
def test_uncertain_window_at_a_change_of_speaker_goes_with_its_nearer_neighbour(start_s, probability, expected):
    preceding = [
        PrecedingWindow(create_turn(1, 3)[0], 0, is_other_person=True),
        PrecedingWindow(create_turn(start_s, 5)[0], probability, is_same_speaker=True),
    ]
    assert TurnTracker().classify_silence(*create_turn(6, 9), preceding) == pytest.approx(expected)


@pytest.mark.parametrize("slot", SYLLABLE_COUNTS)
def test_syllables_are_counted(slot):
    timing = TIMING(ENCODER(get_demo_slots(slot)[: 6 * RATE]))
    assert timing.syllable_count == pytest.approx(SYLLABLE_COUNTS[slot], rel=0.15)


def test_pause_lowers_the_speaking_rate_and_not_the_articulation_rate():
    sentence = get_demo_slots(5)[RATE : 6 * RATE]
    fluent, hesitant = (
        TIMING(ENCODER(samples)).compute_totals().compute_measures()
        for samples in (sentence, np.insert(sentence, 2 * RATE, create_noise(0.6)))
    )
    assert hesitant["pause_share"] > fluent["pause_share"] + 0.08
    assert hesitant["speaking_rate_hz"] < 0.92 * fluent["speaking_rate_hz"]
    assert hesitant["articulation_rate_hz"] == pytest.approx(fluent["articulation_rate_hz"], rel=0.08)


def test_pauses_between_segments_are_stored_but_a_visitors_speech_is_not_one(
    tmp_path, enrolled_directory, create_options
):
    first, second, third = map(trim_sentence, MAN)
    reply = trim_sentence(WOMAN[0])[: round(1.2 * RATE)]
    parts = first, 1.2, second, 2.4, third, 0.8, reply, 0.8, first, 4.0, second
    samples = [
        simulate_direction(create_noise(part, -70) if isinstance(part, float) else part, 200 if part is reply else 60)
        for part in (1.0, *parts, 1.0)
    ]
    data_directory = shutil.copytree(enrolled_directory, tmp_path / "data")
    run_sottovoce("process", write_audio(tmp_path / "a.wav", np.concatenate(samples)), *create_options())

    rows = list(DataDirectory(data_directory).read_rows("voice"))
    totals = TimingTotals(*(sum(float(row[name]) for row in rows) for name in TimingTotals.__struct_fields__))
    speech_s = sum(map(len, (first, second, third, first, second))) / RATE
    assert (len(rows) - totals.join_count, totals.long_pause_count) == (3, 2)
    # Where the gate cuts a sentence, it omits a guard interval on each side, which is neither speech nor pause.
    omitted_s = (len(rows) - 5) * 2 * GUARD_STEPS * STEP_FRAMES * FRAME_S
    assert totals.phonation_s + totals.pause_total_s == pytest.approx(speech_s + 1.2 + 2.4 - omitted_s, abs=0.5)
