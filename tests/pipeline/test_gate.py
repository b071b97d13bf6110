"""The gate in the pipeline, on the demo's two voices. The man has enrolled."""

import shutil
import threading
from contextlib import closing

import numpy as np
import pytest
import soxr
from msgspec import structs

from samples import PROVENANCE, create_utterance
from sottovoce.analysis.speech import utterances as utterances_module
from sottovoce.capture import sources
from sottovoce.capture.segment import Segment
from sottovoce.capture.segmenter import Segmenter
from sottovoce.daemon.fault_tracker import FaultTracker
from sottovoce.daemon.segment_processor import SegmentProcessor
from sottovoce.daemon.segment_queue import SegmentQueue
from sottovoce.health.status import build_status
from sottovoce.pipeline import pipeline as pipeline_module
from sottovoce.records import Outcome
from sottovoce.speakers import gate
from sottovoce.storage import company_table
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.pause import FOREVER
from sottovoce.storage.store import Store
from sottovoce.worker.session import AnalysisSession
from support import (
    MAN,
    RATE,
    WOMAN,
    create_noise,
    create_settings,
    get_demo_slots,
    parse_json_lines,
    read_results,
    run_sottovoce,
    simulate_direction,
    wait_until,
    write_audio,
)


@pytest.fixture
def config(tmp_path, enrolled_directory):
    return create_settings(shutil.copytree(enrolled_directory, tmp_path / "data"), features__sets=[])


def get_speech(slot):
    return get_demo_slots(slot)[int(1.25 * RATE) : int(4.25 * RATE)]


def write_dialogue(path, gap_s, *, is_array):
    """The man and the woman alternate, with three turns of 3 s each."""
    gap, parts = np.zeros(int(gap_s * RATE)), []
    for man_slot, woman_slot in zip(MAN, WOMAN, strict=True):
        for slot, degrees in ((man_slot, 60), (woman_slot, 200)):
            samples = np.concatenate([get_speech(slot), gap])
            parts.append(simulate_direction(samples, degrees) if is_array else samples[:, None])
    samples = np.pad(np.concatenate(parts), [(2 * RATE, RATE), (0, 0)])
    return write_audio(path, samples + np.random.default_rng(0).normal(0, 1e-3, samples.shape))


def process_file(pipeline, path):
    return [
        pipeline.process_segment(segment)
        for segment in Segmenter(pipeline.pipeline._config.segments).split_blocks(sources.read_file(path, "auto"))
    ]


@pytest.mark.parametrize("is_array", [False, True])
def test_visitor_who_answers_without_a_gap_is_excluded(tmp_path, config, is_array):
    pipeline, stored = AnalysisSession(config), np.zeros(2100, bool)
    for outcome in (
        *process_file(pipeline, write_dialogue(tmp_path / "talk.wav", 0, is_array=is_array)),
        pipeline.flush_pending_turns(),
    ):
        for utterance in (utterance for utterance in outcome.utterances if utterance.clip):
            stored[round(100 * utterance.start_s) : round(100 * utterance.end_s)] = True
    turns = stored[200:2000].reshape(6, 300)
    assert turns[::2].mean() > (0.85 if is_array else 0.7)
    assert not turns[1::2, 20:-20].any()


def test_a_visit_is_stored_as_hourly_totals_and_no_embedding(tmp_path, config, create_options):
    run_sottovoce(
        "process",
        write_dialogue(tmp_path / "talk.wav", 0.5, is_array=True),
        "--start",
        "2027-01-01 15:10",
        *create_options(),
    )
    (hour,) = company_table.read_hourly_totals(DataDirectory(config.data))
    assert (hour.turns, hour.conversation_s, hour.other_speech_s) == (
        6,
        pytest.approx(20.5, abs=1),
        pytest.approx(9, abs=1),
    )
    assert not DataDirectory(config.data).read_documents("learned", object)


def write_overlap(path, *, is_array):
    """The man speaks alone, and then twice more while the woman speaks throughout."""
    parts = []
    for index, (man_slot, woman_slot) in enumerate(zip(MAN, WOMAN, strict=True)):
        voices = (get_speech(man_slot), 60), (get_speech(woman_slot) * bool(index), 200)
        mix = sum(simulate_direction(voice, degrees) if is_array else voice[:, None] for voice, degrees in voices)
        parts.append(np.pad(mix, [(2 * RATE, 2 * RATE), (0, 0)]))
    samples = np.concatenate(parts)
    return write_audio(path, samples + np.random.default_rng(0).normal(0, 1e-3, samples.shape))


@pytest.mark.parametrize("is_array", [False, True])
def test_overlapped_speech_has_no_clip_emotion_or_voice_measures(tmp_path, config, is_array):
    pipeline = AnalysisSession(config)
    outcomes = process_file(pipeline, write_overlap(tmp_path / "a.wav", is_array=is_array))
    utterances = [
        utterance for outcome in (*outcomes, pipeline.flush_pending_turns()) for utterance in outcome.utterances
    ]
    assert [bool(utterance.clip) for utterance in utterances if utterance.start_s < 7] == [True]
    assert not any(row.clip or row.emotion or row.voice or row.features for row in utterances if row.start_s > 7)


