"""People at the study: the register, erasure and access without the box, consent, retention and the audit log."""

import io
import shutil
import zipfile

import pytest
from msgspec.structs import replace

from samples import add_utterance, enrol_resident, find_directories_naming, open_store, run_in_process
from servers import run_sftp_server
from sottovoce import clock
from sottovoce.config import AnnotationSettings
from sottovoce.errors import SottovoceError
from sottovoce.storage import audit, label_database, participants, residents
from sottovoce.storage.data_directory import DataDirectory, list_homes
from sottovoce.voiceprints import Consent
from sottovoce_study.annotation import web
from sottovoce_study.annotation.guide import Guide
from sottovoce_study.annotation.tokens import TokenRegistry
from sottovoce_study.participants import diary
from trial import ANN, ANN_AGAIN, BOB, START, list_clips, list_segments


@pytest.fixture
def oak(trial):
    """Ann's next box, after elm's."""
    box = trial.add_box("oak", ANN_AGAIN, "p017")
    trial.ann_segments.append(box.speak(ANN_AGAIN, START + 86400))
    return box


@pytest.fixture
def page(trial, oak):
    """An annotator's client of the study's web page."""
    trial.exchange(trial.elm, oak)
    with label_database.LabelStore(trial.path) as label_store:
        token = TokenRegistry(label_store.connection).issue_token("Zed", 1e12, may_download=True)
        settings = AnnotationSettings()
        app = web.create_app(list_homes(trial.path), label_store, settings, Guide(trial.path, settings.labels))
        (client := app.test_client()).environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
        yield client


def list_zipped_clips(file):
    return sorted(int(name[-20:-5]) for name in zipfile.ZipFile(file).namelist() if name.endswith(".flac"))


def download_clips(page):
    return list_zipped_clips(io.BytesIO(page.get("/download/clips-1.zip").data))


def test_two_boxes_a_swap_and_an_erasure_over_sftp(tmp_path, trial, oak):
    def exchange(*boxes):
        for box in boxes:
            trial.send(box, f"study:{trial.inbox}", sync__ssh_config=str(ssh_config))
        trial.collect()

    with run_sftp_server(tmp_path) as ssh_config:
        exchange(trial.elm, oak)
        old_parcels, ann = shutil.copytree(trial.inbox, tmp_path / "backup"), trial.get_person()
        assert (ann["homes"], ann["pseudonyms"], ann["segments"]) == (["elm", "oak"], [ANN, ANN_AGAIN], 3)
        assert (ann["first"][:7], ann["consent"]) == ("2026-12", "clips")
        assert trial.export_clips("--for", "Yan") == sorted(trial.ann_segments + trial.bob_segments)

        assert trial.run("participants", "copy", ANN, tmp_path / "ann.zip")[0]["segments"] == 3
        assert list_zipped_clips(tmp_path / "ann.zip") == sorted(trial.ann_segments)

        assert trial.run("forget", "--participant", "P017", "--yes") == [{"erased": 3}]
        assert trial.get_states() == {"elm": "erasure_waiting", "oak": "erasure_waiting"}
        exchange(trial.elm)
        assert trial.get_states() == {"elm": "erased", "oak": "erasure_waiting"}
        exchange(oak)
    assert trial.get_states() == {"elm": "erased", "oak": "erased"}
    assert list_segments(trial.elm.path) + list_segments(oak.path) == trial.bob_segments
    assert residents.list_pseudonyms(trial.elm.data_directory) == [BOB]
    shutil.copytree(old_parcels, trial.inbox, dirs_exist_ok=True)
    trial.collect()
    assert not trial.list_parcel_files().keys() & set(map(DataDirectory.get_clip_name, trial.ann_segments))
    assert list_clips(trial.path) == trial.bob_segments
    assert [(line["name"], line["clips"]) for line in trial.run("participants", "recipients", "P017")] == [("Yan", 3)]
    assert {event["action"] for event in trial.run("audit")} == {"id", "consent", "export", "copy", "erasure"}


