"""The page as annotators use it. The tests control its clock, so none of them sleeps or depends on timing."""

import os
import shutil
import time
import zipfile
from contextlib import closing, contextmanager

import pytest
import soundfile
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from sottovoce.audio.samples import DisguisedAudio
from sottovoce.config import EMOTIONS
from sottovoce.storage.label_database import Answer, LabelStore
from sottovoce_study.annotation.guide import BUILT_IN_EXAMPLES_DIRECTORY, CUSTOM_EXAMPLES_PATH
from sottovoce_study.annotation.tokens import TokenRegistry
from support import find_free_port, serve_annotation_page, sign_in, wait_until

PHONE = {"viewport": {"width": 375, "height": 553}, "has_touch": True, "is_mobile": True}
expect.set_options(timeout=30_000)


class Tab:
    def __init__(self, page):
        self.page, self.status, self.alert = page, page.get_by_role("status"), page.get_by_role("alert")
        self.press = page.keyboard.press

    @property
    def clip(self):
        return self.page.evaluate("() => state.clip")

    def get_button(self, name):
        return self.page.get_by_role("button", name=name)

    def get_rating(self, scale, value):
        return self.page.get_by_role("group", name=scale).get_by_label(str(value))

    def play_clip(self):
        """Lets the clip play, or fail to, for long enough to be answered."""
        wait_until(lambda: self.page.evaluate("() => state.playbackTimer !== null"))
        self.page.clock.run_for(1000)

    def press_answer_key(self, key, expected_status):
        self.play_clip()
        self.press(key)
        expect(self.status).to_contain_text(expected_status)

    def drop_next_response(self, path):
        """Drops the next response from `path`. The route stays, since removing it would race with that request."""
        dropped_responses = []

        def handle_route(route):
            if dropped_responses:
                return route.continue_()
            dropped_responses.append(route.fetch())
            return route.abort()

        self.page.route(f"**/{path}?*", handle_route)

    def check_layout(self, name):
        """Checks the page's width and accessibility. With SCREENSHOTS set to a directory, saves one there."""
        if directory := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=f"{directory}/{name}-{self.page.viewport_size['width']}.png")
        assert self.page.evaluate("() => document.documentElement.scrollWidth") <= self.page.viewport_size["width"]
        self.page.clock.resume()
        results = Axe().run(self.page)
        assert not results.violations_count, results.generate_report()


def issue_token(data_directory, name):
    with LabelStore(data_directory) as store:
        return TokenRegistry(store.connection).issue_token(name, time.time() + 999, may_download=True)


def read_answers(data_directory):
    with LabelStore(data_directory) as store:
        return {answer.clip: (answer.label, answer.valence, answer.arousal) for answer in store.list_answers()}


def record_answer(data_directory, clip, annotator, label):
    with LabelStore(data_directory) as store:
        store.record_answers([Answer(clip, annotator, label, None, None, time.time())])


@pytest.fixture
def open_page(recorded_directory, create_options, browser):
    @contextmanager
    def open_page(toml="", name="ann", signed_in=True, **device):
        with (
            serve_annotation_page(*create_options(toml)) as url,
            closing(browser.new_context(base_url=url, **device)) as context,
        ):
            errors, requested_urls = [], []
            context.on("weberror", lambda error: errors.append(error.error))
            context.on("request", lambda request: requested_urls.append(request.url))
            context.clock.install(time=0)
            context.clock.pause_at(3600)
            tab = Tab(context.new_page())
            if signed_in:
                sign_in(tab.page, url, issue_token(recorded_directory, name))
                tab.get_button("Start labelling").click()
            yield tab
            assert not errors
            assert all(address.startswith((url, "data:")) for address in requested_urls)

    return open_page


@pytest.fixture
def tab(open_page):
    with open_page() as tab:
        yield tab


