import re
import shutil
from contextlib import closing
from datetime import date

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe

from samples import NOON, PROVENANCE, add_utterance, create_utterance, open_store, run_in_process
from sottovoce.storage.label_database import Answer, LabelStore
from sottovoce.storage.timeline import CaptureInterval
from sottovoce_lab.simulation.homes import SimulatedHome
from sottovoce_lab.simulation.residents import SimulatedResident, UtterancePool

ANNOTATOR = "<img src=x onerror=alert(1)>"
MIN_LABEL_HEIGHT_PX = 12


def follow_link(page, name):
    """Clicks the first link called `name`, and waits until its page has loaded."""
    with page.expect_navigation():
        page.get_by_role("link", name=name).first.click()


def assert_page_is_usable(page):
    """Nothing overflows the screen, every plot's label is legible, and axe finds no fault."""
    assert page.evaluate("() => document.documentElement.scrollWidth") <= page.viewport_size["width"]
    heights = page.locator("svg text").evaluate_all(
        "labels => labels.map(label => label.getBoundingClientRect().height)"
    )
    assert all(height >= MIN_LABEL_HEIGHT_PX for height in heights)
    results = Axe().run(page)
    assert not results.violations_count, results.generate_report()


def write_report(data, directory, *options):
    """Returns the first page's text, without tags."""
    (line,) = run_in_process("report", "--out", directory, "--data", data, *options)
    return " ".join(
        re.sub(r"<style>.*</style>|<[^>]*>", " ", (directory / line["html"]).read_text(), flags=re.S).split()
    )


def test_a_study_is_read_on_a_phone_with_no_network(cohort, tmp_path, browser, set_today):
    set_today("2027-03-01")
    study = shutil.copytree(cohort, tmp_path / "study")
    site = tmp_path / "a site"
    with LabelStore(study) as labels:
        answers = enumerate(("fear", "anger"))
        labels.record_answers(
            Answer(clip, name, label, 1, 1, 0) for clip, label in answers for name in ("ann", ANNOTATOR)
        )
    (tmp_path / "q.csv").write_text("participant,date,phq9\nr-00000000,2026-12-20,3\nr-00000000,2027-02-24,15\n")
    (site / "index-participants").mkdir(parents=True)
    (stale := site / "index-participants/forgotten-0123abcd.html").touch()
    run_in_process("report", "--questionnaires", tmp_path / "q.csv", "--out", site, "--data", study)
    assert not stale.exists()
    with closing(browser.new_context(offline=True, viewport={"width": 320, "height": 700})) as context:
        page = context.new_page()
        schemes = set()
        page.on("request", lambda request: schemes.add(request.url.split(":")[0]))
        page.goto((site / "index.html").as_uri())
        assert sorted(page.locator(".card h3 a").all_inner_texts()) == ["r-00000000", "r-00000001"]
        assert "nothing heard since 2027-02-24" in page.locator("#boxes + table").inner_text()
        assert page.get_by_text(ANNOTATOR).is_visible() and page.get_by_text("labels 1.00").is_visible()
        assert (site / page.get_by_role("link", name="codebook").get_attribute("href")).exists()
        assert page.locator(".strip").count() == 12
        assert_page_is_usable(page)
        follow_link(page, "r-00000000")
        scores = page.get_by_role("img", name="phq9: 3 on 2026-12-20, 15 on 2027-02-24")
        assert scores.locator(".value").all_text_contents() == ["3", "15"]
        assert page.get_by_text("PHQ-9 from 0 to 27").is_visible()
        assert scores.locator(".y").all_text_contents() == ["0", "27"]
        positions = [float(dot.get_attribute("cx").rstrip("%")) for dot in scores.locator("circle").all()]
        assert positions == pytest.approx([100 * 0.5 / 71, 100 * 66.5 / 71], abs=0.01)  # the middle of each day
        assert page.get_by_role("img", name="Heard as sadness by week; since 2027-02-").is_visible()
        assert page.get_by_text("A gap").is_visible() and page.get_by_text("How fast they spoke, pauses").is_visible()
        assert 2 <= page.pdf().count(b"/Type /Page\n") <= 4
        assert_page_is_usable(page)
        assert not (day := page.get_by_text("Mon 2027-01-04")).is_visible()
        page.get_by_text("Day by day").click()
        page.locator(".scroll").evaluate("table => table.scrollLeft = 9999")
        assert day.bounding_box()["x"] >= 0
        follow_link(page, "Methods")
        assert_page_is_usable(page)
        follow_link(page, "The report")
        assert page.title() == "Study: study"
    assert schemes == {"file"}


