import csv
import random
import re
from datetime import date, timedelta
from pathlib import Path

import pyarrow.parquet
import pytest
from msgspec.structs import replace

from samples import NOON, PROVENANCE, add_utterance, create_utterance, enrol_resident, open_store, run_in_process
from sottovoce.analysis.measures.timing import TimingTotals
from sottovoce.errors import ConflictError
from sottovoce.records import ConversationTotals, Emotion, Utterance
from sottovoce.storage import participants, registration
from sottovoce.storage.erasure import Selection
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.voiceprints import Consent
from sottovoce_study import open_study
from sottovoce_study.dataset import columnar

DAY_S, ANN, BO = 86400, "r-0000aaaa", "r-0000bbbb"


def add_scored_utterance(store, time, seconds, label, arousal, provenance=PROVENANCE, **voice):
    emotion = Emotion(label, dict.fromkeys(provenance.labels, 0.5), arousal, -arousal)
    store.add_utterance(
        replace(create_utterance(seconds, speaker=ANN, voice=voice), emotion=emotion),
        provenance,
        CaptureInterval(time, time + seconds),
    )


def select_columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


@pytest.fixture
def home(tmp_path):
    """From Wednesday 2027-03-03: a day with a visit, one with the box off, a silent one, and one with a new model."""
    with open_store(tmp_path / "box", home__id="elm") as store:
        enrol_resident(store)
        for day in (0, 2, 3):
            store.add_listening_span(NOON + day * DAY_S - 6 * 3600, NOON + day * DAY_S + 3600, "listening")
        add_scored_utterance(store, NOON - 3600, 6, "anger", 0.5, pause_s=0.2)
        add_scored_utterance(store, NOON + 90, 2, "neutral", 0.1, pause_s=None)
        add_utterance(store, NOON + 200, speaker="visitor")
        store.add_conversation_totals([ConversationTotals(0, 30, 100, 4, 2)], CaptureInterval(NOON, NOON))
        add_scored_utterance(
            store,
            NOON + 3 * DAY_S,
            4,
            "fear",
            -0.3,
            replace(
                PROVENANCE, labels=["fear", "neutral"], versions={"disguise": "revoice-abc", "emotion_model": "fff"}
            ),
        )
    return tmp_path / "box"


def test_a_day_has_the_right_values_and_what_is_missing_is_not_zero(home):
    rows = run_in_process("days", "--data", home)
    assert select_columns(
        rows, "participant", "day", "listening_s", "speech_s", "conversation_s", "turns", "arousal"
    ) == [
        (ANN, "2027-03-03", 25200, 8, 100, 4, 0.3),
        (ANN, "2027-03-04", 0, None, None, None, None),
        (ANN, "2027-03-05", 25200, 0, 0, 0, None),
        (ANN, "2027-03-06", 25200, 4, 0, 0, -0.3),
    ]
    assert select_columns(
        rows, "share_anger", "share_fear", "pause_s", "share_dropped", "emotion_model", "first_speech"
    ) == [
        (0.75, None, 0.2, 0.2, "123e45", "11:00"),
        (None,) * 6,
        (None,) * 6,
        (None, 1, None, 0, "fff", "12:00"),
    ]
    assert select_columns(
        rows[:1], "other_speech_s", "valence", "last_speech", "daytime_listening_s", "too_little_data"
    ) == [(30, -0.3, "12:01", 18000, True)]


def test_a_week_pools_its_days_and_the_files_agree_with_the_codebook(home, tmp_path):
    (week,) = run_in_process("days", "--weeks", "--out", tmp_path / "out/w.csv", "--data", home)
    names = (
        "day",
        "days_listened",
        "speech_s",
        "arousal",
        "share_neutral",
        "share_anger",
        "emotion_model",
        "first_speech",
    )
    assert select_columns([week], *names) == [("2027-03-01", 3, 12, 0.1, 0.1667, 0.75, "123e45+fff", "11:30")]
    (written,) = csv.DictReader((tmp_path / "out/w.csv").read_text().splitlines())
    documented = [row["column"] for row in csv.DictReader((tmp_path / "out/w-codebook.csv").read_text().splitlines())]
    assert list(week) == list(written) == documented == pyarrow.parquet.read_schema(tmp_path / "out/w.parquet").names
    assert (written["delay_s"], written["valence"]) == ("", "-0.1")


