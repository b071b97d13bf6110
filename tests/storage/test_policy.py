"""What is stored depends on when the audio was captured, never on how late it arrives or what the clock did since."""

import pytest
from msgspec.structs import replace

from samples import NOON, PROVENANCE, create_resident, create_utterance, open_store, run_in_process
from sottovoce import clock
from sottovoce.errors import ConflictError
from sottovoce.records import ConversationTotals, Outcome, StoredSpeakerModel, VoiceprintAdaptation
from sottovoce.storage import company_table, erasure, participants, pause, recordings, requests, residents, timeline
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.participants import ParticipantEntry
from sottovoce.voiceprints import Consent
from sottovoce.worker.learning_window import LearningWindow
from support import assert_consistent, read_results

ANN, HOUR_S = "r-0000aaaa", 3600
MODEL = StoredSpeakerModel("litert", b"weights", {})
CLOCK_ERRORS_S = [0, -3 * HOUR_S, 3 * HOUR_S, 9000 - NOON]


@pytest.fixture
def store(tmp_path, fake_clock):
    with open_store(tmp_path) as store:
        yield store


def enrol(store, scope="clips"):
    store.enrol_resident(replace(create_resident(), consents=[Consent(clock.get_time(), scope)]), MODEL)


def set_consent(store, scope):
    resident = residents.require_resident(store.data_directory, "Ann")
    store.enrol_resident(replace(resident, consents=[*resident.consents, Consent(clock.get_time(), scope)]), None)


def store_speech(store, capture, provenance=PROVENANCE, speaker=ANN):
    """Returns what was kept: None, "features" or "clip"."""
    stored = store.add_utterance(create_utterance(speaker=speaker), provenance, capture)
    return stored and ("clip" if stored.clip else "features")


def erase_recent(store, duration_s):
    return store.erase(Selection(timeline.find_recent_spans(store.data_directory.read_state().clock, duration_s)))


@pytest.mark.parametrize("error_s", CLOCK_ERRORS_S)
@pytest.mark.parametrize(
    ("when_spoken", "later", "expected"),
    [
        ("none", ["clips"], None),
        ("features", ["clips"], "features"),
        ("clips", ["none"], None),
        ("clips", ["none", "clips"], None),
        ("clips", ["wordless"], "features"),
        ("clips", [], "clip"),
    ],
)
def test_the_consent_while_speaking_decides_and_so_does_a_later_narrowing(
    store, fake_clock, error_s, when_spoken, later, expected
):
    fake_clock.error_s = error_s
    enrol(store)
    set_consent(store, when_spoken)
    get_capture = fake_clock.capture_speech()
    for scope in later:
        set_consent(store, scope)
    fake_clock.synchronise()
    fake_clock.advance(24 * HOUR_S)
    assert store_speech(store, get_capture()) == expected
    set_consent(store, "clips")
    assert store_speech(store, fake_clock.capture_speech()()) == "clip"
    assert_consistent(store.data_directory.path)


def test_a_recording_is_judged_by_its_date_and_the_first_consent_covers_earlier_ones(store, fake_clock):
    enrol(store)
    for scope in ("none", "clips"):
        fake_clock.advance(HOUR_S)
        set_consent(store, scope)
    fake_clock.advance(HOUR_S)

    def store_recording(start):
        return store_speech(store, recordings.create_capture("ab" * 16, start, 0, 2))

    assert store_recording(NOON + 1.5 * HOUR_S) is None
    assert store_recording(NOON + 2.5 * HOUR_S) == "clip"
    with open_store(store.data_directory.path / "other") as other:
        enrol(other, "features")
        assert store_speech(other, recordings.create_capture("ab" * 16, NOON - 99 * HOUR_S, 0, 2)) == "features"


