"""The `digits` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from sottovoce.commands.common import CommandContext, command, create_choice, file_arguments, process_files
from sottovoce.records import Language
from sottovoce.storage import installed_models

if TYPE_CHECKING:
    from sottovoce.audio.samples import RawAudio


@command("digits")
@file_arguments
@click.option("--language", type=create_choice(Language), required=True, help="Arabic or English.")
def recognise_digits(context: CommandContext, files: list[Path], language: Language) -> None:
    """Print the digits spoken in each file, or none for other speech or noise. Stores nothing."""
    from sottovoce.analysis.digits import DigitRecogniser
    from sottovoce.capture import recording
    from sottovoce.inference.network import Encoder
    from sottovoce.recordings.file_audio import create_file_handler

    bundle = installed_models.load_active_bundle(context.settings)
    encoder, recognise = Encoder(bundle.get_model_path("encoder")), DigitRecogniser(bundle.get_model_path("digits"))

    def print_digits(path: Path, voice: RawAudio) -> None:
        digits = recognise(encoder(voice.samples), language)
        context.print_result({"file": str(path), "digits": digits}, f"{path}: {digits or 'no digits'}")

    process_files(recording.find_recordings(files), create_file_handler(context.settings, print_digits))
