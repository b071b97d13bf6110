"""`lab corpora`: the public corpora that the recipes and the evaluations read."""

from pathlib import Path

import click

from sottovoce.commands.common import PATH, CommandContext
from sottovoce_lab.commands.common import Group

corpora = Group("corpora", help="Rebuild the public corpora of the built-in models.")


@corpora.command("prepare")
@click.argument("name")
@click.argument("source_directory", metavar="SOURCE", type=PATH)
@click.option(
    "--out",
    "corpora_directory",
    type=PATH,
    metavar="CORPORA",
    default="corpora",
    show_default=True,
    help="It writes CORPORA/NAME.",
)
@click.option("--allow-missing", is_flag=True, help="Leave out the clips that SOURCE lacks. Figures will then differ.")
def prepare_corpus(
    context: CommandContext, name: str, source_directory: Path, corpora_directory: Path, allow_missing: bool
) -> None:
    """Build the corpus NAME, with the built-in models' clips and splits, from its unpacked download in SOURCE."""
    from sottovoce_lab.corpora import prepare

    directory = corpora_directory / name
    clip_count, missing_count = prepare.prepare_corpus(name, source_directory, directory, allow_missing=allow_missing)
    context.print_result(
        {"corpus": str(directory), "clips": clip_count, "missing": missing_count},
        f"Wrote {clip_count} clips to {directory}; {missing_count} were missing",
    )
