"""The study sends its whole desired state each time, and believes only a box's latest report."""

import shutil

import pytest
from cryptography.fernet import Fernet
from msgspec.structs import replace

from samples import add_utterance, find_directories_naming
from sottovoce import DEMO, clock
from sottovoce.storage import label_database, participants, residents
from sottovoce.storage.participants import ParticipantEntry
from sottovoce.sync import desired_state
from sottovoce.sync.desired_state import DesiredState
from support import read_results
from trial import ANN, BOB, START, Box, list_clips, list_segments


@pytest.mark.parametrize("image_has_synced", [False, True])
@pytest.mark.parametrize("erased_at", ["study", "box"])
def test_a_restored_card_erases_the_participant_again_at_its_next_sync(trial, erased_at, image_has_synced):
    if image_has_synced:
        trial.exchange()
    image = trial.elm.clone(trial.root / "image")
    trial.exchange()
    (trial if erased_at == "study" else trial.elm).run("forget", "--participant", "P017", "--yes")
    trial.exchange()
    assert trial.get_states() == {"elm": "erased"}

    trial.elm.restore(image)
    assert trial.elm.speak(ANN)
    assert trial.send(trial.elm).erased_pseudonyms == [ANN]
    assert list_segments(trial.elm.path) == list_clips(trial.elm.path) == trial.bob_segments
    assert residents.list_pseudonyms(trial.elm.data_directory) == [BOB]
    assert trial.elm.speak(ANN) is None
    assert not trial.collect().warnings
    assert (list_segments(trial.path), trial.get_states()) == (trial.bob_segments, {"elm": "erased"})


def test_a_restored_card_that_gets_no_orders_is_not_shown_as_confirmed(trial, monkeypatch):
    trial.exchange()
    image = trial.elm.clone(trial.root / "image")
    trial.run("forget", "--participant", "P017", "--yes")
    trial.exchange()
    old_parcels = shutil.copytree(trial.inbox, trial.root / "backup")
    trial.elm.restore(image)
    trial.elm.speak(ANN)
    (stick := trial.root / "stick").mkdir()
    with monkeypatch.context() as patch:  # its clock has gone back with it
        patch.setattr(clock, "get_time", lambda: START)
        trial.send(trial.elm, stick)
    trial.collect(stick)
    trial.collect(old_parcels)
    assert (list_segments(trial.path), trial.get_states()) == (trial.bob_segments, {"elm": "erasure_waiting"})
    trial.send(trial.elm, stick)
    trial.collect(stick)
    assert trial.get_states() == {"elm": "erased"}


def test_an_image_restored_to_another_board_erases_the_participant_too(trial):
    trial.exchange()
    image = trial.elm.clone(trial.root / "image")
    trial.run("forget", "--participant", "P017", "--yes")
    assert trial.send(image).erased_pseudonyms == [ANN]


@pytest.mark.parametrize("gets_orders", [True, False])
@pytest.mark.parametrize("scope", ["none", "features"])
def test_speech_after_a_withdrawal_at_the_study_is_dropped_there_and_on_the_box(trial, scope, gets_orders):
    trial.exchange()
    before = [*trial.ann_segments, *trial.bob_segments, trial.elm.speak(ANN, START + 900)]
    trial.run("participants", "consent", "P017", scope)
    after = trial.elm.speak(ANN)
    expected = sorted([*before, after] if scope == "features" else before), sorted(before)
    if not gets_orders:
        next(trial.inbox.glob("*.orders")).unlink()
    trial.exchange()
    assert (list_segments(trial.path), list_clips(trial.path)) == expected
    assert trial.get_states() == {"elm": "up_to_date" if gets_orders else "change_waiting"}
    trial.exchange()
    assert (list_segments(trial.elm.path), list_clips(trial.elm.path)) == expected
    assert trial.elm.data_directory.get_clip_name(after) not in trial.list_parcel_files()


def test_speech_from_before_a_withdrawal_on_the_box_still_reaches_the_study(trial):
    trial.elm.run("residents", "consent", "Ann", "none")
    trial.exchange()
    assert list_segments(trial.path) == sorted(trial.ann_segments + trial.bob_segments)


