"""The evaluations that use whisper-base, on excerpts of the demo."""

from itertools import product

import numpy as np
import pytest

from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce_lab.data.rooms import change_speed
from sottovoce_lab.evaluate import feeling
from support import MAN, WOMAN, create_noise, get_demo_slots, parse_json_lines, run_sottovoce, write_audio


def run_evaluation(*arguments):
    (finding,) = parse_json_lines(run_sottovoce("lab", "evaluate", *arguments, "--json"))
    return finding


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Each speaker says their own excerpt, in noise. "Anger" is a faster take. Every corpus links to this one."""
    directory, rows = tmp_path_factory.mktemp("corpora") / "corpus", ["file,speaker,sex,emotion,split"]
    directory.mkdir()
    rng = np.random.default_rng(0)
    for (speaker, slot), index in product(enumerate([*MAN, *WOMAN]), range(4)):
        emotion, speed = (("neutral", 1), ("anger", 1.5))[index // 2]
        samples = change_speed(get_demo_slots(slot)[int(1.2 * SAMPLE_RATE) : 3 * SAMPLE_RATE], speed)
        write_audio(directory / f"{speaker}-{index}.wav", samples + rng.normal(0, 1e-4, len(samples)))
        rows.append(f"{speaker}-{index}.wav,{speaker},f,{emotion},{('train', 'test')[speaker % 2]}")
    (directory / "index.csv").write_text("\n".join(rows))
    for name in feeling.TRAINING_CORPUS_STEPS:
        directory.with_name(name).symlink_to(directory)
    return directory


@pytest.fixture(scope="module")
def noise_directory(corpus, tmp_path_factory):
    """A disguise that keeps nothing."""
    directory, rng = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for path in corpus.glob("*.wav"):
        write_audio(directory / path.name, rng.permutation(create_noise(1)))
    return directory


def test_noise_changes_all_words(corpus, noise_directory):
    assert run_evaluation("words", corpus, noise_directory, "--count", "1")["words_changed"] > 70


def test_listener_hears_other_speakers_emotion_but_none_in_noise(corpus, noise_directory, tmp_path):
    run_evaluation("listener", corpus.parent, tmp_path / "listener.npz")
    recalls = run_evaluation("feeling", corpus, noise_directory, "--listener", tmp_path / "listener.npz")
    assert recalls["original"] > 80 > recalls["disguised"]


def test_retrained_attacker_links_real_voices_better_than_noise(corpus, noise_directory):
    real, noise = (run_evaluation("retrained", corpus, directory) for directory in (corpus, noise_directory))
    assert real["pooled"] < noise["pooled"]