def test_a_narrower_consent_on_one_box_holds_on_the_homes_other_and_deletes_nothing(trial):
    second = trial.add_box("elm", ANN_AGAIN, "p017", "second")
    trial.ann_segments.append(second.speak(ANN_AGAIN, START + 86400))
    trial.exchange()
    trial.send(second)
    trial.admit_refused_device()
    second.run("residents", "consent", "Ann", "features")
    trial.exchange(second)
    trial.exchange(trial.elm)
    assert residents.require_resident(trial.elm.data_directory, "Ann").scope == "features"
    assert (trial.export_clips(), len(list_clips(trial.path))) == (trial.bob_segments, 4)
    second.run("residents", "consent", "Ann", "clips")  # a wider one holds only there
    trial.exchange(second, trial.elm)
    assert trial.export_clips() == sorted([*trial.bob_segments, trial.ann_segments[-1]])


def test_an_ordered_erasure_reaches_a_box_that_is_first_heard_of_later_but_not_a_new_enrolment(trial, oak):
    trial.exchange(oak)
    trial.run("forget", "--participant", "P017", "--yes")
    trial.exchange(trial.elm, oak)
    assert list_clips(trial.path) == trial.bob_segments
    oak.enrol("Ann", "r-0000dddd", "P017")
    segment = oak.speak("r-0000dddd")
    trial.exchange(trial.elm, oak)
    assert list_clips(trial.elm.path) == trial.bob_segments
    assert list_clips(trial.path) == sorted([*trial.bob_segments, segment])


def test_withdrawn_clips_leave_a_running_page_at_once_and_the_box_stops_collecting(trial, oak, page):
    while (clip := page.post("/next", json={}).json["clip"]) not in trial.ann_segments:
        page.post("/answer", json={"clip": clip, "label": "fear"})
    assert download_clips(page) == sorted(trial.ann_segments + trial.bob_segments)
    trial.elm.speak(ANN, START + 900)  # before the withdrawal, and sent after it
    trial.run("participants", "consent", "P017", "none")
    assert page.get(f"/clips/{clip}.flac").status_code == 404
    assert trial.get_states() == {"elm": "change_waiting", "oak": "change_waiting"}
    trial.exchange(trial.elm, oak)
    assert trial.get_states() == {"elm": "up_to_date", "oak": "up_to_date"}
    assert download_clips(page) == trial.export_clips() == trial.bob_segments
    assert len(participants.read_withheld_clips(list_homes(trial.path))) == len(list_clips(trial.path)) - 1 == 4
    assert trial.elm.speak(ANN) is None
    recipients = {line["how"]: line["clips"] for line in trial.run("participants", "recipients", "P017")}
    assert recipients == {"download": 3, "annotation": 1}
    trial.run("participants", "consent", "P017", "clips")
    assert len(trial.export_clips()) == 5


def test_a_consent_records_its_form_and_a_consultee_whom_no_box_learns_of(trial):
    def find_consultee(root):
        return [path.name for path in root.rglob("*") if path.is_file() and "Zoë Day".encode() in path.read_bytes()]

    trial.exchange()
    form = "--form-version", "2.1", "--signed", "2026-11-28", "--consultee", "Zoë Day (daughter)"
    trial.run("participants", "consent", "P017", "features", *form)
    trial.exchange()
    enrolment, change = trial.get_person()["consents"]
    assert (enrolment.keys(), change["scope"]) == ({"time", "scope"}, "features")
    assert (change["form_version"], change["signed"], change["consultee"]) == form[1::2]
    assert (trial.get_states(), find_consultee(trial.elm.path)) == ({"elm": "up_to_date"}, [])
    trial.run("participants", "copy", "P017", trial.root / "ann.zip")
    assert b"2026-11-28" in zipfile.ZipFile(trial.root / "ann.zip").read(f"elm/forms/{ANN}.json")
    assert find_consultee(trial.path) == [f"{ANN}.json"]
    trial.run("forget", "--participant", "P017", "--yes")
    assert not find_consultee(trial.path)
    assert "form 2.1, signed 2026-11-28, on a consultee's advice" in [event["what"] for event in trial.run("audit")]