@pytest.mark.parametrize("device", [{}, PHONE], ids=["keyboard", "phone"])
def test_an_annotator_labels_undoes_skips_flags_and_downloads(recorded_directory, open_page, device):
    with open_page(name="<b>Ann</b>", **device) as tab:

        def give_answer(key, name, expected_status):
            tab.play_clip()
            tab.get_button(name).tap() if device else tab.press(key)
            expect(tab.status).to_contain_text(expected_status)

        tab.play_clip()
        tab.get_rating("Valence", 2).check()
        expect(tab.get_button("gives away a name")).to_be_in_viewport(ratio=1)
        give_answer("6", "sadness", "Saved: sadness, valence 2. Clip 2.")
        give_answer("1", "anger", "Clip 3.")
        give_answer("u", "Undo", "Undone: anger. Clip 2.")
        give_answer("c", "cannot tell", "Saved: cannot tell")
        give_answer("s", "skip for good", "Skipped. It will not come back.")
        give_answer("f", "gives away a name", "Withdrawn")
        assert tab.page.locator("header p").inner_text() == "<b>Ann</b>: 3 done, 2 left"
        with tab.page.expect_download() as download:
            tab.page.get_by_role("link", name="Download").click()
        assert len(zipfile.ZipFile(download.value.path()).namelist()) == 2 + 5
    assert {values[:2] for values in read_answers(recorded_directory).values()} == {
        ("cannot_tell", None),
        ("names_someone", None),
        ("sadness", 2),
    }


@pytest.mark.parametrize("device", [{}, PHONE | {"color_scheme": "dark"}], ids=["desktop", "dark phone"])
def test_every_page_fits_and_is_accessible_and_signing_out_ends_access(recorded_directory, open_page, device):
    with open_page(signed_in=False, **device) as tab:
        page = tab.page
        page.goto("/")
        page.get_by_label("Your token").fill("guess")
        tab.press("Enter")
        expect(tab.alert).to_contain_text("That token is wrong")
        expect(page.locator("main")).to_contain_text("The person who runs the study gives you one")
        expect(tab.alert).to_have_css("border-left-width", "8px")
        tab.check_layout("sign-in")
        sign_in(page, "/", issue_token(recorded_directory, "Ann"))
        tab.check_layout("guide")
        tab.get_button("Start labelling").click()
        tab.get_rating("Valence", 2).check()
        tab.check_layout("annotate")
        page.route("**/answer?*", lambda route: route.fulfill(status=500))
        tab.get_button("fear").click()
        expect(tab.alert).to_contain_text("The server failed (error 500), so your answer (fear, valence 2) may not be")
        page.get_by_label("Play each clip at once").scroll_into_view_if_needed()
        expect(tab.alert).to_be_in_viewport(ratio=1)
        tab.check_layout("alert")
        assert page.goto("/no/such/page").status == 404
        tab.check_layout("error")
        page.get_by_role("link", name="Back to the clips").click()
        tab.get_button("Sign out").click()
        expect(page.get_by_role("heading", name="Sottovoce")).to_be_visible()
        assert page.goto("/").status == 401


def test_the_guide_plays_the_calm_voice_and_each_label_and_opens_only_at_first(tab):
    tab.press_answer_key("1", "Clip 2.")
    tab.page.reload()
    expect(tab.status).to_contain_text("Clip 2.")
    expect(tab.get_button("Start labelling")).to_be_hidden()
    tab.page.get_by_text("Guide and examples").click()
    for name in ("Calm 1", "Calm 2", *EMOTIONS):
        assert (
            tab.page.locator("#guide section:visible")
            .get_by_label(name)
            .evaluate("async (audio) => (await audio.play(), audio.duration)")
            > 1
        )
    assert tab.page.evaluate("() => queryAll('audio').filter((audio) => !audio.paused).length") <= 1


