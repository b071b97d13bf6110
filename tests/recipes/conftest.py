"""The slower suite: it needs the extra `train`, and downloads Whisper, wav2vec2 and Piper from Hugging Face."""

import csv
from itertools import product

import numpy as np
import pytest

from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce_lab.data.rooms import change_speed
from support import DISHES, MAN, WOMAN, create_noise, get_demo_slots, write_audio

SPLITS = "train", "dev", "test"
ACTED_CORPORA = "crema-d", "emodb", "nemo", "ravdess"
READ_CORPORA = "accents", "an4", "commands", "commonvoice", "librispeech", "readers", "speechocean"
DIGIT_CORPORA = "arabic-digits", "fsdd"
# The emotion and part of each speaker's clips. Corpora that are not acted have the same clips without the emotion.
CLIP_LABELS = [("neutral", "enrol")] * 2 + [(label, "test") for label in ("neutral", "anger", "happiness", "sadness")]


def write_index(corpus_directory, rows):
    corpus_directory.mkdir()
    with (corpus_directory / "index.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_speech_clips(directory):
    """Yields an index row for each clip. Each split has two speakers: the demo's man and woman, resampled.

    All are listed as one sex, since calibration draws impostors from the speaker's own sex.
    """
    for speaker, (split, slots) in enumerate(product(SPLITS, (MAN, WOMAN))):
        for index, (emotion, part) in enumerate(CLIP_LABELS):
            start = int((1.3, 2.8)[index % 2] * SAMPLE_RATE)
            excerpt = get_demo_slots(slots[index // 2])[start : start + int(1.6 * SAMPLE_RATE)]
            samples = np.pad(change_speed(excerpt, 0.9 + 0.04 * speaker), SAMPLE_RATE // 10)
            path = write_audio(directory / f"{speaker}-{index}.flac", samples)
            row = {"file": f"../{path.name}", "speaker": speaker, "sex": "f", "split": split, "part": part}
            yield row | {"emotion": emotion, "sentence": 1 + index % 2, "text": "one two", "digits": index}


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    """A directory with every corpus that a recipe reads, built from the demo. The labels are arbitrary."""
    directory = tmp_path_factory.mktemp("corpora")
    rows = list(write_speech_clips(directory))
    for name in (*ACTED_CORPORA, *READ_CORPORA, *DIGIT_CORPORA):
        is_omitted = {"emotion": name not in ACTED_CORPORA, "digits": name not in DIGIT_CORPORA}
        write_index(directory / name, [{key: row[key] for key in row if not is_omitted.get(key)} for row in rows])
    reverberation = 0.1 * create_noise(0.3, dbfs=0) * np.exp(-np.arange(int(0.3 * SAMPLE_RATE)) / 600)
    for name, samples in {"noise": get_demo_slots(DISHES), "rooms": np.append(0.9, reverberation)}.items():
        paths = {split: write_audio(directory / f"{name}-{split}.flac", samples) for split in SPLITS}
        write_index(directory / name, [{"file": f"../{path.name}", "split": split} for split, path in paths.items()])
    return directory