def test_tables_of_release_0_2_0_have_no_company_and_no_arousal(tmp_path):
    with open_store(tmp_path) as store:
        enrol_resident(store)
        store.add_listening_span(NOON, NOON + 99, "listening")
        add_utterance(store, speaker=ANN, seconds=3)
        store.add_utterance(Utterance(0, 1, speaker_score=0.5), PROVENANCE, CaptureInterval(NOON + 9, NOON + 10))
    table = tmp_path / "listening/2027-03-03.arff"
    table.write_text(table.read_text().replace("@attribute recording numeric\n", "").replace(",?\n", "\n"))
    names = "listening_s", "speech_s", "conversation_s", "turns", "arousal", "share_dropped"
    assert select_columns(run_in_process("days", "--data", tmp_path), *names) == [(99, 3, None, None, None, 0.25)]


def test_a_resident_has_days_from_their_first_speech_and_none_once_forgotten(tmp_path):
    with open_store(tmp_path, home__id="elm") as store:
        store.add_listening_span(NOON, NOON + 3 * DAY_S, "listening")
        add_utterance(store)
        enrol_resident(store), enrol_resident(store, "Bo", BO)
        add_utterance(store, NOON + DAY_S, speaker=ANN), add_utterance(store, NOON + 2 * DAY_S, speaker=BO)
        days = [(row["participant"], row["day"][-1]) for row in run_in_process("days", "--data", tmp_path)]
        assert days == [("elm", "3"), (ANN, "4"), (ANN, "5"), (ANN, "6"), (BO, "5"), (BO, "6")]
        store.erase(Selection(speakers=(BO,)))
    assert {row["participant"] for row in run_in_process("days", "--data", tmp_path)} == {"elm", ANN}


def test_a_date_range_of_a_home_matches_the_rows_of_the_whole_table(tmp_path, london_timezone):
    """With residents who fall silent for weeks, days with the box off, and a recording that lasts for days."""
    rng = random.Random(0)
    start = NOON + 100 * DAY_S
    with open_store(tmp_path, home__id="elm") as store:
        add_utterance(store, start)
        enrol_resident(store), enrol_resident(store, "Bo", BO)
        add_utterance(store, start + DAY_S, speaker=BO)
        store.add_listening_span(start + 40 * DAY_S, start + 46 * DAY_S, "listening")
        for day in (*range(1, 8), *range(30, 40), *range(50, 56)):
            store.add_listening_span(start + day * DAY_S, start + day * DAY_S + 11.9 * 3600, "listening")
        for day in (2, 5, 31, 32, 36, 41, 42, 43, 44, 52):
            add_utterance(store, start + day * DAY_S + 11.5 * 3600, speaker=ANN)
    all_rows = run_in_process("days", "--data", tmp_path)
    for number in (45, *rng.sample(range(56), 6)):
        first, last = (str(date(2027, 6, 11) + timedelta(number + offset)) for offset in (0, rng.randrange(5)))
        expected = [row for row in all_rows if first <= row["day"] <= last]
        assert run_in_process("days", "--from", first, "--to", last, "--data", tmp_path) == expected


def test_a_date_range_of_a_home_reads_no_other_days(cohort, monkeypatch):
    read = columnar.read_arff_files
    days = set()
    monkeypatch.setattr(
        columnar, "read_arff_files", lambda paths: days.update(path.name[5:10] for path in paths) or read(paths)
    )
    assert (
        len(run_in_process("days", "--from", "2027-02-10", "--to", "2027-02-12", "--data", cohort / "homes/ash")) == 3
    )
    assert min(days) >= "02-07" and max(days) <= "02-14"