def test_a_studys_long_labels_fit_a_phone_and_take_its_own_examples(recorded_directory, open_page):
    long_label = "w" * 30
    (recorded_directory / CUSTOM_EXAMPLES_PATH).mkdir(parents=True)
    custom_example = shutil.copy(
        next(recorded_directory.glob("clips/*/*")), recorded_directory / CUSTOM_EXAMPLES_PATH / f"{long_label}.flac"
    )
    with open_page(f"[annotation]\nlabels = ['{long_label}', 'wistful', 'anger']", name="W" * 60, **PHONE) as tab:
        assert tab.page.request.get(f"examples/{long_label}").body() == custom_example.read_bytes()
        assert tab.page.request.get("examples/anger").body() == (BUILT_IN_EXAMPLES_DIRECTORY / "anger.mp3").read_bytes()
        assert tab.page.request.get("examples/fear").status == 404
        assert tab.get_button(long_label).evaluate("(button) => button.scrollWidth <= button.clientWidth")
        tab.page.get_by_text("Guide and examples").click()
        expect(tab.page.get_by_text("No example").filter(visible=True)).to_have_count(1)
        expect(tab.page.get_by_text("The examples of anger are not a person's feelings").first).to_be_visible()
        tab.check_layout("long-labels")


@pytest.mark.parametrize(("key", "label"), [("1", "anger"), ("f", "names_someone")])
def test_when_access_ends_the_page_says_so_and_a_new_token_saves_the_answer(recorded_directory, tab, key, label):
    clip = tab.clip
    tab.play_clip()
    with LabelStore(recorded_directory) as store:
        TokenRegistry(store.connection).revoke_token("ann")
    tab.press(key)
    expect(tab.alert).to_contain_text("Your access has ended, and your answer")
    assert ("was not saved" in tab.alert.inner_text(), str(clip) in tab.alert.inner_text()) == (True, key == "f")
    for token in ("guess", issue_token(recorded_directory, "bo")):  # someone else's token must not get Ann's answer
        tab.page.get_by_label("Your token").fill(token)
        tab.press("Enter")
        expect(tab.page.get_by_label("Your token")).to_have_value("")
        expect(tab.page.get_by_text("That token is wrong, has expired, was revoked or is not ann's.")).to_be_visible()
    assert not read_answers(recorded_directory)
    tab.page.get_by_label("Your token").fill(issue_token(recorded_directory, "ann"))
    tab.press("Enter")
    expect(tab.status).to_contain_text("Clip 2.")
    assert read_answers(recorded_directory) == {clip: (label, None, None)}


def test_a_second_click_tap_or_key_does_not_answer_the_next_clip(recorded_directory, open_page):
    with open_page(**PHONE) as tab:
        for answer_count, repeat_input in enumerate(
            [
                lambda: tab.get_button("anger").click(force=True),
                lambda: tab.get_button("gives away a name").tap(force=True),
                lambda: tab.press("2"),
            ],
            1,
        ):
            tab.play_clip()
            repeat_input()
            expect(tab.status).to_contain_text(f"Clip {answer_count + 1}.")
            wait_until(lambda: tab.page.evaluate("() => audio.currentTime > 0"))
            tab.page.clock.run_for(500)
            repeat_input()
            assert not tab.page.evaluate("() => state.isRequestPending")
            assert len(read_answers(recorded_directory)) == answer_count
        expect(tab.status).to_contain_text("Listen to it first.")
        tab.get_button("Undo").dblclick(delay=100)
        expect(tab.status).to_contain_text("Undone: boredom. Clip 3.")
    assert len(read_answers(recorded_directory)) == 2


def test_a_clip_that_does_not_play_cannot_be_labelled_but_can_be_tried_again_or_skipped(recorded_directory, tab):
    tab.play_clip()
    tab.page.route("**/clips/*", lambda route: route.abort())
    tab.press_answer_key("1", "Clip 2.")
    expect(tab.alert).to_contain_text("This clip could not be played")
    tab.press_answer_key("1", "This clip has not played.")
    tab.press_answer_key("s", "Skipped.")
    expect(tab.alert).to_contain_text("This clip could not be played")
    tab.page.unroute("**/clips/*")
    tab.get_button("Play").click()
    wait_until(lambda: tab.page.evaluate("() => audio.currentTime > 0"))
    tab.press_answer_key("2", "Saved: boredom. Clip 3.")
    assert len(read_answers(recorded_directory)) == 2


