"""The methods `revoice` and `wordless`: both resynthesise an utterance in one synthetic voice."""

import hashlib
from collections.abc import Mapping

import numpy as np

from sottovoce.analysis.disguise import perturbation
from sottovoce.analysis.disguise.expression import ExpressionEstimator, TraitOffsets
from sottovoce.analysis.disguise.rendering import render_voice
from sottovoce.analysis.disguise.source import transfer_source
from sottovoce.analysis.disguise.target import compute_speech_weights, predict_target_frames
from sottovoce.analysis.disguise.wordless import synthesise_vowel
from sottovoce.analysis.pitch import PitchTrack
from sottovoce.audio.samples import FloatArray, RawAudio
from sottovoce.audio.spectrum import get_mel_power
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Network

# Quiet speech is articulated less: the factor on the envelope's variation at these level offsets.
ARTICULATION_LEVELS_DB, ARTICULATION_FACTORS = (-5, 0, 2.5), (0.5, 0.9, 1.1)
# A listener sets their own volume, and so hears a quiet voice mainly by how close it lies to the room's noise. This
# gain on the synthetic noise floor, by level offset, gives that cue without the real noise. It is 0 near the usual
# level, where an offset is mostly the estimator's bias for the speaker, and would identify them.
NOISE_FLOOR_LEVELS_DB, NOISE_FLOOR_GAINS_DB = (-4.5, -1.8), (18, 0)


class Revoicer:
    def __init__(self, bundle: Bundle, *, is_wordless: bool) -> None:
        self._network = Network(bundle.get_model_source("revoice"))
        self._expression = ExpressionEstimator(bundle)
        self._target_deviations_db = np.array(bundle.get_settings("revoice")["spreads_db"], np.float32)
        self.is_wordless = is_wordless

    def __call__(
        self, audio: RawAudio, frames: FloatArray, pitch: PitchTrack, usual_voice: Mapping[str, float]
    ) -> FloatArray:
        """Returns the disguised samples, rounded up to whole frames. The parameters are those of `Disguiser`."""
        # Seeded by the input: disguising it again gives the same clip, so the perturbation cannot be averaged out.
        rng = np.random.default_rng(list(hashlib.sha256(np.ascontiguousarray(audio.samples).data).digest()))
        noise = perturbation.WORDLESS_PERTURBATION if self.is_wordless else perturbation.REVOICE_PERTURBATION
        estimated_offsets = self._expression(audio, frames, pitch, usual_voice)
        offsets = TraitOffsets.from_vector(rng.normal(estimated_offsets, noise.trait_sigmas))
        target = predict_target_frames(self._network, frames)
        level_db = target.sonorant_level_db if self.is_wordless else target.level_db
        source = noise.add_drift(transfer_source(target, level_db, get_mel_power(audio), pitch, offsets), rng)
        if self.is_wordless:
            return synthesise_vowel(source, offsets.timbre_db, rng)

        articulation = np.interp(offsets.level_db, ARTICULATION_LEVELS_DB, ARTICULATION_FACTORS)
        envelopes_db = perturbation.perturb_envelopes(
            target.envelopes_db, compute_speech_weights(level_db), articulation * self._target_deviations_db, rng
        )
        envelopes_db += offsets.timbre_db + target.voicing[:, None] * perturbation.sample_ripple_db(rng)
        level_offset_db = estimated_offsets[-1] if target.is_vowel.any() else 0  # meaningless without speech
        noise_floor_gain_db = float(np.interp(level_offset_db, NOISE_FLOOR_LEVELS_DB, NOISE_FLOOR_GAINS_DB))
        return render_voice(envelopes_db, source, rng, noise_floor_gain_db)
