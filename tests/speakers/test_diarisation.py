"""The gate with its shipped parameters, on synthetic embeddings and spatial signatures of realistic similarity."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sottovoce.inference.bundle import Bundle
from sottovoce.records import Turn
from sottovoce.speakers import loudspeakers
from sottovoce.speakers.adaptation import MAX_ADAPTED_EMBEDDINGS
from sottovoce.speakers.gate import BORDERLINE_PROBABILITY, Gate
from sottovoce.speakers.models import SpeakerModel, read_joint_model
from sottovoce.speakers.scoring import normalise_l2
from sottovoce.speakers.windows import MAX_WINDOWS, Window
from sottovoce.voiceprints import Consent, Loudspeaker, Resident, VoiceprintSet

MODEL = SpeakerModel(read_joint_model(Bundle()))
AXES = np.eye(256, dtype="float32")
MARY, JOHN, STRANGER = AXES[:3]
SIGNATURES = {0: AXES[0], 90: AXES[1], 200: AXES[2]}  # by azimuth
WINDOW_S = 2
CLEAN = {"network": -2.5}
OVERLAPPED = {"network": 1.5}
ONE_SOURCE = {"second_eigenvalue": -1.8, "third_eigenvalue": -2.3, "second_direction": 0.3}
TWO_SOURCES = {"second_eigenvalue": -0.8, "third_eigenvalue": -2.0, "second_direction": 0.8}


def mix_voice(voice, cosine, axis):
    """Returns a voice with the given `cosine` to `voice`."""
    return cosine * voice + np.sqrt(1 - cosine**2) * AXES[axis]


class Scene:
    """Feeds a gate with windows. The residents enrolled at azimuths 0 and 90, in the order given."""

    def __init__(self, voices=None, *, adaptations=(), loudspeakers=()):
        self.random, self.time_s = np.random.default_rng(0), 0.0
        residents = [
            Resident(
                2,
                name,
                name,
                [Consent(0, "clips")],
                MODEL.version,
                [self.add_noise(voice, 1.0).tolist() for _ in range(8)],
                30,
                "",
                [],
                seat=signature.tolist(),
            )
            for (name, voice), signature in zip((voices or {"Mary": MARY}).items(), SIGNATURES.values(), strict=False)
        ]
        adaptations = {adaptation.pseudonym: adaptation for adaptation in adaptations}
        models = {MODEL.version: MODEL.serialised}
        self.gate = Gate(VoiceprintSet(residents, models, adaptations, True, loudspeakers=list(loudspeakers)))

    def add_noise(self, vector, noise):
        return normalise_l2(vector + noise * normalise_l2(self.random.standard_normal(256, "float32")))

    def speak(self, voice, azimuth_deg=None, *, window_count=2, gap_s=0.4, is_overlapped=False):
        """Adds one turn, and returns its windows' `Turn` records."""
        windows = []
        for index in range(window_count):
            start_s = self.time_s + (0.1 if index else gap_s)
            self.time_s = start_s + WINDOW_S
            turn = Turn(0, start_s, WINDOW_S, azimuth_deg, (start_s, self.time_s))
            features, signature = OVERLAPPED if is_overlapped else CLEAN, None
            if azimuth_deg is not None:
                features = features | (TWO_SOURCES if is_overlapped else ONE_SOURCE)
                signature = self.add_noise(SIGNATURES[azimuth_deg], 0.5)
            embedding = self.add_noise(voice, 1.1)
            windows.append(Window(turn, WINDOW_S, embedding, {MODEL.version: embedding}, signature, features))
        self.gate.add_windows(windows)
        return [window.turn for window in windows]

    def converse(self, *speakers, round_count=6, **options):
        """Each of `speakers` is a voice and an azimuth."""
        return [self.speak(*speaker, **options) for _ in range(round_count) for speaker in speakers]

    def identify(self, turns):
        verdicts = (self.gate.assess_turn(turn).verdict for turn in turns)
        return [verdict.resident and verdict.resident.name for verdict in verdicts]

    def close(self, turns):
        """Returns the other speech and the conversation in seconds, and the turn count."""
        totals = [self.gate.close_window(window) for turn in turns for window in turn]
        return [sum(getattr(item, name) for item in totals) for name in ("other_speech_s", "conversation_s", "turns")]


SETTINGS = pytest.mark.parametrize(("first_deg", "second_deg"), [(None, None), (0, 90)], ids=["one channel", "array"])


@SETTINGS
@pytest.mark.parametrize("cosine", [0.5, 0.6, 0.7])
def test_similar_visitor_is_rejected_beside_the_resident(first_deg, second_deg, cosine):
    scene = Scene()
    turns = scene.converse((mix_voice(MARY, cosine, 9), second_deg), (MARY, first_deg))
    assert scene.identify(turns) == 6 * [None, "Mary"]


