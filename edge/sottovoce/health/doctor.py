"""The checks of `doctor`. They use the real hardware and models, and store nothing."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Literal

from msgspec import Struct

from sottovoce import DEMO
from sottovoce.analysis.disguise import praat
from sottovoce.board import ring
from sottovoce.board.sensors import THROTTLE_TEMPERATURE_C
from sottovoce.capture import recording, sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.config import Config, override_config
from sottovoce.errors import SottovoceError
from sottovoce.health.client import query_status
from sottovoce.health.status import PITCH_WARNING
from sottovoce.health.types import Status
from sottovoce.records import ListeningState, Outcome
from sottovoce.storage import disk_space
from sottovoce.system import memory
from sottovoce.worker.feature_pool import FeaturePool
from sottovoce.worker.outcome_writer import OutcomeWriter
from sottovoce.worker.supervisor import Worker

Verdict = tuple[Literal["ok", "warn", "fail"], str]
PROBE_BLOCK_COUNT = 40


class CheckResult(Struct):
    check: str
    verdict: str
    detail: str


def _check_storage(config: Config, status: Status) -> Verdict:
    if not (
        (ancestor := disk_space.find_existing_ancestor(Path(config.data))).is_dir() and os.access(ancestor, os.W_OK)
    ):
        return "fail", f"{ancestor} cannot be written by this user"
    message = f"{config.data}: {status.disk.free_bytes / 1e9:.1f} GB free"
    if status.disk.storing == "nothing":
        return "fail", f"{message}, under the reserve"
    return (
        ("warn", f"{message}; no clips are kept")
        if status.disk.why_no_clips in ("quota", "disk_low")
        else ("ok", message)
    )


def _is_daemon_capturing(status: Status) -> bool:
    """Until someone enrols, the daemon leaves the microphones free."""
    return status.running and status.state != ListeningState.NO_RESIDENT


def _check_microphones(config: Config, status: Status) -> Verdict:
    source = config.capture.source
    kind = sources.get_source_kind(config.capture.source)
    channel_health = [microphone.health for microphone in status.microphones]
    if kind == "file":
        scan = recording.scan_recording(Path(source))
        return ("fail", f"{source}: {scan.damage}") if scan.damage else ("ok", f"{source} holds {scan.length_s:.0f} s")
    if status.paused_until or status.quiet_hours:
        return "warn", "not tried: the box is paused, or these are quiet hours"
    if _is_daemon_capturing(status):
        if not channel_health:
            return ("warn", f"the daemon is {status.state}") if status.well else ("fail", "; ".join(status.problems))
    elif kind != "device":
        return "warn", "not tried: the source is a pipe"
    else:
        segmenter = Segmenter(config.segments)
        with closing(sources.read_device(config.capture)) as blocks:
            for _ in segmenter.split_blocks(islice(blocks, PROBE_BLOCK_COUNT)):
                pass
        channel_health = segmenter.meter.get_channel_health() if segmenter.meter else []
    channel_faults = "".join(f"; {index} is {state}" for index, state in enumerate(channel_health) if state != "ok")
    return (
        "fail" if "ok" not in channel_health else "warn" if channel_faults else "ok",
        f"{channel_health.count('ok')} of {len(channel_health)} work{channel_faults}",
    )


def _check_pipeline(config: Config, _status: Status) -> Verdict:
    segments = list(Segmenter(config.segments).split_blocks(sources.read_file(DEMO, "auto")))
    outcomes: list[Outcome] = []
    with (
        closing(Worker(override_config(config, visitors="keep"))) as worker,
        closing(FeaturePool(config)) as feature_pool,
        closing(OutcomeWriter(feature_pool, config.analysis.queue_s)) as writer,
    ):
        feature_child = feature_pool.start()
        worker.start()
        feature_child.result()
        start_time = time.monotonic()
        for segment in segments:
            writer.submit(worker.analyse(segment), outcomes.append)
        writer.flush()
        elapsed_s = time.monotonic() - start_time
    speech_s = sum(turn.end_s - turn.start_s for outcome in outcomes for turn in outcome.utterances)
    faults = [drop for outcome in outcomes for drop in outcome.drops if drop.cause.is_fault]
    if faults or not speech_s:
        return (
            "fail",
            f"the demo's speech was lost: {faults[0].cause} {faults[0].detail}" if faults else "no speech found",
        )
    real_time_factor = elapsed_s / speech_s
    verdict = (
        "keeps up with non-stop talk"
        if real_time_factor < 1
        else f"falls behind when over {1 / real_time_factor:.0%} of the time is talk"
    )
    return (
        "ok" if real_time_factor < 1 else "warn" if real_time_factor < 2 else "fail",
        f"{real_time_factor:.3f} s for a second of speech: {verdict}",
    )


def _check_board(_config: Config, status: Status) -> Verdict:
    if status.under_voltage or (status.temperature_c or 0) >= THROTTLE_TEMPERATURE_C:
        return "fail", "under-voltage" if status.under_voltage else f"{status.temperature_c} C is too hot"
    return ("ok", "no sensors") if status.temperature_c is None else ("ok", f"{status.temperature_c:.0f} C")


def _check_swap(_config: Config, status: Status) -> Verdict:
    """Checks the process that captures audio: the daemon, or else this one."""
    if memory.SWAP_WARNING in status.warnings or (memory.can_swap() and not _is_daemon_capturing(status)):
        return "warn", memory.SWAP_WARNING
    return "ok", "raw audio cannot reach it"


def _check_ring(config: Config, status: Status) -> Verdict:
    if not os.access(config.resident.ring, os.W_OK):
        return "warn", "no LED ring: the resident cannot see when the box listens"
    # The daemon's sandbox can keep it from a device that this process may open.
    problem = next(
        (message for message in status.warnings if message.startswith(ring.RING_OFF_WARNING)),
        ring.get_disabled_reason(config.resident),
    )
    return ("warn", problem) if problem else ("ok", config.resident.ring)


def _check_button(config: Config, status: Status) -> Verdict:
    if not (gpio := config.resident.button_gpio):
        return "warn", "none is set: the resident cannot pause the box"
    if not status.running:  # a running daemon has opened it already
        from sottovoce.board.button import Button

        Button(gpio, lambda: None, lambda _: None).close()
    return "ok", f"GPIO {gpio}"


def run_checks(config: Config) -> Iterator[CheckResult]:
    """Yields the result of each check in turn. An error in one is its failure, and the others still run."""
    status = query_status(config)
    checks = {
        "storage": _check_storage,
        "praat": lambda *_: ("ok", praat.find_engine() if config.method == "pitch" else "not needed by this method"),
        "pipeline": _check_pipeline,
        "microphones": _check_microphones,
        "disguise": lambda *_: ("warn", PITCH_WARNING) if config.method == "pitch" else ("ok", config.method),
        "swap": _check_swap,
        "clock": lambda *_: ("ok", "set") if status.clock_set else ("warn", "not set from the network or an RTC"),
        "ring": _check_ring,
        "button": _check_button,
        "board": _check_board,
    }
    for name, run_check in checks.items():
        try:
            yield CheckResult(name, *run_check(config, status))
        except (SottovoceError, OSError, sources.SourceFault) as error:
            yield CheckResult(name, "fail", str(error))
