"""Parcels that are lost, cut short, repeated or sealed to a lost key, and inboxes that cannot be used."""

import json
import shutil
import stat

import pyrage
import pytest

from samples import add_utterance
from servers import run_sftp_server
from sottovoce.config import SyncSettings
from sottovoce.errors import ConfigError, NotFoundError, TransferError
from sottovoce.storage.sealing import StudyKey
from sottovoce.sync import destinations, outbox
from sottovoce_study.fleet.device_status import load_contact
from sottovoce_study.ingest import collect
from trial import ANN, START, Box, list_clips, list_segments


@pytest.mark.parametrize("size", [0, 50, -9])
@pytest.mark.parametrize("is_collected", [True, False])
def test_a_parcel_that_is_cut_short_is_removed_and_sent_again(trial, size, is_collected):
    trial.send(trial.elm)
    (path := trial.list_parcels()[-1]).write_bytes(path.read_bytes()[:size])
    if is_collected:
        result = trial.run_collect()
        assert (result.exit_code, f"{path.name}: damaged" in result.stderr, path.exists()) == (1, True, False)
        assert trial.run_collect().exit_code == 0
    assert trial.send(trial.elm, sync__free_clips=True).segment_count == 3
    assert not list(trial.inbox.glob(f"{path.name}*"))
    trial.collect()
    assert list_clips(trial.path) == list_clips(trial.elm.path) != []


def test_no_file_is_removed_for_a_wrong_key_or_for_being_no_parcel(trial):
    trial.send(trial.elm)
    (trial.inbox / "notes.age").write_text("something else")
    before = sorted(trial.inbox.iterdir())
    trial.key_file.write_text(str(pyrage.x25519.Identity.generate()))
    with pytest.raises(NotFoundError, match="no parcel"):
        trial.run_collect()
    assert sorted(trial.inbox.iterdir()) == before