def test_a_clip_forgotten_at_the_study_stays_erased_when_its_recording_is_processed_again(trial, recorded_directory):
    box = Box(recorded_directory, "oak")
    trial.exchange(box)
    clip, *others = sorted(read_results(box.path), key=lambda row: float(row["time"]))
    trial.run("forget", "--clip", clip["segment"], "--yes")
    box.run("process", DEMO, "--again", "--start", "2027-01-02 09:00")
    (stick := trial.root / "stick").mkdir()  # it has no orders, so the study must refuse the clip itself
    trial.send(box, stick)
    trial.collect(stick)
    assert len(list_clips(trial.path)) == len(list_segments(trial.path)) == len(others)
    trial.send(box, stick)
    assert list_segments(box.path) == list_segments(trial.path)


def test_a_span_forgotten_on_a_restored_card_is_erased_at_the_study(trial):
    trial.exchange()
    image = trial.elm.clone(trial.root / "image")
    segment = trial.elm.speak(ANN, START + 86400)
    trial.exchange()
    trial.elm.restore(image)
    assert trial.elm.run("forget", "--from", "2026-12-02", "--yes") == [{"erased": 0}]
    trial.exchange()
    assert find_directories_naming(trial.path / "homes/elm", segment) == {"tombstones"}
    assert list_segments(trial.path) == list_segments(trial.elm.path)
    assert trial.run("participants", "requests") == []


def test_a_restored_card_gets_back_the_erasures_that_it_had_made(trial):
    image = trial.elm.clone(trial.root / "image")
    trial.elm.run("forget", "--clip", trial.ann_segments[0], "--yes")
    trial.exchange()
    trial.elm.restore(image)
    trial.exchange()
    expected = sorted(trial.ann_segments[1:] + trial.bob_segments)
    assert list_clips(trial.elm.path) == list_clips(trial.path) == expected


def test_a_study_restored_from_a_backup_gets_the_later_erasures_again(trial):
    trial.exchange()
    backup = shutil.copytree(trial.path, trial.root / "backup")
    trial.elm.run("forget", "--clip", trial.ann_segments[0], "--yes")
    trial.exchange()
    trial.exchange()
    for path in trial.list_parcels():
        path.unlink()
    shutil.rmtree(trial.path)
    backup.rename(trial.path)
    trial.collect()
    trial.exchange()
    assert list_clips(trial.path) == list_clips(trial.elm.path)


def test_forged_orders_are_ignored(trial, caplog):
    trial.exchange()
    state = DesiredState(1, clock.get_time(), {BOB: ParticipantEntry(forgotten=START)}, frozenset())
    next(trial.inbox.glob("*.orders")).write_bytes(desired_state.encrypt_state(state, Fernet.generate_key().decode()))
    trial.exchange()
    assert "not signed by the study" in caplog.text
    assert len(list_segments(trial.elm.path)) == 3
    caplog.clear()
    trial.exchange()  # the study has written them again
    assert not caplog.text


def test_a_name_flag_travels_back_and_older_orders_do_not_lift_it(trial):
    trial.exchange()
    older = (path := next(trial.inbox.glob("*.orders"))).read_bytes()
    with label_database.LabelStore(trial.path) as label_store:
        flag = label_database.Answer(trial.ann_segments[0], "Zed", label_database.NAMES_SOMEONE, None, None, START)
        label_store.record_answers([flag])
    trial.collect()
    trial.send(trial.elm)
    path.write_bytes(older)
    trial.send(trial.elm)
    assert participants.read_withheld_clips([trial.elm.data_directory]) == {trial.ann_segments[0]}


def test_a_withdrawal_holds_although_the_box_dated_the_enrolment_in_the_future(trial):
    with trial.elm.open() as store:
        consent = replace(residents.require_resident(store.data_directory, "Ann").consents[0], time=4e9)
        store.merge_register({ANN: ParticipantEntry(consents=[consent])})
    trial.exchange()
    trial.run("participants", "consent", "P017", "none")
    trial.elm.speak(ANN)
    trial.exchange()
    assert list_segments(trial.path) == list_segments(trial.elm.path) == sorted(trial.ann_segments + trial.bob_segments)
    with trial.elm.open() as store:
        assert add_utterance(store, speaker=ANN) is None
