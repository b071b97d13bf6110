"""Runs openSMILE in child processes, so that the analysis child need not hold raw audio while it waits for features."""

import math
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

from sottovoce.config import Config
from sottovoce.errors import DropCause
from sottovoce.records import DropRecord, Utterance
from sottovoce.system.child import ChildProcess
from sottovoce.worker.startup import configure_child

ATTEMPT_COUNT = 2  # a child keeps no state, so the utterance that it crashed or hung on is given to its replacement


class FeaturePool:
    """Up to `process_count` children, started on demand. Each belongs to one thread of an executor. Thread-safe."""

    def __init__(self, config: Config, process_count: int = 1) -> None:
        self._config = config
        self._executor = ThreadPoolExecutor(process_count)
        self._children: dict[int, ChildProcess] = {}  # by thread
        self.deadline = math.inf  # from this monotonic time on, utterances are dropped as STOPPED

    def start(self) -> Future[ChildProcess | None]:
        """Starts a child in advance, if features are configured. The future raises ModelError if it fails to start."""
        return self._executor.submit(lambda: self._get_child() if self._config.features.sets else None)

    def submit(self, utterance: Utterance) -> Future[Utterance | DropRecord]:
        """The result is `utterance` with features in place of its `feature_input`, or the reason why it has none."""
        return self._executor.submit(self._add_features, utterance)

    def close(self) -> None:
        """Waits for the utterances that the children are working on, and drops the others."""
        self.deadline = -math.inf
        self._executor.shutdown()
        while self._children:
            self._children.popitem()[1].close()

    def _get_child(self) -> ChildProcess:
        if (thread_id := threading.get_ident()) not in self._children:
            configure_child(child := ChildProcess("sottovoce.worker.feature_server"), self._config)
            self._children[thread_id] = child
        return self._children[thread_id]

    def _add_features(self, utterance: Utterance) -> Utterance | DropRecord:
        timeout_s = self._config.analysis.timeout_s
        for _ in range(ATTEMPT_COUNT):
            if time.monotonic() > self.deadline:
                return DropRecord(DropCause.STOPPED)
            child = self._get_child()
            try:
                child.send(utterance, timeout_s)
                completed, drop = child.receive(tuple[Utterance | None, DropRecord | None], timeout_s)
            except (TimeoutError, ConnectionError) as error:
                self._children.pop(threading.get_ident()).close()
                detail = "openSMILE hung" if isinstance(error, TimeoutError) else "openSMILE crashed"
            else:
                result: Utterance | DropRecord = completed or drop
                return result
        return DropRecord(DropCause.FEATURES_FAILED, detail)