def test_one_id_joins_two_boxes_and_days_without_consent_have_no_rows(tmp_path):
    consents = [Consent(NOON + day * DAY_S, scope) for day, scope in ((0, "clips"), (3, "none"), (6, "clips"))]
    for name, pseudonym, days in (("elm", ANN, (0, 1)), ("oak", BO, (1, 7))):
        with open_store(tmp_path / "homes" / name) as store:
            enrol_resident(store, name, pseudonym)
            store.add_listening_span(NOON + days[0] * DAY_S, NOON + days[1] * DAY_S + 9, "listening")
            for day in days:
                add_utterance(store, NOON + day * DAY_S, speaker=pseudonym)
            register = participants.Register(entries={pseudonym: participants.ParticipantEntry("P017", 1, consents)})
            registration.save_register(store, register)
    rows = run_in_process("days", "--data", tmp_path)
    assert {row["participant"] for row in rows} == {"P017"}
    assert [(int(row["day"][-2:]), row["home"], row["speech_s"]) for row in rows] == [
        *((3, "elm", 2), (4, "elm+oak", 4), (5, "oak", 0), (6, "oak", 0), (9, "oak", 0), (10, "oak", 2))
    ]


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-4], lambda text: text[:-8] + "neutrbl\n", lambda text: text[:-8] + "1,2\n"]
)
def test_a_corrupt_row_is_left_out_and_the_rest_counts(tmp_path, damage):
    with open_store(tmp_path) as store:
        add_utterance(store), add_utterance(store, NOON + 9), add_utterance(store, NOON + DAY_S)
    table = tmp_path / "results/2027-03-03.arff"
    table.write_text(damage(table.read_text()))
    assert select_columns(run_in_process("days", "--data", tmp_path), "segments", "listening_s") == [
        (1, None),
        (1, None),
    ]


