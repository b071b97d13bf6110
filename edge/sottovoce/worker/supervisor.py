"""Runs the pipeline in a child, which is killed and replaced if it hangs or crashes."""

import contextlib
import logging
import operator
import os
from collections.abc import Sequence

from sottovoce.capture.segment import Segment
from sottovoce.config import Config, override_config
from sottovoce.errors import DropCause, ModelError
from sottovoce.records import DropRecord, Outcome, SampleRequest
from sottovoce.storage import installed_models
from sottovoce.system import child, heap
from sottovoce.worker.analysis_requests import AnalyseSegment, AnalysisRequest, FlushPendingTurns, SampleSegment
from sottovoce.worker.startup import configure_child

log = logging.getLogger(__name__)
# Analysis and openSMILE occupy two cores. Each segment ahead occupies another, and up to 20 MB. More than three would
# only wait for the steps that run in order.
LOOKAHEAD_SEGMENT_COUNT = min(max((os.process_cpu_count() or 1) - 2, 0), 3)
_SERVER_MODULE = "sottovoce.worker.analysis_server"


class _AnalysisProcess:
    """One child process with one bundle. Raises ModelError if it fails to start."""

    def __init__(self, config: Config, models: str, spawned_child: child.ChildProcess | None = None) -> None:
        self._child, self._timeout_s = spawned_child or child.ChildProcess(_SERVER_MODULE), config.analysis.timeout_s
        self.models, self.is_alive = models, True
        self._queued: Sequence[Segment] = ()  # what the child's queue holds
        self.versions = configure_child(self._child, override_config(config, analysis__models=models)).versions

    def __call__(
        self, segment: Segment | None, request: SampleRequest | None = None, upcoming: Sequence[Segment] = ()
    ) -> Outcome:
        """Analyses `segment`, or flushes pending turns if it is None. A timeout or crash returns only a drop record."""
        try:
            self._child.send(self._create_request(segment, request, upcoming), self._timeout_s)
            outcome: Outcome = self._child.receive(Outcome, self._timeout_s)
        except (TimeoutError, ConnectionError) as error:
            self.close()
            cause = DropCause.ANALYSIS_HUNG if isinstance(error, TimeoutError) else DropCause.ANALYSIS_CRASHED
            outcome = Outcome(drops=[DropRecord(cause)])
        return outcome

    def _create_request(
        self, segment: Segment | None, request: SampleRequest | None, upcoming: Sequence[Segment]
    ) -> AnalysisRequest:
        """Omits the segments that the child has queued already."""
        queued, self._queued = self._queued, ()
        if segment is None:
            return FlushPendingTurns()
        if request:
            return SampleSegment(segment, request)
        segments, self._queued = [segment, *upcoming], upcoming
        keeps_queue = 0 < len(queued) <= len(segments) and all(map(operator.is_, queued, segments, strict=False))
        return AnalyseSegment(segments[len(queued) :] if keeps_queue else segments, keeps_queue)

    def close(self) -> None:
        if self.is_alive:
            self._child.close()
            self.is_alive = False


def _find_model_fault(outcome: Outcome) -> DropCause | None:
    """Returns the first fault in `outcome` that the models could have caused."""
    causes = (drop.cause for drop in outcome.drops)
    return next((cause for cause in causes if cause.is_fault and cause != DropCause.VOICEPRINTS_UNREADABLE), None)


class Worker:
    """Supervises the analysis child. Not thread-safe."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._process: _AnalysisProcess | None = None
        self._spawned_child: child.ChildProcess | None = None
        self._is_flushed = True
        self.versions: dict[str, str] = {}

    @property
    def is_outdated(self) -> bool:
        """Whether another bundle has been installed. It is loaded after the next `flush_pending_turns`."""
        return self._process is not None and self._process.models != installed_models.get_active_directory(self._config)

    def spawn_child(self) -> None:
        """Returns at once. If there is no child, one imports its modules until `start` or `analyse` needs it."""
        if not (self._process or self._spawned_child):
            self._spawned_child = child.ChildProcess(_SERVER_MODULE)

    def start(self) -> _AnalysisProcess:
        """Starts a child with the installed bundle. An update that fails to start is rolled back."""
        models = installed_models.get_active_directory(self._config)
        spawned_child, self._spawned_child = self._spawned_child, None
        self.close()
        try:
            self._process = _AnalysisProcess(self._config, models, spawned_child)
        except ModelError as error:
            if not (self._is_update(models) and self._try_previous_bundle(None)):
                raise
            self._roll_back(str(error))
            return self.start()
        self.versions = self._process.versions
        heap.tune_allocator()
        return self._process

    def analyse(
        self, segment: Segment, request: SampleRequest | None = None, *, upcoming: Sequence[Segment] = ()
    ) -> Outcome:
        """Analyses `segment`. An update is rolled back if it fails twice where the previous bundle succeeds.

        `upcoming` are the segments that are expected next. The child detects their turns meanwhile, on other cores.
        They change no outcome, whether or not they do come next.
        """
        process = self._process
        if not (process and process.is_alive) or (self._is_flushed and self.is_outdated):
            process = self.start()
        self._is_flushed = self._is_flushed and request is not None
        outcome = process(segment, request, upcoming)
        if (
            _find_model_fault(outcome)
            and self._is_update(process.models)
            and self._try_previous_bundle(segment, request)
        ):
            outcome = self.start()(segment, request)
            if fault := _find_model_fault(outcome):
                self._roll_back(fault.description)
                outcome = self.start()(segment, request)
        return outcome

    def flush_pending_turns(self) -> Outcome:
        """Decides the pending turns. Call at the end of each stream."""
        self._is_flushed = True
        return self._process(None) if self._process and self._process.is_alive else Outcome()

    def _is_update(self, models: str) -> bool:
        return models != self._config.analysis.models

    def _try_previous_bundle(self, segment: Segment | None, request: SampleRequest | None = None) -> bool:
        """Whether the bundle that a rollback would restore starts and analyses `segment` without a fault."""
        previous = installed_models.read_state(self._config.data).previous
        models = str(installed_models.get_release_directory(self._config.data, previous)) if previous else ""
        try:
            with contextlib.closing(_AnalysisProcess(self._config, models)) as previous_process:
                return not (
                    _find_model_fault(previous_process(segment, request)) or _find_model_fault(previous_process(None))
                )
        except ModelError:
            return segment is None and bool(previous)  # an even older bundle may still start

    def _roll_back(self, reason: str) -> None:
        log.warning("the updated models failed (%s), and are rolled back", reason)
        installed_models.roll_back(self._config.data, reason)

    def close(self) -> None:
        if self._process:
            self._process.close()
        if self._spawned_child:
            self._spawned_child.close()
        self._process = self._spawned_child = None
