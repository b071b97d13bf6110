"""The benchmark command."""

import compileall
import os
import tempfile
from pathlib import Path

import click

import sottovoce
import sottovoce_lab
import sottovoce_study
from sottovoce.commands.common import PATH, CommandContext
from sottovoce.errors import InvalidInputError
from sottovoce_lab.commands.common import command
from sottovoce_study.commands.common import print_findings

_QUICK_PARTS, _SLOW_PARTS = ("pipeline", "files", "aged"), ("instructions", "live", "television", "slowed", "soak")


@command("bench")
@click.argument("scenes", nargs=-1, type=PATH)
@click.option("--baseline", metavar="COMMAND", help="A command that takes a scene and an output directory.")
@click.option(
    "--part",
    "parts",
    type=click.Choice(_QUICK_PARTS + _SLOW_PARTS),
    multiple=True,
    default=_QUICK_PARTS,
    help="By default the first three. The last four use the last scene.",
)
@click.option("--programme", type=PATH, metavar="SCENE", help="Other voices, for the part `television`.")
@click.option(
    "--share",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    help="The fraction of each scene for the part `instructions`, which needs Valgrind and is slow.",
)
@click.option("--hours", type=click.IntRange(1), default=24, help="Hours of audio for the part `soak`.")
@click.option("--days", type=click.IntRange(8), default=365, help="Days of stored results for the part `aged`.")
@click.option("--slowdown", type=click.IntRange(1), default=20, help="The factor for the part `slowed`.")
def run_benchmarks(
    context: CommandContext,
    scenes: list[Path],
    baseline: str | None,
    parts: list[str],
    programme: Path | None,
    share: float,
    hours: int,
    days: int,
    slowdown: int,
) -> None:
    """Time the product as a Pi runs it, with two residents enrolled. With no SCENES it uses the demo.

    Each scene needs a table beside it, NAME.csv, with the `start`, `end` and `speaker` of each utterance. Its two
    main speakers are the residents. For the most that a scene can cost, give a --config with `visitors = "keep"`.
    """
    from sottovoce.analysis.disguise import praat
    from sottovoce_lab.bench import commands, live, pipeline
    from sottovoce_lab.bench.scene import Scene

    if "television" in parts and not programme:
        raise InvalidInputError("the part `television` needs --programme")
    os.environ["SOTTOVOCE_PRAAT"] = praat.DEFAULT_EXECUTABLE  # there is no Parselmouth on ARM
    for package in (sottovoce, sottovoce_study, sottovoce_lab):
        compileall.compile_dir(package.__path__[0], quiet=2)  # as installing does
    loaded_scenes = list(map(Scene.read, scenes)) or [Scene.load_demo()]
    options = ("--config", context.config_file) if context.config_file else ()
    with tempfile.TemporaryDirectory() as temporary_directory:
        findings = {
            "pipeline": pipeline.time_process(
                work_directory := Path(temporary_directory), options, loaded_scenes, baseline
            ),
            "files": commands.time_file_commands(work_directory),
            "aged": commands.time_aged_commands(work_directory, days),
            "instructions": pipeline.compare_instruction_counts(
                work_directory, context.settings.visitors, loaded_scenes, baseline, share
            ),
            "live": live.measure_live(work_directory, options, loaded_scenes[-1]),
            "television": live.measure_television(
                work_directory, options, loaded_scenes[-1], Scene.read(programme) if programme else loaded_scenes[0]
            ),
            "slowed": live.measure_slowed(work_directory, options, loaded_scenes[-1], slowdown),
            "soak": live.measure_soak(work_directory, options, loaded_scenes[-1], hours),
        }
        for part in parts:
            print_findings(context, findings[part])
