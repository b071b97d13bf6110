"""The messages to the analysis child. It answers each with an Outcome."""

from msgspec import Struct

from sottovoce.capture.segment import Segment
from sottovoce.records import SampleRequest


class AnalyseSegment(Struct, tag=True):
    """Appends `segments` to the analysis child's queue, and requests the outcome of the first segment in the queue."""

    segments: list[Segment]
    keeps_queue: bool  # if not, the queue is cleared first


class SampleSegment(Struct, tag=True):
    segment: Segment
    request: SampleRequest


class FlushPendingTurns(Struct, tag=True):
    pass


AnalysisRequest = AnalyseSegment | SampleSegment | FlushPendingTurns