def test_a_flag_after_someone_elses_is_recorded_and_outlasts_theirs(recorded_directory, tab):
    record_answer(recorded_directory, clip := tab.clip, "bo", "names_someone")
    tab.press_answer_key("f", "Withdrawn from everyone.")
    with LabelStore(recorded_directory) as store:
        assert [answer.annotator for answer in store.list_answers() if answer.clip == clip] == ["ann", "bo"]
        tab.press("u")
        tab.get_button("Lift my flag").click()
        expect(tab.alert).to_contain_text("someone else's keeps that clip withdrawn")
        assert [(answer.annotator, answer.label) for answer in store.list_answers()] == [("bo", "names_someone")]


def test_undo_shows_and_restores_the_answer_once_however_often_it_is_sent(recorded_directory, tab):
    first = tab.clip
    tab.press_answer_key("1", "Clip 2.")
    tab.play_clip()
    for key in ("v", "4", "x", "2", "Enter", "4"):
        tab.press(key)
    expect(tab.status).to_contain_text("Saved: fear, valence 4, arousal 2.")
    record_answer(
        recorded_directory,
        imported := max(int(path.stem) for path in recorded_directory.glob("clips/*/*")),
        "ann",
        "sadness",
    )
    tab.drop_next_response("undo")
    tab.press("u")
    tab.get_button("Try again").click()
    expect(tab.status).to_contain_text("Undone: fear, valence 4, arousal 2.")
    assert read_answers(recorded_directory).keys() == {first, imported}
    expect(tab.get_rating("Valence", 4)).to_be_checked()
    expect(tab.get_rating("Arousal", 2)).to_be_checked()
    for expected_status in ("Undone: anger.", "There is nothing to undo."):
        tab.press("u")
        expect(tab.status).to_contain_text(expected_status)
    assert read_answers(recorded_directory).keys() == {imported}


@pytest.mark.parametrize("is_erased", [False, True], ids=["withdrawn", "erased"])
def test_a_correction_cannot_be_applied_to_another_clip(recorded_directory, tab, is_erased):
    first = tab.clip
    tab.press_answer_key("1", "Clip 2.")
    tab.play_clip()
    with LabelStore(recorded_directory) as store:
        store.erase_clips([first]) if is_erased else record_answer(recorded_directory, first, "bo", "names_someone")
    tab.press("u")
    expect(tab.alert).to_contain_text("that clip has been erased" if is_erased else "your answer (anger) stands")
    tab.press_answer_key("2", "There is no clip to answer.")
    tab.get_button("Go on").click()
    expect(tab.status).to_contain_text("Clip 1." if is_erased else "Clip 2.")
    assert read_answers(recorded_directory).keys() <= {first}


def test_undo_passes_a_flag_and_only_its_own_button_lifts_it(recorded_directory, tab):
    first = tab.clip
    tab.press_answer_key("1", "Clip 2.")
    flagged = tab.clip
    tab.press_answer_key("f", "Clip 3.")
    tab.press("u")
    expect(tab.get_button("Keep my flag")).to_be_focused()
    tab.press("u")
    expect(tab.status).to_contain_text("Undone: anger.")
    assert (tab.clip, read_answers(recorded_directory)) == (first, {flagged: ("names_someone", None, None)})
    tab.page.reload()
    expect(tab.status).to_contain_text("Before your undo: anger.")
    tab.press("u")
    tab.get_button("Lift my flag").click()
    expect(tab.status).to_contain_text("Your flag is lifted.")
    assert (tab.clip, read_answers(recorded_directory)) == (flagged, {})


@pytest.mark.parametrize("is_stored", [False, True], ids=["request lost", "response lost"])
def test_undo_after_a_failed_save_cancels_that_answer_and_not_the_one_before(recorded_directory, tab, is_stored):
    first = tab.clip
    tab.press_answer_key("1", "Clip 2.")
    second = tab.clip
    tab.drop_next_response("answer") if is_stored else tab.page.route("**/answer?*", lambda route: route.abort())
    tab.play_clip()
    tab.press("2")
    expect(tab.alert).to_contain_text("may not be saved")
    tab.press("u")
    expect(tab.status).to_contain_text("Undone: boredom. Clip 2.")
    assert (tab.clip, read_answers(recorded_directory)) == (second, {first: ("anger", None, None)})


