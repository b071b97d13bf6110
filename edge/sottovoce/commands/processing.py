"""The commands that run the pipeline and store its results."""

import contextlib
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from sottovoce import DEMO, clock, config
from sottovoce.capture.start_time import DateOrder
from sottovoce.commands.common import (
    PATH,
    CommandContext,
    command,
    create_choice,
    install_stop_handler,
    try_process_file,
)
from sottovoce.commands.terminal import format_counts, print_notice, show_progress
from sottovoce.errors import ConfigError, InvalidInputError, NotFoundError
from sottovoce.health import drift
from sottovoce.health.status import NO_ENROLMENT_WARNING, PITCH_WARNING
from sottovoce.records import Utterance
from sottovoce.storage import residents
from sottovoce.storage.client import connect_store
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.store import Store, StoredUtterance
from sottovoce.system import heap, memory

if TYPE_CHECKING:
    from sottovoce.recordings.batch import BatchProcessor


def _print_utterance(
    context: CommandContext, source: str | Path, utterance: Utterance, stored: StoredUtterance
) -> None:
    assert utterance.emotion
    fields = {
        "source": str(source),
        "start": utterance.start_s,
        "end": utterance.end_s,
        "clip": stored.clip,
        "emotion": utterance.emotion.label,
        "arousal": utterance.emotion.arousal,
        "valence": utterance.emotion.valence,
        "speaker": stored.resident,
        "pseudonym": utterance.speaker,
        "segment": stored.segment,
        "scores": utterance.emotion.scores,
        "direction_deg": utterance.direction_deg,
    }
    text = f"{utterance.start_s:7.1f} to {utterance.end_s:6.1f} s  {utterance.emotion.label:9} "
    context.print_result(fields, f"{Path(source).name} {text}{stored.resident or ''} {stored.clip or 'no clip'}")


def _prepare_run(settings: config.Config, stop: Callable[[], None], *, needs_resident: bool = False) -> None:
    install_stop_handler(stop)
    heap.share_heap_between_threads()
    if settings.method == "pitch":
        print_notice(f"warning: {PITCH_WARNING}")
    if not (needs_resident or residents.has_enrolment(DataDirectory(settings.data))):
        print_notice(NO_ENROLMENT_WARNING)
    if memory.can_swap():
        print_notice(f"warning: {memory.SWAP_WARNING}")


def _create_demo_settings(context: CommandContext) -> config.Config:
    """Disables the ring, button, MQTT and metrics, so that the demo cannot be mistaken for a running daemon."""
    settings = config.load_config(context.config_file) if context.config_file else config.Config()
    data = context.data.absolute() if context.data else tempfile.mkdtemp(prefix="sottovoce-demo-")
    return replace(
        settings,
        data=str(data),
        resident=config.ResidentSettings(ring=""),
        metrics=config.MetricsSettings(),
        mqtt=config.MqttSettings(),
    )


@command("run")
@click.option("--source", metavar="S", help="A device's name, a file, a named pipe, or - for raw PCM.")
@click.option("--demo", is_flag=True, help="Process a built-in scene of synthetic voices.")
@click.option("--channels", type=int, help="Of the device or the raw PCM (16-bit, little-endian).")
@click.option("--rate", type=int, help="Of the device or the raw PCM, in Hz.")
@click.option("--service", is_flag=True, help="As installed: wait for a resident, log no results.")
def run_daemon(
    context: CommandContext, source: str | None, demo: bool, channels: int | None, rate: int | None, service: bool
) -> None:
    """The daemon: listen, disguise, measure and store."""
    from sottovoce.capture.sources import get_source_kind
    from sottovoce.daemon.daemon import Daemon
    from sottovoce.daemon.settings_trial import SettingsTrial, restart_process
    from sottovoce.daemon.systemd import ProgressMonitor

    settings, source = (_create_demo_settings(context), str(DEMO)) if demo else (context.local_settings, source)
    trial = SettingsTrial(
        config.override_config(settings, capture__source=source, capture__channels=channels, capture__rate_hz=rate)
    )
    settings = trial.config
    if service and memory.can_swap():
        raise ConfigError(memory.SWAP_WARNING)

    def print_utterance(utterance: Utterance, stored: StoredUtterance) -> None:
        if not service:  # `forget` cannot erase the system log
            _print_utterance(context, settings.capture.source or "microphone", utterance, stored)

    # Whoever supplies a file or a pipe has chosen its audio. A microphone hears people who have not consented.
    is_microphone = get_source_kind(settings.capture.source) == "device"
    needs_resident = service or (is_microphone and settings.visitors != "keep")
    with (
        contextlib.closing(ProgressMonitor()) as monitor,
        contextlib.closing(Store(settings, monitor.track_work)) as store,
        trial.guard_run(),
    ):
        daemon = Daemon(settings, store, print_utterance, needs_resident=needs_resident)
        _prepare_run(settings, daemon.stop, needs_resident=needs_resident)
        trial.watch_settings(daemon)
        daemon.run()
        today = store.get_today_counts()
    if trial.needs_restart:
        return restart_process()
    print_notice(f"Today: {today.stored} stored in {settings.data}; dropped: {format_counts(today.dropped.items())}.")


