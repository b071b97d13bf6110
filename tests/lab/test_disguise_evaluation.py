"""The commands that measure the disguise. tests/recipes/test_yardsticks.py has those that need whisper-base."""

import numpy as np
import pytest

from sottovoce.errors import ConflictError, InvalidInputError
from sottovoce.inference.bundle import Bundle
from sottovoce_lab.data import disguised_corpus
from sottovoce_lab.data.corpus import Clip, load_corpus
from sottovoce_lab.evaluate import feeling
from sottovoce_lab.evaluate.content import measure_changed_words
from sottovoce_lab.evaluate.privacy import measure_retrained_attack
from support import MAN, create_settings, get_demo_slots, parse_json_lines, run_sottovoce, write_audio


@pytest.mark.slow
def test_corpus_is_disguised_exactly_as_by_enrol_and_disguise(tmp_path, create_options):
    options = create_options()
    enrolment_path = write_audio(tmp_path / "enrol.wav", get_demo_slots(*MAN))
    clip_path = write_audio(tmp_path / "clip.wav", get_demo_slots(MAN[1]) + 0.01)
    (tmp_path / "index.csv").write_text("file,speaker,part,split\nclip.wav,1,test,test\nenrol.wav,1,enrol,test\n")
    run_sottovoce("enrol", "Alf", enrolment_path, "--consent", "clips", *options)
    run_sottovoce("disguise", clip_path, "--resident", "Alf", "--out", tmp_path / "expected", *options)
    run_sottovoce("lab", "evaluate", "disguise", tmp_path, tmp_path / "actual", "--resident", "--step", "2", *options)
    assert [path.name for path in (tmp_path / "actual").iterdir()] == ["clip.flac"]
    assert (tmp_path / "actual/clip.flac").read_bytes() == (tmp_path / "expected/clip.flac").read_bytes()


def test_disguised_clips_cannot_overwrite_the_corpus(tmp_path):
    clips = [Clip(tmp_path / "clip.flac", "made-up", "1")]
    with pytest.raises(ConflictError, match="holds the corpus's own files"):
        disguised_corpus.write_disguised_clips(clips, tmp_path, create_settings(tmp_path / "data"), Bundle())


@pytest.fixture
def tone_corpus(tmp_path):
    """Three speakers, each of whom is a tone burst at their own frequency. `swapped` gives each the next one's."""
    (tmp_path / "corpus").mkdir()
    (tmp_path / "swapped").mkdir()
    rng, rows = np.random.default_rng(0), ["file,speaker,sex,split"]
    for speaker, index in np.ndindex(3, 6):
        for directory, offset in (("corpus", 0), ("swapped", 1)):
            tone = np.sin(np.arange(2000) * 0.5 * (1 + (speaker + offset) % 3)) * np.hanning(2000)
            samples = 0.5 * np.pad(tone, 3000) + rng.normal(0, 0.001, 8000)
            write_audio(tmp_path / directory / f"{speaker}-{index}.wav", samples)
        rows.append(f"{speaker}-{index}.wav,{speaker},f,test")
    (tmp_path / "corpus/index.csv").write_text("\n".join(rows))
    return tmp_path / "corpus"


def test_linkability_command_scores_the_files_of_a_directory(tone_corpus, onnx_verifier):
    arguments = tone_corpus, tone_corpus.with_name("swapped"), "--verifier", onnx_verifier, "--json"
    (error_rates,) = parse_json_lines(run_sottovoce("lab", "evaluate", "linkability", *arguments))
    assert error_rates["undisguised"] == error_rates["informed"] == 0
    assert error_rates["ignorant"] >= 50


def test_missing_clips_are_an_error(tone_corpus):
    directory = tone_corpus.with_name("swapped")
    (directory / "1-2.wav").unlink()
    with pytest.raises(InvalidInputError, match=r"only 17 of 18 clips.* 1-2"):
        disguised_corpus.read_disguised_clips(load_corpus(tone_corpus), directory)


def test_retrained_attacker_learns_only_from_its_training_speakers():
    rng = np.random.default_rng(0)
    clips = [Clip(None, "made-up", str(index // 20), "f") for index in range(400)]

    def create_rows(speaker_columns):
        rows = rng.normal(size=(400, 60))
        rows[:, speaker_columns] += np.repeat(rng.normal(0, 2, (20, 60)), 20, axis=0)[:, speaker_columns]
        return rows

    rows = create_rows(slice(0, 5))
    matched, mismatched = (
        measure_retrained_attack(clips, create_rows(columns), clips, rows)["single"]
        for columns in (slice(0, 5), slice(10, 60))
    )
    assert matched < 20 < 30 < mismatched


def test_only_the_adapted_listener_hears_emotions_that_the_disguise_permutes(tmp_path):
    rng, emotion_indices = np.random.default_rng(0), np.arange(240) % 6
    clips = [Clip(None, "made-up", str(i // 60), emotion=feeling.EMOTIONS[i % 6]) for i in range(240)]
    training_rows, rows = np.eye(6)[emotion_indices] + rng.normal(0, 0.05, (2, 240, 6))
    feeling.write_listener(tmp_path / "listener", feeling.fit_listener(clips, training_rows))
    listener = feeling.read_listener(tmp_path / "listener")
    sadness_as_neutral = rows[:, [0, 1, 2, 3, 5, 4]] + [9, 0, 0, 0, 0, 0]  # the offset is a new voice
    assert feeling.measure_feeling(clips, rows, sadness_as_neutral, listener) == {
        **dict.fromkeys(["original", "adapted", "adapted_sadness", "anger", "disgust", "fear", "happiness"], 100),
        **{"disguised": 66.7, "sadness": 0, "neutral": 0},
    }


@pytest.mark.parametrize("content", [b"", b"file,speaker\n", b"PK\x03\x04"])
def test_other_file_is_refused_as_a_listener(tmp_path, content):
    (tmp_path / "listener").write_bytes(content)
    with pytest.raises(InvalidInputError, match="not a file that `lab evaluate listener` wrote"):
        feeling.read_listener(tmp_path / "listener")


def test_changed_words_are_limited_to_each_reference():
    references = [["a", "b", "c", "d"], ["e"], []]
    assert measure_changed_words(references, [["a", "x", "c", "d"], ["y"] * 50, ["z"]]) == 40
    assert measure_changed_words(references, references) == 0
