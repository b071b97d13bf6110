"""`lab simulate`: the study's side, run on simulated homes."""

import shutil
import tempfile
import webbrowser
from pathlib import Path

import click

from sottovoce.commands.common import PATH, Command, CommandContext
from sottovoce.inference.bundle import Bundle
from sottovoce_lab.commands.common import Group, corpora_argument, get_bundle_directory, seed_option, split_option
from sottovoce_study.commands.common import print_findings, scheduler_option

simulate = Group("simulate", help="Simulated homes: see a study's report, measure trends, and time a large study.")


@simulate.command("demo", cls=Command)  # unlike the lab's other commands, it needs only the extra `study`
@click.argument("directory", type=PATH, default="demo-study")
def write_demo(context: CommandContext, directory: Path) -> None:
    """Make up a small study in DIRECTORY, by default demo-study, and open its report. With --json nothing is opened."""
    from sottovoce_lab.simulation import demo_study
    from sottovoce_study.api import read_scores
    from sottovoce_study.commands.report import assess_fleet
    from sottovoce_study.reports.output_paths import OutputPaths
    from sottovoce_study.reports.report_context import ReportContext
    from sottovoce_study.reports.study_site import write_study_site
    from sottovoce_study.reports.summary_database import SummaryDatabase

    demo_study.write_demo_study(directory)
    summaries = SummaryDatabase(directory)
    paths = OutputPaths(directory / "report", "index")
    scores = read_scores(summaries, directory / demo_study.QUESTIONNAIRES_FILE)
    report = ReportContext(summaries, paths, scores)
    write_study_site(report, assess_fleet(summaries, report.time, "2d", ()))
    text = f"Made up a study in {directory}; its report is {paths.page}"
    context.print_result({"study": str(directory), "html": str(paths.page)}, text)
    if not context.as_json:
        webbrowser.open(paths.page.resolve().as_uri())


@simulate.command("scene")
@corpora_argument
@click.argument("kind")
@click.argument("output_directory", metavar="OUT", type=PATH)
@split_option
@seed_option
def write_scene(
    context: CommandContext, corpora: Path, kind: str, output_directory: Path, split: str, seed: int
) -> None:
    """Write a scene of `lab evaluate hearing` or `gate`, such as home, talk or visit, to the directory OUT."""
    from sottovoce_lab.scenes import kinds

    kinds.check_kinds([kind], kinds.ALL_KINDS)
    for scene in kinds.write_scenes(corpora, kind, split, seed, output_directory):
        path = scene.get_audio_path(output_directory)
        context.print_result({"scene": str(path), "residents": scene.residents}, f"Wrote {path}")


@simulate.command("study")
@click.option("--homes", type=click.IntRange(1, 1000), default=100, show_default=True)
@click.option("--inbox-days", type=click.IntRange(0, 3650), default=30, show_default=True, help="Of old parcels.")
def time_study(context: CommandContext, homes: int, inbox_days: int) -> None:
    """Time collect, days, trends and report on homes with a year of results each."""
    from sottovoce_lab.bench import study

    with tempfile.TemporaryDirectory() as directory:
        print_findings(context, study.time_study(Path(directory).resolve(), homes, inbox_days))


@simulate.command("trends")
@corpora_argument
@click.option("--split", default="test", show_default=True, help="Of CREMA-D's actors, and of the rooms.")
@click.option("--residents", type=click.IntRange(1), default=360, show_default=True, help="For each case.")
@seed_option
@scheduler_option
def measure_trends(context: CommandContext, corpora: Path, split: str, residents: int, seed: int) -> None:
    """How many residents `trends` flags: with more sadness, with less company, slowing down, and unchanged."""
    from sottovoce_lab.evaluate.trends import evaluate_trends
    from sottovoce_lab.simulation.actors import build_utterance_pools

    pools = build_utterance_pools(corpora, split, get_bundle_directory(context))
    print_findings(context, evaluate_trends(pools, residents, seed))


@simulate.command("sound")
@corpora_argument
@click.argument("case", type=click.Choice(["sadness", "company", "chair", "fan"]))
@click.option("--microphones", type=click.Choice([1, 8]), default=8, show_default=True)
@click.option("--actor", type=click.IntRange(0), default=0, help="Which of CREMA-D's test actors, from 0.")
@click.option("--keep", type=PATH, metavar="DIR", help="Keep the box's data directory here.")
@seed_option
def follow_resident(
    context: CommandContext, corpora: Path, case: str, microphones: int, actor: int, keep: Path | None, seed: int
) -> None:
    """Follow one resident for five weeks of simulated recordings, through enrol, process, days and trends."""
    from sottovoce_lab.data import corpus
    from sottovoce_lab.evaluate.trends_from_audio import simulate_from_audio

    actors = corpus.group_by_speaker(corpus.load_corpus(corpora / "crema-d", splits=["test"]))
    resident, visitor = (actors[index % len(actors)] for index in (actor, actor + 1))
    bundle_directory = str(Bundle(get_bundle_directory(context)).directory.resolve())
    with tempfile.TemporaryDirectory() as directory:
        result = simulate_from_audio(Path(directory), resident, visitor, case, microphones, bundle_directory, seed)
        print_findings(context, [result])
        if keep:
            shutil.copytree(Path(directory, "data"), keep)
