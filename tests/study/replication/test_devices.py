"""A box is known by its key, erases only what it sent, and is told from its clones."""

import json

import pytest

from sottovoce.errors import ConfigError, InvalidInputError, NotFoundError
from sottovoce.storage import participants, residents
from sottovoce.storage.data_directory import list_homes
from sottovoce.storage.erasure import Selection
from sottovoce.storage.label_database import NAMES_SOMEONE, Answer, LabelStore
from sottovoce.storage.participants import ParticipantEntry
from sottovoce.sync import identity, keys, parcel
from sottovoce.voiceprints import Consent
from sottovoce_study.fleet import devices
from sottovoce_study.fleet.device_status import load_contact
from trial import ANN, ANN_AGAIN, BOB, START, Box, list_clips, list_segments


def get_contact(trial, home):
    return load_contact(Box(trial.path / "homes" / home, home).data_directory)


@pytest.fixture
def bench(trial):
    """A box that has enrolled someone under Ann's id, synced, and then forgotten them."""
    (box := trial.add_box("bench", ANN_AGAIN, "p017")).speak(ANN_AGAIN, START + 30)
    trial.exchange(trial.elm, box)
    assert trial.get_person()["conflicting_homes"] == ["bench", "elm"]
    assert "P017 is active in more than one home: bench, elm" in trial.run_collect().stderr
    box.run("forget", "--resident", "Ann", "--yes")
    trial.exchange(box)
    return box


def test_a_resident_forgotten_under_a_mistyped_id_takes_nobody_else_along(trial, bench):
    later = trial.elm.speak(ANN)
    trial.exchange()
    assert (
        trial.export_clips() == list_segments(trial.path) == sorted([*trial.ann_segments, *trial.bob_segments, later])
    )
    assert residents.require_resident(trial.elm.data_directory, "Ann").scope == "clips"
    (request,) = trial.run("participants", "requests")
    assert (request["home"], request["pseudonyms"], request["segments"]) == ("bench", [ANN], 3)
    assert f"participants confirm {request['request']}" in trial.run_collect().stderr
    assert trial.get_states() == {"elm": "erasure_not_ordered", "bench": "erased"}

    trial.run("participants", "dismiss", request["request"])
    trial.exchange(trial.elm, bench)
    assert trial.run("participants", "requests") == []
    assert trial.get_states() == {"elm": "up_to_date", "bench": "erased"}
    assert "warning" not in trial.run_collect().stderr


def test_a_confirmed_request_erases_the_person_everywhere_but_not_a_later_enrolment(trial, bench):
    bench.enrol("Ann", "r-0000dddd", "P017")
    later = bench.speak("r-0000dddd")
    trial.exchange(bench)
    (request,) = trial.run("participants", "requests")
    assert trial.run("participants", "confirm", request["request"], "--yes") == [{"erased": 2}]
    trial.exchange(trial.elm, bench)
    assert list_segments(trial.path) == sorted([*trial.bob_segments, later])
    assert list_segments(trial.elm.path) == trial.bob_segments
    with pytest.raises(NotFoundError, match="no open request"):
        trial.run("participants", "confirm", request["request"], "--yes")


def test_a_resident_forgotten_on_their_only_box_is_erased_at_the_study_with_its_notes(trial):
    trial.exchange()
    trial.run("participants", "event", "P017", "illness", "--from", "2026-12-02", "--note", "shingles")
    trial.elm.run("forget", "--resident", "Ann", "--yes")
    trial.exchange()
    assert (list_clips(trial.path), trial.run("participants", "requests")) == (trial.bob_segments, [])
    assert trial.get_person()["erased"]
    assert not [path for path in trial.path.rglob("*.json") if b"shingles" in path.read_bytes()]


def test_correcting_the_id_ends_the_request(trial, bench):
    trial.run("participants", "assign", ANN_AGAIN, "TEST", "--replace")
    assert trial.run("participants", "requests") == []


def test_a_box_that_is_first_heard_of_after_another_has_forgotten_its_resident_keeps_its_data(trial):
    (oak := trial.add_box("oak", ANN_AGAIN, "P017")).run("forget", "--resident", "Ann", "--yes")
    trial.exchange(oak)
    trial.exchange(trial.elm)
    assert [request["segments"] for request in trial.run("participants", "requests")] == [2]