def test_wordless_consent_keeps_wordless_clips_and_withholds_earlier_ones_with_words(store, fake_clock):
    enrol(store)
    assert store_speech(store, fake_clock.capture_speech()()) == "clip"
    set_consent(store, "wordless")
    wordless = Outcome(labels=PROVENANCE.labels, versions={"disguise": "wordless-abc"})
    assert store_speech(store, fake_clock.capture_speech()(), wordless) == "clip"
    with_words, without_words = (int(row["segment"]) for row in read_results(store.data_directory.path))
    assert participants.read_withheld_clips([store.data_directory]) == {with_words}
    set_consent(store, "features")
    assert participants.read_withheld_clips([store.data_directory]) == {with_words, without_words}


@pytest.mark.parametrize(("scope", "expected"), [("none", [True]), ("features", [True, False])])
@pytest.mark.parametrize("error_s", [0, -3 * HOUR_S])
def test_a_withdrawal_that_arrives_late_removes_what_was_stored_since(store, fake_clock, scope, expected, error_s):
    fake_clock.error_s = error_s
    enrol(store)
    store_speech(store, fake_clock.capture_speech()())
    fake_clock.advance(60)
    withdrawal = ParticipantEntry(consents=[Consent(fake_clock.true_time, scope)])
    fake_clock.advance(60)
    store_speech(store, fake_clock.capture_speech()())
    fake_clock.synchronise()
    store.add_listening_span(NOON, NOON + 1, "listening")
    requests.ApplyDeviceState({ANN: withdrawal}, frozenset(), NOON).apply(store)
    assert [row["clip"] != "?" for row in read_results(store.data_directory.path)] == expected
    assert_consistent(store.data_directory.path)


@pytest.mark.parametrize("error_s", CLOCK_ERRORS_S)
def test_nothing_of_an_erased_span_is_kept_however_late_it_comes(store, fake_clock, error_s):
    fake_clock.error_s = error_s
    enrol(store)
    get_earlier = fake_clock.capture_speech()
    fake_clock.advance(HOUR_S)
    get_erased = fake_clock.capture_speech()
    erase_recent(store, 900)
    get_later = fake_clock.capture_speech()
    fake_clock.synchronise()
    fake_clock.advance(50 * HOUR_S)
    assert [store_speech(store, get()) for get in (get_earlier, get_erased, get_later)] == ["clip", None, "clip"]
    store.add_conversation_totals([ConversationTotals(0, 1)], get_erased())
    store.add_conversation_totals([ConversationTotals(0, 2)], get_later())
    assert [hour.other_speech_s for hour in company_table.read_hourly_totals(store.data_directory)] == [2]


def test_an_erasure_by_a_fast_clock_does_not_bar_what_is_said_when_that_time_comes(tmp_path, fake_clock):
    fake_clock.error_s = HOUR_S
    with open_store(tmp_path) as store:
        erase_recent(store, 900)
        fake_clock.synchronise()
        fake_clock.advance(HOUR_S - 600)
        assert store_speech(store, fake_clock.capture_speech()(), speaker=None)
    fake_clock.reboot(0)
    with open_store(tmp_path) as store:
        assert store_speech(store, fake_clock.capture_speech()(), speaker=None)


def test_a_voiceprint_does_not_learn_from_an_erased_span_or_from_time_without_consent(store, fake_clock):
    enrol(store)
    adaptation = VoiceprintAdaptation(1, ANN, create_resident().model, [[1.0, 0.0]])

    def learn(*get_captures):
        window = LearningWindow(store.data_directory, lambda request: request.apply(store))
        for get_capture in get_captures:
            window.add_segment(get_capture())
        window.save([adaptation])
        return not window.is_tainted, residents.read_learned(store.data_directory, ANN)

    get_erased = fake_clock.capture_speech()
    erase_recent(store, 900)
    assert learn(get_erased, fake_clock.capture_speech()) == (False, None)
    set_consent(store, "none")
    get_unconsented = fake_clock.capture_speech()
    set_consent(store, "clips")
    assert learn(get_unconsented, fake_clock.capture_speech()) == (False, None)
    assert learn(fake_clock.capture_speech(), fake_clock.capture_speech()) == (True, adaptation)