def test_a_pseudonym_that_only_tables_name_gets_an_id_and_a_consent(trial, oak):
    """As from a box of release 0.2.0, which sent no register."""
    tables = trial.elm.data_directory.list_segment_files()
    trial.write_unsigned_parcel(
        {trial.elm.data_directory.get_relative_name(path): path.read_bytes() for path in tables}
    )
    trial.exchange(oak)
    trial.run("participants", "assign", ANN, "P017")
    (ann,) = trial.run("participants", "consent", "P017", "none")
    assert (ann["segments"], ann["boxes"][1]["state"]) == (3, "unreachable")
    assert trial.run("forget", "--participant", "P017", "--yes") == [{"erased": 3}]


@pytest.mark.parametrize(
    ("directory", "command", "message"),
    [
        ("study", "forget --participant P071 --yes", "did you mean P01"),
        ("study", f"participants assign {BOB} P017", "P018 already"),
        ("study", "participants assign P018 P019", "the pseudonym comes first"),
        ("study", f"participants assign {BOB} ../x", "cannot be a participant's id"),
        ("study", "participants consent P017 none --signed 2999-01-01", "not in the future"),
        ("study", "participants dismiss 1234", "no open request"),
        ("study", "lab devices revoke oak", "no device or home 'oak'"),
        ("study", "lab devices admit ../x", "no device or home"),
        ("elm", "residents participant Bob p017 --replace", "already the id of Ann"),
        ("elm", "residents participant Bob P019", "P018 already"),
        ("elm", "participants consent P017 none", "not a study's folder"),
    ],
)
def test_bad_input_changes_nothing(trial, directory, command, message):
    def read_files():
        return {path: path.read_bytes() for path in (trial.root / directory).rglob("*") if path.is_file()}

    trial.collect(trial.elm.path)
    before = read_files()
    with pytest.raises(SottovoceError, match=message):
        run_in_process(*command.split(), "--data", trial.root / directory)
    assert read_files() == before


def test_retention_at_the_study_outlasts_old_parcels_and_copies(trial, oak, monkeypatch):
    trial.exchange(trial.elm, oak)
    trial.export_clips("--for", "Yan")
    monkeypatch.setattr(clock, "is_synchronised", lambda: True)
    monkeypatch.setattr(clock, "get_time", lambda: START + 11 * 86400)
    trial.collect(retention_days=10)
    trial.collect(trial.elm.path)
    assert list_clips(trial.path) == trial.ann_segments[2:]
    assert find_directories_naming(trial.path, trial.bob_segments[0]) == {"audit"}
    assert sum(name.endswith(".flac") for name in trial.list_parcel_files()) == 1
    assert [line["clips"] for line in trial.run("participants", "recipients", "P017")] == [3]


def test_retention_deletes_diary_events_that_have_ended(trial, monkeypatch):
    trial.exchange()
    trial.run("participants", "event", "P017", "illness", "--from", "2026-11-02", "--note", "shingles")
    trial.run("participants", "event", "P017", "hospital", "--from", "2026-11-03", "--to", "2026-11-21")
    monkeypatch.setattr(clock, "is_synchronised", lambda: True)
    monkeypatch.setattr(clock, "get_time", lambda: START)
    trial.collect(retention_days=10)
    assert [event.kind for event in diary.load_events([(DataDirectory(trial.path / "homes/elm"), ANN)])] == ["hospital"]
    assert not [path for path in trial.path.rglob("*") if path.is_file() and b"shingles" in path.read_bytes()]


def test_a_changed_audit_log_is_detected(tmp_path):
    for number in range(3):
        audit.append_event(tmp_path, "export", f"number {number}", to="Yan", clips=[number])
    first, _, last = (log := tmp_path / "audit/log.jsonl").read_bytes().splitlines(keepends=True)
    assert not audit.verify_log(tmp_path)
    log.write_bytes(first + last + last[:9])
    audit.append_event(tmp_path, "release", "after a torn line")
    assert [fault.split(", ")[1][:6] for fault in audit.verify_log(tmp_path)] == ["line 2", "line 3"]
    assert audit.read_events(tmp_path)[-1].action == "release"


def test_a_consent_given_after_the_clock_went_back_still_comes_last(tmp_path):
    with open_store(tmp_path) as store:
        ann = enrol_resident(store)
        store.enrol_resident(replace(ann, consents=[*ann.consents, Consent(5, "features")]), None)
        assert add_utterance(store, speaker=ANN).clip is None