def test_visitor_who_would_pass_alone_is_rejected_beside_the_resident():
    similar, alone, together = mix_voice(MARY, 0.85, 9), Scene(), Scene()
    assert alone.identify(alone.converse((similar, 90))) == 6 * ["Mary"]
    assert together.identify(together.converse((similar, 90), (MARY, 0))) == 6 * [None, "Mary"]


@SETTINGS
def test_two_speakers_who_match_equally_well_are_both_borderline(first_deg, second_deg):
    scene = Scene()
    positions = (None, None) if first_deg is None else (90, 200)
    turns = scene.converse(*zip((mix_voice(MARY, 0.7, 9), mix_voice(MARY, 0.7, 10)), positions, strict=True))
    scores = [scene.gate.assess_turn(turn).verdict.score for turn in turns]
    assert np.mean(scores[::2]) + np.mean(scores[1::2]) < 1.2
    assert min(scores) < 0.6


@SETTINGS
def test_each_of_a_couple_is_credited_with_their_own_speech(first_deg, second_deg):
    john = mix_voice(MARY, 0.6, 9)
    scene = Scene({"Mary": MARY, "John": john})
    turns = scene.converse((MARY, first_deg), (john, second_deg))
    assert scene.identify(turns) == 6 * ["Mary", "John"]
    assert scene.close(turns) == pytest.approx([0, scene.time_s - 0.4, 12])


def test_position_is_evidence_but_not_identity():
    scene, sister = Scene(), mix_voice(MARY, 0.5, 9)
    turns = scene.converse((MARY, 0), (sister, 90))
    scene.time_s += 25
    turns += scene.converse((MARY, 200), (sister, 0))
    assert scene.identify(turns) == 12 * ["Mary", None]


@SETTINGS
def test_guests_are_rejected_while_the_resident_is_silent(first_deg, second_deg):
    scene = Scene()
    turns = scene.converse((mix_voice(MARY, 0.3, 9), first_deg), (STRANGER, second_deg))
    assert scene.identify(turns) == 12 * [None]
    assert scene.close(turns)[1] == 0


@pytest.mark.parametrize("azimuth_deg", [None, 0])
@pytest.mark.parametrize("cosine", [1, 0.7, 0.55])
def test_person_alone_is_never_in_conversation_however_well_they_match(azimuth_deg, cosine):
    scene = Scene()
    assert scene.close(scene.converse((mix_voice(MARY, cosine, 9), azimuth_deg), round_count=12, gap_s=2)) == [0, 0, 0]


@SETTINGS
@pytest.mark.parametrize(("window_count", "gap_s"), [(2, 0.4), (2, 0), (20, 0.4)], ids=["usual", "quick", "long"])
def test_visit_is_conversation_from_its_first_turn_to_its_last(first_deg, second_deg, window_count, gap_s):
    scene = Scene()
    turns = scene.converse(
        (STRANGER, second_deg), (MARY, first_deg), round_count=3, window_count=window_count, gap_s=gap_s
    )
    assert scene.close(turns) == pytest.approx([3 * window_count * WINDOW_S, scene.time_s - gap_s, 6])
    for visitor_turn, own_turn in zip(turns[::2], turns[1::2], strict=True):
        *_, visitor, own = scene.gate.get_preceding_windows(own_turn[1], *scene.gate.residents)
        assert (visitor.turn, visitor.is_same_speaker, visitor.is_other_person) == (visitor_turn[-1], False, True)
        assert (own.turn, own.is_same_speaker, own.is_other_person) == (own_turn[0], True, False)
        assert visitor.probability < 0.1 < 0.5 < own.probability


def test_guests_who_talk_mostly_to_each_other_are_company():
    scene = Scene()
    turns = scene.converse((MARY, 0), *5 * [(STRANGER, 90), (JOHN, 200)], round_count=3)
    assert scene.close(turns)[:2] == pytest.approx([3 * 10 * 2 * WINDOW_S, scene.time_s - 0.4])


@pytest.mark.parametrize("voice_count", [1, 6])
def test_television_that_talks_through_the_resident_is_not_company(voice_count):
    scene, turns = Scene(), []
    for index in range(6):
        turns.append(scene.speak(AXES[20 + index % voice_count], 200, window_count=5, gap_s=0))
        turns.append(scene.speak(MARY, 0, gap_s=0, is_overlapped=True))
    assert scene.identify(turns)[::2] == 6 * [None]
    assert not scene.gate.assess_turn(turns[0]).is_overlapped
    assert all(scene.gate.assess_turn(turn).is_overlapped for turn in turns[1::2])
    assert scene.close(turns) == [0, 0, 0]