def test_a_wordless_clip_opens_its_guide_once_and_needs_arousal_before_an_emotion(recorded_directory, open_page):
    for path in sorted(recorded_directory.glob("clips/*/*.flac"))[1:3]:
        path.write_bytes(DisguisedAudio(soundfile.read(path, dtype="int16")[0], is_wordless=True).encode_clip().flac)
    with open_page(**PHONE) as tab:
        guide = tab.page.locator("#wordless-guide")
        tab.press_answer_key("1", "Clip 2. It has no words.")
        expect(guide.get_by_role("heading")).to_be_in_viewport()
        for name in ("Calm 1", *EMOTIONS):
            assert tab.page.request.get(guide.get_by_label(name).get_attribute("src")).ok
        tab.get_button("Start labelling").click()
        tab.press_answer_key("6", "Rate the arousal first.")
        tab.get_rating("Arousal first", 1).tap()
        expect(tab.get_button("sadness")).to_be_enabled()
        tab.press_answer_key("6", "Saved: sadness, arousal 1. Clip 3. It has no words.")
        expect(guide).to_be_hidden()
        tab.press_answer_key("c", "Clip 4.")
        tab.press_answer_key("1", "Clip 5.")
        tab.page.get_by_text("Guide and examples").click()
        tab.check_layout("wordless-guide")
    with LabelStore(recorded_directory) as store:
        assert [answer.is_wordless for answer in store.list_answers()] == [False, True, True, False]


def test_a_refused_download_is_reported(recorded_directory, tab):
    link = tab.page.get_by_role("link", name="Download")
    expect(link).to_be_visible()
    with LabelStore(recorded_directory) as store:
        TokenRegistry(store.connection).revoke_token("ann")
    link.click()
    expect(tab.page.get_by_text("Your access has ended, so the clips cannot be downloaded.")).to_be_visible()


@pytest.mark.parametrize("height", [568, 800])
def test_no_word_breaks_at_320_pixels(open_page, height):
    find_broken_words = """() => queryAll("button, legend, label, #guide span").flatMap((element) =>
        [...element.childNodes].flatMap((node) => [...(node.data ?? "").matchAll(/[a-z]+/gi)].filter((word) => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return range.getClientRects().length > 1;
        }).map(String)))"""
    toml = f"[annotation]\nlabels = {[*EMOTIONS, 'disappointment']}"
    with open_page(toml, **PHONE | {"viewport": {"width": 320, "height": height}}) as tab:
        tab.check_layout(f"narrow-{height}")
        tab.page.get_by_text("Guide and examples").click()
        assert tab.page.evaluate(find_broken_words) == []


def test_a_stale_tab_overwrites_nothing_and_says_so(recorded_directory, tab):
    clip, stale_tab = tab.clip, Tab(tab.page.context.new_page())
    stale_tab.page.goto("/")
    stale_tab.get_button("Start labelling").click()
    tab.press_answer_key("1", "Clip 2.")
    stale_tab.play_clip()
    stale_tab.press("2")
    expect(stale_tab.alert).to_contain_text("Your answer (boredom) was not saved")
    expect(stale_tab.alert).to_contain_text("that answer stands: anger")
    assert read_answers(recorded_directory) == {clip: ("anger", None, None)}


