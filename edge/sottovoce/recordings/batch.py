"""Runs the pipeline over recordings at full speed. An interruption neither duplicates nor skips any result."""

import math
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sottovoce import clock
from sottovoce.audio.samples import SAMPLE_RATE
from sottovoce.capture import recording, sources, start_time
from sottovoce.capture.segmenter import Segmenter
from sottovoce.config import Config
from sottovoce.errors import InvalidInputError, SottovoceError
from sottovoce.recordings.processor import RecordingProcessor
from sottovoce.records import Outcome, Utterance
from sottovoce.storage import recording_requests, recordings
from sottovoce.storage.client import StoreClient
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.migrations import recording_progress
from sottovoce.storage.recordings import RecordingProgress
from sottovoce.storage.store import StoredUtterance
from sottovoce.system.prefetch import pair_with_upcoming, prefetch
from sottovoce.worker.feature_pool import FeaturePool
from sottovoce.worker.outcome_writer import OutcomeWriter
from sottovoce.worker.supervisor import LOOKAHEAD_SEGMENT_COUNT, Worker

Advance = Callable[[float], object]
AddProgressBar = Callable[[float], AbstractContextManager[Advance]]  # takes the total, and yields `advance`
_PREFETCH_SEGMENT_COUNT = 2
_MAX_BACKLOG_S = 60  # of disguised speech, which is still stored after an interrupt
_ALREADY_PROCESSED = "processed before; its results are stored already"


@dataclass(frozen=True)
class BatchOptions:
    start: float | None = None
    date_order: start_time.DateOrder | None = None
    again: bool = False


