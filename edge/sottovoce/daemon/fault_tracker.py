"""Counts dropped audio, and holds the faults and warnings that `status` reports."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sottovoce.errors import DropCause, SottovoceError
from sottovoce.storage.store import Store

log = logging.getLogger(__name__)
FAULT_DISPLAY_S = 300


class FaultTracker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent_faults: dict[DropCause, tuple[float, str]] = {}  # monotonic expiry time and message
        self.warnings: dict[str, str] = {}  # by optional component
        self.storage_fault = ""  # the reason why nothing can be stored, or empty

    def record_drop(self, cause: DropCause, detail: str = "") -> None:
        self._store.count_drop(cause)
        if cause.is_fault:
            message = f"audio was lost: {cause.description}{detail and f' ({detail})'}"
            self._recent_faults[cause] = time.monotonic() + FAULT_DISPLAY_S, message
            log.warning("%s", message)

    def set_warning(self, component: str, message: str) -> None:
        """Sets the warning of `component`. An empty `message` clears it."""
        if message and message != self.warnings.get(component):
            log.warning("%s", message)
        self.warnings[component] = message

    @contextmanager
    def convert_error_to_warning(self, component: str) -> Iterator[None]:
        try:
            yield
        except SottovoceError as error:
            self.set_warning(component, str(error))

    def get_recent_faults(self) -> list[str]:
        return [message for expiry, message in list(self._recent_faults.values()) if time.monotonic() < expiry]