def test_a_hung_server_a_lost_reply_and_a_failed_first_request_can_all_be_retried(recorded_directory, tab):
    tab.press_answer_key("1", "Saved: anger.")
    tab.page.route("**/answer?*", lambda _: None, times=1)
    tab.press_answer_key("2", "Saving…")
    tab.press_answer_key("3", "Still waiting for the server.")
    tab.page.clock.run_for(10_000)
    expect(tab.alert).to_contain_text("The server did not reply, so your answer (boredom) may not be saved.")
    expect(tab.status).to_be_empty()
    tab.drop_next_response("answer")
    with tab.page.expect_event("requestfailed", lambda _: len(read_answers(recorded_directory)) == 2):
        tab.get_button("Try again").click()
    tab.get_button("Try again").click()
    expect(tab.status).to_contain_text("Saved: boredom. Clip 3.")
    tab.drop_next_response("next")
    tab.page.reload()
    expect(tab.alert).to_contain_text("no clip could be loaded")
    tab.get_button("Try again").click()
    expect(tab.status).to_contain_text("Clip 3.")


def test_digits_in_a_scale_rate_and_never_label(recorded_directory, tab):
    clip = tab.clip
    tab.play_clip()
    for key in ("v", "1", "3", "7", "x", "5", "Backspace"):
        tab.press(key)
    expect(tab.get_rating("Valence", 3)).to_be_checked()
    expect(tab.get_rating("Arousal", "none")).to_be_checked()
    tab.press("Escape")
    tab.press_answer_key("1", "Saved: anger, valence 3.")
    expect(tab.get_rating("Valence", 1)).to_be_disabled()  # a late rating is not applied to the next clip
    tab.press("v")
    tab.press_answer_key("4", "Digits set the valence")
    expect(tab.get_rating("Valence", 4)).to_be_checked()
    assert read_answers(recorded_directory) == {clip: ("anger", 3, None)}


@pytest.mark.parametrize("target", ["input", "label"])
def test_after_a_rating_by_mouse_a_digit_is_a_label(tab, target):
    tab.play_clip()
    radio = tab.get_rating("Arousal", 4)
    radio.click() if target == "input" else radio.locator("..").click(position={"x": 3, "y": 10})
    tab.press_answer_key("1", "Saved: anger, arousal 4.")


def test_the_space_bar_plays_after_a_click_and_the_switches_are_remembered(recorded_directory, tab):
    tab.page.get_by_label("Play each clip at once").uncheck()
    tab.play_clip()
    tab.get_button("anger").click()
    expect(tab.status).to_contain_text("Clip 2.")
    for paused in (False, True):
        tab.press(" ")
        assert tab.page.evaluate("() => audio.paused") == paused
    tab.page.get_by_label("Single-key shortcuts").uncheck()
    tab.page.reload()
    expect(tab.status).to_contain_text("Clip 2.")
    expect(tab.page.get_by_role("checkbox", checked=False)).to_have_count(2)
    assert len(read_answers(recorded_directory)) == 1


def test_firefox_plays_clips_and_examples(tmp_path, recorded_directory, monkeypatch):
    """Through Marionette, since Playwright drives only its own build of Firefox."""
    from marionette_driver.marionette import Marionette

    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".asoundrc").write_text("pcm.!default { type null }")  # it plays nothing without a sound card
    options = {"prefs": {"media.cubeb.backend": "alsa"}, "headless": True, "gecko_log": str(tmp_path / "log")}
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    with serve_annotation_page("--data", recorded_directory) as url:
        firefox = Marionette(bin=executable, port=find_free_port(), **options)
        try:
            firefox.start_session()
            firefox.timeout.implicit = 30
            firefox.navigate(url)
            firefox.find_element("id", "token").send_keys(issue_token(recorded_directory, "ann"))
            firefox.find_element("css selector", "button").click()
            firefox.find_element("css selector", "#guide[open] #start").click()
            fear = firefox.find_element("css selector", "[data-label=fear][aria-disabled=false]")
            wait_until(lambda: firefox.find_element("id", "audio").get_property("ended"))
            fear.click()
            wait_until(lambda: firefox.find_element("id", "message").text == "Saved: fear. Clip 2.")
            example = firefox.find_element("css selector", "#guide audio")
            firefox.execute_script("arguments[0].play()", [example])
            wait_until(lambda: example.get_property("ended"))
        finally:
            firefox.cleanup()
