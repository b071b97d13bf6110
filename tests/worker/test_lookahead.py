"""Detecting turns ahead changes no outcome."""

import shutil
from contextlib import closing

import pytest

from samples import copy_enrolments
from sottovoce.capture import sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.system.prefetch import pair_with_upcoming
from sottovoce.worker.session import AnalysisSession
from sottovoce.worker.supervisor import Worker
from support import MAN, WOMAN, create_settings, get_demo_slots, simulate_array, write_audio


@pytest.fixture(scope="module")
def config(tmp_path_factory, enrolled_directory):
    return create_settings(shutil.copytree(enrolled_directory, tmp_path_factory.mktemp("lookahead") / "data"))


@pytest.fixture(scope="module")
def segments(tmp_path_factory, config):
    samples = simulate_array(get_demo_slots(MAN[0], WOMAN[0], MAN[1]))
    path = write_audio(tmp_path_factory.mktemp("lookahead") / "talk.wav", samples)
    return list(Segmenter(config.segments).split_blocks(sources.read_file(path, "auto")))


@pytest.fixture(scope="module")
def expected_outcomes(config, segments):
    session = AnalysisSession(config)
    outcomes = [*map(session.process_segment, segments), session.flush_pending_turns()]
    assert sum(bool(utterance.clip) for outcome in outcomes for utterance in outcome.utterances) >= 2
    return outcomes


@pytest.mark.parametrize("is_prediction_right", [True, False])
def test_outcomes_equal_those_of_one_thread(config, segments, expected_outcomes, is_prediction_right):
    with closing(Worker(config)) as worker:
        outcomes = [
            worker.analyse(segment, upcoming=upcoming if is_prediction_right else segments[:1])
            for segment, upcoming in pair_with_upcoming(iter(segments), 3)
        ]
        assert [*outcomes, worker.flush_pending_turns()] == expected_outcomes


def test_turns_detected_before_an_enrolment_are_detected_again(
    tmp_path, enrolled_directory, segments, expected_outcomes
):
    session = AnalysisSession(create_settings(tmp_path))
    detections = list(map(session.pipeline.detect_turns, segments))
    copy_enrolments(enrolled_directory, tmp_path)
    assert [
        *map(session.process_segment, segments, detections, strict=True),
        session.flush_pending_turns(),
    ] == expected_outcomes
