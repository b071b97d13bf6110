from datetime import date

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sottovoce.errors import InvalidInputError
from sottovoce_study.questionnaires.reader import QuestionnaireOptions, read_questionnaires
from sottovoce_study.questionnaires.scales import SCALES, find_total_scale, normalise_column_name

PARTICIPANTS = "P017", "007", "3", "21", "22"
MARCH_SCORES = {"P017": {date(2027, 3, 14): 7.5}, "007": {date(2027, 3, 2): 0}}
EXPORTED_SCORES = {"21": {date(2027, 2, 3): 5, date(2027, 3, 4): 16}}
EXPORTS = {
    "REDCap raw": """\
record_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,study_id,consent_date,age,intake_complete,mood_timestamp,phq1,phq9,phq_total,mood_complete
3,intake_arm_1,,,21,2027-01-05,22,2,,,,,
3,monthly_arm_1,mood,1,,,,,2027-02-03 08:00:00,1,0,5,2
3,monthly_arm_1,mood,2,,,,,[not completed],3,,3,0
3,monthly_arm_1,mood,3,,,,,2027-03-04 23:59:00,2,1,16,2
3,monthly_arm_1,mood,4,,,,,2027-04-04 10:00:00,ASKU,NASK,UNK,2
""",
    "REDCap labels": """\
"Record ID","Repeat Instrument","Repeat Instance","Study ID","Date","Complete?","Survey Timestamp","Feeling down,
or hopeless","Total score","Complete?","Survey Timestamp","Total score","Complete?"
3,,,21,2027-01-05,Complete,,,,,,,
3,PHQ-9,1,,,,2027-02-03 08:00:00,Several days,5,Complete,,,
3,PHQ-9,2,,,,[not completed],Several days,1,Incomplete,,,
3,Sleep,1,,,,,,,,2027-02-09 08:00:00,40,Complete
3,PHQ-9,3,,,,2027-03-04 23:59:00,Not at all,16,Complete,,,
3,PHQ-9,4,,,,2027-04-04 10:00:00,Not asked (NASK),Unknown (UNK),Complete,,,
""",
    "REDCap with a typed date": """\
patient_no,enrol_date,intake_complete,phq9_timestamp,phq9_date,total,phq9_complete
21,2027-01-05,2,2027-02-11 08:00:00,2027-02-03,5,0
21,,,2027-03-04 08:00:00,,16,2
21,,,,,0,0
""",
    "REDCap with a form for each wave": """\
Record ID,PHQ-9 date,PHQ-9 total,PHQ-9,Complete?,Survey Timestamp,PHQ-9 total,Complete?
21,2027-02-03,5,Mild,Complete,2027-03-04 08:00:00,16,Complete
""",
    "Qualtrics": """\
StartDate,EndDate,Status,Progress,Finished,RecordedDate,ResponseId,ExternalReference,LocationLatitude,Q1,SC0
Start Date,End Date,Response Type,Progress,Finished,Recorded Date,Response ID,Reference,Latitude,"Lately
Feeling down, or hopeless",PHQ-9
"{""ImportId"":""startDate""}","{""ImportId"":""endDate"",""timeZone"":""Etc/GMT+1""}",a,b,c,d,e,f,g,h,i
2027-01-02 10:00:00,2027-01-02 10:01:00,Survey Preview,100,True,2027-01-02 10:01:00,R_0,,3.5,1,27
2027-02-02 23:58:00,2027-02-03 00:02:00,IP Address,100,True,2027-02-03 00:02:01,R_1,21,3.5,1,5
2027-02-20 10:00:00,2027-02-20 10:01:00,IP Address,40,False,2027-02-27 10:01:00,R_2,21,3.5,1,1
2027-03-04 10:00:00,2027-03-04 10:05:00,IP Address,100,True,2027-03-04 10:05:00,R_3,21,3.5,1,16
2027-04-04 10:00:00,2027-04-04 10:05:00,IP Address,100,True,2027-04-04 10:05:00,R_4,21,3.5,-99,-99
""",
    **{
        f"LimeSurvey {style}": f"""\
{header}
21,2027-02-03 10:00:00,2,en,99,22,
22,2027-02-03 10:00:00,2,en,98,21,5
3,,1,en,97,21,2
23,2027-03-04 10:00:00,2,en,96,21,16
"""
        for style, header in {
            "codes": "id,submitdate,lastpage,startlanguage,seed,token,PHQ9total",
            "texts": "Response ID,Date submitted,Last page,Start language,Seed,Access code,PHQ-9 total",
            "both": "id. Response ID,submitdate. Date submitted,lastpage. Last page,startlanguage. Start language,"
            "seed. Seed,token. Access code,phq9. Your score",
        }.items()
    },
}


