"""The stages after analysis, with real feature children."""

import threading
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from sottovoce.analysis.features.functionals import add_features
from sottovoce.audio.samples import to_pcm
from sottovoce.config import Config
from sottovoce.errors import DropCause
from sottovoce.records import DropRecord, FeatureInput, Outcome, Utterance
from sottovoce.system.child import ChildProcess
from sottovoce.worker.feature_pool import FeaturePool
from sottovoce.worker.outcome_writer import OutcomeWriter
from support import RATE, get_demo_slots


def create_pending_utterance(duration_s):
    pcm = to_pcm(get_demo_slots(0)[RATE:][: round(duration_s * RATE)])
    return Utterance(0, duration_s, feature_input=FeatureInput(pcm.tobytes(), "disguised"))


@pytest.fixture
def pool():
    with closing(FeaturePool(Config(), process_count=2)) as pool:
        yield pool


@pytest.fixture
def writer(pool):
    with closing(OutcomeWriter(pool, limit_s=10)) as writer:
        yield writer


def test_two_children_give_the_results_of_one_process_in_order(writer):
    utterances = [create_pending_utterance(4), create_pending_utterance(0.3), Utterance(0, 1)] * 2
    stored = []
    for utterance in utterances:
        writer.submit(Outcome([utterance]), stored.append)
    writer.flush()
    assert stored == [Outcome([add_features(utterance, Config().features.sets)]) for utterance in utterances]
    assert [len(row.values) for row in stored[0].utterances[0].features] == [88, 6373]
    assert writer.is_idle


def test_utterance_without_features_is_dropped_alone(writer):
    stored = []
    writer.submit(Outcome([create_pending_utterance(0.01), create_pending_utterance(1)]), stored.append)
    writer.flush()
    assert [utterance.end_s for utterance in stored[0].utterances] == [1]
    assert [drop.cause for drop in stored[0].drops] == [DropCause.FEATURES_FAILED]


def test_utterance_that_crashes_two_children_is_dropped(pool, monkeypatch):
    send = ChildProcess.send

    def send_or_kill(child, message, timeout_s):
        if isinstance(message, Utterance) and message.speaker == "fatal":
            child._process.kill()
        send(child, message, timeout_s)

    monkeypatch.setattr(ChildProcess, "send", send_or_kill)
    utterance = create_pending_utterance(1)
    result = pool.submit(replace(utterance, speaker="fatal")).result()
    assert result == DropRecord(DropCause.FEATURES_FAILED, "openSMILE crashed")
    assert pool.submit(utterance).result().features


def test_utterance_after_the_deadline_is_counted_as_stopped(pool):
    pool.deadline = time.monotonic()
    assert pool.submit(create_pending_utterance(1)).result() == DropRecord(DropCause.STOPPED)


def test_nothing_is_stored_after_a_storage_error(writer):
    stored, release_event = [], threading.Event()
    writer.submit(Outcome(), lambda _: release_event.wait() / 0)
    writer.submit(Outcome(), stored.append)
    release_event.set()
    for call in (writer.flush, lambda: writer.submit(Outcome(), stored.append)):
        with pytest.raises(ZeroDivisionError):
            call()
    assert not stored


def test_full_queue_blocks_the_submitter(writer):
    release_event = threading.Event()
    writer.submit(Outcome([Utterance(0, 11)]), lambda _: release_event.wait())
    (thread := threading.Thread(target=writer.submit, args=(Outcome([Utterance(11, 12)]), id))).start()
    thread.join(0.2)
    is_blocked, queued_s = thread.is_alive(), writer.queued_s
    release_event.set()
    thread.join()
    assert (is_blocked, queued_s) == (True, 11)