@command("process")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=PATH)
@click.option("--watch", type=PATH, metavar="DIR", help="Keep processing files that are added to this directory.")
@click.option("--start", metavar="TIME", help="When the one recording began, whatever the file says.")
@click.option("--date-order", type=create_choice(DateOrder), help="Of the dates in names such as 01-12-2026 19.30.")
@click.option("--again", is_flag=True, help="Reprocess and replace their rows. Erased spans stay erased.")
def process_recordings(
    context: CommandContext,
    files: list[Path],
    watch: Path | None,
    start: str | None,
    date_order: DateOrder | None,
    again: bool,
) -> None:
    """Run the pipeline over recordings, or directories of them, at full speed."""
    from sottovoce.capture import recording
    from sottovoce.recordings.batch import BatchOptions, BatchProcessor

    settings = context.settings

    def is_input(path: Path) -> bool:
        return not path.resolve().is_relative_to(Path(settings.data, "clips").resolve())

    paths = list(dict.fromkeys(filter(is_input, recording.find_recordings(files))))
    if not (paths or watch):
        raise InvalidInputError("name a recording or a directory (not the stored clips), or --watch a directory")
    if watch and not watch.is_dir():
        raise NotFoundError(f"--watch {watch}: no such directory")
    if start and (watch or len(paths) > 1):
        raise InvalidInputError("--start is for one recording")
    if again and watch:
        raise InvalidInputError("--again is for the recordings that you name, not for --watch")
    options = BatchOptions(clock.parse_time(start) if start else None, date_order, again)
    with (
        connect_store(settings) as client,
        contextlib.closing(BatchProcessor(settings, client, partial(_print_utterance, context), options)) as batch,
    ):
        _prepare_run(settings, batch.stop_event.set)
        succeeded = _process_all(batch, paths) and not batch.stop_event.is_set()
        if watch:
            from sottovoce.capture.directory_watcher import watch_completed_files

            print_notice(f"Watching {watch}")
            for path in watch_completed_files(watch, is_input, batch.stop_event):
                if recording.is_recording(path):
                    _process_all(batch, [path])
                elif not path.name.startswith("."):  # copy tools use hidden names for partial files
                    print_notice(f"{path}: skipped, since it has no audio file extension")
    dropped = format_counts((cause, count) for cause, count in batch.counts.items() if cause != "stored")
    print_notice(f"{batch.counts['stored']} stored in {settings.data}; dropped: {dropped}.")
    if warning := drift.explain_high_drop_rate(batch.counts["stored"], batch.counts):
        print_notice(f"warning: {warning}")
    raise SystemExit(not succeeded)


def _process_all(batch: BatchProcessor, paths: list[Path]) -> bool:
    def process_file(path: Path) -> None:
        if not batch.stop_event.is_set():
            print_notice(f"{path}: {batch.process(path, partial(add_bar, path.name))}")

    def try_process(path: Path) -> bool:
        succeeded = try_process_file(process_file, path)
        advance(1)
        return succeeded

    with show_progress() as add_bar, add_bar("All files", len(paths)) as advance:
        return all(batch.map(try_process, paths))