def test_a_lost_parcel_is_sent_again_once_a_later_one_has_a_receipt(trial, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_PARCEL_SEGMENTS", 1)
    assert trial.send(trial.elm).parcel_count == 4
    sorted(trial.inbox.iterdir(), key=lambda path: path.stat().st_mtime_ns)[2].unlink()
    assert trial.send(trial.elm).segment_count == 0  # it may be on its way
    trial.collect()
    result = trial.send(trial.elm, sync__free_clips=True)
    assert (result.receipt_count, result.segment_count, len(list_clips(trial.elm.path))) == (4, 1, 1)
    trial.collect()
    assert list_clips(trial.path) == list_segments(trial.elm.path)


def test_an_inbox_is_collected_in_batches(trial, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_PARCEL_SEGMENTS", 1)
    monkeypatch.setattr(collect, "MAX_BATCH_PARCELS", 2)
    trial.send(trial.elm)
    trial.elm.run("forget", "--clip", trial.ann_segments[0], "--yes")
    trial.exchange()
    assert list_clips(trial.path) == list_clips(trial.elm.path)
    assert sum(name.endswith(".flac") for name in trial.list_parcel_files()) == 2


def test_again_sends_what_has_no_receipt_and_a_guessed_receipt_frees_nothing(trial):
    trial.send(trial.elm)
    for path in trial.list_parcels():
        path.with_name(f"{path.name}.receipt").write_text("a guess")
    assert trial.send(trial.elm, sync__free_clips=True).receipt_count == 0
    (stick := trial.root / "stick").mkdir()
    assert trial.send(trial.elm, stick).segment_count == 0
    assert trial.send(trial.elm, stick, resend=True).segment_count == 3
    assert (trial.collect(stick).new_count, trial.collect().new_count) == (3, 0)


def test_an_erasure_goes_at_every_sync_until_the_study_lists_it(trial):
    trial.exchange()
    trial.elm.run("forget", "--clip", trial.ann_segments[0], "--yes")
    (lost_stick := trial.root / "stick").mkdir()
    trial.send(trial.elm, lost_stick)
    trial.exchange()
    assert list_clips(trial.path) == list_clips(trial.elm.path)
    for path in trial.list_parcels():
        path.unlink()
    trial.send(trial.elm)
    assert trial.list_parcel_files()["erasures.json"] == b"[]"


@pytest.mark.parametrize("name", ["state.json", "identities.json", "pending/*.json"])
def test_damage_to_a_file_of_sync_costs_only_a_repeated_transfer(trial, name):
    trial.exchange()
    for path in trial.elm.path.glob(f"sync/{name}"):
        path.write_bytes(path.read_bytes()[:-5])
    trial.elm.run("forget", "--from", "2026-11-30", "--yes")
    segment = trial.elm.speak(ANN)
    trial.exchange()
    assert (list_clips(trial.path), len(trial.run("lab", "devices"))) == ([segment], 1)


def test_only_what_is_sealed_to_a_lost_key_is_lost(trial):
    lost_key, box = pyrage.x25519.Identity.generate(), Box(trial.root / "sealed", "oak")
    segments = []
    for public_key in (str(lost_key.to_public()), trial.public_key):
        with box.open(sync__public_key=public_key) as store:
            segments.append(add_utterance(store, START).segment)
            trial.sync(store, sync__public_key=public_key)
    result = trial.run_collect()
    assert (result.exit_code, json.loads(result.stdout)["undecrypted"]) == (0, 1)
    assert "1 segment are sealed to another key" in result.stderr
    assert (list_segments(trial.path), list_clips(trial.path)) == (sorted(segments), segments[1:])
    assert "warning" not in trial.run_collect().stderr
    trial.send(box, sync__free_clips=True)
    assert segments[0] in list_clips(box.path)

    trial.key = StudyKey(f"{lost_key}\n{trial.key}")  # it has been found
    trial.collect()
    assert list_clips(trial.path) == sorted(segments)
    assert len(list(Box(trial.path / "homes/oak", "oak").data_directory.read_rows("features/*"))) == 2


def test_every_file_in_the_inbox_can_be_read_by_another_account(trial):
    with run_sftp_server(trial.root) as ssh_config:
        for _ in range(2):
            result = trial.send(trial.elm, f"study:{trial.inbox}", sync__ssh_config=str(ssh_config))
            trial.collect()
    assert result.receipt_count == 2
    modes = {(path.suffix, stat.S_IMODE(path.stat().st_mode)) for path in trial.inbox.iterdir()}
    assert modes == {(".age", 0o644), (".receipt", 0o644), (".orders", 0o644)}


def test_a_parcel_that_is_cut_short_on_the_server_is_replaced(trial):
    trial.send(trial.elm)
    (path := trial.list_parcels()[-1]).write_bytes(b"")
    with run_sftp_server(trial.root) as ssh_config:
        result = trial.send(trial.elm, f"study:{trial.inbox}", sync__ssh_config=str(ssh_config))
    assert (result.segment_count, path.exists()) == (3, False)


def test_orders_that_cannot_be_read_fail_the_sync_and_the_study_hears_of_it(trial):
    trial.exchange()
    segment = trial.elm.speak(ANN)
    with (
        run_sftp_server(trial.root, denied="read") as ssh_config,
        pytest.raises(TransferError, match="Permission denied"),
    ):
        trial.send(trial.elm, f"study:{trial.inbox}", sync__ssh_config=str(ssh_config))
    trial.collect()
    assert segment in list_segments(trial.path)
    assert "cannot be read" in load_contact(Box(trial.path / "homes/elm", "elm").data_directory).health["problems"][0]


def test_a_destination_that_cannot_be_used_names_the_cause(tmp_path):
    (tmp_path / "a file").write_text("Remote working directory")
    (scratch_directory := tmp_path / "scratch").mkdir()

    def get_error(address, *options):
        (changed := tmp_path / "changed").write_text("\n".join([*options, ssh_config.read_text()]))
        with pytest.raises(TransferError) as error:
            destinations.open_destination(SyncSettings(address, ssh_config=str(changed)), scratch_directory)
        return str(error.value)

    with run_sftp_server(tmp_path) as ssh_config:
        assert "no such directory on the server" in get_error(f"study:{tmp_path}/a file")
        assert "no such directory on the server" in get_error(f"study:{tmp_path}/missing")
        assert not list(scratch_directory.iterdir())
        assert "Host key" in get_error("study:", "UserKnownHostsFile /dev/null", "StrictHostKeyChecking yes")
        assert "Permission denied" in get_error("study:", "PubkeyAuthentication no")
        shutil.move(tmp_path / "user", tmp_path / "moved")
        assert "Permission denied" in get_error("study:")
    with pytest.raises(ConfigError, match=r"sync\.ssh_config: cannot read .*missing: No such file"):
        destinations.open_destination(SyncSettings("study:", ssh_config=str(tmp_path / "missing")), scratch_directory)
    with pytest.raises(NotFoundError, match="is the stick mounted"):
        destinations.open_destination(SyncSettings(str(tmp_path / "stick")), scratch_directory)
