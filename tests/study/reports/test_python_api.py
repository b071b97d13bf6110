"""`open_study`, and its agreement with the commands and pages on data that came through `sync` and `lab collect`."""

import html
import re
import shutil
from datetime import date

import numpy as np
import pandas
import pytest
from click.testing import CliRunner

from samples import NOON, add_utterance, enrol_resident, open_store, run_in_process
from sottovoce import DEMO
from sottovoce.cli import app
from sottovoce.errors import InvalidInputError, NotFoundError, SottovoceError
from sottovoce.storage.label_database import NAMES_SOMEONE, Answer, LabelStore
from sottovoce_lab.simulation.homes import SimulatedHome
from sottovoce_lab.simulation.residents import SimulatedResident, UtterancePool
from sottovoce_study import open_study
from support import ROOT, run_sottovoce

DAY_S, ANN = 86400, "r-0000aaaa"
FIRST_DAY = date(2026, 1, 5)


@pytest.fixture(scope="module")
def synced_study(tmp_path_factory):
    """Two devices from 2026-01-05 to 2026-02-18. In ash, sadness and company change on 2026-01-30."""
    root = tmp_path_factory.mktemp("synced")
    (public_key,) = run_in_process("lab", "key", root / "key")
    (root / "inbox").mkdir()
    for number, name in enumerate(("ash", "elm")):
        resident = SimulatedResident(random := np.random.default_rng(number), 45, 25, 0.1)
        if name == "ash":
            resident.apply_scenario("company", 25).sad_share[25:] = 0.6
        home = SimulatedHome(name, f"r-0000000{number}", resident, UtterancePool.generate(random), FIRST_DAY)
        home.write_days(root / name, range(45))
        settings = (
            f'[home]\nid = "{name}"\n[storage]\nreserve_mb = 1\n[sync]\npublic_key = "{public_key["public_key"]}"'
        )
        (root / "config.toml").write_text(settings)
        run_in_process("sync", root / "inbox", "--config", root / "config.toml", "--data", root / name)
    run_in_process("lab", "collect", root / "inbox", "--key", root / "key", "--data", root / "study")
    return root / "study"


@pytest.mark.parametrize(
    ("options", "arguments", "has_changes"),
    [
        ((), {}, True),
        (("--from", "2026-02-10"), {"first": "2026-02-10"}, True),
        (("--baseline-from", "2026-02-01"), {"baseline_from": "2026-02-01"}, False),
        (("--to", "2026-01-29"), {"last": "2026-01-29"}, False),
    ],
)
def test_the_api_the_commands_and_the_pages_agree(synced_study, tmp_path, options, arguments, has_changes):
    lines = run_in_process("trends", *options, "--data", synced_study)
    frame = open_study(synced_study).get_trends(**arguments)
    assert ({"share_sadness", "conversation_s"} <= {line["measure"] for line in lines}) == has_changes == bool(lines)
    assert [(row.measure, str(row.since.date()), row.change) for row in frame.itertuples()] == [
        (line["measure"], line["since"], line["change"]) for line in lines
    ]
    assert all(list(line) == list(frame.columns) for line in lines)
    result = CliRunner().invoke(app, ["trends", *options, "--data", str(synced_study)])
    run_in_process("report", *options, "--out", tmp_path, "--data", synced_study)
    page = html.unescape(next(tmp_path.glob("index-participants/r-00000000-*")).read_text())
    on_page = re.findall(r"</span> <b>(.*?)</b> (.*?),\s+(.*?) <small>(by .*?)</small>", page)
    printed = [line.split("  ", 2)[2].strip() for line in result.stdout.splitlines()]
    assert [f"{period}  {title}: {movement} ({size})" for title, movement, period, size in on_page] == printed
    assert result.stderr.splitlines()[0] in (tmp_path / "index.html").read_text()


