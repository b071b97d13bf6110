"""Runs the device's front end on simulated conversations, and labels its windows for the gate's recipe."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.progress import track

from sottovoce.analysis.speech.spatial_signature import compute_spatial_covariance, compute_spatial_signature
from sottovoce.analysis.speech.utterances import UtteranceExtractor
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture.segmenter import Segmenter
from sottovoce.capture.sources import Block
from sottovoce.config import SegmentSettings
from sottovoce.enrolment.voiceprint import Enrolment
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import FRAME_S, Encoder
from sottovoce.pipeline.sampling import MAX_SAMPLE_S
from sottovoce.records import VoiceSample
from sottovoce.speakers.models import SpeakerModel, read_joint_model
from sottovoce.speakers.parameters import Array
from sottovoce.speakers.windows import Window
from sottovoce.voiceprints import Resident
from sottovoce_lab.data.array_rooms import POSITIONS_MM
from sottovoce_lab.data.conversations import TELEVISION, Conversation, ConversationSimulator
from sottovoce_lab.train.scale import scale_count

CONVERSATION_COUNTS = {1: 108, len(POSITIONS_MM): 54}  # by microphone count
SIMULATED_ROOM_COUNT = 10
_ANNOTATION_STEP_S = 0.01


@dataclass(frozen=True)
class LabelledConversation:
    windows: list[Window]
    speaker_shares: Array  # (windows, speakers): the fraction of each window in which each speaker is active
    overlap_shares: Array  # (windows,)
    enrolments: list[tuple[int, Resident]]  # each with the index of its speaker


def _rasterise(conversation: Conversation) -> Array:
    """Returns (speakers, steps of `_ANNOTATION_STEP_S`): whether each speaker is active."""
    is_active = np.zeros((TELEVISION + 1, int(len(conversation.channels) / SAMPLE_RATE / _ANNOTATION_STEP_S)), bool)
    for speaker, start_s, end_s, _ in conversation.annotations:
        is_active[int(speaker), int(start_s / _ANNOTATION_STEP_S) : int(end_s / _ANNOTATION_STEP_S)] = True
    return is_active


class _FrontEnd:
    def __init__(self, bundle: Bundle) -> None:
        self._settings = SegmentSettings()
        encoder = Encoder(bundle.get_model_path("encoder"))
        self._extractor = UtteranceExtractor(bundle, encoder, self._settings.max_silence_s)
        self._model = SpeakerModel(read_joint_model(bundle))

    def _enrol(self, clips: list[FloatArray]) -> Resident:
        enrolment = Enrolment(self._model, "", None)
        for clip in clips:
            signature = []
            if clip.shape[1] > 1:
                signature = compute_spatial_signature(compute_spatial_covariance(clip.T, POSITIONS_MM)).tolist()
            for samples in np.array_split(clip[:, 0], -(-len(clip) // (MAX_SAMPLE_S * SAMPLE_RATE))):
                embedding = self._model(np.ascontiguousarray(samples)).tolist()
                enrolment.add_samples(
                    [VoiceSample(len(samples) / SAMPLE_RATE, embedding, [0], spatial_signature=signature)]
                )
        return enrolment.build_resident("", "", [])

    def label_conversation(self, conversation: Conversation) -> LabelledConversation:
        is_active = _rasterise(conversation)
        pcm = (conversation.channels.clip(-1, 0.9999) * 32768).astype(np.int16)
        positions_mm = POSITIONS_MM if pcm.shape[1] > 1 else ()
        blocks = (Block(pcm[start:][:SAMPLE_RATE], 0, positions_mm) for start in range(0, len(pcm), SAMPLE_RATE))
        windows, activities = [], []
        for segment in Segmenter(self._settings).split_blocks(blocks):
            for raw in self._extractor.find_turns(segment, split_speakers=True):
                samples = raw.reference_audio.samples
                duration_s, embedding = len(samples) / SAMPLE_RATE, self._model(samples)
                windows.append(Window(raw.turn, duration_s, embedding, {}, raw.spatial_signature, raw.overlap_features))
                start = int((segment.start_s + raw.span.active.start * FRAME_S) / _ANNOTATION_STEP_S)
                activities.append(is_active[:, start:][:, : round(duration_s / _ANNOTATION_STEP_S)])
        return LabelledConversation(
            windows,
            np.array([steps.mean(axis=1) for steps in activities]),
            np.array([np.mean(steps.sum(axis=0) > 1) for steps in activities]),
            [(speaker, self._enrol(clips)) for speaker, clips in conversation.enrolments],
        )


def create_examples(corpora: Path, bundle: Bundle, seed: int) -> list[LabelledConversation]:
    simulator, front_end = ConversationSimulator(corpora, seed, scale_count(SIMULATED_ROOM_COUNT)), _FrontEnd(bundle)
    jobs = [
        (index, microphone_count)
        for microphone_count, count in CONVERSATION_COUNTS.items()
        for index in range(scale_count(count))
    ]
    return [front_end.label_conversation(simulator.simulate(*job)) for job in track(jobs, "Analysing")]