def test_the_manuals_mixed_model_recovers_the_simulated_effect(cohort, tmp_path, monkeypatch, capsys):
    """Each score is 40 times the sadness of the two weeks before it, and a little more for fortnight people."""
    rows = run_in_process("days", "--data", cohort)
    lines = ["participant,date,phq9_total"]
    for index in (index for index, row in enumerate(rows) if row["day"][5:] in ("01-04", "01-18", "02-01", "02-15")):
        fortnight = rows[index : index + 14]
        participant = rows[index]["participant"]
        shares = [row["share_sadness"] for row in fortnight if not row["too_little_data"]]
        lines.append(
            f"{participant},{fortnight[-1]['day']},{round(40 * sum(shares) / len(shares)) + int(participant[-1])}"
        )
    monkeypatch.chdir(tmp_path)
    Path("redcap.csv").write_text("\n".join(lines))
    run_in_process("days", "--questionnaires", "redcap.csv", "--out", "days.csv", "--data", cohort)
    (code,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/reports.md").read_text(), re.DOTALL)
    exec(code, namespace := {})
    assert len(code.splitlines()) <= 10
    assert namespace["fit"].params["share_sadness"] == pytest.approx(40, abs=8)
    assert "share_sadness" in capsys.readouterr().out


def test_timing_is_a_ratio_of_the_days_totals_and_older_rows_count_only_alone(tmp_path):
    """One turn of two utterances with pauses of 0.5 and 1.5 s, and one turn without a pause."""
    names = "syllable_count", "phonation_s", "pause_count", "pause_total_s", "pause_squares_s2", "long_pause_count"
    with open_store(tmp_path) as store:
        enrol_resident(store)
        for day in (0, 1):
            add_utterance(store, NOON + day * DAY_S, speaker=ANN, voice={"speaking_rate_hz": 5})
        for *totals, join_count in ((8, 2, 1, 0.5, 0.25, 0, 0), (12, 4, 1, 1.5, 2.25, 1, 1), (10, 2, 0, 0, 0, 0, 0)):
            voice = dict(zip(names, totals, strict=True), speaking_rate_hz=9, join_count=join_count)
            add_utterance(store, NOON + DAY_S + 60, speaker=ANN, voice=voice)
    rows = run_in_process("days", "--data", tmp_path)
    assert select_columns(rows, "speaking_rate_hz", "articulation_rate_hz", "pause_share", "pause_s") == [
        (5, None, None, None),
        (3, 3.75, 0.2, 1),
    ]
    assert select_columns(rows, "long_pauses_per_min", "pause_sd_s", "run_length_s", "turn_length_s") == [
        (None,) * 4,
        (6, 0.5, 2, 5),
    ]
    measures = TimingTotals(30, 8, 2, 2, 2.5, 1, 1).compute_measures(utterance_count=3)
    assert {name: rows[1][name] for name in measures} == measures
    (findings,) = open_study(tmp_path).compute_findings(None, None, None)
    assert [len(findings.trends[name].breaks) for name in ("pause_share", "pitch_change_st")] == [1, 0]


def test_overlapped_speech_counts_as_speech_but_not_as_an_utterance(tmp_path):
    with open_store(tmp_path) as store:
        enrol_resident(store)
        add_utterance(store, speaker=ANN)
        store.add_utterance(
            Utterance(0, 5, speaker=ANN, speaker_score=0.9), PROVENANCE, CaptureInterval(NOON + 9, NOON + 10)
        )
    rows = run_in_process("days", "--data", tmp_path)
    assert select_columns(rows, "speech_s", "segments", "share_neutral", "share_dropped") == [(7, 1, 1, 0)]


def test_an_id_that_is_active_in_two_homes_is_reported_and_not_averaged(tmp_path, caplog):
    for name, pseudonym, days in (("elm", ANN, (0, 1, 2)), ("bench", BO, (1,))):
        with open_store(tmp_path / "study/homes" / name, home__id=name) as store:
            enrol_resident(store, name, pseudonym, participant="P017")
            for day in days:
                add_utterance(store, NOON + day * DAY_S, speaker=pseudonym)
    rows = run_in_process("days", "--data", tmp_path / "study")
    assert select_columns(rows, "participant", "speech_s") == [("P017 (bench)", 2), *[("P017 (elm)", 2)] * 3]
    assert "P017 is active in bench and elm at once" in caplog.text
    run_in_process("report", "--out", tmp_path / "site", "--data", tmp_path / "study")
    assert "P017 is active in bench and elm at once" in (tmp_path / "site/index.html").read_text()


@pytest.mark.parametrize(
    ("command", "sheet", "out"),
    [
        ("report", "q.csv", "q.html"),
        ("days", "q.csv", "q.csv"),
        ("days", "q-codebook.csv", "q.csv"),
        ("days", "days.csv", "."),
        ("days", "q.csv", "link.csv"),
        ("days", "q.csv", "box/dataset/labels.csv"),
    ],
)
def test_no_output_overwrites_an_input(home, tmp_path, monkeypatch, command, sheet, out):
    monkeypatch.chdir(tmp_path)
    Path(sheet).write_text(text := f"participant,date,phq9_total\n{ANN},2027-03-04,7\n")
    Path("link.csv").symlink_to(sheet)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(ConflictError, match="choose another"):
        run_in_process(command, "--questionnaires", sheet, "--out", out, "--data", home)
    assert (Path(sheet).read_text(), set(tmp_path.rglob("*"))) == (text, before)


def test_erased_time_is_missing_and_not_silent_on_the_device_and_at_the_study(tmp_path):
    midnight = NOON - DAY_S / 2
    with open_store(tmp_path / "box", home__id="elm") as store:
        enrol_resident(store)
        for day in range(3):
            store.add_listening_span(midnight + day * DAY_S, midnight + (day + 1) * DAY_S, "listening")
            add_utterance(store, NOON + day * DAY_S, speaker=ANN)
        for span in (
            (NOON + 3600, NOON + 7200),
            (NOON + 5400, NOON + 9000),
            (midnight + DAY_S, midnight + 2 * DAY_S - 0.001),
        ):
            store.erase(Selection(spans=(span,)))
    run_in_process("lab", "collect", tmp_path / "box", "--data", tmp_path / "study")
    for data in ("box", "study"):
        assert select_columns(
            run_in_process("days", "--data", tmp_path / data), "listening_s", "speech_s", "turns"
        ) == [
            (DAY_S - 5400, 2, 0),
            (0, None, None),
            (DAY_S, 2, 0),
        ]


def test_each_resident_has_their_own_share_of_dropped_speech(tmp_path):
    with open_store(tmp_path) as store:
        for name, pseudonym in (("Ann", ANN), ("Bo", BO)):
            enrol_resident(store, name, pseudonym)
            add_utterance(store, speaker=pseudonym, seconds=6)
        borderline = Utterance(0, 2, speaker_score=0.5, candidate=ANN)
        store.add_utterance(borderline, PROVENANCE, CaptureInterval(NOON + 9, NOON + 11))
    assert select_columns(run_in_process("days", "--data", tmp_path), "share_dropped") == [(0.25,), (0,)]


def test_a_new_gate_breaks_every_measure_and_a_wordless_clip_none(tmp_path):
    with open_store(tmp_path) as store:
        enrol_resident(store)
        for day, versions in enumerate(({}, {"disguise": "wordless-abc"}, {"gate_model": "abc"})):
            provenance = replace(PROVENANCE, versions=PROVENANCE.versions | versions)
            add_utterance(store, NOON + day * DAY_S, provenance, speaker=ANN)
    (findings,) = open_study(tmp_path).compute_findings(None, None, None)
    assert all([item.day for item in trend.breaks] == [date(2027, 3, 5)] for trend in findings.trends.values())
