"""With the study's key, clips and feature rows rest on the card only encrypted, and nothing else changes."""

import io
import itertools
import zipfile

import pytest

from samples import (
    CLIP,
    NOON,
    Study,
    add_utterance,
    enrol_resident,
    find_directories_naming,
    open_store,
    run_in_process,
)
from sottovoce.errors import SottovoceError
from sottovoce.health.status import build_status
from sottovoce.storage import integrity, maintenance, requests, sealing
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce_study.annotation.download import StreamingArchive
from support import assert_consistent, create_settings

VALUE = b".123457"  # of every feature


@pytest.fixture
def study(tmp_path):
    (tmp_path / "study.key").write_text(str((study := Study(tmp_path)).key))
    return study


def find_plaintext(data):
    files = (path for path in data.rglob("*") if path.is_file())
    return {path.relative_to(data).parts[0] for path in files if any(map(path.read_bytes().count, (b"fLaC", VALUE)))}


def read_contents(home):
    rows = {row["segment"]: row for row in DataDirectory(home).read_rows("features/*")}
    return rows, {path.name: path.read_bytes() for path in home.glob("clips/*/*.flac")}


def test_nothing_readable_rests_on_the_card_and_all_but_reading_needs_no_secret(tmp_path, study):
    with open_store(box := tmp_path / "box", home__id="elm", sync__public_key=study.public_key) as store:
        kept, erased = add_utterance(store).segment, add_utterance(store).segment
        assert not find_plaintext(box)
    with open_store(box) as store:  # the settings have lost the key
        other = add_utterance(store).segment
        store.erase(Selection(segments=frozenset([erased])))
        study.deliver(store)
    assert (find_plaintext(box), find_directories_naming(box, erased)) == (
        set(),
        {"tombstones", "store.sqlite", "backup.sqlite"},
    )
    assert build_status(create_settings(box), None).sealed
    assert not integrity.find_damage(DataDirectory(box))
    assert_consistent(box)
    rows, clips = read_contents(study.path / "homes/elm")
    assert clips == {f"{kept}.flac": CLIP.flac, f"{other}.flac": CLIP.flac}
    assert [row["mfcc_sma[2]_quartile1.0"] for row in rows.values()] == [VALUE.decode()] * 2


def test_what_was_stored_earlier_is_sealed_whole_wherever_that_is_cut_short(tmp_path, study):
    with open_store(box := tmp_path / "box", home__id="elm") as store:
        segments = [add_utterance(store, NOON + 86400 * (number % 2)).segment for number in range(5)]
    (box / DataDirectory.get_clip_name(segments[0])).write_bytes(CLIP.flac[:-9])
    rows, clips = read_contents(box)
    del clips[f"{segments[0]}.flac"]
    for steps in itertools.count(1):
        with open_store(box, sync__public_key=study.public_key) as store:
            if not (days := maintenance.list_unsealed_days(store)):
                break
            assert "some clips and features are not sealed yet" in build_status(store.config, None).warnings
            list(itertools.islice(maintenance.seal_day(store, days[0]), steps))
        assert not integrity.find_damage(DataDirectory(box))
    assert not find_plaintext(box)
    assert find_directories_naming(box, segments[0]) >= {"damaged"}
    assert_consistent(box)
    study.collect(box)
    assert read_contents(study.path / "homes/elm") == (rows, clips)


def test_reading_takes_the_right_key(tmp_path, study):
    with open_store(box := tmp_path / "box", sync__public_key=study.public_key) as store:
        segment = add_utterance(store, speaker=enrol_resident(store).pseudonym).segment
    (wrong := tmp_path / "wrong.key").write_text(str(Study(tmp_path).key))
    (both := tmp_path / "both.key").write_text(f"{wrong.read_text()}\n{study.key}")
    for command in (["export", tmp_path / "out.zip"], ["residents", "copy", "Ann", tmp_path / "ann.zip"]):
        for options, message in (([], "with --key"), (["--key", wrong], "another key")):
            with pytest.raises(SottovoceError, match=message):
                run_in_process(*command, *options, "--data", box)
        run_in_process(*command, "--key", both, "--data", box)
        archive = zipfile.ZipFile(command[-1])
        assert [archive.read(name) for name in archive.namelist() if name.endswith(".flac")] == [CLIP.flac]
    assert VALUE in archive.read("features/ComParE_2016/2027-03-03.arff")
    download = StreamingArchive(
        [(str((box / DataDirectory.get_clip_name(segment)).parent), segment, 0)], ["fear"], study.key
    )
    assert zipfile.ZipFile(io.BytesIO(data := b"".join(download))).read(f"clips/{segment}.flac") == CLIP.flac
    assert len(data) == download.size


@pytest.mark.parametrize("size", [1, 65535, 65536, 65537, 200_000])
def test_a_sealed_clips_size_is_known_without_the_key(tmp_path, study, size):
    (path := tmp_path / "clip").write_bytes(sealing.seal_bytes(bytes(size), study.public_key))
    assert sealing.get_plaintext_size(path) == size


@pytest.mark.parametrize("offset", [30, -30])
def test_a_flipped_bit_in_a_sealed_table_costs_one_row_at_most(tmp_path, study, offset):
    with open_store(box := tmp_path / "box", home__id="elm", sync__public_key=study.public_key) as store:
        add_utterance(store), add_utterance(store)
        store.flush()
        (path,) = store.data_directory.list_table_files("features/*")
        table = bytearray(path.read_bytes())
        table[offset] ^= 1
        path.write_bytes(table)
        assert requests.RepairStore().apply(store)
    study.collect(box)
    assert len(read_contents(study.path / "homes/elm")[0]) == (2 if offset > 0 else 1)
