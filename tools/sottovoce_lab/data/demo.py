"""Makes the built-in demo: two synthetic voices take turns, and some dishes are put away."""

from pathlib import Path

import numpy as np
import soundfile

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.data import voices
from sottovoce_lab.data.rooms import compute_rms

SLOT_S = 6
LINES = (
    (voices.MALE_VOICE, "Good morning, I have put the kettle on, and there is toast on the table."),
    (voices.FEMALE_VOICE, "How lovely, I slept so well that I never even heard the milkman."),
    None,
    (voices.MALE_VOICE, "The roses by the gate have come out at last, after all that rain."),
    (voices.FEMALE_VOICE, "Then let us take our tea outside and sit beside them in the sun."),
    (voices.MALE_VOICE, "I will fetch the blue cushions from the shed and find your reading glasses."),
    (voices.FEMALE_VOICE, "Thank you, and do bring the newspaper with you when you come back."),
)


def _synthesise_clatter(random: np.random.Generator) -> FloatArray:
    time_s = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    resonances = np.sin(2 * np.pi * random.uniform(900, 6000, (5, 8, 1)) * time_s).sum(axis=1)
    return np.ravel((resonances + 3 * random.normal(size=resonances.shape)) * np.exp(-25 * time_s))


def write(path: Path, seed: int = 0) -> None:
    """Each sound starts one second into its slot. The bundle check and the tests rely on who speaks in which."""
    random = np.random.default_rng(seed)
    scene = random.normal(0, 10 ** (-60 / 20), (len(LINES) * SLOT_S + 1) * SAMPLE_RATE)
    for slot, line in enumerate(LINES):
        sound = voices.synthesise_text(*line, seed) if line else _synthesise_clatter(random)
        start = (slot * SLOT_S + 1) * SAMPLE_RATE
        scene[start : start + len(sound)] += sound * 10 ** (-28 / 20) / compute_rms(sound)
    soundfile.write(path, scene, SAMPLE_RATE, subtype="PCM_16", compression_level=1.0)


def write_counting(directory: Path, seed: int = 0) -> None:
    """For the tests: each of the two voices counts from 0 to 9, a second to a digit."""
    for name, voice in (("man", voices.MALE_VOICE), ("woman", voices.FEMALE_VOICE)):
        digits = [
            np.pad(voices.synthesise_text(voice, f"{digit}.", seed)[SAMPLE_RATE // 5 :], (0, SAMPLE_RATE))[:SAMPLE_RATE]
            for digit in range(10)
        ]
        soundfile.write(
            directory / f"counting-{name}.flac", 0.3 * np.concatenate(digits), SAMPLE_RATE, compression_level=1.0
        )
