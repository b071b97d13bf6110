"""Rescoring a study with one emotion model. `--data` is the study's directory."""

from pathlib import Path

import click

from sottovoce.commands.common import PATH, CommandContext
from sottovoce.commands.terminal import print_notice
from sottovoce.storage.bundles import load_bundle
from sottovoce.storage.data_directory import DATASET_DIRECTORY
from sottovoce_lab.commands.common import command, get_bundle_directory
from sottovoce_study.commands.common import print_findings, scheduler_option


@command()
@click.argument("bundle", type=PATH, required=False)
@scheduler_option
def rescore(context: CommandContext, bundle: Path | None) -> None:
    """Apply a BUNDLE's emotion model, or the built-in one, to everything stored, for `report --model`."""
    from sottovoce_lab.adaptation.rescore import rescore_study
    from sottovoce_study.dataset import builder

    study_directory, loaded = context.data_directory.path, load_bundle(bundle or get_bundle_directory(context))
    summary = rescore_study(study_directory, loaded)
    if (study_directory / DATASET_DIRECTORY).exists():
        builder.update_dataset(study_directory)
    print_findings(context, [summary])
    if summary["hears"] == "frames" and summary["new"]:
        print_notice("note: this model is made for undisguised speech, and is less accurate on clips")
