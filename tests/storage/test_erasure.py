"""A pause and an erasure hold through a wrong clock and a full disk, and leave no erased byte in any file."""

import itertools
import random
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import fault_injection
from samples import (
    CLIP,
    NOON,
    PROVENANCE,
    add_utterance,
    create_resident,
    create_utterance,
    open_store,
    run_in_process,
)
from sottovoce import clock
from sottovoce.records import Clip, StoredSpeakerModel, Utterance, VoiceprintAdaptation
from sottovoce.storage import clip_deletion, erasure, pause, residents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.timeline import CaptureInterval
from support import assert_consistent, read_results

ANN, HOUR_S = "r-0000aaaa", 3600


def run_command(data, *arguments):
    return run_in_process(*arguments, "--data", data)[0]


def store_speech(data, fake_clock):
    with open_store(data) as store:
        return store.add_utterance(create_utterance(), PROVENANCE, fake_clock.capture_speech()()).segment


def get_pause_end(data):
    return pause.read_pause(DataDirectory(data)).end


@pytest.mark.parametrize("reboots", [False, True])
@pytest.mark.parametrize("error_s", [-3 * HOUR_S, 3 * HOUR_S, 9000 - NOON])
def test_a_pause_and_an_erasure_outlast_a_correction_of_the_clock(tmp_path, fake_clock, error_s, reboots):
    fake_clock.error_s = error_s
    earlier = store_speech(tmp_path, fake_clock)
    fake_clock.advance(HOUR_S)
    store_speech(tmp_path, fake_clock)
    run_command(tmp_path, "pause", "2h")
    fake_clock.reboot(60) if reboots else fake_clock.advance(90)
    fake_clock.synchronise()
    assert get_pause_end(tmp_path) == pytest.approx(fake_clock.true_time + 2 * HOUR_S - 60, abs=30, rel=0)
    assert run_command(tmp_path, "forget", "--last", "15m", "--yes") == {"erased": 1}
    assert [int(row["segment"]) for row in read_results(tmp_path)] == [earlier]
    fake_clock.advance(2 * HOUR_S)
    assert get_pause_end(tmp_path) == 0


def test_with_a_correct_clock_the_time_switched_off_counts(tmp_path, fake_clock):
    fake_clock.synchronise()
    store_speech(tmp_path, fake_clock)
    run_command(tmp_path, "pause", "2h")
    fake_clock.reboot(3 * HOUR_S)
    assert get_pause_end(tmp_path) == 0
    assert run_command(tmp_path, "forget", "--last", "15m", "--yes") == {"erased": 0}


def test_a_device_with_no_clock_does_not_restart_its_pause_at_each_boot(tmp_path, fake_clock):
    run_command(tmp_path, "pause", "2h")
    for is_paused in (True, True, False):
        with open_store(tmp_path) as store:
            fake_clock.advance(2500)
            store.add_listening_span(clock.get_time() - 1, clock.get_time(), "paused")
        fake_clock.reboot(0)
        assert bool(get_pause_end(tmp_path)) == is_paused


def test_a_new_pause_replaces_the_one_before(tmp_path, fake_clock):
    run_command(tmp_path, "pause")
    fake_clock.advance(1)
    run_command(tmp_path, "pause", "1h")
    assert get_pause_end(tmp_path) == fake_clock.true_time + HOUR_S
    run_command(tmp_path, "resume")
    assert get_pause_end(tmp_path) == 0


def find_files_holding(root, *patterns):
    paths = (path for path in root.rglob("*") if path.is_file())
    matches = (path for path in paths if any(map(path.read_bytes().count, patterns)))
    return {path.relative_to(root).parts[0].removesuffix("-journal") for path in matches}