def test_the_tables_and_the_flow_agree(synced_study, tmp_path):
    study = open_study(synced_study)
    days = study.get_days()
    segments = study.get_segments()
    run_in_process("report", "--out", tmp_path, "--data", synced_study)
    run_in_process("days", "--out", tmp_path, "--data", synced_study)
    assert (tmp_path / "days.csv").read_text() == (tmp_path / "index.csv").read_text()
    pandas.testing.assert_frame_equal(
        days.drop(columns="day"), pandas.read_parquet(tmp_path / "days.parquet").drop(columns="day")
    )
    assert sorted(segments.segment) == sorted(pandas.read_parquet(synced_study / "dataset/segments.parquet").segment)
    methods = html.unescape((tmp_path / "index-methods.html").read_text())
    flow = {
        title: cells
        for title, *cells in re.findall(r'"row">(.*?)<td class="number">(\S+)\s+<td class="number">(.*)', methods)
    }
    assert flow["Time listened"][0] == f"{days.listening_s.sum() / 3600:,.2f}"
    assert flow["Participants' speech, stored"][1] == f"{len(segments):,}"
    assert flow["Kept for mood and voice"][1] == f"{days.query('not too_little_data').segments.sum():,.0f}"
    assert f"{len(segments):,} utterances in 2 homes" in methods


def test_segments_and_features_are_selected_by_local_day_and_participant(tmp_path, london_timezone):
    summer_midnight = NOON + 100.5 * DAY_S - 3600  # the start of 2027-06-12
    with open_store(tmp_path, home__id="007") as store, LabelStore(tmp_path) as labels:
        enrol_resident(store, participant="P017")
        ids = [add_utterance(store, summer_midnight + offset, speaker=ANN).segment for offset in (-60, 60, 120)]
        add_utterance(store, summer_midnight + 180, speaker="visitor")
        labels.record_answers(
            [Answer(ids[1], "ann", "fear", 2, 4, 0), Answer(ids[2], "ann", NAMES_SOMEONE, None, None, 0)]
        )
    study = open_study(str(tmp_path))
    segments = study.get_segments("2027-06-12", participant="P017")
    assert segments[["segment", "home", "participant", "label"]].values.tolist() == [[ids[1], "007", "P017", "fear"]]
    features = study.get_features("ComParE_2016", last="2027-06-11")
    assert (features.segment.tolist(), features.shape) == (ids[:1], (1, 5))
    assert len(study.get_segments()) == 3 and study.get_segments("2030-01-01").empty


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda study: study.get_days("14.3.2027"), InvalidInputError, "first is '14.3.2027'"),
        (lambda study: study.get_segments(participant="P9"), NotFoundError, "no speech of the participant 'P9'"),
        (lambda study: study.get_features("eGeMAPS"), NotFoundError, r"it has \['ComParE_2016'\]"),
        (lambda study: study.get_features("ComParE_2016", source="wordless"), NotFoundError, r"\['disguised'\]"),
        (lambda study: open_study(study.path / "missing"), SottovoceError, "missing"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, call, error, message):
    with open_store(tmp_path) as store:
        add_utterance(store)
    with pytest.raises(error, match=message):
        call(open_study(tmp_path))


def test_the_manuals_example_runs(tmp_path, enrolled_directory, monkeypatch):
    home = shutil.copytree(enrolled_directory, tmp_path / "box")
    run_in_process("residents", "participant", "Alf Ó", "P017", "--data", home)
    run_sottovoce("process", DEMO, "--start", "2027-03-14 15:00", "--data", home)
    run_in_process("lab", "collect", home, "--data", tmp_path / "study")
    monkeypatch.chdir(tmp_path)
    section = (ROOT / "docs/api.md").read_text().partition("## Reading a study")[2]
    exec(re.findall(r"```python\n(.*?)```", section, re.DOTALL)[0], namespace := {})
    assert len(namespace["features"]) == len(namespace["segments"]) > 0
    assert namespace["features"]["loudness_sma3_amean"].gt(0).all()
