"""Two boxes and a study agree in the end, whatever happens to cards, clocks and parcels on the way.

Each seed gives one history of random steps. The model knows every utterance by its true time, and what was asked to be
erased. After each collection the study holds nothing that it knows to be forbidden. After a few undisturbed syncs,
every copy holds exactly what it should. A failure prints the steps.
"""

import math
import os
import random
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from samples import PROVENANCE, create_utterance
from sottovoce import clock
from sottovoce.storage import residents, timeline
from sottovoce.storage.erasure import Selection
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.sync import parcel
from trial import ANN, BOB, START, Box, Trial, list_clips, list_segments

CAT, STEP_S, STEP_COUNT = "r-0000cccc", 600, 50
PARTICIPANTS = {ANN: "P017", BOB: "P018", CAT: "P019"}
STEP_WEIGHTS = {
    "speak": 24,
    "speak_while_stalled": 6,
    "sync": 10,
    "sync_without_orders": 6,
    "collect": 10,
    "disturb_parcel": 8,
    "step_clock": 4,
    "forget_last": 4,
    "forget_clip_at_study": 3,
    "forget_participant": 1,
    "toggle_consent": 6,
    "take_image": 3,
    "restore_image": 4,
    "clone_card": 2,
}


@dataclass(eq=False)
class Card:
    """A box in the model."""

    box: Box
    speakers: list[str]
    clock_error_s: float = 0
    backlog: list[tuple[str, float]] = field(default_factory=list)  # who spoke when; not analysed yet
    image: Box | None = None


@dataclass(frozen=True)
class Speech:
    card: Card  # that stored it
    speaker: str
    time: float
    stored_time: float


