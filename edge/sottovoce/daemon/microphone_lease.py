"""Leases the microphone to a command, for enrolment or a voice check. The command gets features, never audio."""

import contextlib
import queue
import time

from sottovoce.errors import ConflictError
from sottovoce.records import SampleRequest, VoiceSample

LEASE_DURATION_S = 5  # unless renewed, so that a command that died releases the microphone


class MicrophoneLease:
    def __init__(self) -> None:
        self._request: SampleRequest | None = None
        self._start_s = self._expiry_s = 0.0
        self._sample_batches: queue.SimpleQueue[list[VoiceSample]] = queue.SimpleQueue()

    @property
    def is_active(self) -> bool:
        return time.monotonic() < self._expiry_s

    def request_samples(self, request: SampleRequest | None) -> list[VoiceSample]:
        """Renews the lease, and waits up to a second for samples. None ends the lease."""
        now = time.monotonic()
        if request is None:
            self._expiry_s = now
            return []
        if not self.is_active:
            self._request = request
            self._start_s = now
            self._sample_batches = queue.SimpleQueue()
        elif request != self._request:
            raise ConflictError("another command is using the microphone")
        self._expiry_s = now + LEASE_DURATION_S
        with contextlib.suppress(queue.Empty):
            return self._sample_batches.get(timeout=1)
        return []

    def get_request(self, start_s: float, end_s: float) -> SampleRequest | None:
        """Returns the request whose lease, even if expired, overlaps the monotonic times `start_s` to `end_s`."""
        return self._request if self._start_s <= end_s and start_s <= self._expiry_s else None

    def deliver_samples(self, samples: list[VoiceSample]) -> None:
        if self.is_active:
            self._sample_batches.put(samples)
