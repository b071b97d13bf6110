"""The stages after analysis: each outcome gets its features, and is then stored, in the order of submission."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec.structs import replace

from sottovoce.records import DropRecord, Outcome, Utterance
from sottovoce.worker.feature_pool import FeaturePool

StoreOutcome = Callable[[Outcome], object]
_Result = Utterance | Future[Utterance | DropRecord]


class OutcomeWriter:
    """Holds about `limit_s` of disguised speech at most. Once storing an outcome raises, no later one is stored."""

    def __init__(self, feature_pool: FeaturePool, limit_s: float) -> None:
        self._feature_pool, self._limit_s = feature_pool, limit_s
        self._executor = ThreadPoolExecutor(1)
        self._condition = threading.Condition()
        self._durations_s: list[float] = []  # of each queued outcome's speech, oldest first
        self._failure: BaseException | None = None
        self._is_closed = False

    @property
    def queued_s(self) -> float:
        """The duration of the speech that is not stored yet."""
        with self._condition:
            return sum(self._durations_s)

    @property
    def is_idle(self) -> bool:
        """Whether every outcome has been stored."""
        return not (self._durations_s or self._failure)

    def submit(self, outcome: Outcome, store: StoreOutcome) -> None:
        """Has the writer's thread call `store` once `outcome` has its features. Blocks while the queue is full."""
        with self._condition:
            self._condition.wait_for(lambda: self.queued_s < self._limit_s)
            self.raise_failure()
            self._durations_s.append(sum(utterance.end_s - utterance.start_s for utterance in outcome.utterances))
        results = [
            self._feature_pool.submit(utterance) if utterance.feature_input else utterance
            for utterance in outcome.utterances
        ]
        self._executor.submit(self._store_outcome, replace(outcome, utterances=[]), results, store)

    def flush(self) -> None:
        """Waits until every outcome has been stored."""
        with self._condition:
            self._condition.wait_for(lambda: not self._durations_s)
        self.raise_failure()

    def raise_failure(self) -> None:
        """Raises the exception that stopped the writer's thread, if there is one."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Waits for the outcome that is being stored, and discards the later ones."""
        self._is_closed = True
        self._executor.shutdown()

    def _store_outcome(self, outcome: Outcome, results: list[_Result], store: StoreOutcome) -> None:
        try:
            if not (self._failure or self._is_closed):
                store(_collect_results(outcome, results))
        except BaseException as error:  # noqa: BLE001  (raised again in the submitting thread)
            self._failure = error
        for result in results:
            if isinstance(result, Future):
                result.cancel()
        with self._condition:
            del self._durations_s[0]
            self._condition.notify_all()


def _collect_results(outcome: Outcome, results: list[_Result]) -> Outcome:
    """Waits for `results`, and adds each to the utterances or the drops of `outcome`."""
    values = [result.result() if isinstance(result, Future) else result for result in results]
    return replace(
        outcome,
        utterances=[value for value in values if isinstance(value, Utterance)],
        drops=outcome.drops + [value for value in values if isinstance(value, DropRecord)],
    )
