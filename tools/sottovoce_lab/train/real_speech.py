"""Real speech for the disguise's recipes: every utterance in the near field, and some also in a simulated far field."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.progress import track

from sottovoce.analysis.disguise.traits import TRAIT_NAMES, measure_traits
from sottovoce.analysis.pitch import PitchTrack, track_pitch
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, RawAudio
from sottovoce.inference.network import LAYER_WIDTH, Encoder, pool_statistics
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data import corpus
from sottovoce_lab.data.rooms import RoomSimulator, change_speed
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train.head import quantise_frames
from sottovoce_lab.train.target_voice import extract_envelopes_db

# The corpora, with the fraction of each that also gets a far-field copy.
FAR_FIELD_FRACTIONS = {
    "commonvoice": 0.4,
    "librispeech": 1.0,
    "readers": 1.0,
    "speechocean": 0.2,
    "crema-d": 0.2,
    "ravdess": 0.6,
    "nemo": 0.4,
}
ACTED_CORPORA, LEARNER_CORPUS = ("crema-d", "ravdess", "nemo"), "speechocean"
SPEED_FACTORS = 0.89, 1.12  # each learner is duplicated at one of these, as a new speaker
# In samples. Lengths are multiples of LENGTH_STEP, so that whole utterances can share a batch.
LENGTH_STEP, MIN_LENGTH, MAX_LENGTH = (round(seconds * SAMPLE_RATE) for seconds in (0.32, 1.28, 8))
Utterance = tuple[str, bool, str, FloatArray]  # speaker, is_neutral, text, samples


@dataclass(frozen=True)
class EncodedAudio:
    """What the device computes from one signal."""

    frames: Array  # the encoder's top two layers, quantised
    statistics: FloatArray  # pooled over all its layers
    pitch: PitchTrack
    traits: FloatArray  # in the order of TRAIT_NAMES; NaN if too few frames are voiced

    @classmethod
    def from_samples(cls, samples: FloatArray, encoder: Encoder) -> EncodedAudio:
        frames, pitch = encoder(samples), track_pitch(samples)
        traits = measure_traits(RawAudio(samples), pitch)
        trait_values = np.array([traits.get(name, np.nan) for name in TRAIT_NAMES], np.float32)
        return cls(quantise_frames(frames[:, 2 * LAYER_WIDTH :]), pool_statistics(frames), pitch, trait_values)


@dataclass(frozen=True)
class SpeechExample:
    speaker: str  # "corpus/id"
    is_neutral: bool  # read speech counts as neutral, so that a naturally tense voice is not learned as emotion
    encodings: list[EncodedAudio]  # near field, then far field if there is one
    text: str  # only for a learner's utterance that was not split
    envelopes: Array | None  # only for acted speech: in dB, every 10 ms

    @property
    def corpus(self) -> str:
        return self.speaker.partition("/")[0]

    @property
    def near_field(self) -> EncodedAudio:
        return self.encodings[0]


def _split_utterance(samples: FloatArray) -> list[FloatArray]:
    chunks = np.array_split(samples, -(-len(samples) // MAX_LENGTH))
    return [chunk[: len(chunk) // LENGTH_STEP * LENGTH_STEP] for chunk in chunks if len(chunk) >= MIN_LENGTH]


@cached
def _encode_utterances(
    utterances: list[Utterance], corpus_name: str, rooms: RoomSimulator, encoder_model: bytes, seed: int
) -> list[SpeechExample]:
    rng, encoder, examples = np.random.default_rng(seed), Encoder(encoder_model), []
    for speaker, is_neutral, text, samples in track(utterances, "Encoding"):
        chunks = _split_utterance(samples)
        for chunk in chunks:
            signals = [chunk]
            if rng.random() < FAR_FIELD_FRACTIONS[corpus_name]:
                signals.append(rooms.simulate_far_field(chunk, rng, (3, 22)))
            encodings = [EncodedAudio.from_samples(signal, encoder) for signal in signals]
            envelopes = None
            if corpus_name in ACTED_CORPORA:
                envelopes = extract_envelopes_db(chunk, encodings[0].pitch.hz.repeat(2)).astype(np.float16)
            examples.append(SpeechExample(speaker, is_neutral, encodings, text if len(chunks) == 1 else "", envelopes))
    return examples


def _read_utterances(corpora_directory: Path, corpus_name: str) -> list[Utterance]:
    utterances, is_learner = [], corpus_name == LEARNER_CORPUS
    training_clips = corpus.load_corpus(corpora_directory / corpus_name, splits=["train"])
    for speaker_index, clips in enumerate(corpus.group_by_speaker(training_clips)):
        for clip in clips:
            speaker, samples, text = f"{corpus_name}/{clip.speaker}", clip.read(), clip.text if is_learner else ""
            utterances.append((speaker, clip.emotion in ("", "neutral"), text, samples))
            if is_learner:
                resampled = change_speed(samples, SPEED_FACTORS[speaker_index % 2])
                utterances.append((f"{speaker}/resampled", True, text, resampled))
    return utterances


def group_neutral_speech(examples: list[SpeechExample]) -> dict[str, list[EncodedAudio]]:
    """Returns the near-field encodings of the neutral examples, by speaker."""
    speech_by_speaker = defaultdict(list)
    for example in examples:
        if example.is_neutral:
            speech_by_speaker[example.speaker].append(example.near_field)
    return dict(speech_by_speaker)


def load_examples(corpora_directory: Path, encoder_model: bytes, seed: int) -> list[SpeechExample]:
    """Returns the examples of the training speakers who have neutral speech as a reference."""
    rooms, examples = RoomSimulator(corpora_directory), []
    for name in FAR_FIELD_FRACTIONS:
        examples += _encode_utterances(_read_utterances(corpora_directory, name), name, rooms, encoder_model, seed)
    neutral_speech = group_neutral_speech(examples)
    return [example for example in examples if example.speaker in neutral_speech]
