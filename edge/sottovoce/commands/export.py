"""The `export` command. `--data` may be one home's data directory, or a study with many homes."""

import itertools
from datetime import date
from pathlib import Path

import click

from sottovoce.commands.common import PATH, CommandContext, add_date_range_options, command, create_choice, key_option
from sottovoce.commands.terminal import format_count, print_notice
from sottovoce.errors import NotFoundError
from sottovoce.export import clip_archive, clip_pool
from sottovoce.export.clip_archive import ExportFormat
from sottovoce.health.status import PITCH_WARNING
from sottovoce.storage import audit
from sottovoce.storage.data_directory import list_homes
from sottovoce.storage.label_database import LabelStore
from sottovoce.storage.reference_clips import ReferenceClips
from sottovoce.storage.sealing import StudyKey
from sottovoce.system.files import set_private_umask


@command("export")
@click.argument("output_path", metavar="OUT", type=PATH)
@add_date_range_options
@click.option("--unlabelled", is_flag=True, help="Only clips with no label yet.")
@click.option("--least-certain", type=click.IntRange(1), metavar="N", help="The N that the model is least sure of.")
@click.option("--all", "include_undrawn", is_flag=True, help="Also clips that `labels choose` did not draw.")
@click.option(
    "--format", "export_format", type=create_choice(ExportFormat), default="csv", help="What goes beside the CSV."
)
@click.option("--for", "recipient", metavar="NAME", help="Who gets it, for the audit log.")
@key_option
def export_clips(
    context: CommandContext,
    output_path: Path,
    first: date | None,
    last: date | None,
    unlabelled: bool,
    least_certain: int | None,
    include_undrawn: bool,
    export_format: ExportFormat,
    recipient: str | None,
    key: Path | None,
) -> None:
    """Write what an annotator may have: disguised clips, and a CSV to fill in. OUT is a new directory, or a .zip."""
    set_private_umask()
    homes = list_homes(context.data_directory.path)
    study_key = StudyKey.read(key)
    study_key.require_access(homes)
    with LabelStore(context.data_directory.path) as store:
        excluded_clips = {answer.clip for answer in store.list_answers()} if unlabelled else store.get_withdrawn_clips()
        drawn_clips = None
        if store.get_active_draw_id() and not include_undrawn:
            drawn_clips = store.get_inclusion_probabilities()
            drawn_count = format_count(len(drawn_clips), "clip")
            print_notice(f"Taking from the {drawn_count} that `labels choose` drew; --all takes from all.")
        clip_paths = clip_pool.select_clip_paths(
            homes, first, last, excluded_clips, drawn_clips=drawn_clips, least_certain_count=least_certain
        )
        if not clip_paths:
            raise NotFoundError("no clip matches; nothing was written")
        if reference_paths := ReferenceClips(store).select_paths(len(clip_paths)):
            print_notice(f"Mixing in {format_count(len(reference_paths), 'reference clip')}.")
            clip_paths = sorted(clip_paths + reference_paths, key=lambda path: path.name)
    if any(home.read_state().disguise.startswith("pitch") for home in homes):
        print_notice(f"warning: {PITCH_WARNING}")
    clip_archive.check_output_is_new(output_path)
    text_entries = clip_archive.create_text_entries(clip_paths, context.settings.annotation.labels, export_format)
    _log_export(context, output_path.absolute(), recipient, clip_paths)
    clip_entries = clip_archive.generate_clip_entries(clip_paths, export_format, study_key)
    clip_archive.write_export(itertools.chain(text_entries, clip_entries), output_path)
    text = f"Wrote {format_count(len(clip_paths), 'clip')} to {output_path}"
    context.print_result({"out": str(output_path), "clips": len(clip_paths)}, text)


def _log_export(context: CommandContext, output_path: Path, recipient: str | None, clip_paths: list[Path]) -> None:
    audit.append_event(
        context.study_directory or context.data_directory.path,
        "export",
        f"{output_path}{f', for {recipient}' if recipient else ''}: clips: {len(clip_paths)}",
        to=recipient or f"whoever {audit.get_current_user()} gave {output_path}",
        clips=[int(path.stem) for path in clip_paths],
    )