def test_a_stranger_with_the_public_key_erases_nothing(trial):
    """The stranger knows the home's name, the ids, the pseudonyms and the segments' numbers."""
    trial.exchange()
    held = list_segments(trial.path)
    stranger = Box(trial.root / "stranger", "elm")
    with stranger.open() as store:
        backdated = ParticipantEntry("P018", START, [Consent(START - 9, "clips"), Consent(START, "features")])
        store.merge_register({ANN: ParticipantEntry("P017", forgotten=START, is_ordered=True), BOB: backdated})
        store.erase(Selection(spans=((0, 4e9),)))
        store.erase(Selection(segments=frozenset(held), speakers=(BOB,)))
    trial.send(stranger)
    trial.admit_refused_device()  # by mistake
    trial.collect(stranger.path)
    trial.exchange()
    assert list_segments(trial.path) == list_clips(trial.path) == list_clips(trial.elm.path) == held
    assert trial.run("lab", "collect")[0]["segments"] == 3
    assert residents.list_pseudonyms(trial.elm.data_directory) == [ANN, BOB]
    assert trial.get_person()["erased"] is None


@pytest.mark.parametrize("means", ["parcel", "copy in the inbox", "parcel for another home"])
def test_a_stranger_adds_nothing_to_a_home_that_has_a_box(trial, means):
    def read_state():
        with LabelStore(trial.path) as label_store:
            labels = label_store.dump_json()
        return list_segments(trial.path / "homes/elm"), labels, trial.get_person()["consents"], trial.export_clips()

    trial.exchange()
    with LabelStore(trial.path) as label_store:
        label_store.record_answers([Answer(trial.bob_segments[0], "Zed", "fear", None, None, START)])
    before = read_state()
    stranger = Box(trial.root / "stranger", "ash" if "another home" in means else "elm")
    if stranger.home == "elm":
        stranger.speak("visitor", START)
    with stranger.open() as store, LabelStore(stranger.path) as label_store:
        store.merge_register({ANN: ParticipantEntry("P017", START, [Consent(START + 9, "none")])})
        label_store.record_answers([Answer(trial.ann_segments[0], "Yan", NAMES_SOMEONE, None, None, START)])
        label_store.set_annotator_status("Zed", set_aside=True)
    stranger.clone(trial.inbox / "copy") if "copy" in means else trial.send(stranger)
    result = trial.run_collect()
    expected = "not from a known box of elm" if stranger.home == "elm" else "for clips of other boxes: 1"
    assert (expected in result.stderr, read_state()) == (True, before)


def test_a_box_labels_only_its_own_clips_in_a_home_that_it_shares(trial):
    own = (second := trial.add_box("elm", ANN_AGAIN, "P020", "second")).speak(ANN_AGAIN, START + 30)
    with LabelStore(second.path) as label_store:
        label_store.record_answers(
            Answer(clip, "Zed", "fear", None, None, START) for clip in (own, *trial.bob_segments)
        )
    trial.exchange()
    trial.send(second)
    trial.admit_refused_device()
    with LabelStore(trial.path) as label_store:
        assert [answer.clip for answer in label_store.list_answers()] == [own]


def test_a_copy_that_the_researcher_brings_needs_no_admission(trial):
    trial.exchange()
    segment = (second := trial.add_box("elm", ANN_AGAIN, "P020", "second")).speak(ANN_AGAIN, START + 30)
    trial.collect(second.path)
    assert segment in list_segments(trial.path)


@pytest.mark.parametrize("remedy", ["correct the id", "confirm"])
def test_a_narrower_consent_under_a_mistyped_id_only_withholds_clips_until_the_study_decides(trial, remedy):
    trial.exchange(trial.elm, bench := trial.add_box("bench", ANN_AGAIN, "p017"))
    bench.run("residents", "consent", "Ann", "none")
    trial.exchange(bench)
    trial.ann_segments.append(trial.elm.speak(ANN))
    trial.exchange()
    assert residents.require_resident(trial.elm.data_directory, "Ann").scope == "clips"
    assert list_clips(trial.path) == sorted(trial.ann_segments + trial.bob_segments)
    assert trial.export_clips() == trial.bob_segments
    assert participants.read_withheld_clips(list_homes(trial.path)) == set(trial.ann_segments)
    assert "confirm it with `participants consent P017 none`" in trial.run_collect().stderr

    if remedy == "confirm":
        trial.run("participants", "consent", "P017", "none")
    else:
        trial.run("participants", "assign", ANN_AGAIN, "TEST", "--replace")
    trial.exchange()
    assert "has narrowed" not in trial.run_collect().stderr
    expected = ("none", trial.bob_segments) if remedy == "confirm" else ("clips", list_clips(trial.path))
    assert (residents.require_resident(trial.elm.data_directory, "Ann").scope, trial.export_clips()) == expected


