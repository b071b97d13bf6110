import csv

import pytest

from sottovoce_study import open_study
from support import run_sottovoce


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_days_keeps_every_score_and_writes_each_answers_means(tmp_path, cohort):
    daily = open_study(cohort).get_days()
    participant = daily.participant[0]
    rows = [("2026-11-30", 3), ("2027-01-24", 999), ("2027-02-21", 15), ("2027-05-01", 9)]
    (sheet := tmp_path / "q.csv").write_text(
        "Code,Seen,Mood\n" + "".join(f"{participant},{day},{score}\n" for day, score in rows)
    )
    options = "--id-column", "code", "--date-column", "seen", "--score-column", "mood=phq9", "--missing-code", 999
    process = run_sottovoce("days", "--questionnaires", sheet, *options, "--out", tmp_path / "d.csv", "--data", cohort)
    assert "joined phq9 (PHQ-9, 0 to 27): 3 scores of 1 participant" in process.stderr
    expected_scores = [("2026-11-30", 3), ("2027-02-21", 15), ("2027-05-01", 9)]
    assert (
        sorted({(row["phq9_date"], float(row["phq9"])) for row in read_csv(tmp_path / "d.csv") if row["phq9"]})
        == expected_scores
    )
    answers = read_csv(tmp_path / "d-answers.csv")
    assert [(row["date"], float(row["score"])) for row in answers] == expected_scores
    period = daily[(daily.participant == participant) & daily.day.between("2027-02-08", "2027-02-21")]
    expected_sadness = period.query("not too_little_data").share_sadness.mean()
    assert [row["share_sadness"] and float(row["share_sadness"]) for row in answers] == [
        "",
        pytest.approx(expected_sadness, abs=1e-4),
        "",
    ]
    keywords = {"id_column": "code", "date_columns": ["seen"], "score_columns": ["mood"], "missing_codes": ["999"]}
    one_day = open_study(cohort).get_answers(sheet, "2027-02-21", "2027-02-21", **keywords)
    assert one_day.share_sadness.tolist() == [pytest.approx(expected_sadness, abs=1e-4)]
