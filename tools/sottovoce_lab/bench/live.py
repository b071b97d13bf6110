"""Benchmarks the daemon in real time, at full and at throttled speed, and over many hours of audio."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sottovoce import clock
from sottovoce.audio.samples import SAMPLE_RATE, PcmArray
from sottovoce.config import Config
from sottovoce.errors import DropCause, InvalidInputError
from sottovoce.health.client import query_status
from sottovoce.storage.data_directory import DataDirectory
from sottovoce_lab.bench.fake_soundcard import FakeSoundcard
from sottovoce_lab.bench.measure import Finding, measure_cpu_s, measure_pss_mb, run_daemon, sample_periodically
from sottovoce_lab.bench.scene import Scene
from sottovoce_lab.bench.throttle import throttle_process_tree

SILENT_S = 30
PENDING_DELAY_S = 30  # a doubtful turn waits for a minute or more


def _require_eight_channels(scene: Scene) -> PcmArray:
    if scene.pcm.shape[1] != 8:
        raise InvalidInputError(f"{scene.path}: the live benchmarks need 8 channels, not {scene.pcm.shape[1]}")
    return scene.pcm


@contextmanager
def _run_on_soundcard(data: Path, options: tuple[object, ...]) -> Iterator[tuple[FakeSoundcard, Any, Config]]:
    noise = np.random.default_rng(0).normal(0, 41, (10 * SAMPLE_RATE, 8)).astype(np.int16)
    with (
        tempfile.TemporaryDirectory() as home,
        closing(FakeSoundcard(Path(home), noise)) as soundcard,
        run_daemon(data, *options, env=os.environ | {"HOME": home}, stdout=subprocess.PIPE) as process,
    ):
        time.sleep(5)
        yield soundcard, process, Config(data=str(data))


def _measure_cpu_percent(pid: int, workload: Callable[[], object]) -> float:
    """Returns the process tree's CPU use, in percent of one core, while `workload` runs."""
    start_time_s = time.monotonic()
    before_s = measure_cpu_s(pid)
    workload()
    return round(100 * (measure_cpu_s(pid) - before_s) / (time.monotonic() - start_time_s), 2)


def _wait_for_playback(soundcard: FakeSoundcard) -> None:
    while soundcard.pending:
        time.sleep(0.5)


def _track_arrivals(process: Any) -> dict[int, float]:
    """Returns a dict that a thread fills with the Unix time at which each segment was printed."""
    arrivals: dict[int, float] = {}

    def read_lines() -> None:
        arrivals.update((json.loads(line)["segment"], time.time()) for line in process.stdout)

    threading.Thread(target=read_lines, daemon=True).start()
    return arrivals


def _read_stored_spans(config: Config, start_time_s: float) -> dict[int, tuple[float, float]]:
    """Returns each clip's span in scene time, by segment."""
    rows = (result for result in DataDirectory(config.data).read_results() if result.has_clip)
    return {
        result.segment: (result.time - start_time_s, result.time - start_time_s + result.duration_s) for result in rows
    }


def measure_live(work_directory: Path, options: tuple[object, ...], scene: Scene) -> Iterator[Finding]:
    """Measures the delay from each true utterance's end until it is stored. Pending turns are counted separately."""
    pcm = _require_eight_channels(scene)
    with _run_on_soundcard(scene.enrol(work_directory), options) as (soundcard, process, config):
        yield {
            "what": "live, silent room",
            "percent_of_a_core": _measure_cpu_percent(process.pid, lambda: time.sleep(SILENT_S)),
        }
        soundcard.play(pcm)
        start_time_s = time.time()
        arrivals = _track_arrivals(process)
        finding = {
            "percent_of_a_core": _measure_cpu_percent(process.pid, lambda: _wait_for_playback(soundcard)),
            "pss_mb": measure_pss_mb(process.pid),
        }
        time.sleep(2)
    stored = _read_stored_spans(config, start_time_s)
    delays_s = []
    for _, start_s, end_s, _ in scene.annotations:
        if parts := [arrivals[segment] for segment, span in stored.items() if span[0] < end_s and span[1] > start_s]:
            delays_s.append(max(parts) - start_time_s - end_s)
    immediate_delays_s = [delay_s for delay_s in delays_s if delay_s < PENDING_DELAY_S]
    median, high, maximum = np.percentile(immediate_delays_s, [50, 95, 100]).round(2)
    delays: Finding = {"at_once": len(immediate_delays_s), "waited": len(delays_s) - len(immediate_delays_s)}
    delays |= {"delay_median_s": median, "delay_95_s": high, "delay_most_s": maximum}
    yield {
        "what": f"live, {scene.path.name}",
        "kept_percent": scene.compute_kept_percent(stored.values()),
        **delays,
        **finding,
    }