class Model:
    def __init__(self, root, seed, monkeypatch):
        self.random = random.Random(seed)
        self.now, self.clock_error_s = START + 86400, 0
        monkeypatch.setattr(clock, "get_time", lambda: self.now + self.clock_error_s)
        monkeypatch.setattr(clock, "get_uptime_s", lambda: self.now - START)
        monkeypatch.setattr(clock, "is_synchronised", lambda: not self.clock_error_s)
        monkeypatch.setattr(os, "fsync", lambda _: None)  # no power is cut here
        self.trial = trial = Trial(root)
        self.cards = [elm := Card(trial.elm, [ANN, BOB]), Card(trial.add_box("oak", CAT, "P019"), [CAT])]
        self.speech = {segment: Speech(elm, ANN, START, START) for segment in trial.ann_segments}
        self.speech[trial.bob_segments[0]] = Speech(elm, BOB, START, START)
        self.erased_spans, self.erased_clips, self.erased_speakers = [], set(), set()
        self.withdrawals = {speaker: [] for speaker in PARTICIPANTS}  # each [start, end]
        self.collected, self.sent_parcels = set(), {}
        for card in self.cards:
            self.sync(card)
        self.collect()

    @contextmanager
    def use_clock_of(self, card):
        self.now, self.clock_error_s = self.now + STEP_S, card.clock_error_s
        yield
        self.clock_error_s = 0

    def run_at_study(self, *arguments):
        self.now += STEP_S
        self.trial.run(*arguments)

    def is_forbidden_by_study(self, segment):
        speech = self.speech[segment]
        withdrawals = self.withdrawals[speech.speaker]
        lacks_consent = any(start <= speech.stored_time and speech.time < end for start, end in withdrawals)
        return lacks_consent or speech.speaker in self.erased_speakers or segment in self.erased_clips

    def is_forbidden(self, segment):
        speech = self.speech[segment]
        is_in_span = any(card is speech.card and start <= speech.time <= end for card, start, end in self.erased_spans)
        return is_in_span or self.is_forbidden_by_study(segment)

    def speak_while_stalled(self, card):
        self.now += STEP_S
        card.backlog.append((self.random.choice(card.speakers), self.now))

    def speak(self, card):
        self.speak_while_stalled(card)
        with self.use_clock_of(card), card.box.open() as store:
            for speaker, time in card.backlog:
                start = time + card.clock_error_s
                capture = CaptureInterval(start, start + 2, clock.get_boot_id(), time - START)
                if stored := store.add_utterance(create_utterance(speaker=speaker), PROVENANCE, capture):
                    self.speech[stored.segment] = Speech(card, speaker, time, self.now)
        card.backlog = []

    def step_clock(self, card):
        card.clock_error_s = self.random.choice([-40 * 86400, -3600, 7200])

    def forget_last(self, card):
        duration_s = (self.random.randint(1, 20) + 0.5) * STEP_S
        with self.use_clock_of(card), card.box.open() as store:
            store.erase(Selection(timeline.find_recent_spans(store.data_directory.read_state().clock, duration_s)))
        self.erased_spans.append((card, self.now - duration_s, self.now))

    def forget_clip_at_study(self, _):
        if held := sorted(list_segments(self.trial.path), key=list(self.speech).index):
            self.run_at_study("forget", "--clip", segment := self.random.choice(held), "--yes")
            self.erased_clips.add(segment)

    def forget_participant(self, card):
        self.run_at_study("forget", "--participant", PARTICIPANTS[card.speakers[0]], "--yes")
        self.erased_speakers.add(card.speakers[0])

    def toggle_consent(self, card):
        if (speaker := self.random.choice(card.speakers)) not in self.erased_speakers:
            withdrawals = self.withdrawals[speaker]
            is_withdrawn = withdrawals and withdrawals[-1][1] == math.inf
            self.run_at_study("participants", "consent", PARTICIPANTS[speaker], "clips" if is_withdrawn else "none")
            withdrawals.append((withdrawals.pop()[0], self.now) if is_withdrawn else (self.now, math.inf))

    def take_image(self, card):
        shutil.rmtree(path := self.trial.root / f"image of {card.box.home}", ignore_errors=True)
        card.image = card.box.clone(path)

    def restore_image(self, card):
        """An erasure that has reached nobody would be lost with the card, so this first lets the study hear."""
        if card.image:
            self.sync(card)
            self.collect()
            card.box.restore(card.image)
            card.backlog = []

    def clone_card(self, card):
        """The model takes each segment to be sent by the box that stored it, so the original goes first."""
        if len(self.cards) == 2:
            self.sync(card, resend=True)
            self.collect()
            self.cards.append(clone := Card(card.box.clone(self.trial.root / "ash", "ash"), card.speakers))
            self.sync(clone)
            self.collect()

    def sync(self, card, resend=False):
        card.clock_error_s = 0  # a box that has a network has the time
        with self.use_clock_of(card):
            self.trial.send(card.box, resend=resend)
        paths = sorted(self.trial.list_parcels(), key=lambda path: path.stat().st_mtime_ns)
        self.sent_parcels |= {path: path.read_bytes() for path in paths if path not in self.sent_parcels}

    def sync_without_orders(self, card):
        for path in self.trial.inbox.glob("*.orders"):
            path.unlink()
        self.sync(card)

    def disturb_parcel(self, _):
        fault, parcels = self.random.choice(["lost", "cut", "repeated"]), list(self.sent_parcels.items())
        path, content = self.random.choice(parcels if fault == "repeated" else parcels[-3:])
        if fault == "lost":
            path.unlink(missing_ok=True)
        elif fault == "cut" and path.exists():
            path.write_bytes(content[:-9])
        elif fault == "repeated":
            path.with_stem(f"{path.stem}_{self.random.getrandbits(32)}").write_bytes(content)

    def collect(self, _=None):
        self.now += STEP_S
        failures = self.trial.collect(allow_failures=True).failures
        assert all("damaged" in message for message in failures.values())
        held = list_segments(self.trial.path)
        assert held == list_clips(self.trial.path) == sorted(set(held))
        assert not list(filter(self.is_forbidden_by_study, held))
        self.collected.update(held)

    def check_convergence(self):
        for _ in range(3):
            for card in self.cards:
                self.speak(card)
                self.sync(card)
            self.collect()
        forbidden = set(filter(self.is_forbidden, self.speech))
        on_boxes = {card: set(list_segments(card.box.path)) for card in self.cards}
        assert set(list_segments(self.trial.path)) == self.collected.union(*on_boxes.values()) - forbidden
        for card, held in on_boxes.items():
            assert not {segment for segment in held & forbidden if self.speech[segment].card is card}
            assert set(residents.list_pseudonyms(card.box.data_directory)) == set(card.speakers) - self.erased_speakers
        for path in self.trial.list_parcels():
            content = parcel.unpack_parcel(self.sent_parcels.get(path) or path.read_bytes(), self.trial.key)
            assert not {item.id for _, item in content.entries} & forbidden
        for speaker, participant in PARTICIPANTS.items():
            expected = "erased" if speaker in self.erased_speakers else "up_to_date"
            assert set(self.trial.get_states(participant).values()) == {expected}


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 30))])
def test_any_history_converges(tmp_path, seed, monkeypatch):
    model = Model(tmp_path, seed, monkeypatch)
    for step in model.random.choices(list(STEP_WEIGHTS), list(STEP_WEIGHTS.values()), k=STEP_COUNT):
        print(step, (card := model.random.choice(model.cards)).box.home, model.now - START)
        getattr(model, step)(card)
    model.check_convergence()
