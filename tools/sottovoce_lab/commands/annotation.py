"""The lab's annotation commands: generating the guide's examples, and evaluating label aggregation."""

from pathlib import Path

import click

from sottovoce.commands.common import PATH, CommandContext
from sottovoce.storage import installed_models
from sottovoce_lab.commands.common import command, seed_option
from sottovoce_study.commands.common import print_findings


@command("examples")
@click.argument("output_directory", metavar="OUT", type=PATH)
@seed_option
def write_guide_examples(context: CommandContext, output_directory: Path, seed: int) -> None:
    """Make the examples of the annotators' guide, from a synthetic voice and the disguise. OUT is a directory."""
    from sottovoce_lab.data.examples import write_examples

    output_directory.mkdir(parents=True, exist_ok=True)
    write_examples(output_directory, installed_models.load_active_bundle(context.settings), seed)
    context.print_result({"out": str(output_directory)}, f"Wrote {output_directory}")


@command("votes")
@click.argument("index_path", metavar="[INDEX]", type=PATH, required=False)
@click.option("--split", default="test", show_default=True, help="Of the corpus.")
@click.option("--reference-split", default="train", show_default=True, help="Which gives the reference clips.")
@click.option("--per-clip", type=click.IntRange(1, 4), default=3, show_default=True, help="Annotators for each clip.")
@seed_option
def evaluate_aggregation(
    context: CommandContext, index_path: Path | None, split: str, reference_split: str, per_clip: int, seed: int
) -> None:
    """Compare the aggregated label with the majority, in simulation and on the votes in a corpus's INDEX."""
    import numpy as np

    from sottovoce_lab.evaluate.votes import answer_references, compare_aggregators, load_listener_panel, simulate_panel

    rng = np.random.default_rng(seed)
    reference_rng = np.random.default_rng(seed + 1)
    references = answer_references(simulate_panel(2000, 1 / 7, reference_rng), reference_rng)
    cases = {
        f"simulated, {share:.0%} neutral": (simulate_panel(2000, share, rng), references) for share in (1 / 7, 0.7)
    }
    if index_path:
        references = answer_references(load_listener_panel(index_path, reference_split, reference_rng), reference_rng)
        cases[str(index_path)] = load_listener_panel(index_path, split, rng), references
    findings = ({"votes": name} | compare_aggregators(*case, rng, per_clip) for name, case in cases.items())
    print_findings(context, findings)
