"""Transfers the speaker's voice source to the target voice: the contours of pitch, periodicity and level.

Each contour is normalised within the utterance, so the speaker's means do not pass. Detail is passed only in frames
where the voice stands well above noise and reverberation, which would otherwise be heard as a rough or breathy voice.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sottovoce.analysis.disguise import prosody
from sottovoce.analysis.disguise.expression import TraitOffsets
from sottovoce.analysis.disguise.target import TargetFrames, compute_speech_weights
from sottovoce.analysis.pitch import PitchTrack
from sottovoce.audio.samples import FloatArray, compute_percentile, to_decibels

PITCH_HZ = 165
MODAL_APERIODICITY_DB = -17  # the noise-to-harmonics ratio given to the utterance's median voiced frame
MAX_PITCH_DETAIL_ST = 1.5
# Confidence in a frame's detail fades in over this range of its power above the noise and reverberation.
CONFIDENCE_RAMP_DB = 5, 11
REVERBERATION_DELAY_FRAMES, REVERBERATION_DB = 5, -12
# The level difference between speaker and target voice, and the gain that it gives. Ordinary stress is compressed.
# Larger drops pass in full, since the network speaks even a faint voice at full level.
STRESS_KNOTS_DB, STRESS_GAIN_DB = (-68, -8, 10), (-65.6, -5.6, 7)
STRESS_SIGMA_FRAMES = 7  # finer level detail identifies the speaker, and carries no measurable emotion
# A syllable that is this far under the loudest nearby vowels is from a background talker, and is muted.
BACKGROUND_RAMP_DB, BACKGROUND_ATTENUATION_DB = (-24, -18), 40
SYLLABLE_RADIUS_FRAMES, CONTEXT_RADIUS_FRAMES = 20, 250
# A pause is attenuated by PAUSE_ATTENUATION_DB, which fades out over this range of the target voice's level.
PAUSE_RAMP_DB, PAUSE_ATTENUATION_DB = (-47, -34), 25
MAX_GAIN_DB = 12  # so that a clip with no speech stays silent


@dataclass(frozen=True)
class VoiceSource:
    """The vocoder's excitation: four scalars for each 10 ms frame, and no spectrum."""

    pitch_hz: FloatArray
    voicing: FloatArray  # from 0 to 1
    breath_db: FloatArray
    level_db: FloatArray  # relative to the nominal speech level


def compute_intonation(
    pitch: PitchTrack, is_vowel: NDArray[np.bool_], offset_st: float, log_range: float
) -> tuple[FloatArray, float]:
    """Returns the smoothed pitch in Hz for each 10 ms frame of `is_vowel`, and a voicing factor (0 for a whisper)."""
    voiced_indices = np.flatnonzero(pitch.voiced & is_vowel[::2])
    if len(voiced_indices) < 3:
        return np.full(len(is_vowel), PITCH_HZ, np.float32), 0
    contour_st = prosody.normalise_pitch_contour(
        2 * voiced_indices, pitch.hz[voiced_indices], len(is_vowel), np.exp(log_range)
    )
    voicing_factor = float(np.interp(2 * len(voiced_indices) / is_vowel.sum(), [0.08, 0.25], [0, 1]))
    return (PITCH_HZ * 2 ** ((contour_st + offset_st) / 12)).astype(np.float32), voicing_factor


def transfer_source(
    target: TargetFrames, level_db: FloatArray, mel_power: FloatArray, pitch: PitchTrack, offsets: TraitOffsets
) -> VoiceSource:
    """Returns the target voice's source with the speaker's contours and `offsets` applied.

    `level_db` is the level contour of `target` to start from. `mel_power` and `pitch` are the speaker's.
    """
    power = mel_power[:, 2:70].sum(axis=1)  # the same band as `target.sonorant_level_db`
    gain_db = _compute_gain_db(to_decibels(power), target)
    is_vowel = target.is_vowel & (gain_db > -BACKGROUND_ATTENUATION_DB / 2)
    pitch_hz, voicing_factor = compute_intonation(pitch, is_vowel, offsets.pitch_st, offsets.log_range)
    voicing = target.voicing * voicing_factor
    if voicing_factor:
        confidence = _compute_confidence(power)
        voiced_indices = np.flatnonzero(pitch.voiced & is_vowel[::2])
        pitch_hz *= 2 ** (confidence * _compute_pitch_detail_st(pitch, voiced_indices) / 12)
        aperiodicity_db = MODAL_APERIODICITY_DB + confidence * _compute_relative_aperiodicity_db(pitch, voiced_indices)
        voicing /= 1 + 10 ** ((aperiodicity_db + offsets.breath_db / 2) / 10)

    output_db = level_db + gain_db - np.interp(target.level_db, PAUSE_RAMP_DB, [PAUSE_ATTENUATION_DB, 0])
    weights = compute_speech_weights(level_db + np.minimum(gain_db, 0))
    output_db += min(MAX_GAIN_DB, -10 * np.log10(np.average(10 ** (output_db / 10), weights=weights)))
    return VoiceSource(pitch_hz, voicing, target.breath_db + offsets.breath_db, output_db + offsets.level_db)