def measure_television(
    work_directory: Path, options: tuple[object, ...], scene: Scene, programme: Scene
) -> Iterator[Finding]:
    """Measures CPU use during continuous speech from `programme`, with the scene's two main speakers enrolled."""
    _require_eight_channels(programme)
    pcm = programme.extract_speech(programme.speakers, margin_s=0.15)
    with _run_on_soundcard(scene.enrol(work_directory), options) as (soundcard, process, config):
        _track_arrivals(process)
        soundcard.play(pcm)
        percent = _measure_cpu_percent(process.pid, lambda: _wait_for_playback(soundcard))
    today = DataDirectory(config.data).read_daily_counts(clock.get_local_date())
    finding = {"length_s": len(pcm) // SAMPLE_RATE, "stored_s": today.speech_s, "dropped": today.dropped}
    yield {"what": "live, television alone", "percent_of_a_core": percent, **finding}


def measure_slowed(work_directory: Path, options: tuple[object, ...], scene: Scene, slowdown: int) -> Iterator[Finding]:
    """Measures losses and backlog with each process `slowdown` times slower. Memory includes libraries."""
    pcm = _require_eight_channels(scene)
    with _run_on_soundcard(scene.enrol(work_directory), options) as (soundcard, process, config):
        _track_arrivals(process)
        soundcard.play(pcm)
        start_time_s = time.time()
        with sample_periodically(lambda: measure_pss_mb(process.pid, "Rss"), 0.5) as memory:
            throttle_process_tree(process.pid, slowdown, lambda: soundcard.pending)
        waiting_s = query_status(config).waiting_s
        time.sleep(10)
    today = DataDirectory(config.data).read_daily_counts(clock.get_local_date())
    yield {
        "what": f"slowed {slowdown} times, {scene.path.name}",
        "kept_percent": scene.compute_kept_percent(_read_stored_spans(config, start_time_s).values()),
        "lost": {cause: count for cause, count in today.dropped.items() if DropCause(cause).is_fault},
        "stored": today.stored,
        "waiting_at_end_s": waiting_s,
        "most_resident_mb": max(memory),
    }


def measure_soak(work_directory: Path, options: tuple[object, ...], scene: Scene, hours: int) -> Iterator[Finding]:
    """Measures memory growth while `scene` is repeated through a pipe at full speed."""
    pcm = _require_eight_channels(scene)
    memory = []
    with run_daemon(data := scene.enrol(work_directory), *options, "--source", "-", stdin=subprocess.PIPE) as process:
        assert process.stdin
        for _ in range(hours):
            for _ in range(round(3600 * SAMPLE_RATE / len(pcm))):
                process.stdin.write(pcm.tobytes())
            while query_status(Config(data=str(data))).waiting_s:
                time.sleep(0.1)
            time.sleep(1)  # for the current segment
            memory.append(measure_pss_mb(process.pid))
        today = query_status(Config(data=str(data))).today
    finding = {
        "stored": today.stored,
        "first_hour_mb": memory[0],
        "growth_mb": round(memory[-1] - memory[0], 1),
        "most_mb": max(memory),
    }
    yield {
        "what": f"soak, {hours} hours",
        **finding,
        "mb_for_2_h_of_speech": round(today.bytes / 1e6 * 7200 / today.speech_s),
    }
