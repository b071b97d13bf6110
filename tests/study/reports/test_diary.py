import re
import zipfile

import numpy as np
import openpyxl
import pytest

from samples import NOON, add_utterance, enrol_resident, open_store, run_in_process
from sottovoce.errors import SottovoceError
from sottovoce_lab.simulation.homes import SimulatedHome
from sottovoce_lab.simulation.residents import SimulatedResident, UtterancePool
from sottovoce_study import open_study

DAY_S, ANN, BO = 86400, "r-0000aaaa", "r-0000bbbb"
STAY = {"participant": "P017", "kind": "hospital", "from": "2027-03-04", "to": "2027-03-15", "note": "hip, left"}
FUNERAL = {"participant": "007", "kind": "bereavement", "from": "2027-03-05", "to": "2027-03-05", "note": ""}


@pytest.fixture
def study(tmp_path):
    """A couple, P017 and 007, who both speak from 2027-03-03 to 2027-03-05."""
    with open_store(tmp_path / "box", home__id="elm") as store:
        enrol_resident(store, "Ann", ANN, participant="P017")
        enrol_resident(store, "Bo", BO, participant="007")
        store.add_listening_span(NOON, NOON + 2 * DAY_S + 60, "listening")
        for day in range(3):
            for speaker in (ANN, BO):
                add_utterance(store, NOON + day * DAY_S, speaker=speaker)
    run_in_process("lab", "collect", tmp_path / "box", "--data", tmp_path / "study")
    return tmp_path / "study"


def run_participants(study, *arguments):
    return run_in_process("participants", *arguments, "--data", study)


def test_only_the_absent_persons_days_are_missing(study):
    run_participants(study, "event", "p017", "Absence", "--from", "2027-03-04")
    run_participants(study, "event", "007", "illness", "--from", "2027-03-04", "--to", "2027-03-09")
    for data in (study, study / "homes/elm"):
        rows = [row for row in run_in_process("days", "--data", data) if row["day"] == "2027-03-04"]
        assert [(row["events"], row["speech_s"]) for row in rows] == [("illness", 2), ("absence", None)]
    known = {name for name, value in rows[1].items() if value is not None}
    assert known == {"participant", "day", "home", "pseudonym", "too_little_data", "events"}
    week = run_in_process("days", "--weeks", "--data", study)[1]
    assert (week["days_listened"], week["speech_s"], week["listening_s"]) == (2, 4, DAY_S + 60)
    assert open_study(study).get_events()["kind"].tolist() == ["absence", "illness"]


def test_an_empty_house_is_no_withdrawal_once_it_is_recorded(tmp_path):
    resident = SimulatedResident(random := np.random.default_rng(0), 50, 30, 0.2)
    resident.utterance_rate[32:] = resident.conversation_s[32:] = 0
    SimulatedHome("elm", ANN, resident, UtterancePool.generate(random)).write_days(tmp_path / "homes/elm", range(50))
    assert "company" in {line["kind"] for line in run_in_process("trends", "--data", tmp_path)}
    run_participants(tmp_path, "event", ANN, "hospital", "--from", "2027-02-05", "--to", "2027-03-31", "--note", "<b>x")
    assert not run_in_process("trends", "--data", tmp_path)
    run_in_process("report", "--out", tmp_path / "site", "--data", tmp_path)
    page = next(tmp_path.glob("site/index-participants/*")).read_text()
    assert page.count('<line class="event"') == page.count('class="plot"') > 15
    assert "&lt;b&gt;x" in page and "missing: hospital" in page


def test_plots_reach_an_event_shortly_before_the_data_but_not_one_years_before(study, tmp_path):
    for day in ("2020-01-01", "2027-02-01"):
        run_participants(study, "event", "P017", "bereavement", "--from", day)
    run_in_process("report", "--out", tmp_path, "--data", study)
    page = next(tmp_path.glob("index-participants/P017*")).read_text()
    assert set(re.findall(r'y="-8">\[(\d)\]<', page)) == {"2"} and "2020-01-01" in page


def test_an_event_is_corrected_and_removed(study):
    event = "event", "P017", "hospital", "--from", "2027-03-04"
    run_participants(study, *event)
    run_participants(study, *event, "--to", "2027-03-15", "--note", "hip, left")
    assert run_participants(study, "events") == [STAY]
    run_participants(study, *event, "--remove")
    assert run_participants(study, "events", "P017") == []
    with pytest.raises(SottovoceError, match="has no hospital from 2027-03-04"):
        run_participants(study, *event, "--remove")


@pytest.mark.parametrize(
    "text",
    [
        'participant,kind,from,to,note\nP017,hospital,2027-03-04,2027-03-15,"hip, left"\n'
        "007,bereavement,2027-03-05,,\n",
        "Diary\n\nID;Event;Start;End;Notes\np017;Hospital;4.3.2027;15.3.2027;hip, left\n7;Bereavement;5.3.2027;n/a;\n",
    ],
)
def test_a_sheet_is_imported_once_however_it_is_saved(study, tmp_path, text):
    (tmp_path / "diary.csv").write_text(text)
    for _ in range(2):
        assert run_participants(study, "import-events", tmp_path / "diary.csv") == [STAY, FUNERAL]
    assert run_participants(study, "events") == [FUNERAL, STAY]


def test_a_workbook_is_imported(study, tmp_path):
    book = openpyxl.Workbook()
    for row in (list(STAY), list(STAY.values())):
        book.active.append(row)
    book.save(tmp_path / "diary.xlsx")
    assert run_participants(study, "import-events", tmp_path / "diary.xlsx") == [STAY]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("to", "P017,holiday,2027-03-04,", "line 3: the kind 'holiday' is unknown"),
        ("to", "P018,absence,2027-03-04,", "line 3: no participant or pseudonym 'P018'"),
        ("to", "P017,absence,2027-03-04,2027-03-01", "line 3: an event must run forwards"),
        ("to", "P017,absence,04/03/2027,", "line 3: '04/03/2027' could be"),
        ("to", "P017,absence,,", "line 3: '' is not a date"),
        ("back on", "P017,absence,2027-03-04,2027-03-09", "no column 'to'; rename 'back on'"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_recorded(study, tmp_path, header, row, message):
    (tmp_path / "diary.csv").write_text(f"participant,kind,from,{header}\n007,illness,2027-03-04,\n{row}\n")
    with pytest.raises(SottovoceError, match=message):
        run_participants(study, "import-events", tmp_path / "diary.csv")
    assert run_participants(study, "events") == []


def test_a_copy_holds_the_events_and_an_erasure_deletes_them(study, tmp_path):
    for participant in ("P017", "007"):
        run_participants(
            study, "event", participant, "illness", "--from", "2027-03-04", "--note", f"cough {participant}"
        )
    run_participants(study, "copy", "P017", tmp_path / "copy.zip")
    with zipfile.ZipFile(tmp_path / "copy.zip") as archive:
        copied = b"".join(map(archive.read, archive.namelist()))
    assert b"cough P017" in copied and b"cough 007" not in copied
    run_in_process("forget", "--participant", "P017", "--yes", "--data", study)
    stored = b"".join(path.read_bytes() for path in study.rglob("*") if path.is_file())
    assert b"cough P017" not in stored and b"cough 007" in stored
    with pytest.raises(SottovoceError, match="has been erased"):
        run_participants(study, "event", "P017", "illness", "--from", "2027-03-04")