def _upsample(values: FloatArray, pitch_frame_indices: NDArray[np.intp], frame_count: int) -> FloatArray:
    """Interpolates `values` at some of the pitch track's 20 ms frames to every 10 ms frame."""
    return np.interp(np.arange(frame_count), 2 * pitch_frame_indices, values).astype(np.float32)


def _compute_confidence(power: FloatArray) -> FloatArray:
    """Returns a weight from 0 to 1 for each frame, by its power over the noise floor and the reverberation."""
    delayed = np.pad(power, (REVERBERATION_DELAY_FRAMES, 0))[: len(power)]
    interference = compute_percentile(power, 5) + delayed * 10 ** (REVERBERATION_DB / 10)
    margin_db = to_decibels(power) - to_decibels(interference)
    return np.asarray(np.interp(margin_db, CONFIDENCE_RAMP_DB, [0, 1]), np.float32)


def _compute_pitch_detail_st(pitch: PitchTrack, voiced_indices: NDArray[np.intp]) -> FloatArray:
    """Returns what smoothing removes from the pitch contour, such as tremor and the glides at onsets."""
    pitch_hz = pitch.hz[voiced_indices]
    frame_count = 2 * len(pitch.hz)
    corrected_st = prosody.to_relative_semitones(pitch_hz)
    measured_st = 12 * np.log2(pitch_hz / compute_percentile(pitch_hz, 50))
    is_tracking_error = np.abs(measured_st - corrected_st) > 2
    contour_st = _upsample(np.where(is_tracking_error, corrected_st, measured_st), voiced_indices, frame_count)
    detail_st = prosody.smooth_gaussian(contour_st, 0.7) - prosody.smooth_gaussian(
        contour_st, prosody.PITCH_SIGMA_FRAMES
    )
    return detail_st.clip(-MAX_PITCH_DETAIL_ST, MAX_PITCH_DETAIL_ST)


def _compute_relative_aperiodicity_db(pitch: PitchTrack, voiced_indices: NDArray[np.intp]) -> FloatArray:
    aperiodicity_db = to_decibels(1.001 - pitch.periodicity[voiced_indices])
    return _upsample(aperiodicity_db - compute_percentile(aperiodicity_db, 50), voiced_indices, 2 * len(pitch.hz))


def _compute_gain_db(input_db: FloatArray, target: TargetFrames) -> FloatArray:
    """Returns the gain that gives the target voice the speaker's stress, and mutes background talkers.

    The level difference is weighted towards vowels, so that noise and reverberation between them do not count.
    """
    weights = 10 ** (target.sonorant_level_db / 20)
    excess_db = input_db - target.sonorant_level_db
    excess_db -= np.average(excess_db, weights=weights * 10 ** (input_db / 20))
    stress_db = prosody.smooth_gaussian(excess_db * weights, STRESS_SIGMA_FRAMES)
    stress_db /= prosody.smooth_gaussian(weights, STRESS_SIGMA_FRAMES)
    gain_db = np.interp(stress_db, STRESS_KNOTS_DB, STRESS_GAIN_DB)
    gain_db = np.minimum(gain_db, gain_db * compute_speech_weights(target.level_db))  # a pause is never amplified
    if target.is_vowel.any():
        # Limited to the 90th percentile, so that a bang during a vowel does not mute the speech around it.
        vowel_db = np.where(target.is_vowel, input_db, input_db.min())
        vowel_db = np.minimum(vowel_db, compute_percentile(input_db[target.is_vowel], 90))
        syllable_db = prosody.filter_maximum(input_db, SYLLABLE_RADIUS_FRAMES)
        prominence_db = syllable_db - prosody.filter_maximum(vowel_db, CONTEXT_RADIUS_FRAMES)
        gain_db -= np.interp(prominence_db, BACKGROUND_RAMP_DB, [BACKGROUND_ATTENUATION_DB, 0])
    return np.asarray(gain_db, np.float32)