def test_a_withdrawal_at_the_study_reaches_a_box_that_is_first_heard_of_later(trial):
    oak = trial.add_box("oak", ANN_AGAIN, "P017")
    trial.exchange()
    trial.run("participants", "consent", "P017", "none")
    oak.speak(ANN_AGAIN)
    trial.exchange(oak)
    trial.exchange(oak)
    assert list_segments(trial.path / "homes/oak") == list_segments(oak.path) == []


@pytest.mark.parametrize(
    "entries", [{"visitor": {"forgotten": START}}, {"2026-12-01": {"forgotten": START}}, {ANN_AGAIN: {"named": 1e300}}]
)
def test_a_register_that_no_box_writes_is_refused(trial, entries):
    trial.exchange()
    register = json.dumps({"format": 1, "entries": entries}).encode()
    trial.write_unsigned_parcel({"participants.json": register}, format=2, orders_key=keys.DeviceKeys(b"").state_key)
    result = trial.run_collect()
    assert (result.exit_code, "expected" in result.stderr, len(list_segments(trial.path))) == (1, True, 3)


def test_a_clone_that_forgets_its_originals_clips_leaves_their_labels(trial):
    trial.exchange()
    with LabelStore(trial.path) as label_store:
        label_store.record_answers([answer := Answer(trial.ann_segments[0], "Zed", "fear", None, None, START)])
    (clone := trial.elm.clone(trial.root / "clone", "oak")).run("forget", "--from", "2026-11-30", "--yes")
    trial.exchange(clone)
    with LabelStore(trial.path) as label_store:
        assert label_store.list_answers() == [answer]
    assert trial.export_clips() == list_clips(trial.elm.path)
    assert [request["segments"] for request in trial.run("participants", "requests")] == [3]


def test_a_clone_that_syncs_before_its_original_does_not_erase_the_originals_resident(trial):
    (clone := trial.elm.clone(trial.root / "clone")).run("forget", "--resident", "Ann", "--yes")
    trial.exchange(clone, trial.elm)
    assert list_segments(trial.path) == list_segments(trial.elm.path)


def test_a_span_that_covers_another_boxs_rows_waits_for_the_study(trial):
    (second := trial.add_box("elm", ANN_AGAIN, "P020", "second")).speak(ANN_AGAIN, START + 30)
    trial.exchange()
    trial.send(second)
    trial.admit_refused_device()
    second.run("forget", "--from", "2026-11-30", "--yes")
    trial.exchange(second)
    assert list_segments(trial.path) == list_segments(trial.elm.path)
    (request,) = trial.run("participants", "requests")
    assert trial.run("participants", "confirm", request["request"], "--yes") == [{"erased": 3}]
    trial.exchange()
    assert list_segments(trial.path) == list_segments(trial.elm.path) == []


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("parcel.json", b'"elm"', b'"oak"', "the signature does not match"),
        ("parcel.json", b'"format":3', b'"format":4', "from a later release"),
        ("parcel.json", b'"format":3', b'"format":2', "not a valid parcel"),
        ("erasures.json", b"[]", b"[ ]", "does not match the manifest's checksum"),
        ("../home.json", b"", b"", "not an allowed path"),
    ],
)
def test_a_changed_parcel_is_refused(trial, name, old, new, message):
    trial.send(trial.elm)
    path = trial.list_parcels()[-1]
    files = parcel.unzip_parcel(path.read_bytes(), trial.key)
    trial.write_parcel(path, files | {name: files.get(name, b"").replace(old, new)})
    result = trial.run_collect()
    assert (result.exit_code, message in result.stderr, list_segments(trial.path)) == (1, True, [])
    assert not path.with_name(f"{path.name}.receipt").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_an_unsigned_parcel_cannot_speak_for_a_box(trial, version):
    trial.exchange()
    held = list_segments(trial.path)
    selection = {"spans": [[0, 4e9]], "segments": held, "speakers": [ANN]}
    tombstone = json.dumps({"format": 1, "time": 4e9, "selection": selection, "days": []}).encode()
    box = trial.elm.data_directory.read_identity().box
    fields = {"box": box, "orders_key": keys.DeviceKeys(b"guess").state_key} if version == 2 else {}
    trial.write_unsigned_parcel({"tombstones/a.json": tombstone}, format=version, **fields)
    assert "not from a known box of elm" in trial.run_collect().stderr
    trial.send(trial.elm)
    assert list_clips(trial.path) == list_clips(trial.elm.path) == held


