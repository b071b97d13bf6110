import pytest

from sottovoce_lab.evaluate.reply_delays import AnnotatedTurn, SpeakerDelays, find_replies, summarise_delays

TURNS = [
    AnnotatedTurn(*fields)
    for fields in [
        ("A", 0, 10),
        ("B", 4, 4.5),  # a backchannel
        ("B", 10.5, 14),
        ("B", 15, 18),  # after a pause
        ("A", 18, 25),
        ("B", 23, 30),  # an interruption
        ("A", 30, 35),
        ("B", 36, 40),
        ("A", 40, 45),
        ("B", 47, 50),
    ]
]


def test_reply_takes_over_from_another_speaker():
    replies = find_replies(TURNS, "B")
    assert [(reply.turn.start_s, reply.gap_s) for reply in replies] == [(10.5, 0.5), (23, -2), (36, 1), (47, 2)]


def test_delay_after_own_speech_is_false_and_a_reply_without_one_is_missed():
    summary = summarise_delays([SpeakerDelays(find_replies(TURNS, "B"), {10.3: 0.6, 14.8: 1, 25.1: 0.1, 35.8: 1.1})])
    assert (summary["replies_after_silence"], summary["of_those_found"], summary["false_delays"]) == (3, 2, 1)
    assert summary["by_reply"] == pytest.approx({"count": 3, "r": 1, "median_error_s": 0.1, "mean_bias_s": 0.1})