def test_each_change_has_its_own_date_and_the_newest_comes_first(tmp_path, set_today):
    set_today("2027-04-26")
    for number, scenarios in enumerate(({"sadness": 60}, {"sadness": 30, "company": 85})):
        resident = SimulatedResident(random := np.random.default_rng(number), 112, 60, 0.1)
        for scenario, day in scenarios.items():
            resident.apply_scenario(scenario, day)
        home = SimulatedHome(f"home{number}", f"r-0000000{number}", resident, UtterancePool.generate(random))
        home.write_days(tmp_path / f"study/homes/home{number}", range(112))
    changes = run_in_process("trends", "--data", tmp_path / "study")
    days = [change["since"] for change in changes]
    assert days == sorted(days, reverse=True)
    since = {change["measure"]: change["since"] for change in changes if change["participant"] == "r-00000001"}
    assert (date.fromisoformat(since["conversation_s"]) - date.fromisoformat(since["share_sadness"])).days > 45
    cards = rf"r-00000001 in home1 .*? fell [^;]*? since {since['conversation_s']} "
    cards += rf".*? rose [^;]*? since {since['share_sadness']}"
    assert re.search(cards + " .* r-00000000 in home0", write_report(tmp_path / "study", tmp_path / "site"))


def test_too_few_days_and_stopped_data_are_never_called_unchanged_or_ongoing(cohort, tmp_path, set_today):
    set_today("2027-04-15")
    early = write_report(cohort, tmp_path, "--to", "2027-01-20")
    assert "For 4 of 4 it is too early to say" in early and "with a change that goes on" not in early
    stopped = write_report(cohort, tmp_path)
    assert "For 4 of 4 the data stopped" in stopped and "until the data stopped on 2027-02-28" in stopped
    assert not any("A lasting change goes on" in page.read_text() for page in tmp_path.rglob("*.html"))
    assert {change["status"] for change in run_in_process("trends", "--data", cohort)} == {"data_stopped"}
    assert {change["status"] for change in run_in_process("trends", "--to", "2027-02-28", "--data", cohort)} == {
        "ongoing"
    }


def test_a_month_with_little_speech_is_not_passed_as_unchanged(tmp_path, set_today):
    set_today("2027-02-02")
    resident = SimulatedResident(random := np.random.default_rng(0), 30, 2, 0.1)
    resident.listening_fraction[:] = 1
    SimulatedHome("elm", None, resident, UtterancePool.generate(random)).write_days(tmp_path / "homes/elm", range(30))
    assert "For 1 of them, too little speech was kept" in write_report(tmp_path, tmp_path / "site")


def test_a_day_with_few_utterances_is_marked_and_has_no_emotion_bar(tmp_path):
    with open_store(tmp_path / "box") as store:
        for index in range(15):
            add_utterance(store, NOON + 86400 * (index >= 5) + index)
    assert "too little data: 5 utterances" in write_report(tmp_path / "box", tmp_path)
    assert (tmp_path / "report.html").read_text().count('title="neutral 100 %"') == 1


def test_a_home_with_one_resident_has_the_plots_and_its_table_once(cohort, tmp_path):
    text = write_report(cohort / "homes/cedar", tmp_path)
    assert text.count("Day by day") == 1 and "new seat on 2027-02-08" in text
    assert (tmp_path / "report.html").read_text().count('class="plot"') > 15


def test_a_rescored_report_names_its_model_and_an_emotion_keeps_its_colour(tmp_path):
    with open_store(tmp_path) as store:
        segments = [add_utterance(store, NOON + index).segment for index in range(10)]
    (tmp_path / "rescored/abc123").mkdir(parents=True)
    (tmp_path / "rescored/abc123/2027-03-03.arff").write_text(
        '% {"format": 1, "table": "rescored"}\n@relation sottovoce-rescored-format1\n@attribute segment numeric\n'
        "@attribute p_sadness numeric\n@attribute p_neutral numeric\n@attribute emotion {sadness,neutral,uncertain}\n"
        "@data\n" + "".join(f"{segment},0.9,0.1,sadness\n" for segment in segments)
    )
    run_in_process("report", "--out", tmp_path / "stored.html", "--data", tmp_path)
    run_in_process("report", "--model", "abc123", "--out", tmp_path / "rescored.html", "--data", tmp_path)
    stored, rescored = ((tmp_path / f"{name}.html").read_text() for name in ("stored", "rescored"))
    assert "built-in" in stored and "built-in" not in rescored
    assert "<b>abc123</b>" in rescored and "sadness 100 %" in rescored
    assert all('#9ecae1"></i>neutral' in page for page in (stored, rescored))


@pytest.mark.parametrize(("recording", "has_warning"), [(1, False), (None, True)])
def test_only_the_microphone_depends_on_the_devices_clock(tmp_path, monkeypatch, recording, has_warning):
    monkeypatch.setattr("sottovoce.clock.is_synchronised", lambda: False)
    with open_store(tmp_path / "box") as store:
        store.add_utterance(create_utterance(), PROVENANCE, CaptureInterval(NOON, NOON + 2, recording=recording))
    assert ("clock was not known" in write_report(tmp_path / "box", tmp_path)) == has_warning