def test_a_revoked_key_is_refused_until_it_is_admitted(trial):
    trial.exchange()
    (line,) = trial.run("lab", "devices", "revoke", "elm")
    assert (line["key"], trial.run("lab", "devices")) == ("revoked", [line])
    trial.elm.speak(ANN)
    trial.elm.run("forget", "--resident", "Bob", "--yes")
    in_another_board = trial.elm.clone(trial.root / "thief")
    assert all("is revoked" in warning for warning in trial.exchange(trial.elm, in_another_board).warnings)
    assert list_segments(trial.path) == sorted(trial.ann_segments + trial.bob_segments)
    for path in trial.list_parcels():
        path.unlink()
    trial.run("lab", "devices", "admit", line["device"][:6])
    trial.send(trial.elm, resend=True)
    trial.collect()
    assert list_segments(trial.path) == list_segments(trial.elm.path)
    assert [event["what"].split()[1] for event in trial.run("audit") if event["action"] == "device"] == [
        "revoked",
        "admitted",
    ]


def test_a_provisioned_home_takes_only_its_own_key(trial):
    content, public_key = keys.generate_key_file()
    (key_file := trial.root / "device.key").write_bytes(content)
    devices.pin_device(trial.path, "elm", public_key)
    (other := trial.add_box("elm", ANN_AGAIN, "P020", "other")).speak(ANN_AGAIN)
    trial.send(other)
    trial.send(trial.elm, sync__device_key=str(key_file))
    result = trial.run_collect()
    assert (result.exit_code, list_segments(trial.path)) == (1, list_segments(trial.elm.path))
    assert [(line["key"], line["public_key"]) for line in trial.run("lab", "devices")] == [("provisioned", public_key)]
    trial.run("lab", "devices", "admit", result.stderr.partition("devices admit ")[2][:16])
    trial.collect()
    assert len(list_segments(trial.path)) == 4
    with pytest.raises(InvalidInputError, match="matches several devices"):
        trial.run("lab", "devices", "revoke", "elm")
    key_file.write_text("abcd")
    with pytest.raises(ConfigError, match="holds 2 bytes"):
        trial.send(trial.elm, sync__device_key=str(key_file))


@pytest.mark.parametrize("home", ["elm", ""])
def test_a_clone_gets_its_own_identity_and_the_dead_original_does_not_pass_as_renamed(trial, home):
    original = Box(trial.root / "original", home)
    original.enrol("Cat", ANN_AGAIN, "P020")
    sent = [original.speak(ANN_AGAIN, START)]
    trial.exchange(original)
    sent.append(original.speak(ANN_AGAIN, START + 60))  # it waits in the outbox of both
    clone = original.clone(trial.root / "clone", "oak")
    own = clone.speak(ANN_AGAIN)
    assert "runs a copy of the card" in trial.exchange(clone).warnings[0]
    original_home = original.data_directory.read_identity().id
    assert (list_segments(trial.path / "homes" / original_home), list_segments(trial.path / "homes/oak")) == (
        sorted(sent),
        [own],
    )
    assert get_contact(trial, original_home).box != get_contact(trial, "oak").box
    first, second = trial.run("lab", "devices")
    assert (first["cloned_from"], second["cloned_from"]) == (None, first["device"])

    clone.run("forget", "--resident", "Cat", "--yes")
    trial.exchange(clone, original)
    later = original.speak(ANN_AGAIN)
    trial.exchange(original)
    assert list_segments(trial.path) == list_segments(original.path) == sorted([*sent, later])


def test_a_card_in_another_board_is_told_by_the_serial_number(trial, monkeypatch):
    monkeypatch.setattr(identity, "SERIAL_NUMBER_FILE", trial.root / "serial-number")
    for serial_number in ("0001", "0002", "0001"):
        identity.SERIAL_NUMBER_FILE.write_text(serial_number)
        trial.exchange()
    assert len(trial.run("lab", "devices")) == 2
    assert "a card and its clone, share this home" in get_contact(trial, "elm").health["problems"][0]


def test_clones_on_hosts_that_look_alike_are_reported_once_both_have_synced(trial):
    trial.exchange()
    clone = trial.elm.clone(trial.root / "clone")
    trial.exchange()
    original = trial.elm.clone(trial.root / "original")
    trial.elm.restore(clone)
    trial.exchange()
    assert not get_contact(trial, "elm").health.get("problems")  # so far it is a restored card
    trial.elm.restore(original)
    trial.exchange()
    assert "two cards sync as device" in get_contact(trial, "elm").health["problems"][0]
