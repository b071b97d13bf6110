"""Unusual phonation and processed channels for evaluation.

Each is made by another method than its counterpart in `data.augmentation`, so that a model which has learned only the
artefacts of its training data fails.
"""

from dataclasses import dataclass

import av
import av.filter
import numpy as np
from scipy.linalg import solve_toeplitz
from scipy.signal import butter, lfilter, sosfilt

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.audio.spectrum import get_hann_window
from sottovoce_lab.data.augmentation import Augmentation, match_level
from sottovoce_lab.data.rooms import compute_rms

_LPC_ORDER, _LPC_FRAME_LENGTH = 18, 400
_CHANNEL_INPUT_RMS = 0.03  # FFmpeg's filters have absolute thresholds


def synthesise_lpc_whisper(samples: FloatArray, random: np.random.Generator) -> FloatArray:
    emphasised, window = lfilter([1, -0.97], 1, samples), get_hann_window(_LPC_FRAME_LENGTH)
    whispered = np.zeros(len(samples))
    for start in range(0, len(samples) - _LPC_FRAME_LENGTH, _LPC_FRAME_LENGTH // 2):
        frame = emphasised[start:][:_LPC_FRAME_LENGTH] * window
        lags = np.correlate(np.pad(frame, (0, _LPC_ORDER)), frame)
        lags[0] = 1.0001 * lags[0] + 1e-12
        predictor = solve_toeplitz(lags[:-1], lags[1:])
        excitation = random.normal(0, np.sqrt(max(lags[0] - predictor @ lags[1:], 0)), _LPC_FRAME_LENGTH)
        whispered[start:][:_LPC_FRAME_LENGTH] += lfilter([1], [1, *-predictor], excitation) * np.sqrt(window)
    return match_level(sosfilt(butter(2, 350, "highpass", fs=SAMPLE_RATE, output="sos"), whispered), samples)


def _replace_pitch(samples: FloatArray, formula: str, random: np.random.Generator) -> FloatArray:
    """Resynthesises by Praat's PSOLA, with its `formula` applied to the pitch tier."""
    import parselmouth  # it has no wheel for ARM

    parselmouth.praat.run(f"random_initializeWithSeedUnsafelyButPredictably: {random.integers(1 << 30)}")
    call = parselmouth.praat.call
    manipulation = call(parselmouth.Sound(samples.astype(float), SAMPLE_RATE), "To Manipulation", 0.01, 60, 500)
    call(pitch_tier := call(manipulation, "Extract pitch tier"), "Formula", formula)
    call([pitch_tier, manipulation], "Replace pitch tier")
    return match_level(call(manipulation, "Get resynthesis (overlap-add)").values[0], samples)


def _synthesise_creak(samples: FloatArray, random: np.random.Generator) -> FloatArray:
    return _replace_pitch(samples, "60 * exp(randomGauss(0, 0.15))", random)


def _synthesise_hoarseness(samples: FloatArray, random: np.random.Generator) -> FloatArray:
    jittered = _replace_pitch(samples, "self * exp(randomGauss(0, 0.06))", random)
    return np.asarray(jittered + 0.5 * synthesise_lpc_whisper(samples, random))


def _run_ffmpeg_filters(samples: FloatArray, *filters: tuple[str, str]) -> FloatArray:
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=SAMPLE_RATE, format="flt", layout="mono")
    nodes = [graph.add(name, options) for name, options in (*filters, ("aformat", "sample_fmts=flt"))]
    graph.link_nodes(source, *nodes, graph.add("abuffersink")).configure()
    scaled = np.asarray(samples * (_CHANNEL_INPUT_RMS / compute_rms(samples)), np.float32)
    frame = av.AudioFrame.from_ndarray(scaled[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    graph.push(frame)
    graph.push(None)
    blocks = []
    try:
        while True:
            blocks.append(graph.pull().to_ndarray()[0])
    except av.EOFError:
        return np.concatenate(blocks)


def _apply_compander(samples: FloatArray, _random: np.random.Generator) -> FloatArray:
    options = "attacks=0.01:decays=0.2:points=-80/-50|-50/-22|0/-18:delay=0.01"
    return _run_ffmpeg_filters(samples, ("compand", options))


def _apply_denoiser(samples: FloatArray, _random: np.random.Generator) -> FloatArray:
    return _run_ffmpeg_filters(samples, ("afftdn", "nr=30:nf=-38"), ("agate", "threshold=0.008:ratio=4"))


def _clip_peaks(samples: FloatArray, _random: np.random.Generator) -> FloatArray:
    limit = np.quantile(np.abs(samples), 0.97)
    return np.asarray(samples.clip(-limit, limit), np.float32)


def _keep_unchanged(samples: FloatArray, _random: np.random.Generator) -> FloatArray:
    return samples


@dataclass(frozen=True)
class Condition:
    phonation: Augmentation = _keep_unchanged  # applied before the room
    channel: Augmentation = _keep_unchanged  # applied after it


CONDITIONS = {
    "unchanged": Condition(),
    "whisper": Condition(phonation=synthesise_lpc_whisper),
    "creak": Condition(phonation=_synthesise_creak),
    "hoarseness": Condition(phonation=_synthesise_hoarseness),
    "automatic gain": Condition(channel=_apply_compander),
    "noise suppression": Condition(channel=_apply_denoiser),
    "clipping": Condition(channel=_clip_peaks),
}