@pytest.fixture
def read_sheet(tmp_path):
    def read_sheet(text, **options):
        (tmp_path / "q.csv").write_text(text)
        return read_questionnaires(tmp_path / "q.csv", PARTICIPANTS, QuestionnaireOptions(**options))

    return read_sheet


def get_values(questionnaires):
    return {series.name: series.values for series in questionnaires.series}


@pytest.mark.parametrize(
    "text",
    [
        "participant,date,phq9\nP017,2027-03-14,7.5\n007,2027-03-02,0\n",
        "Wave 1\n\nParticipant ID;Date;PHQ9;Notes\np017;14.03.2027;7,5;tired\n7;2.3.2027;0;\nP017;15.03.2027;n/a;\n",
        "record_id,date,phq9\nP017,3/14/27 10:15,7.5\n007,3/2/27,0\nP999,3/2/27,3\n",
        "id,date,phq9\nP017,14 March 2027,7.5\n007,46448,0\nP017,2027-03-14,7.5\n",
        "participant,date,questionnaire,score\nP017,2027-03-14,PHQ9,7.5\n007,2027-03-02,phq9,0\n",
        "study_id,participant,dob,date,age,phq9\nELM,P017,1941-02-03,2027-03-14,86,7.5\nELM,7,,2027-03-02,90,0\n",
        "Timestamp,Participant,PHQ9\n2027-03-14 10:00,P017,7.5\n2027-03-02 10:00,7.0,0\n",
    ],
)
def test_a_plain_sheet_gives_the_same_scores_however_it_is_saved(read_sheet, text):
    assert get_values(read_sheet(text)) == {"phq9": MARCH_SCORES}


def test_a_workbook_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Participant", "Date", "phq9"], ["P017", date(2027, 3, 14), 7.5], [7, date(2027, 3, 2), 0]):
        workbook.active.append(row)
    workbook.save(tmp_path / "q.xlsx")
    questionnaires = read_questionnaires(tmp_path / "q.xlsx", PARTICIPANTS, QuestionnaireOptions())
    assert get_values(questionnaires) == {"phq9": MARCH_SCORES}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_the_finished_totals_of_the_right_participant_and_nothing_else(read_sheet, export):
    questionnaires = read_sheet(EXPORTS[export])
    assert [(series.title, series.range, series.values) for series in questionnaires.series] == [
        ("PHQ-9", (0, 27), EXPORTED_SCORES)
    ]
    assert f"({export.split()[0]})" in questionnaires.summary[0]


def test_the_summary_says_what_was_joined_and_left_out(read_sheet):
    unknown_record = "9,monthly_arm_1,mood,1,99,,,,2027-02-03 08:00:00,1,0,5,2\n"
    questionnaires = read_sheet(EXPORTS["REDCap raw"] + unknown_record)
    assert [line.rpartition("q.csv")[2] for line in questionnaires.summary + questionnaires.warnings] == [
        " (REDCap): participants from 'study_id'",
        "  joined phq_total (PHQ-9, 0 to 27): 2 scores of 1 participant, 2027-02-03 to 2027-03-04, "
        "dated by 'mood_timestamp', each covering 14 days",
        "  skipped 1 score of unfinished or test responses",
        "  left out 'age', 'phq1', 'phq9'; --score-column adds one",
        ": no days are stored of '99'",
    ]


def test_each_instrument_has_its_own_date_and_recall_period(read_sheet):
    questionnaires = read_sheet(
        "record_id,dob,age,phq9_timestamp,phq9_date,phq9_1,phq9_total,gds_date,gds_total,ucla_timestamp,ucla\n"
        "P017,1941-02-03,86,,,,,,,,\n"
        "P017,,,2027-03-20 09:00,2027-03-14,1,7,2027-03-10,4,2027-03-11 09:00,5\n",
        recall_days={"ucla": 30, "PHQ-9": 10},
    )
    assert {series.name: (*series.values["P017"], series.recall_days) for series in questionnaires.series} == {
        "phq9_total": (date(2027, 3, 14), 10),
        "gds_total": (date(2027, 3, 10), 7),
        "ucla": (date(2027, 3, 11), 30),
    }