class BatchProcessor:
    """Each thread that calls `process` gets its own analysis child. They share the feature children."""

    def __init__(
        self,
        config: Config,
        client: StoreClient,
        on_stored: Callable[[Path, Utterance, StoredUtterance], None],
        options: BatchOptions,
    ) -> None:
        self._config, self._client, self._on_stored, self._options = config, client, on_stored, options
        self._data_directory = DataDirectory(config.data)
        self._start_option = None if options.start is None else start_time.from_option(options.start)
        self._workers: dict[int, Worker] = {}
        self._locks: dict[str, threading.Lock] = {}  # by digest, to serialise copies of one file
        core_count = os.process_cpu_count() or 1
        self._pool = ThreadPoolExecutor(core_count)
        self._feature_pool = FeaturePool(config, math.ceil(core_count / 2))  # openSMILE is under half of the work
        self.stop_event = threading.Event()
        self.counts: Counter[str] = Counter()

    def map(self, process_file: Callable[[Path], bool], paths: list[Path]) -> list[bool]:
        """Processes one file per core. An exception stops the remaining files."""
        try:
            return list(self._pool.map(process_file, paths))
        except BaseException:
            self.stop_event.set()
            raise

    def close(self) -> None:
        self._pool.shutdown()
        self._feature_pool.close()
        for worker in self._workers.values():
            worker.close()

    def process(self, path: Path, add_bar: AddProgressBar = lambda _: nullcontext(float)) -> str:
        """Returns a one-line summary. Damage or a failed segment raises an error after the rest is stored."""
        self._get_worker().spawn_child()
        digest = recording.compute_digest(path)
        with self._locks.setdefault(digest, threading.Lock()):
            progress = recordings.read_progress(self._data_directory, digest)
            if progress.complete and progress.latest == digest and not self._options.again:
                return _ALREADY_PROCESSED + _format_start_hint(progress, self._start_option)
            return self._process_locked(path, digest, add_bar)

    def _get_worker(self) -> Worker:
        return self._workers.setdefault(threading.get_ident(), Worker(self._config))

    def _process_locked(self, path: Path, digest: str, add_bar: AddProgressBar) -> str:
        self._feature_pool.start()
        scan, again = recording.scan_recording(path), self._options.again
        progress = recordings.read_progress(self._data_directory, digest)
        if not again and recording_progress.is_processed(path, progress, scan.length_s):
            return _ALREADY_PROCESSED
        start = self._start_option or start_time.find_start_time(
            path, scan.tags, scan.length_s, self._options.date_order
        )
        original = recordings.find_original_digest(self._data_directory, digest, scan.fingerprints)
        begin = recording_requests.BeginRecording(
            digest, original, scan.fingerprint, start.time, scan.length_s, path.stat().st_mtime, again
        )
        try:
            initial_progress = self._client(begin)
        except SottovoceError as error:
            raise type(error)(f"{path}: {error}") from error
        processor = RecordingProcessor(
            self._data_directory,
            self._client,
            original,
            initial_progress,
            partial(self._on_stored, path),
            adapt_voiceprints=not again,
        )
        if not initial_progress.is_processed(0, scan.length_s):
            with add_bar(scan.length_s) as advance:
                self._analyse_blocks(self._read_blocks(path, scan.length_s, advance), processor, scan.length_s)
        if self.stop_event.is_set():
            return "stopped; the next run goes on from here"
        self._client(recording_requests.EndRecording(original, scan.length_s, not scan.damage))
        problems = [scan.damage] if scan.damage else []
        if faults := processor.faults:
            problems.append(f"{len(faults)} of its segments failed, and the next run tries again; first, {faults[0]}")
        summary = _format_summary(initial_progress, start, scan.length_s, self._start_option)
        if problems:
            raise InvalidInputError(f"{path}: {'; '.join(problems)} (the rest: {summary})")
        return summary

    def _analyse_blocks(self, blocks: Iterator[sources.Block], processor: RecordingProcessor, length_s: float) -> None:
        """Five stages run at once: segmentation, turn detection, the rest of the analysis, openSMILE and storage."""
        worker = self._get_worker()
        writer = OutcomeWriter(self._feature_pool, _MAX_BACKLOG_S)
        segments = prefetch(Segmenter(self._config.segments).split_blocks(blocks), _PREFETCH_SEGMENT_COUNT)

        def submit_outcome(outcome: Outcome, start_s: float, end_s: float) -> None:
            writer.submit(outcome, partial(processor.store_outcome, start_s=start_s, end_s=end_s))
            processor.save_adaptations(outcome, start_s, end_s)

        try:
            with closing(writer), closing(segments):
                unprocessed = filter(processor.needs_analysis, segments)
                for segment, upcoming in pair_with_upcoming(unprocessed, LOOKAHEAD_SEGMENT_COUNT):
                    if not self.stop_event.is_set():
                        span_s = segment.start_s, segment.start_s + segment.duration_s
                        processor.begin_segment(*span_s)
                        submit_outcome(worker.analyse(segment, upcoming=upcoming), *span_s)
                if not self.stop_event.is_set():
                    submit_outcome(worker.flush_pending_turns(), length_s, length_s)
                writer.flush()
            if not self.stop_event.is_set():
                processor.save_progress(length_s)
            if processor.learning.is_tainted:
                worker.close()  # otherwise what it has learned would be saved with the next recording
        except BaseException:
            worker.close()  # otherwise its pending turns would be emitted with the next recording
            raise
        finally:
            self.counts.update(processor.counts)

    def _read_blocks(self, path: Path, length_s: float, advance: Advance) -> Iterator[sources.Block]:
        """Reads at most `length_s`, since the file may still be growing. The scan has already reported damage."""
        remaining_samples = round(length_s * SAMPLE_RATE)
        with suppress(recording.DamagedRecordingError):
            for block in sources.read_file(path, self._config.capture.preset):
                if self.stop_event.is_set() or remaining_samples <= 0:
                    return
                advance(len(block.pcm) / SAMPLE_RATE)
                yield replace(block, pcm=block.pcm[:remaining_samples])
                remaining_samples -= len(block.pcm)


def _format_summary(
    initial_progress: RecordingProgress,
    start: start_time.StartTime,
    length_s: float,
    start_option: start_time.StartTime | None,
) -> str:
    if initial_progress.is_processed(0, length_s):
        return _ALREADY_PROCESSED + _format_start_hint(initial_progress, start_option)
    if initial_progress.start != start.time:
        assert initial_progress.start is not None
        first_start = start_time.StartTime(initial_progress.start, "that first run")
        return f"partly processed before, and {first_start}" + _format_start_hint(initial_progress, start_option)
    warning = start.warning and f"; warning: {start.warning}; if that is wrong, use --again with --start"
    return f"{start}{warning}"


def _format_start_hint(progress: RecordingProgress, start_option: start_time.StartTime | None) -> str:
    if not start_option or progress.start == start_option.time:
        return ""
    return f"; to move it to {clock.to_local_datetime(start_option.time):%Y-%m-%d %H:%M:%S}, add --again"
