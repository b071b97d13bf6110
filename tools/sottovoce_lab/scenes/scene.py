"""A scene in memory, and its files."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import soundfile

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.data.annotations import Annotation, write_annotations


class SceneFiles(msgspec.Struct, frozen=True):
    """A written scene. Its files are NAME.wav, NAME.csv, and NAME.enrol-RESIDENT.wav for each resident."""

    name: str
    residents: list[str]
    conversation_s: float

    def get_audio_path(self, directory: Path) -> Path:
        return directory / f"{self.name}.wav"

    def get_enrolment_path(self, directory: Path, resident: str) -> Path:
        return directory / f"{self.name}.enrol-{resident}.wav"


@dataclass(frozen=True)
class Scene:
    """All audio has the shape (samples, microphones)."""

    name: str
    channels: FloatArray
    annotations: list[Annotation]
    enrolments: dict[str, FloatArray] = field(default_factory=dict)  # by resident
    conversation_s: float = 0  # the true time in which two or more people converse
    speech_channels: FloatArray | None = None  # `channels` without noise, written as NAME.speech.wav

    def write(self, directory: Path, file_stem: str) -> SceneFiles:
        files = SceneFiles(file_stem, list(self.enrolments), round(self.conversation_s, 2))
        _write_pcm(audio_path := files.get_audio_path(directory), self.channels)
        write_annotations(audio_path, self.annotations)
        for resident, channels in self.enrolments.items():
            _write_pcm(files.get_enrolment_path(directory, resident), channels)
        if self.speech_channels is not None:
            soundfile.write(audio_path.with_suffix(".speech.wav"), self.speech_channels, SAMPLE_RATE, subtype="FLOAT")
        return files


def _write_pcm(path: Path, channels: FloatArray) -> None:
    soundfile.write(path, channels.clip(-1, 0.9999), SAMPLE_RATE, subtype="PCM_16")
