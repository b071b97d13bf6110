"""`lab fleet` and a report give a device the same status."""

import json
import re

import pytest
from click.testing import CliRunner

from samples import NOON, add_utterance, open_store, run_in_process
from sottovoce.cli import app
from sottovoce_study.fleet.device_status import Contact
from sottovoce_study.ingest.homes import record_contact

DAY_S = 86400
HEALTH = {"share_dropped": None, "free_bytes": 0, "release": "built-in", "models": {}, "problems": [], "warnings": []}
# For each home: the days since it last listened and since it last synced, its box, and its reported health.
# The clock of the hot one has run ahead.
HOMES = {
    "well": (0, 0, "a", {"warnings": ["the card is worn"]}),
    "copied": (0, None, "", {}),
    "gone": (5, 5, "b", {}),
    "paused": (5, 0, "c", {}),
    "hot": (0, -9, "d", {"problems": ["the board is hot"]}),
    "full": (0, 0, "e", {"days_left": 9}),
    "former": (9, 9, "a", {}),
    "left": (9, 9, "f", {}),
}


@pytest.fixture
def study(tmp_path, monkeypatch):
    for name, (silent_days, unsynced_days, box, health) in HOMES.items():
        with open_store(tmp_path / "study/homes" / name, home__id=name) as store:
            store.add_listening_span(end := NOON - silent_days * DAY_S - 60, end + 60, "listening")
            add_utterance(store, end)
        if unsynced_days is not None:
            record_contact(store.data_directory, Contact(NOON - unsynced_days * DAY_S, HEALTH | health, box))
    monkeypatch.setattr("sottovoce.clock.get_time", lambda: NOON + 60)
    return tmp_path / "study"


def test_both_name_the_same_boxes_for_the_same_reasons(study, tmp_path):
    options = "--retired", "left", "--data", str(study)
    run_in_process("report", "--out", tmp_path / "site", "--from", "2027-03-03", *options)
    page = (tmp_path / "site/index.html").read_text()
    fleet = CliRunner().invoke(app, ["lab", "fleet", *options])
    expected = {
        "full": "its card has room for 9 more days",
        "gone": "nothing heard since 2027-02-26",
        "hot": "the board is hot",
        "paused": "nothing heard since 2027-02-26",
    }
    assert dict(re.findall(r'<th scope="row">(\w+)<td><ul class="plain"><li>(.*)</ul>', page)) == expected
    lines = {line.split()[0]: re.split("  +|; ", line)[-1] for line in fleet.stdout.splitlines()}
    others = {"well": "well", "copied": "well", "former": "renamed to well", "left": "retired"}
    assert (fleet.exit_code, lines) == (1, expected | others | {"warning:": "warning: the card is worn"})
    assert "<b>well</b>: the card is worn" in page


@pytest.mark.parametrize(
    ("offsets_days", "expected"),
    [
        ({"elm": -6, "oak": -6}, dict.fromkeys(("elm", "oak"), "nothing heard since 2027-02-25")),
        ({"elm": 0, "oak": 30}, {}),
    ],
)
def test_the_report_judges_devices_at_the_time_of_writing(tmp_path, monkeypatch, offsets_days, expected):
    """Every device stopped six days ago, or one device's rows are dated a month ahead."""
    for name, offset in offsets_days.items():
        with open_store(tmp_path / "study/homes" / name, home__id=name) as store:
            store.add_listening_span(start := NOON + offset * DAY_S, start + 60, "listening")
            add_utterance(store, start)
    monkeypatch.setattr("sottovoce.clock.get_time", lambda: NOON + 60)
    run_in_process("report", "--out", tmp_path / "site", "--data", tmp_path / "study")
    page = (tmp_path / "site/index.html").read_text()
    fleet = CliRunner().invoke(app, ["lab", "fleet", "--json", "--data", str(tmp_path / "study")])
    reasons = {
        line["home"]: line["reasons"][0] for line in map(json.loads, fleet.stdout.splitlines()) if line["reasons"]
    }
    assert dict(re.findall(r'<th scope="row">(\w+)<td><ul class="plain"><li>(.*)</ul>', page)) == reasons == expected
    assert "as of 2027-03-03 12:01" in page
    assert ("its rows are dated up to 2027-04-02" in page) == (not expected)