def test_options_name_the_columns_of_any_other_sheet(read_sheet):
    text = (
        "ID,Who,Sent,Back,Mood,Sum\n3,P017,2027-03-01,2027-03-14,7.5,7.5\n21,7,2027-03-01,2027-03-02,0,0\n22,7,,,-9,\n"
    )
    options = {"id_column": "who", "date_columns": ["Back"], "missing_codes": ["-9"]}
    mood, total = read_sheet(text, score_columns=["Mood", "Sum=gds15"], **options).series
    assert (mood.name, mood.range, mood.recall_days, mood.values) == ("mood", None, 14, MARCH_SCORES)
    assert (total.name, total.range, total.recall_days, total.values) == ("gds15", (0, 15), 7, MARCH_SCORES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,date,phq9\n21,2027-03-14,1\n22,2027-03-15,2", "could number the rows or the participants.*--id-column"),
        ("who,date,phq9\n21,2027-03-14,1", "--id-column"),
        ("participant,study_id,date,phq9\n21,22,2027-03-14,1", "line 2: the participant could be '21'.*--id-column"),
        ("record_id,patient_code,date,phq9\n3,21,2027-03-14,1", "could be '3' .* or '21' .*--id-column"),
        ("record_id,name,date,phq9\n3,P017,2027-03-14,1", "could be '3' .* or 'P017' .*--id-column"),
        ("record_id,study_id,date,phq9\n3,99,2027-03-14,1", "ids were read from 'study_id', and --id-column"),
        ("record_id,study_id,date,phq9\n3,21,,\n3,22,,\n3,,2027-03-14,1", "line 4: the participant is not given"),
        ("id,submitdate,lastpage,phq9\n21,2027-03-14,1,1", "no column of participants' ids.*--id-column"),
        ("id,submitdate,token,phq9\n1,1980-01-01 00:00:00,21,1", "'submitdate' has no date.*--date-column"),
        ("participant,enrol_date,phq9\n21,2027-03-14,1", "the date of 'phq9'; give --date-column"),
        ("participant,gds_date,gds,phq9\n21,2027-03-14,1,1", "the date of 'phq9'; give --date-column"),
        ("participant,date,visit_date,phq9\n21,2027-03-14,2027-03-15,1", "could be of 2027-03-14.*--date-column"),
        ("record_id,date,intake_complete,phq9,phq9_complete\n21,2027-03-14,2,1,2", "give --date-column"),
        ("participant,date,weight\n21,2027-03-14,70", "--score-column"),
        ("participant,date,phq_1,phq_2,phq_9\n21,2027-03-14,1,1,1", "--score-column"),
    ],
)
def test_a_sheet_with_two_readings_is_rejected_with_the_option_that_decides(read_sheet, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_sheet(text)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("P017,02/03/2027,1", "line 2: '02/03/2027' could be 2027-03-02 or 2027-02-03; give --date-order"),
        ("P017,14/03/2027,1\n007,03/14/2027,1", "line 3: '03/14/2027' is not a date like the others"),
        ("P017,March 2027,1", "'March 2027' is not a date"),
        ("P017,,1", "'phq9' has a score, but 'date' has no date"),
        ("P017,2027-03-14,1\n007,2027-03-14,1O", "line 3: '1O' under 'phq9' is not a plain number"),
        ("P017,2027-03-14,27\n007,2027-03-14,28", "line 3: 28 under 'phq9' is outside the range of PHQ-9, 0 to 27"),
        ("P017,2027-03-14,-1", "line 2: -1 under 'phq9' is outside the range"),
        ("P017,2027-03-14,1\np017,2027-03-14,2", "line 3: P017 has another score"),
        ("007,2027-03-14,1\n,2027-03-14,1", "line 3: the participant is not given"),
        ("P1,2027-03-14,1", "no score belongs to a participant, such as 007, 21, 22"),
    ],
)
def test_an_invalid_value_is_rejected_with_its_line(read_sheet, rows, message):
    with pytest.raises(InvalidInputError, match=message):
        read_sheet(f"participant,date,phq9\n{rows}\n")


@pytest.mark.parametrize(
    "options",
    [{"id_column": "x"}, {"date_columns": ["x"]}, {"score_columns": ["x"]}, {"recall_days": {"x": 7}}],
    ids=["id-column", "date-column", "score-column", "recall"],
)
def test_an_option_that_names_no_column_is_rejected(read_sheet, options, request):
    with pytest.raises(InvalidInputError, match=f"'x', which --{request.node.callspec.id} names"):
        read_sheet("participant,date,phq9\n21,2027-03-14,1", **options)


def test_the_date_order_can_be_given(read_sheet):
    questionnaires = read_sheet("participant,date,phq9\n007,02/03/2027,0\n", date_order="dmy")
    assert get_values(questionnaires) == {"phq9": {"007": MARCH_SCORES["007"]}}


@given(st.sampled_from(SCALES), st.sampled_from(["{}", "{} total", "Total {} score", "{}_sum"]))
def test_a_scale_is_known_by_its_title_but_its_items_and_other_fields_are_not(scale, template):
    name = normalise_column_name(template.format(scale.title))
    assert find_total_scale(name) == scale
    assert not any(find_total_scale(f"{name}_{suffix}") for suffix in ("1", "q2", "date", "severity", "complete"))
