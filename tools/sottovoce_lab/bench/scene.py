"""A recording with a table of who speaks when. The benchmarks enrol their two residents from it."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile

from sottovoce import DEMO
from sottovoce.audio.samples import SAMPLE_RATE, PcmArray
from sottovoce.capture import recording
from sottovoce.updates.bundle_check import DEMO_SLOT_S, DEMO_SLOTS_BY_VOICE
from sottovoce_lab.bench.measure import SOTTOVOCE, time_command
from sottovoce_lab.data.annotations import Annotation, create_mask, read_annotations

RESIDENTS = "first", "second"


@dataclass(frozen=True)
class Scene:
    path: Path
    annotations: list[Annotation]

    @classmethod
    def read(cls, path: Path) -> Scene:
        """Its table is NAME.csv, beside it, with the columns `start`, `end` and `speaker`."""
        return cls(path, read_annotations(path))

    @classmethod
    def load_demo(cls) -> Scene:
        slots = (
            (slot * DEMO_SLOT_S, str(voice))
            for voice, voice_slots in enumerate(DEMO_SLOTS_BY_VOICE)
            for slot in voice_slots
        )
        return cls(DEMO, [Annotation(voice, start_s + 1, start_s + DEMO_SLOT_S) for start_s, voice in sorted(slots)])

    @cached_property
    def pcm(self) -> PcmArray:
        return np.concatenate(list(recording.read_pcm_blocks(self.path)))

    @property
    def speakers(self) -> list[str]:
        """In descending order of utterance count."""
        return [speaker for speaker, _ in Counter(utterance.speaker for utterance in self.annotations).most_common()]

    def extract_speech(self, speakers: Sequence[str], margin_s: float) -> PcmArray:
        """Concatenates the utterances of `speakers`, each with `margin_s` of audio on both sides."""
        spans = (
            (utterance.start_s - margin_s, utterance.end_s + margin_s)
            for utterance in self.annotations
            if utterance.speaker in speakers
        )
        return np.concatenate(
            [self.pcm[max(0, round(start * SAMPLE_RATE)) : round(end * SAMPLE_RATE)] for start, end in spans]
        )

    def enrol(self, work_directory: Path) -> Path:
        """Returns a new data directory with the scene's two main speakers enrolled."""
        directory = Path(tempfile.mkdtemp(dir=work_directory))
        for name, speaker in zip(RESIDENTS, self.speakers, strict=False):
            soundfile.write(
                voice := directory / f"{name}.wav", self.extract_speech([speaker], margin_s=0.5), SAMPLE_RATE
            )
            time_command(*SOTTOVOCE, "enrol", name, voice, "--sure", "--data", directory / "data")
        return directory / "data"

    def compute_kept_percent(self, stored: Iterable[tuple[float, float]]) -> float:
        """Returns the percentage of speech time that lies within the `stored` spans, in seconds."""
        length_s = max(utterance.end_s for utterance in self.annotations)
        is_speech = create_mask((utterance.span_s for utterance in self.annotations), length_s)
        is_stored = create_mask(stored, length_s)
        return round(100 * float(is_stored[is_speech].mean()), 1)
