"""Tracks which audio the pipeline's voiceprints may have learned from, so that the store can apply its policy."""

from collections.abc import Iterable

from msgspec.structs import replace

from sottovoce.records import VoiceprintAdaptation
from sottovoce.storage import requests, residents
from sottovoce.storage.client import StoreClient
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.timeline import CaptureInterval


class LearningWindow:
    """The audio analysed since the voiceprints were last loaded or saved.

    Once `is_tainted`, the pipeline has learned something that may not be kept, and its worker must be restarted.
    """

    def __init__(self, data_directory: DataDirectory, client: StoreClient) -> None:
        self._data_directory, self._client = data_directory, client
        self._first: CaptureInterval | None = None
        self._last: CaptureInterval | None = None
        self._revision = 0
        self.is_tainted = False

    def add_segment(self, capture: CaptureInterval) -> None:
        """Call it before the segment is analysed."""
        revision = residents.get_revision(self._data_directory)
        if not self._first or revision != self._revision:
            # The worker may have loaded the new revision one segment before this process saw it.
            self._first, self._revision = self._last or capture, revision
        self._last = capture

    def save(self, adaptations: Iterable[VoiceprintAdaptation]) -> None:
        first, last = self._first, self._last
        if not (first and last):
            return
        duration_s = last.start_uptime_s - first.start_uptime_s if first.boot else last.start - first.start
        capture = replace(first, end=first.start + duration_s + last.duration_s)
        for adaptation in adaptations:
            if not self.is_tainted:
                self.is_tainted = not self._client(requests.SaveLearnedVoice(adaptation, capture, self._revision))
            self._first = last
