import csv

import numpy as np
import pytest
import soundfile

from sottovoce.errors import InvalidInputError
from sottovoce_lab.data.annotations import TELEVISION, Annotation, create_mask, read_annotations
from sottovoce_lab.evaluate.gate import score_clips
from sottovoce_lab.evaluate.hearing import score_segments
from sottovoce_lab.scenes import kinds
from sottovoce_lab.scenes.home import create_home_scene
from support import DISHES, MAN, RATE, WOMAN, get_demo_slots, parse_json_lines, run_sottovoce, write_audio

SLOT_S = 6.5


def write_index(directory, rows):
    with (directory / "index.csv").open("w") as file:
        writer = csv.DictWriter(file, [*rows[0], "split"])
        writer.writeheader()
        writer.writerows(row | {"split": "test"} for row in rows)


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """The demo's man and woman as a dialogue, and as three speakers of each read corpus."""
    root = tmp_path_factory.mktemp("corpora")
    for name in ("dialogues", "readers", "ravdess", "commonvoice", "noise", "rooms"):
        (root / name).mkdir()
    slots = 3 * [slot for pair in zip(MAN, WOMAN, strict=True) for slot in pair]
    write_audio(root / "dialogues/chat.flac", get_demo_slots(*slots))
    turns = (f"{'ab'[index % 2]}:{SLOT_S * index + 1}-{SLOT_S * index + 5.5}" for index in range(len(slots)))
    write_index(root / "dialogues", [{"file": "chat.flac", "turns": " ".join(turns)}])
    rows = []
    for speaker, slot in zip("abc", (MAN[0], WOMAN[0], MAN[1]), strict=True):
        for part, start in (("enrol", int(1.3 * RATE)), ("test", int(2.5 * RATE))):
            path = write_audio(root / f"{speaker}-{part}.flac", get_demo_slots(slot)[start:][:RATE])
            rows.append({"file": f"../{path.name}", "speaker": speaker, "sex": "f", "part": part})
    for name in ("readers", "ravdess", "commonvoice"):
        write_index(root / name, rows)
    write_audio(root / "noise/dishes.flac", get_demo_slots(DISHES)[RATE : 2 * RATE])
    write_index(root / "noise", [{"file": "dishes.flac"}])
    for seat, delay in (("A", 0), ("B", 3)):
        write_audio(root / f"rooms/reverb1-near-{seat}.flac", 0.5 * np.eye(8, 2, -delay))
    return root


def test_segments_are_scored_by_utterance_and_by_time():
    shares = score_segments([(1, 3), (10, 12)], [(1.2, 4), (10, 11), (20, 21.2)], length_s=30)
    expected = {"utterances_kept": 50, "stray_segments": 33.3, "stray_seconds": 34}
    assert shares.compute_percentages() == pytest.approx(expected, abs=0.3)


def test_clips_are_scored_by_whose_speech_they_hold():
    truth = [Annotation("ann", 0, 10, "anger"), Annotation("guest", 8, 20.15), Annotation(TELEVISION, 30, 40)]
    shares = score_clips(truth, [Annotation("ann", 2, 11.15), Annotation("ann", 38, 45)], ["ann"], length_s=50)
    expected = {"residents": 80, "anger": 80, "visitors": 10, "television": 20}
    assert shares.compute_percentages() == pytest.approx(expected, abs=0.2)


def test_speech_under_the_partners_name_is_swapped_and_not_kept():
    truth = [Annotation("ann", 0, 10), Annotation("bo", 20, 30)]
    shares = score_clips(truth, [Annotation("ann", 0, 24)], ["ann", "bo"], length_s=30)
    assert shares.compute_percentages() == {"residents": 50, "swapped": 20, "resident ann": 100, "resident bo": 0}


def test_a_couples_scene_begins_after_both_enrolments(corpora, tmp_path):
    (scene,) = kinds.write_scenes(corpora, "couple-mono", "test", 0, tmp_path)
    assert scene.residents == ["a", "b"]
    enrolment_s = soundfile.info(scene.get_enrolment_path(tmp_path, "b")).duration
    assert enrolment_s == pytest.approx(16 + 5 * 0.7)
    annotations = read_annotations(scene.get_audio_path(tmp_path))
    assert [turn.speaker for turn in annotations] == ["b", *5 * ["a", "b"]]  # the rest of b's fourth turn comes first
    assert scene.conversation_s == pytest.approx(10 * SLOT_S + 2)


