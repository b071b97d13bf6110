"""Runs scenes through `enrol`, `process` and `days`, as a user would."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sottovoce.capture import recording
from sottovoce.errors import SottovoceError
from sottovoce_lab.bench.measure import SOTTOVOCE
from sottovoce_lab.data.annotations import Annotation, read_annotations
from sottovoce_lab.scenes import kinds
from sottovoce_lab.scenes.scene import SceneFiles
from sottovoce_study.workers import run_jobs

JsonLine = dict[str, Any]
_START_TIME = "2026-01-01 15:00"  # in the daytime, and far from midnight


@dataclass(frozen=True)
class CommandRunner:
    """Runs the product's commands on one data directory."""

    data_directory: Path
    config_file: Path | None  # None is the default settings, whatever this machine's own are

    def run_command(self, *arguments: object) -> list[JsonLine]:
        with tempfile.NamedTemporaryFile(suffix=".toml") as empty_config:
            options = "--config", self.config_file or empty_config.name, "--data", self.data_directory, "--json"
            command = list(map(str, [*SOTTOVOCE, *arguments, *options]))
            process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode:
            raise SottovoceError(f"`sottovoce {' '.join(map(str, arguments))}` failed: {process.stderr.strip()[-300:]}")
        return list(map(json.loads, process.stdout.splitlines()))


@dataclass(frozen=True)
class SceneRun:
    scene: SceneFiles
    length_s: float
    annotations: list[Annotation]
    utterances: list[JsonLine]  # as `process` prints them
    days: dict[str, JsonLine]  # by resident, as `days` prints them


@dataclass(frozen=True)
class SceneRunner:
    corpora: Path
    split: str
    first_seed: int
    seed_count: int
    config_file: Path | None
    output_directory: Path | None  # keeps the scenes, which later runs reuse, and the last run's data directories

    def run_scenes(self, kind: str) -> Iterator[SceneRun]:
        seeds = range(self.first_seed, self.first_seed + self.seed_count)
        jobs = [(kind, seed) for seed in kinds.list_seeds(self.corpora, kind, self.split, seeds)]
        for runs in run_jobs(self._run_seed, jobs, kind):
            yield from runs

    def _run_seed(self, kind: str, seed: int) -> list[SceneRun]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = self.output_directory or Path(temporary_directory)
            scenes = kinds.write_scenes(self.corpora, kind, self.split, seed, directory)
            return [run_scene(scene, directory, self.config_file) for scene in scenes]


def run_scene(scene: SceneFiles, directory: Path, config_file: Path | None) -> SceneRun:
    """Replaces the data directory NAME.data, beside the scene's files in `directory`."""
    audio_path = scene.get_audio_path(directory)
    runner = CommandRunner(audio_path.with_suffix(".data"), config_file)
    shutil.rmtree(runner.data_directory, ignore_errors=True)
    names = {}
    for resident in scene.residents:
        (enrolled,) = runner.run_command("enrol", resident, scene.get_enrolment_path(directory, resident), "--sure")
        names[enrolled["pseudonym"]] = resident
    utterances = runner.run_command("process", audio_path, "--start", _START_TIME)
    days = {names[day["pseudonym"]]: day for day in runner.run_command("days")} if names else {}
    return SceneRun(scene, recording.measure_duration_s(audio_path), read_annotations(audio_path), utterances, days)