def test_overlapped_speech_of_a_resident_is_stored_as_a_row_with_times_only(tmp_path, config, monkeypatch):
    monkeypatch.setattr(utterances_module, "compute_spectral_features", lambda _: {"network": 4})
    pipeline = AnalysisSession(config)
    outcomes = [
        *process_file(pipeline, write_audio(tmp_path / "a.wav", get_demo_slots(*MAN))),
        pipeline.flush_pending_turns(),
    ]
    rows = [row for outcome in outcomes for row in outcome.utterances if not row.candidate]
    assert {name for row in rows for name, value in structs.asdict(row).items() if value} == {
        "start_s", "end_s", "speaker", "speaker_score"
    }  # fmt: skip
    assert sum(row.end_s - row.start_s for row in rows) > 10
    assert "overlap" in {drop.cause for outcome in outcomes for drop in outcome.drops}


@pytest.mark.parametrize("is_array", [False, True])
def test_enrolled_loudspeaker_is_neither_stored_nor_company(tmp_path, config, create_options, is_array):
    speech = get_demo_slots(*WOMAN)
    sample_path = write_audio(tmp_path / "assistant.wav", simulate_direction(speech, 200) if is_array else speech)
    options = create_options('visitors = "keep"\n[features]\nsets = []')
    enrolled = parse_json_lines(run_sottovoce("enrol", "Assistant", sample_path, "--loudspeaker", "--json", *options))
    assert enrolled == [{"name": "Assistant", "loudspeaker": True, "known_by": "position" if is_array else "voice"}]
    path = write_dialogue(tmp_path / "talk.wav", 0.5, is_array=is_array)
    rows = parse_json_lines(run_sottovoce("process", path, "--start", "2027-01-01 15:10", "--json", *options))
    assert {row["speaker"] for row in rows if row["clip"]} == {"Alf Ó"}
    assert not sum(
        hour.conversation_s + hour.other_speech_s
        for hour in company_table.read_hourly_totals(DataDirectory(config.data))
    )


@pytest.fixture
def never_accept_early(monkeypatch):
    monkeypatch.setattr(gate, "EARLY_ACCEPT_PROBABILITY", 1)


def test_uncertain_turn_is_pending_until_the_timeout(tmp_path, config, never_accept_early, monkeypatch):
    monkeypatch.setattr(pipeline_module, "MAX_PENDING_S", 10)
    pipeline = AnalysisSession(config)
    early_slots = [
        utterance.start_s // 6.5
        for outcome in process_file(pipeline, write_audio(tmp_path / "a.wav", get_demo_slots(*MAN)))
        for utterance in outcome.utterances
    ]
    assert (early_slots, {utterance.start_s // 6.5 for utterance in pipeline.flush_pending_turns().utterances}) == (
        [0],
        {1, 2},
    )


def test_erasure_drops_pending_turns(tmp_path, config, never_accept_early):
    pipeline = AnalysisSession(config)
    assert not any(
        outcome.utterances for outcome in process_file(pipeline, write_audio(tmp_path / "a.wav", get_demo_slots(0)))
    )
    with closing(Store(config)) as store:
        store.erase(Selection(spans=((0, 1),)))
    outcome = pipeline.flush_pending_turns()
    assert (outcome.utterances, outcome.adaptations, [drop.cause for drop in outcome.drops]) == ([], [], ["forgotten"])


@pytest.mark.parametrize("end", ["pause", "stop"])
def test_pause_or_stop_flushes_pending_turns(tmp_path, end):
    class PendingWorker:
        is_outdated = False

        def analyse(self, *_, upcoming):
            return Outcome()

        def flush_pending_turns(self):
            return Outcome([create_utterance()], labels=PROVENANCE.labels, versions=PROVENANCE.versions)

    with closing(Store(create_settings(tmp_path))) as store:
        processor, queue = (
            SegmentProcessor(store, FaultTracker(store), lambda *_: None, lambda: False, ""),
            SegmentQueue(9),
        )
        processor.worker = PendingWorker()
        queue.put(Segment(memoryview(bytes(2 * RATE)), 1, (), 0, 0, 0), 0)
        (thread := threading.Thread(target=processor.run, args=(queue,), daemon=True)).start()
        store.set_pause(FOREVER) if end == "pause" else queue.close()
        wait_until(lambda: read_results(tmp_path))
        queue.close()
        thread.join()
    assert len(read_results(tmp_path)) == 1


@pytest.mark.parametrize(
    ("degrade", "cause"),
    [
        (lambda samples: soxr.resample(soxr.resample(samples, 2, 1), 1, 2), "bandwidth is narrow"),
        (lambda samples: (20 * samples).clip(-0.99, 0.99), "is clipped"),
        (lambda samples: samples + create_noise(len(samples) / RATE), "unlike every resident's"),
    ],
)
def test_process_and_status_report_the_cause_of_most_drops(tmp_path, config, create_options, degrade, cause):
    result = run_sottovoce(
        "process", write_audio(tmp_path / "a.wav", degrade(get_demo_slots(*WOMAN))), "--json", *create_options()
    )
    assert (parse_json_lines(result), cause in result.stderr) == ([], True)
    assert cause in " ".join(build_status(config, None).warnings)


def test_rejected_speaker_is_not_encoded(tmp_path, config, monkeypatch):
    monkeypatch.setattr(gate, "EARLY_REJECT_PROBABILITY_RANGE", (0.5, 0.5))
    pipeline = AnalysisSession(config)
    pipeline.pipeline._extractor.confirm_speech = None  # the first step after the gate
    outcomes = process_file(pipeline, write_audio(tmp_path / "a.wav", get_demo_slots(*WOMAN)))
    assert [drop.cause for outcome in outcomes for drop in outcome.drops].count("visitor") >= 3