def test_a_home_scene_is_seeded_and_loud_where_it_is_annotated(corpora):
    first, second, other = (
        next(create_home_scene(corpora, "test", seed, length_s=20, speech_share=0.4, rt60_s=0.2)) for seed in (0, 0, 1)
    )
    assert np.array_equal(first.channels, second.channels)
    assert first.annotations != other.annotations
    is_speech = create_mask((turn.span_s for turn in first.annotations), 20)
    power = first.speech_channels[:, 0].reshape(len(is_speech), -1).var(axis=1)
    assert power[is_speech].mean() > 30 * power[~is_speech].mean()


def test_each_case_has_the_same_enrolment_and_the_hesitant_one_is_longer(corpora, tmp_path):
    alone, hesitant, _, overlap = scenes = kinds.write_scenes(corpora, "cases", "test", 1, tmp_path)
    assert len({scene.get_enrolment_path(tmp_path, "b").read_bytes() for scene in scenes}) == 1
    alone_s, hesitant_s = (soundfile.info(scene.get_audio_path(tmp_path)).duration for scene in (alone, hesitant))
    assert hesitant_s - alone_s == pytest.approx(2 * 1.2)
    assert [turn.speaker for turn in read_annotations(overlap.get_audio_path(tmp_path))] == ["b", "a"]


def test_an_unknown_kind_is_refused_with_the_known_ones():
    with pytest.raises(InvalidInputError, match="unknown kind of scene 'visit'; expected one of home, "):
        kinds.check_kinds(["visit"], kinds.HEARING_KINDS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "expected_speakers"),
    [("visit-mono", {"a", "b", "c", TELEVISION}), ("telephone", {"a"}), ("television", {TELEVISION})],
)
def test_an_afternoon_has_the_speakers_of_its_kind(corpora, tmp_path, kind, expected_speakers):
    (line,) = parse_json_lines(run_sottovoce("lab", "simulate", "scene", corpora, kind, tmp_path, "--json"))
    assert line["residents"] == ["a"]
    assert {turn.speaker for turn in read_annotations(tmp_path / line["scene"])} == expected_speakers
    assert soundfile.info(line["scene"]).channels == (1 if kind.endswith("mono") else 8)


@pytest.mark.slow
def test_the_gate_is_measured_through_the_commands(corpora):
    scene, pooled = parse_json_lines(run_sottovoce("lab", "evaluate", "gate", corpora, "couple-mono", "--json"))
    assert set(scene["share_dropped"]) == {"a", "b"}
    assert pooled["worst_resident"] == min(scene["resident a"], scene["resident b"]) > 50
    assert pooled["swapped"] < 10


@pytest.mark.slow
def test_speech_detection_is_measured_through_process(tmp_path):
    write_audio(tmp_path / "a.flac", get_demo_slots(MAN[0], DISHES))
    write_index(tmp_path, [{"file": "a.flac", "speech": "1-5 7.5-11.5"}])  # the second span is only noise
    (scores,) = parse_json_lines(run_sottovoce("lab", "evaluate", "conversation", tmp_path, "--json"))
    assert scores["precision"] > 0.6
    assert 0.3 < scores["recall"] <= 0.5


@pytest.mark.slow
def test_enrolment_refuses_two_voices_and_accepts_one(tmp_path):
    rows = []
    for speaker, slots in (("man", MAN), ("woman", WOMAN)):
        for slot, part in zip((*slots, slots[0]), ("enrol", "enrol", "enrol", "test"), strict=True):
            path = write_audio(tmp_path / f"{slot}-{part}.flac", get_demo_slots(slot))
            rows.append({"file": path.name, "speaker": speaker, "sex": "f", "part": part})
    write_index(tmp_path, rows)
    trials, checks = parse_json_lines(run_sottovoce("lab", "evaluate", "verification", tmp_path, "--json"))
    assert trials == {"speakers": 2, "utterances": 2, "open_eer": 0}
    assert checks["refused"] == {"alone": 0, "together, same sex": 100, "added, same sex": 100}
