"""The `disguise` command, which disguises files without using the store."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from sottovoce import config
from sottovoce.commands.common import PATH, CommandContext, command, file_arguments, process_files
from sottovoce.commands.terminal import print_notice
from sottovoce.errors import ConflictError
from sottovoce.health.status import PITCH_WARNING

if TYPE_CHECKING:
    from sottovoce.audio.samples import RawAudio


@command("disguise")
@file_arguments
@click.option(
    "--out", "output_directory", type=PATH, required=True, metavar="DIR", help="Gets STEM.flac for each input file."
)
@click.option("--method", metavar="M", help="revoice, wordless or pitch.")
@click.option("--resident", "resident_name", metavar="NAME", help="Measure expression against their usual voice.")
def disguise_files(
    context: CommandContext, files: list[Path], output_directory: Path, method: str | None, resident_name: str | None
) -> None:
    """Disguise each file whole."""
    from sottovoce.analysis.disguise.traits import has_traits
    from sottovoce.api import Analyser
    from sottovoce.audio.samples import SAMPLE_RATE, DisguisedAudio, to_pcm
    from sottovoce.capture import recording
    from sottovoce.recordings.file_audio import create_file_handler

    settings = config.override_config(context.settings, method=method)
    analyser = Analyser(settings)
    input_paths = recording.find_recordings(files)
    if settings.method == "pitch":
        print_notice(f"warning: {PITCH_WARNING}")
    if resident_name is not None and not has_traits((resident := analyser.get_resident(resident_name)).usual_voice):
        print_notice(
            f"warning: {resident.name}'s usual voice was not measured, so it is estimated; enrol them again to add it"
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    protected_paths = {path.resolve(): f"the recording {path}" for path in input_paths}  # with their descriptions

    def write_clip(input_path: Path, audio: RawAudio) -> None:
        clip_path = output_directory / f"{input_path.stem}.flac"
        if description := protected_paths.get(clip_path.resolve()):
            raise ConflictError(f"{input_path}: its clip would overwrite {description}; use another --out")
        samples = analyser.disguise_audio(audio.samples, SAMPLE_RATE, resident=resident_name)
        disguised = DisguisedAudio(to_pcm(samples), is_wordless=settings.method == "wordless")
        clip_path.write_bytes(disguised.encode_clip().flac)
        protected_paths[clip_path.resolve()] = f"that of {input_path}"
        context.print_result({"file": str(input_path), "clip": str(clip_path)}, f"{input_path} -> {clip_path}")

    process_files(input_paths, create_file_handler(settings, write_clip))
