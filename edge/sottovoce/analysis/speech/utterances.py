"""Finds the turns in a segment, and beamforms and encodes those that may be stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sottovoce.analysis.speech.activity import (
    SpeechMask,
    VoiceActivityDetector,
    has_confident_speech,
    pool_to_mask_bands,
)
from sottovoce.analysis.speech.beamformer import HOP_SAMPLES, Beamformer, compute_spectra, select_loudest_channel
from sottovoce.analysis.speech.direction import compute_direction_votes, estimate_direction
from sottovoce.analysis.speech.impairment import detect_impairment
from sottovoce.analysis.speech.overlap import OverlapDetector, compute_spatial_features, compute_spectral_features
from sottovoce.analysis.speech.spatial_signature import compute_spatial_covariance, compute_spatial_signature
from sottovoce.analysis.speech.turns import StepFeatures, TurnSpan, are_directions_separable, split_into_turns
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, RawAudio, compute_percentile, to_decibels
from sottovoce.audio.spectrum import ComplexArray, compute_log_mel, get_mel_power, to_log_mel
from sottovoce.capture.segment import Segment
from sottovoce.errors import DropCause
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import FRAME_S, Encoder, SpeakerFrameEncoder
from sottovoce.records import Turn

MIN_SIR_DB = 12  # the signal-to-interference ratio at which the beamformer counts as having removed a source
_MIN_INTERFERENCE_S = 2


@dataclass(frozen=True)
class RawTurn:
    """A turn with access to its raw audio."""

    turn: Turn
    span: TurnSpan
    region: _SpeechRegion

    @property
    def reference_audio(self) -> RawAudio:
        """The active frames at the first microphone, for embeddings: a beamformer filters each turn differently."""
        return RawAudio(self.region.channels[0, _to_sample_slice(self.span.active)])

    @cached_property
    def _spatial_covariance(self) -> ComplexArray:
        channels = self.region.channels[:, _to_sample_slice(self.span.active)]
        return compute_spatial_covariance(channels, self.region.segment.positions_mm)

    @property
    def spatial_signature(self) -> FloatArray | None:
        """None without an array of known geometry."""
        return None if self.region.votes is None else compute_spatial_signature(self._spatial_covariance)

    @property
    def overlap_features(self) -> dict[str, float]:
        """Evidence of overlapped speech, by name. Empty unless the turn was found with `split_speakers`."""
        probabilities, votes, frames = self.region.overlap_probabilities, self.region.votes, self.span.active
        if probabilities is None:
            return {}
        features = compute_spectral_features(probabilities[frames])
        if votes is not None:
            features |= compute_spatial_features(self._spatial_covariance, votes[frames].sum(axis=0))
        return features

    @cached_property
    def voice(self) -> RawAudio:
        """The padded turn, beamformed on first access."""
        return self.region.beamform_span(self.span)

    def cancel_interference(self) -> RawAudio | None:
        """Returns the padded turn with a source from another direction removed, or None if that cannot be shown.

        The evidence is the beamformer's output in this turn against that while the other source speaks alone.
        """
        return self.region.cancel_interference(self.span)

    def merge_through(self, last: RawTurn) -> RawTurn:
        """Returns one turn from the start of this one to the end of `last`, a later turn of the same region."""
        if last is self:
            return self
        span = TurnSpan(
            slice(self.span.speech.start, last.span.speech.stop),
            slice(self.span.active.start, last.span.active.stop),
            slice(self.span.padded.start, last.span.padded.stop),
            self.span.direction_deg,
        )
        return self.region.create_turn(span)


@dataclass(frozen=True, eq=False)
class _SpeechRegion:
    """The speech between two pauses, with the signals of its whole segment."""

    segment: Segment
    channels: FloatArray
    spectra: ComplexArray | None  # None for one channel
    votes: FloatArray | None  # (frames, azimuths); None without an array of known geometry
    activity: SpeechMask
    overlap_probabilities: FloatArray | None  # (frames,)
    spans: list[TurnSpan]
    impairment: DropCause | None
    noise_dbfs: float

    def create_turn(self, span: TurnSpan) -> RawTurn:
        start_s, speech_start_s, speech_end_s = (
            self.segment.start_s + frame * FRAME_S for frame in (span.padded.start, span.speech.start, span.speech.stop)
        )
        length_s = (span.padded.stop - span.padded.start) * HOP_SAMPLES / SAMPLE_RATE
        speech_span_s = speech_start_s, speech_end_s
        turn = Turn(self.segment.stream, start_s, length_s, span.direction_deg, speech_span_s, self.noise_dbfs)
        return RawTurn(turn, span, self)

    def beamform_span(self, span: TurnSpan) -> RawAudio:
        if self.spectra is None:
            return RawAudio(self.channels[0, _to_sample_slice(span.padded)])
        beamformer = Beamformer(self.spectra, self.activity, span.active, self._find_interference(span))
        return RawAudio(beamformer.apply(self.spectra, span.padded))

    def cancel_interference(self, span: TurnSpan) -> RawAudio | None:
        is_interference = self._find_interference(span)
        if self.spectra is None or is_interference.sum() * FRAME_S < _MIN_INTERFERENCE_S:
            return None
        beamformer = Beamformer(self.spectra, self.activity, span.active, is_interference, self.segment.duration_s)
        samples = beamformer.apply(self.spectra, slice(0, len(is_interference)))
        powers = np.square(samples).reshape(-1, HOP_SAMPLES).mean(axis=1)
        sir_db = to_decibels(powers[span.active].mean()) - to_decibels(powers[is_interference].mean())
        return RawAudio(samples[_to_sample_slice(span.padded)]) if sir_db >= MIN_SIR_DB else None

    def _find_interference(self, span: TurnSpan) -> NDArray[np.bool_]:
        """Returns, for each frame, whether it holds speech from another direction than that of `span`."""
        is_interference = np.zeros(len(self.activity.speech), bool)
        for other in self.spans:
            is_interference[other.active] = are_directions_separable(span.direction_deg, other.direction_deg)
        is_interference[span.active] = False  # a merged turn is one speaker, even where its directions disagree
        return is_interference


@dataclass(frozen=True)
class RawUtterance:
    voice: RawAudio
    frames: FloatArray  # the encoder's output
    speech: FloatArray  # the probability of speech in each of `frames`
    turn: Turn


class UtteranceExtractor:
    """A pause longer than `max_gap_s` ends an utterance."""

    def __init__(self, bundle: Bundle, encoder: Encoder, max_gap_s: float) -> None:
        self._detector = VoiceActivityDetector(encoder, *map(bundle.get_model_path, ("spotter", "speech")))
        self._bundle, self._encoder, self._max_gap_s = bundle, encoder, max_gap_s

    @cached_property
    def _speaker_encoder(self) -> SpeakerFrameEncoder:
        return SpeakerFrameEncoder(self._bundle.get_model_path("talker"))

    @cached_property
    def _overlap_detector(self) -> OverlapDetector:
        return OverlapDetector(self._bundle.get_model_path("overlap"))

    def __call__(self, segment: Segment) -> Iterator[RawUtterance]:
        """Returns the utterances of `segment`, split at pauses only."""
        raw_turns = self.find_turns(segment, split_speakers=False)
        return filter(None, [self.confirm_speech(raw_turn.voice, raw_turn.turn) for raw_turn in raw_turns])

    def find_turns(self, segment: Segment, *, split_speakers: bool) -> Iterator[RawTurn]:
        """Yields the speech of `segment`, split at pauses and, with `split_speakers`, at speaker changes."""
        channels = segment.get_samples()
        mels = compute_log_mel(loudest_channel := select_loudest_channel(channels))
        activity = self._detector.detect_from_mels(mels)
        if not (regions_s := activity.find_spans(self._max_gap_s, is_open=segment.is_open)):
            return
        spectra, votes = compute_spectra(channels) if len(channels) > 1 else None, None
        if spectra is not None and len(segment.positions_mm) > 2:
            votes = compute_direction_votes(spectra, activity, segment.positions_mm)
        impairment = detect_impairment(loudest_channel, mels, activity)
        noise_dbfs = _estimate_noise_dbfs(loudest_channel)
        overlap = self._overlap_detector(mels) if split_speakers else None
        for frames in (slice(round(start_s / FRAME_S), round(end_s / FRAME_S)) for start_s, end_s in regions_s):
            spans = [TurnSpan(frames, frames, frames, estimate_direction(votes, frames))]
            if split_speakers:
                features = self._compute_step_features(mels, activity, votes, frames)
                spans = split_into_turns(features, frames, is_followed=activity.has_speech_after(frames.stop))
            region = _SpeechRegion(segment, channels, spectra, votes, activity, overlap, spans, impairment, noise_dbfs)
            yield from map(region.create_turn, spans)

    def confirm_speech(self, voice: RawAudio, turn: Turn) -> RawUtterance | None:
        """Runs the encoder, which is too costly for every turn. Returns None if the verifier then finds no speech."""
        frames = self._encoder.encode_mels(mels := to_log_mel(get_mel_power(voice)))
        probabilities = self._detector.compute_speech_probabilities(frames, mels)
        return RawUtterance(voice, frames, probabilities, turn) if has_confident_speech(probabilities) else None

    def detect_speech(self, channels: FloatArray) -> SpeechMask:
        """Returns the voice activity of the loudest row of (channels, samples)."""
        return self._detector(select_loudest_channel(channels))

    def beamform_segment(self, segment: Segment) -> RawAudio:
        """Returns all of `segment` as one channel, steered at whatever speech it holds."""
        channels = segment.get_samples()
        if len(channels) == 1:
            return RawAudio(channels[0])
        spectra, activity = compute_spectra(channels), self.detect_speech(channels)
        frames = slice(0, len(activity.speech))
        return RawAudio(Beamformer(spectra, activity, frames).apply(spectra, frames)[: channels.shape[1]])

    def _compute_step_features(
        self, mels: FloatArray, activity: SpeechMask, votes: FloatArray | None, region: slice
    ) -> StepFeatures:
        frames = slice(region.start, region.stop - (region.stop - region.start) % 2)
        region_mels = mels[2 * frames.start : 2 * frames.stop]
        speech_power = (pool_to_mask_bands(10 ** (4 * region_mels)) * activity.mask[frames]).sum(axis=1)
        return StepFeatures(
            _pool_to_steps(activity.speech[frames]),
            to_decibels(_pool_to_steps(speech_power)),
            self._speaker_encoder.encode_mels(region_mels),
            None if votes is None else _pool_to_steps(votes[frames]),
        )


def _pool_to_steps(rows: FloatArray) -> FloatArray:
    return np.asarray((rows[::2] + rows[1::2]) / 2)


def _to_sample_slice(frames: slice) -> slice:
    return slice(frames.start * HOP_SAMPLES, frames.stop * HOP_SAMPLES)


def _estimate_noise_dbfs(samples: FloatArray) -> float:
    """Returns the 10th percentile of the frame levels, rounded to a whole decibel."""
    powers = np.square(samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES]).reshape(-1, HOP_SAMPLES).mean(axis=1)
    return float(round(float(to_decibels(compute_percentile(powers, 10)))))