def test_what_was_learned_before_an_erasure_is_not_saved_after_it(store, fake_clock):
    enrol(store)
    window = LearningWindow(store.data_directory, lambda request: request.apply(store))
    window.add_segment(fake_clock.capture_speech()())
    store.erase(Selection(spans=((NOON - 2 * HOUR_S, NOON - HOUR_S),)))
    window.save([VoiceprintAdaptation(1, ANN, create_resident().model, [[1.0, 0.0]])])
    assert window.is_tainted
    assert residents.read_learned(store.data_directory, ANN) is None


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize("error_s", CLOCK_ERRORS_S)
def test_speech_in_a_pause_is_not_stored_after_it(store, fake_clock, error_s, is_archived):
    fake_clock.error_s = error_s
    get_before = fake_clock.capture_speech()
    pause.set_pause(store.data_directory, pause.FOREVER)  # as the command does, without the store
    get_during = fake_clock.capture_speech()
    fake_clock.synchronise()
    pause.set_pause(store.data_directory, 0)
    get_after = fake_clock.capture_speech()
    if is_archived:
        store.add_listening_span(NOON, NOON + 1, "paused")
        assert not pause.read_pause_files(store.data_directory)
    kept = [store_speech(store, get(), speaker=None) for get in (get_before, get_during, get_after)]
    assert kept == ["clip", None, "clip"]


def test_an_enrolment_is_refused_if_the_erasure_arrives_first(store):
    enrol(store)
    resident = residents.require_resident(store.data_directory, "Ann")
    order = ParticipantEntry(forgotten=NOON, is_ordered=True)
    assert requests.ApplyDeviceState({ANN: order}, frozenset(), NOON).apply(store) == [ANN]
    with pytest.raises(ConflictError, match="erased meanwhile"):
        store.enrol_resident(replace(resident, speech_s=60), MODEL)
    assert not residents.load_residents(store.data_directory)
    assert not residents.list_model_files(store.data_directory)


def test_two_first_enrolments_of_one_name_make_one_resident(store):
    enrol(store)
    with pytest.raises(ConflictError, match="enrolled meanwhile"):
        store.enrol_resident(create_resident(" ANN", "r-0000bbbb"), MODEL)
    assert residents.list_pseudonyms(store.data_directory) == [ANN]


def test_an_enrolment_does_not_undo_a_withdrawal_that_came_meanwhile(store):
    enrol(store)
    resident = residents.require_resident(store.data_directory, "Ann")
    set_consent(store, "none")
    store.enrol_resident(replace(resident, speech_s=60), MODEL)
    assert residents.require_resident(store.data_directory, "Ann").scope == "none"


@pytest.mark.usefixtures("london_timezone")
def test_a_span_in_the_repeated_hour_erases_both_passes(tmp_path, fake_clock):
    first_pass = 1_824_940_800  # 2027-10-31 01:00 BST
    fake_clock.true_time = first_pass + 3 * HOUR_S
    offsets_s = [-60, 15 * 60, 45 * 60, HOUR_S + 15 * 60, HOUR_S + 45 * 60, 2 * HOUR_S + 60]
    with open_store(tmp_path) as store:
        for start in (first_pass + offset_s for offset_s in offsets_s):
            store_speech(store, timeline.CaptureInterval(start, start + 2), speaker=None)

    def forget(since, until):
        run_in_process(
            "forget", "--from", f"2027-10-31 {since}", "--to", f"2027-10-31 {until}", "-y", "--data", tmp_path
        )
        return sorted(float(row["time"]) - first_pass for row in read_results(tmp_path))

    assert forget("01:10", "01:20") == [-60, 45 * 60, HOUR_S + 45 * 60, 2 * HOUR_S + 60]
    assert forget("01:00", "01:59") == [-60, 2 * HOUR_S + 60]
    assert len(erasure.list_erased_intervals(DataDirectory(tmp_path))) == 4
