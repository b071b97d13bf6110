"""What is stored beside clips and features: voice measures, company, and what a voiceprint learns."""

import io
import shutil
import time
import zipfile

import pytest
from msgspec.structs import replace

from samples import NOON, PROVENANCE, Study, add_totals, add_utterance, create_utterance, enrol_resident, open_store
from sottovoce import clock
from sottovoce.records import ConversationTotals, Emotion, VoiceprintAdaptation
from sottovoce.storage import company_table, residents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.personal_data import write_device_copy
from sottovoce.storage.recording_requests import AdvanceRecording, BeginRecording, EndRecording
from sottovoce.storage.timeline import CaptureInterval
from support import assert_consistent

DIGEST = "ab" * 16
VOICE = {"pitch_st": 12.5, "rate_hz": None}


def read_totals(data_directory):
    return sorted((hour.start - NOON, *hour.totals) for hour in company_table.read_hourly_totals(data_directory))


def test_arousal_and_valence_come_back(tmp_path):
    with open_store(tmp_path) as store:
        add_utterance(store)
        emotion = Emotion("anger", {"anger": 1, "neutral": 0}, 0.5, -0.25)
        store.add_utterance(replace(create_utterance(), emotion=emotion), PROVENANCE, CaptureInterval(NOON, NOON + 2))
    assert [(result.arousal, result.valence) for result in store.data_directory.read_results()] == [
        (None, None),
        (0.5, -0.25),
    ]


def test_company_adds_up_by_local_hour_and_a_recording_processed_again_counts_once(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, open_store(tmp_path) as store:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        add_totals(store, [ConversationTotals(0, 2, 3, 1), ConversationTotals(1800, 5)])
        add_totals(store, [ConversationTotals(1799, 1.1, doubtful_s=4)])
        for _ in range(2):
            BeginRecording(DIGEST, DIGEST, "", NOON + 7200, 9, 0, again=True).apply(store)
            AdvanceRecording(DIGEST, (0, 9), [ConversationTotals(0, 7)], []).apply(store)
            EndRecording(DIGEST, 9, is_intact=True).apply(store)
    time.tzset()
    assert len(list(store.data_directory.read_rows("listening"))) == 1
    assert read_totals(store.data_directory) == [(-1800, 3.1, 3, 1, 4), (1800, 5, 0, 0, 0), (5400, 7, 0, 0, 0)]
    assert_consistent(tmp_path)


def test_voice_and_company_reach_the_study_and_an_old_parcel_brings_nothing_back(tmp_path):
    study = Study(tmp_path)
    with open_store(tmp_path / "box", home__id="elm") as store:
        kept, _ = add_utterance(store, voice=VOICE), add_utterance(store, NOON + 3700, voice=VOICE)
        add_totals(store, [ConversationTotals(0, 1), ConversationTotals(3600, 2)])
        study.deliver(store)
        old_inbox = shutil.copytree(study.inbox, tmp_path / "old")
        add_totals(store, [ConversationTotals(9, 4)])
        store.erase(Selection(spans=((NOON + 3690, NOON + 3710),)))
        study.deliver(store)
        study.collect(old_inbox)
    for home in (store.data_directory, DataDirectory(study.path / "homes/elm")):
        assert read_totals(home) == [(0, 5, 0, 0, 0)]
        assert list(home.read_rows("voice")) == [{"segment": str(kept.segment), "pitch_st": "12.5", "rate_hz": "?"}]


def test_retention_takes_voice_and_company(tmp_path, monkeypatch):
    monkeypatch.setattr(clock, "get_time", lambda: NOON + 9 * 86400)
    monkeypatch.setattr(clock, "is_synchronised", lambda: True)
    with open_store(tmp_path, storage__retention_days=7) as store:
        add_utterance(store, voice=VOICE)
        add_totals(store, [ConversationTotals(0, 1)])
        store.delete_expired()
    assert not list(tmp_path.rglob("*.arff"))


@pytest.mark.parametrize("action", ["erase a span", "enrol again", "erase the resident"])
def test_what_a_voiceprint_learns_is_in_the_personal_copy_and_is_erased(tmp_path, action):
    with open_store(tmp_path) as store:
        resident, data_directory = enrol_resident(store), store.data_directory
        adaptation = VoiceprintAdaptation(1, resident.pseudonym, resident.model, [[1.0, 0.0]])
        provenance = CaptureInterval(NOON, NOON + 2), residents.get_revision(data_directory)
        add_utterance(store, speaker=resident.pseudonym, voice=VOICE)
        assert not store.save_learned(replace(adaptation, model="another"), *provenance)
        assert store.save_learned(adaptation, *provenance)
        assert residents.get_revision(data_directory) == provenance[1]
        write_device_copy(data_directory, resident, copy := io.BytesIO())
        assert {"learned.json", "voice/2027-03-03.arff"} <= set(zipfile.ZipFile(copy).namelist())
        {
            "erase a span": lambda: store.erase(Selection(spans=((1, 2),))),
            "enrol again": lambda: enrol_resident(store, replace=True),
            "erase the resident": lambda: store.erase(Selection(speakers=(resident.pseudonym,))),
        }[action]()
        assert not store.save_learned(adaptation, *provenance)
        assert residents.read_learned(data_directory, resident.pseudonym) is None
