"""Generates the annotation guide's examples: synthetic speech, modified by rule for each label, then disguised.

The rules are our own caricatures of each emotion. No recording of a person is used.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import parselmouth
import soundfile
from parselmouth.praat import call

from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, RawAudio
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from sottovoce.records import WORDLESS
from sottovoce_lab.data import voices
from sottovoce_lab.data.rooms import compute_rms
from sottovoce_study.annotation.guide import CALM_EXAMPLES

LEVEL_DBFS = -28
SENTENCE = "They are coming round again on Thursday."  # the same for every label, so that only the prosody differs
CALM_SENTENCES = (
    (voices.MALE_VOICE, "I put the letters on the table in the hall."),
    (voices.FEMALE_VOICE, "The bus stops outside the library."),
)


@dataclass(frozen=True)
class ProsodyRule:
    shift_st: float = 0  # of the median pitch
    range_factor: float = 1
    slope_st: float = 0  # from the first word to the last
    tremor_st: float = 0
    duration_factor: float = 1
    tilt_db: float = 0  # for each octave above 500 Hz
    level_db: float = 0


RULES = {
    "neutral": ProsodyRule(),
    "anger": ProsodyRule(shift_st=5, range_factor=1.7, slope_st=-4, duration_factor=0.9, tilt_db=5, level_db=9),
    "boredom": ProsodyRule(shift_st=-2, range_factor=0.4, slope_st=-1, duration_factor=1.25, tilt_db=-1, level_db=-3),
    "disgust": ProsodyRule(shift_st=-1, range_factor=1.6, slope_st=-5, duration_factor=1.35, tilt_db=2),
    "fear": ProsodyRule(
        shift_st=9, range_factor=0.7, slope_st=2, tremor_st=0.8, duration_factor=0.8, tilt_db=1, level_db=2
    ),
    "happiness": ProsodyRule(shift_st=6, range_factor=2.2, slope_st=1, duration_factor=0.95, tilt_db=2, level_db=5),
    "sadness": ProsodyRule(
        shift_st=-1, range_factor=0.6, slope_st=-3, tremor_st=0.3, duration_factor=1.5, tilt_db=-5, level_db=-6
    ),
}


def _apply_rule(samples: FloatArray, rule: ProsodyRule, seed: int) -> RawAudio:
    """Changes pitch and duration by PSOLA, then spectral tilt and level."""
    parselmouth.praat.run(f"random_initializeWithSeedUnsafelyButPredictably: {seed}")
    sound = parselmouth.Sound(samples.astype(np.float64), SAMPLE_RATE)
    pitch = sound.to_pitch(0.01, 60, 400)
    is_voiced = pitch.selected_array["frequency"] > 0
    times_s = pitch.xs()[is_voiced]
    pitch_hz = pitch.selected_array["frequency"][is_voiced]
    contour_st = rule.shift_st + rule.range_factor * 12 * np.log2(pitch_hz / np.median(pitch_hz))
    contour_st += rule.slope_st * (times_s / sound.xmax - 0.5) + rule.tremor_st * np.sin(2 * np.pi * 6 * times_s)
    pitch_tier, duration_tier = (call(f"Create {tier}", "new", 0, sound.xmax) for tier in ("PitchTier", "DurationTier"))
    for time_s, point_hz in zip(times_s, np.median(pitch_hz) * 2 ** (contour_st / 12), strict=True):
        call(pitch_tier, "Add point", time_s, point_hz)
    call(duration_tier, "Add point", 0, rule.duration_factor)
    manipulation = call(sound, "To Manipulation", 0.01, 60, 400)
    call([manipulation, pitch_tier], "Replace pitch tier")
    call([manipulation, duration_tier], "Replace duration tier")
    modified = call(manipulation, "Get resynthesis (overlap-add)").values[0]
    octaves = np.log2(np.fft.rfftfreq(len(modified), 1 / SAMPLE_RATE).clip(500, 4000) / 500)
    tilted = np.fft.irfft(np.fft.rfft(modified) * 10 ** (rule.tilt_db * octaves / 20), len(modified)).astype(np.float32)
    return RawAudio(tilted * np.float32(10 ** ((LEVEL_DBFS + rule.level_db) / 20) / compute_rms(tilted)))


def write_examples(output_directory: Path, bundle: Bundle, seed: int = 0) -> None:
    """Writes a small MP3 file for each of CALM_EXAMPLES and RULES, and its wordless version in a subdirectory."""
    encoder = Encoder(bundle.get_model_path("encoder"))
    disguisers = {
        output_directory: Disguiser("revoice", bundle),
        output_directory / WORDLESS: Disguiser("wordless", bundle),
    }

    def write_example(name: str, samples: FloatArray, rule: ProsodyRule) -> None:
        audio = _apply_rule(samples, rule, seed)
        frames = encoder(audio.samples)
        for directory, disguiser in disguisers.items():
            directory.mkdir(exist_ok=True)
            soundfile.write(directory / f"{name}.mp3", disguiser(audio, frames).pcm, SAMPLE_RATE, compression_level=0.5)

    for name, (voice, text) in zip(CALM_EXAMPLES, CALM_SENTENCES, strict=True):
        write_example(name, voices.synthesise_text(voice, text, seed), ProsodyRule())
    reading = voices.synthesise_text(voices.MALE_VOICE, SENTENCE, seed)
    for label, rule in RULES.items():
        write_example(label, reading, rule)
