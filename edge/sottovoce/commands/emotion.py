"""Recognising the emotion of files, without storing anything."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from sottovoce.commands.common import CommandContext, command, file_arguments, process_files
from sottovoce.commands.terminal import print_notice
from sottovoce.records import Emotion

if TYPE_CHECKING:
    from sottovoce.audio.samples import RawAudio


def _format_emotion(emotion: Emotion) -> str:
    if len(set(emotion.scores.values())) == 1 and emotion.arousal is None:
        return f"{emotion.label} (too little ordinary speech to judge)"
    top_scores = sorted(emotion.scores.items(), key=lambda item: -item[1])[:3]
    text = f"{emotion.label} ({', '.join(f'{label} {score:.0%}' for label, score in top_scores)})"
    return (
        text if emotion.arousal is None else f"{text}, arousal {emotion.arousal:+.2f}, valence {emotion.valence:+.2f}"
    )


@command("emotion")
@file_arguments
@click.option("--resident", "name", metavar="NAME", help="Judge against this resident's plain voice, as the box would.")
def recognise_file_emotions(context: CommandContext, files: list[Path], name: str | None) -> None:
    """Recognise the emotion, arousal and valence of each whole file. Stores nothing."""
    from sottovoce.analysis.emotion import get_baseline
    from sottovoce.api import Analyser
    from sottovoce.audio.samples import SAMPLE_RATE
    from sottovoce.capture import recording
    from sottovoce.recordings.file_audio import create_file_handler

    analyser = Analyser(context.settings)
    if name is not None and get_baseline(resident := analyser.get_resident(name), analyser.bundle) is None:
        print_notice(f"warning: {resident.name} enrolled with another encoder, so is judged as an unknown speaker")

    def process_file(path: Path, audio: RawAudio) -> None:
        emotion = analyser.recognise_emotion(audio.samples, SAMPLE_RATE, resident=name)
        dimensions = {"arousal": emotion.arousal, "valence": emotion.valence}
        fields = {"file": str(path), "emotion": emotion.label, "scores": emotion.scores, **dimensions}
        context.print_result(fields, f"{path}: {_format_emotion(emotion)}")

    process_files(recording.find_recordings(files), create_file_handler(context.settings, process_file))
