"""Interrupted, appended and repeated recordings on a real store, with a scripted worker that can lag or fail."""

import hashlib
import os
from contextlib import closing
from datetime import date

import numpy as np
import pytest
from msgspec.structs import replace

from samples import NOON, PROVENANCE, create_utterance
from sottovoce import clock
from sottovoce.errors import DropCause, SottovoceError
from sottovoce.recordings import batch, processor
from sottovoce.records import ConversationTotals, DropRecord, ListeningState, Outcome
from sottovoce.storage import company_table, requests
from sottovoce.storage.client import connect_store
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.store import Store
from sottovoce.storage.timeline import CaptureInterval
from support import RATE, assert_consistent, create_noise, create_settings, write_audio

TURN_COUNT = 12  # one every 5 s, from 3 s on
AUDIO = create_noise(5 * TURN_COUNT + 3) * np.where(np.arange((5 * TURN_COUNT + 3) * RATE) / RATE % 5 > 3, 100, 1)
DAY = date(2027, 3, 3)


class ScriptedWorker:
    """Each segment yields an utterance, a visitor drop and a conversation turn. Odd turns are emitted one late."""

    def __init__(self):
        self.pending, self.analysed_turns, self.events = [], [], {}

    def spawn_child(self):
        pass

    def analyse(self, segment, upcoming):
        if not segment.start_s:  # until the noise floor is known, all sound is a segment
            return Outcome()
        self.analysed_turns.append(turn := int(segment.start_s // 5))
        if (event := self.events.pop(turn, None)) == "crash":
            self.close()
            return Outcome(drops=[DropRecord(DropCause.ANALYSIS_CRASHED)])
        if event:
            event()
        end_s = segment.start_s + segment.duration_s
        self.pending.insert(0, replace(create_utterance(), start_s=segment.start_s, end_s=end_s))
        return replace(
            self.flush_pending_turns() if turn % 2 == 0 else Outcome(), drops=[DropRecord(DropCause.VISITOR)]
        )

    def flush_pending_turns(self):
        decided, self.pending = self.pending, []
        return replace(
            PROVENANCE,
            utterances=decided,
            conversation_totals=[ConversationTotals(utterance.start_s, turns=1) for utterance in decided],
        )

    def close(self):
        self.pending = []


class BatchHarness:
    def __init__(self, root):
        self.config, self.data_directory = create_settings(root / "data"), DataDirectory(root / "data")
        self.worker, self.path = ScriptedWorker(), write_audio(root / "a.wav", AUDIO)

    def process(self, start=NOON, *, again=False):
        self.worker.analysed_turns.clear()
        with connect_store(self.config) as client:
            self.batch = batch.BatchProcessor(
                self.config, client, lambda *_: None, batch.BatchOptions(start, again=again)
            )
            with closing(self.batch):
                return self.batch.process(self.path)

    def erase_segment(self, segment):
        with connect_store(self.config) as client:
            client(requests.EraseSelection(Selection(segments=frozenset({segment}))))

    def read_sorted_results(self):
        return sorted(self.data_directory.read_results(), key=lambda row: row.time)

    def assert_stored_once(self, start=NOON, erased_turns=()):
        assert_consistent(self.data_directory.path)
        assert [(row.time - start) // 5 for row in self.read_sorted_results()] == [
            turn for turn in range(TURN_COUNT) if turn not in erased_turns
        ]
        assert min(row.duration_s for row in self.read_sorted_results()) > 2
        assert sum(hour.turns for hour in company_table.read_hourly_totals(self.data_directory)) == TURN_COUNT
        spans = [
            (float(row["start"]) - start, float(row["end"]) - start)
            for row in self.data_directory.read_rows("listening")
        ]
        assert (spans[0][0], sum(span_end - span_start for span_start, span_end in spans)) == pytest.approx(
            (0, len(AUDIO) / RATE)
        )


@pytest.fixture
def harness(tmp_path, monkeypatch):
    harness = BatchHarness(tmp_path)
    monkeypatch.setattr(batch, "Worker", lambda _: harness.worker)
    for name in ("MAX_DECISION_DELAY_S", "CONTEXT_S", "_PROGRESS_INTERVAL_S"):
        monkeypatch.setattr(processor, name, 8)
    return harness


def test_late_turns_are_stored_and_counted_on_their_capture_day(harness):
    assert "by --start" in harness.process()
    harness.assert_stored_once()
    assert (
        harness.data_directory.read_daily_counts(DAY).stored,
        harness.data_directory.read_daily_counts(DAY).dropped,
    ) == (
        TURN_COUNT,
        {"visitor": TURN_COUNT},
    )
    assert harness.process().endswith("stored already")
    assert harness.process(NOON + 60).endswith("add --again")
    assert not harness.worker.analysed_turns


@pytest.mark.parametrize("turn", [0, 6, 7, 11])
def test_failed_segment_is_retried_by_the_next_run(harness, turn):
    harness.worker.events[turn] = "crash"
    with pytest.raises(SottovoceError, match="1 of its segments failed"):
        harness.process()
    harness.process()
    harness.assert_stored_once()
    assert turn in harness.worker.analysed_turns
    assert len(harness.worker.analysed_turns) < TURN_COUNT
    assert harness.data_directory.read_daily_counts(DAY).dropped == {"visitor": TURN_COUNT, "analysis_crashed": 1}


def test_interrupted_run_resumes_with_preceding_context(harness):
    harness.worker.events[9] = lambda: harness.batch.stop_event.set()
    harness.process()
    assert "dated 2027-03-03" in harness.process(None)
    harness.assert_stored_once()
    assert 0 < harness.worker.analysed_turns[0] < 7


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3"])
def test_appended_file_resumes_and_replaces_the_truncated_utterance(harness, suffix):
    harness.path = harness.path.with_suffix(suffix)
    write_audio(harness.path, AUDIO[: 29 * RATE])
    harness.process()
    before = harness.read_sorted_results()
    write_audio(harness.path, AUDIO)
    harness.process(None)
    harness.assert_stored_once()
    assert (len(before), harness.read_sorted_results()[:5]) == (6, before[:5])
    assert harness.data_directory.read_daily_counts(DAY).stored == TURN_COUNT


def test_truncated_copy_fails_until_it_is_complete(harness):
    data = harness.path.read_bytes()
    harness.path.write_bytes(data[: 44 + 2 * 21 * RATE])
    for _ in range(2):
        with pytest.raises(SottovoceError, match=r"a\.wav: cut off at 21\.0 s"):
            harness.process()
        assert len(harness.read_sorted_results()) == 4
    harness.path.write_bytes(data)
    harness.process()
    harness.assert_stored_once()


def test_different_recording_with_the_same_name_is_processed(harness):
    harness.process()
    write_audio(harness.path, np.concatenate([AUDIO[: 20 * RATE], -AUDIO]))
    harness.process(NOON + 3600)
    assert len(harness.read_sorted_results()) == 2 * TURN_COUNT + 4


def test_again_redates_rows_and_keeps_erasures(harness):
    harness.process()
    harness.erase_segment(harness.read_sorted_results()[3].segment)
    for start in (NOON - 86400, NOON, NOON + 86400):
        harness.process(start, again=True)
        harness.assert_stored_once(start, erased_turns=[3])
    assert harness.data_directory.read_daily_counts(date(2027, 3, 4)).stored == TURN_COUNT - 1
    assert (
        harness.data_directory.read_daily_counts(DAY).dropped,
        harness.data_directory.read_daily_counts(DAY).emotions,
    ) == ({}, {})


def test_crash_during_again_loses_no_rows(harness, monkeypatch):
    harness.process()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("sottovoce.storage.eraser.complete_erasure", lambda *_: 1 / 0)
        harness.process(again=True)
    harness.process(NOON + 60)
    harness.assert_stored_once(NOON + 60)


def write_0_2_0_state(harness, start, header_duration_s, turns):
    """Writes what 0.2.0 stored: result rows, a listening span with no recording id, and progress."""
    with closing(Store(harness.config)) as store:
        for turn in range(turns):
            capture = CaptureInterval(start + 5 * turn + 2.65, start + 5 * turn + 5.55, recording=0)
            store.add_utterance(replace(create_utterance(), start_s=0, end_s=2.9), PROVENANCE, capture)
        header = store.tables.create_listening_row(0, 1, ListeningState.LISTENING).header.replace(
            b"@attribute recording numeric\n", b""
        )
    for path in harness.data_directory.path.glob("*.sqlite*"):
        path.unlink()
    span_row = f"?,{start},{start + header_duration_s},0,yes,listening\n".encode()
    digest = hashlib.sha256(harness.path.read_bytes()).hexdigest()[:32]
    for name, data in {
        f"listening/{clock.to_utc_date(start)}.arff": header + span_row,
        f"recordings/{digest}.json": b'{"done_s":%r,"complete":true}' % header_duration_s,
    }.items():
        (path := harness.data_directory.path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    os.utime(harness.path, (NOON, NOON))


def test_recording_truncated_by_0_2_0_resumes(harness):
    write_0_2_0_state(harness, NOON - 16, 16.0, 3)
    before = harness.read_sorted_results()
    harness.process(None)
    assert harness.read_sorted_results()[:3] == before
    assert [(row.time - NOON + 16) // 5 for row in harness.read_sorted_results()] == list(range(TURN_COUNT))


def test_recording_completed_by_0_2_0_is_skipped_until_again(harness):
    write_0_2_0_state(harness, NOON - 63, 63.0, TURN_COUNT)
    harness.erase_segment(harness.read_sorted_results()[3].segment)
    assert "processed before" in harness.process()
    harness.process(again=True)
    harness.assert_stored_once(erased_turns=[3])


def test_again_redates_a_chained_ogg_that_0_2_0_dated_1970(harness):
    write_0_2_0_state(harness, 0, 576460752303423.5, 6)
    with pytest.raises(SottovoceError, match="1970; use --again"):
        harness.process()
    harness.process(again=True)
    harness.assert_stored_once()