@pytest.mark.parametrize("selection_kind", ["span", "clip", "resident"])
def test_no_erased_byte_stays_in_the_database_its_journal_or_its_backup(tmp_path, selection_kind):
    clip = Clip(CLIP.flac + b"her own words")
    utterance = create_utterance(width=500, values=[0.987654] * 500, speaker=ANN, voice={"pitch_st": 31.4159})
    utterance = replace(utterance, clip=clip, noise_dbfs=-27.1828)
    resident = replace(create_resident("Annabel Lee"), pieces=[[0.161803] * 300] * 20)
    speech, voiceprint = (b"her own words", b".987654", b"31.4159", b"-27.1828"), (b"Annabel Lee", b"0.161803")
    with open_store(tmp_path) as store:
        store.enrol_resident(resident, StoredSpeakerModel("litert", b"weights", {}))
        adaptation = VoiceprintAdaptation(1, ANN, resident.model, [[0.141421] * 300])
        assert store.save_learned(adaptation, CaptureInterval(NOON, NOON), residents.get_revision(store.data_directory))
        for index in range(40):  # so that pages split, and hold rows of both kinds
            add_utterance(store, NOON + 600 + index, speaker="visitor")
            store.add_utterance(utterance, PROVENANCE, CaptureInterval(NOON + index, NOON + index + 1))
        assert find_files_holding(tmp_path, *speech) == {"clips", "features", "voice", "results", "store.sqlite"}
        assert find_files_holding(tmp_path, *voiceprint) == {"store.sqlite", "backup.sqlite"}
        segments = frozenset(int(row["segment"]) for row in read_results(tmp_path) if row["speaker"] == ANN)
        selection, erased = {
            "span": (Selection(spans=((NOON, NOON + 99),)), (*speech, b"0.141421")),
            "clip": (Selection(segments=segments), speech),
            "resident": (erasure.select_resident(ANN), (*speech, *voiceprint, b"0.141421", b"weights")),
        }[selection_kind]
        assert store.erase(selection) == 40
        assert not find_files_holding(tmp_path, *erased)
        assert erasure.read_erased_selection(store.data_directory) == Selection(
            segments=segments, speakers=selection.speakers
        )
    assert len(read_results(tmp_path)) == 40
    assert_consistent(tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_no_stale_copy_of_an_erased_row_stays_in_a_page(tmp_path, monkeypatch, seed):
    """SQLite leaves such copies when it rebalances pages, in spite of `secure_delete`."""
    fault_injection.install(monkeypatch)
    rng, markers = random.Random(seed), {}
    with open_store(tmp_path) as store:
        for batch in itertools.batched(rng.sample(range(100_001, 999_999, 10), 240), 60, strict=True):
            for marker in batch:
                time = NOON + rng.randrange(3) * 86400
                markers[add_utterance(store, time, voice={"pitch_st": marker}).segment] = b",%d\n" % marker
            erased = frozenset(rng.sample(sorted(markers), 30))
            store.erase(Selection(segments=erased))
            assert not find_files_holding(tmp_path, *map(markers.pop, erased))


def test_erasing_a_resident_takes_borderline_rows_and_their_counts(tmp_path):
    with open_store(tmp_path) as store:
        store.enrol_resident(create_resident(), StoredSpeakerModel("litert", b"weights", {}))
        for time in (NOON, NOON + 86400):
            add_utterance(store, time, speaker=ANN)
            store.add_utterance(Utterance(0, 2, speaker_score=0.7), PROVENANCE, CaptureInterval(time, time + 2))
        add_utterance(store, NOON + 86400, speaker="visitor")
        assert store.erase(erasure.select_resident(ANN)) == 4
        days = (clock.to_local_datetime(time).date() for time in (NOON, NOON + 86400))
        assert [store.data_directory.read_daily_counts(day).emotions for day in days] == [{}, {"neutral": 1}]
    assert [row["speaker"] for row in read_results(tmp_path)] == ["visitor"]


@pytest.mark.parametrize("scenario", ["erase_on_a_full_disk", "migrate_on_a_nearly_full_disk"])
def test_on_a_small_file_system(tmp_path, scenario):
    """Each scenario runs on a real tmpfs, in a mount namespace of its own."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this kernel allows no user namespaces")
    script, test_directory = (
        'mount -t tmpfs -o size=24m tmpfs "$1" && exec "$0" -m "$2" "$3" "$1"',
        Path(__file__).parent,
    )
    command = "sh", "-c", script, sys.executable, tmp_path, "storage.full_disk", scenario
    result = subprocess.run(
        ["unshare", "--map-root-user", "--mount", *command], cwd=test_directory.parent, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_clips_that_outlive_their_rows_in_a_large_erasure_go_at_the_next_start(tmp_path, monkeypatch):
    monkeypatch.setattr(clip_deletion, "BATCH_SIZE", 2)
    with open_store(tmp_path) as store:
        kept, *erased = (Path(add_utterance(store, NOON + 10 * index).clip) for index in range(6))
        content = erased[0].read_bytes()
        erased[0].unlink()
        erased[0].mkdir()  # which `rm -f` refuses
        with pytest.raises(OSError, match=erased[0].name):
            store.erase(Selection(spans=((NOON + 9, NOON + 99),)))
    assert len(read_results(tmp_path)) == 1
    erased[0].rmdir()
    erased[0].write_bytes(content)
    with open_store(tmp_path):
        assert list(tmp_path.rglob("*.flac")) == [kept]
    assert_consistent(tmp_path)
