"""Compares `process` with a baseline command on a scene, in elapsed time, CPU time and memory, or in instructions."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import soundfile

from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce.errors import SottovoceError
from sottovoce_lab.bench.measure import SOTTOVOCE, Finding, copy_data_directory, time_command
from sottovoce_lab.bench.scene import Scene

# Valgrind writes its count when a process ends by any signal but SIGKILL, which is how the analysis child is ended.
# Writing it takes longer than the parent would wait.
_REPLACE_SIGKILL = """
import os, signal
signal.SIGKILL = signal.SIGUSR1
os.killpg = lambda pid, number: (os.kill(pid, number), os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT))
"""


def time_process(
    work_directory: Path, options: tuple[object, ...], scenes: list[Scene], baseline: str | None
) -> Iterator[Finding]:
    for scene in scenes:
        stock = (
            time_command(*shlex.split(baseline), scene.path, tempfile.mkdtemp(dir=work_directory)) if baseline else None
        )
        if stock:
            yield {"what": f"baseline, {scene.path.name}", **stock}
        with (work_directory / "lines").open("w+") as lines:
            finding = time_command(
                *SOTTOVOCE,
                "process",
                scene.path,
                "--json",
                *options,
                "--data",
                scene.enrol(work_directory),
                stdout=lines,
            )
            lines.seek(0)
            kept = scene.compute_kept_percent((line["start"], line["end"]) for line in map(json.loads, lines))
        if stock:
            finding["wall_ratio"] = round(finding["wall_s"] / stock["wall_s"], 2)
            finding["cpu_ratio"] = round(finding["cpu_s"] / stock["cpu_s"], 2)
            finding["pss_ratio"] = round(finding["pss_mb"] / stock["pss_mb"], 2)
        yield {"what": f"process {scene.path.name}", "kept_percent": kept, **finding}


def _count_instructions(work_directory: Path, *command: object) -> int:
    """Counts over all child processes. Valgrind emulates AVX2 but not AVX-512 or int8 dot products."""
    counts = Path(tempfile.mkdtemp(dir=work_directory))
    (counts / "sitecustomize.py").write_text(_REPLACE_SIGKILL)
    paths = os.pathsep.join(filter(None, [str(counts), os.environ.get("PYTHONPATH")]))
    valgrind = "valgrind --tool=cachegrind --cache-sim=no --branch-sim=yes --trace-children=yes --log-file=/dev/null"
    arguments = [*valgrind.split(), f"--cachegrind-out-file={counts}/%p.out", *map(str, command)]
    environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(arguments, env=environment, capture_output=True)
    if result.returncode:
        raise SottovoceError(f"{' '.join(map(str, command))} failed under Valgrind: {result.stderr.decode()[-300:]}")
    return sum(int(total) for path in counts.glob("*.out") for total in re.findall(r"summary: (\d+)", path.read_text()))


def compare_instruction_counts(
    work_directory: Path, visitors: str, scenes: list[Scene], baseline: str | None, share: float
) -> Iterator[Finding]:
    """Counts on the first `share` of each scene, and extrapolates everything except start-up."""
    (config := work_directory / "long-timeout.toml").write_text(
        f'visitors = "{visitors}"\n[analysis]\ntimeout_s = 600\n'
    )

    def count_excerpt(scene: Scene, enrolled: Path, frames: int) -> dict[str, int]:
        soundfile.write(excerpt := work_directory / "excerpt.wav", scene.pcm[:frames], SAMPLE_RATE)
        commands = {
            "ours": [*SOTTOVOCE, "process", excerpt, "--config", config, "--data", copy_data_directory(enrolled)]
        }
        if baseline:
            commands["baseline"] = [*shlex.split(baseline), excerpt, work_directory]
        return {name: _count_instructions(work_directory, *command) for name, command in commands.items()}

    start_up: dict[str, int] = {}
    for scene in scenes:
        enrolled = scene.enrol(work_directory)
        start_up = start_up or count_excerpt(scene, enrolled, SAMPLE_RATE)
        excerpt_counts = count_excerpt(scene, enrolled, round(share * len(scene.pcm)))
        scene_counts = {name: start + (excerpt_counts[name] - start) / share for name, start in start_up.items()}
        finding = {f"{name}_billions": round(total / 1e9, 1) for name, total in scene_counts.items()}
        ratio = {"ratio": round(scene_counts["ours"] / scene_counts["baseline"], 2)} if baseline else {}
        yield {"what": f"instructions, {scene.path.name}", **finding, **ratio}