@SETTINGS
def test_enrolled_loudspeaker_is_not_company(first_deg, second_deg):
    signature = [] if second_deg is None else SIGNATURES[second_deg].tolist()
    scene = Scene(loudspeakers=[Loudspeaker("assistant", MODEL.version, [STRANGER.tolist()], signature)])
    turns = scene.converse((MARY, first_deg), (STRANGER, second_deg))
    assert scene.identify(turns) == 6 * ["Mary", None]
    assert scene.close(turns) == [0, 0, 0]


def test_residents_voice_from_a_loudspeaker_is_not_the_resident():
    scene = Scene(loudspeakers=[Loudspeaker("radio", MODEL.version, [STRANGER.tolist()], SIGNATURES[200].tolist())])
    assert scene.identify(scene.converse((MARY, 200))) == 6 * [None]


@pytest.mark.parametrize(("round_count", "is_company_at_last"), [(3, False), (16, True)], ids=["brief", "long"])
def test_source_that_speaks_briefly_from_one_position_again_and_again_stops_being_company(
    round_count, is_company_at_last
):
    scene, is_company = Scene(), []
    for _ in range(loudspeakers.MIN_OCCASIONS + 1):
        scene.time_s += loudspeakers.MIN_OCCASION_GAP_S
        is_company.append(scene.close(scene.converse((MARY, 0), (STRANGER, 90), round_count=round_count))[1] > 0)
    assert (is_company[0], is_company[-1]) == (True, is_company_at_last)


def test_uncertain_speaker_is_final_only_after_more_speech():
    scene, cousin = Scene(), mix_voice(MARY, 0.45, 9)
    assessments = [scene.gate.assess_turn(scene.speak(cousin, 90, window_count=1)) for _ in range(20)]
    assert (assessments[0].is_final, assessments[-1].is_final) == (False, True)
    assert assessments[-1].verdict.score < BORDERLINE_PROBABILITY


def test_adapted_position_follows_a_resident_who_moves():
    scene = Scene()
    scene.close(scene.converse((MARY, 90), round_count=20, gap_s=15))
    [adaptation] = scene.gate.pop_unsaved_adaptations()
    assert normalise_l2(np.array(adaptation.seat)) @ SIGNATURES[90] > 0.9
    assert scene.gate.pop_unsaved_adaptations() == []


@pytest.mark.parametrize("adapts", [True, False])
def test_drifting_voice_is_followed_and_a_daily_carer_is_never_adapted_to(adapts):
    adaptations, carer = [], mix_voice(MARY, 0.45, 9)
    for cosine in np.linspace(1, 0.7, 12):
        scene = Scene(adaptations=adaptations)
        own_turns = scene.converse((mix_voice(MARY, cosine, 10), None), gap_s=15)
        carer_turns = scene.converse((carer, None), gap_s=15)
        scene.close(own_turns + carer_turns)
        adaptations = (scene.gate.pop_unsaved_adaptations() or adaptations) if adapts else []
        assert scene.identify(carer_turns) == 6 * [None]
    assert (scene.identify(own_turns) == 6 * ["Mary"]) is adapts
    if adapts:
        assert len(adaptations[0].pieces) == MAX_ADAPTED_EMBEDDINGS
        assert np.abs(np.array(adaptations[0].pieces)[:, 9]).max() < 0.25  # the carer's own axis


def test_voiceprint_cannot_be_led_away_from_its_enrolment():
    scene = Scene()
    for cosine in np.cos(np.linspace(0, np.pi / 2, 20)):
        scene.gate.start_stream()
        scene.close(turns := scene.converse((mix_voice(MARY, cosine, 9), None), round_count=3, gap_s=15))
    assert scene.gate.adaptation_count
    assert scene.identify(turns) == 3 * [None]


def test_old_windows_are_discarded():
    scene = Scene()
    first = scene.speak(MARY, window_count=1)
    scene.speak(MARY, window_count=MAX_WINDOWS)
    with pytest.raises(KeyError):
        scene.gate.assess_turn(first)


@given(st.lists(st.tuples(st.sampled_from([0, 90, None]), st.floats(0, 500), st.booleans()), min_size=1, max_size=12))
def test_any_windows_give_probabilities_and_totals_within_their_time(specifications):
    scene = Scene({"Mary": MARY, "John": JOHN})
    turns = [
        scene.speak((MARY, STRANGER)[index % 2], azimuth_deg, gap_s=gap_s, is_overlapped=is_overlapped)
        for index, (azimuth_deg, gap_s, is_overlapped) in enumerate(specifications)
    ]
    for turn in turns:
        scores = scene.gate.assess_turn(turn).verdict.scores.values()
        assert min(scores) >= 0
        assert sum(scores) <= 1.25
    assert 0 <= scene.close(turns)[1] <= scene.time_s - turns[0][0].time_s + 1e-6
