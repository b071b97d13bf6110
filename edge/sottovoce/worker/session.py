"""Keeps a pipeline supplied with the current voiceprints of a data directory, and runs its detection ahead."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from sottovoce.capture.segment import Segment
from sottovoce.config import Config
from sottovoce.errors import DropCause, SottovoceError
from sottovoce.pipeline.pipeline import Detection, Pipeline
from sottovoce.records import DropRecord, Outcome
from sottovoce.storage import residents
from sottovoce.storage.bundles import load_bundle
from sottovoce.storage.data_directory import DataDirectory


class AnalysisSession:
    """Analyses nothing while the voiceprints are unreadable."""

    def __init__(self, config: Config) -> None:
        self.pipeline = Pipeline(config, load_bundle(config.analysis.models))
        self._data_directory = DataDirectory(config.data)
        self._revision: object = None
        self._executor = ThreadPoolExecutor()
        self._queue: deque[tuple[Segment, Future[Detection]]] = deque()

    def queue_segments(self, segments: Iterable[Segment]) -> None:
        """Starts to detect the turns of `segments`, each in a thread of its own."""
        self._refresh_voiceprints()  # `process_segment` reports a failure
        self._queue.extend(
            (segment, self._executor.submit(self.pipeline.detect_turns, segment)) for segment in segments
        )

    def clear_queue(self) -> None:
        self._queue.clear()

    def process_queued_segment(self) -> Outcome:
        segment, detection = self._queue.popleft()
        return self.process_segment(segment, detection.result())

    def process_segment(self, segment: Segment, detection: Detection | None = None) -> Outcome:
        return self._refresh_voiceprints() or self.pipeline.process_segment(segment, detection)

    def flush_pending_turns(self) -> Outcome:
        return self._refresh_voiceprints() or self.pipeline.flush_pending_turns()

    def _refresh_voiceprints(self) -> Outcome | None:
        """Reloads the voiceprints after an enrolment, a change of consent or an erasure.

        Returns the outcome that reports the failure if they cannot be read, else None.
        """
        try:
            revision = residents.get_revision(self._data_directory)
            if revision != self._revision:
                self.pipeline.set_voiceprints(residents.load_voiceprint_set(self._data_directory))
                self._revision = revision
        except (OSError, SottovoceError) as error:
            detail = f"the voiceprints cannot be read: {error}"
            return Outcome(drops=[DropRecord(DropCause.VOICEPRINTS_UNREADABLE, detail)])
        return None
