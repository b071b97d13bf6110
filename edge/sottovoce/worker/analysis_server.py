"""The entry point of the analysis child. It answers each segment from its parent with an outcome."""

import contextlib
from typing import TYPE_CHECKING

from sottovoce.config import Config
from sottovoce.errors import DropCause, SottovoceError
from sottovoce.records import DropRecord, Outcome
from sottovoce.system import child, heap, memory
from sottovoce.system.channel import Channel
from sottovoce.worker.analysis_requests import AnalyseSegment, AnalysisRequest, SampleSegment
from sottovoce.worker.startup import StartupReport

if TYPE_CHECKING:
    from sottovoce.worker.session import AnalysisSession


def _handle_request(session: AnalysisSession, request: AnalysisRequest) -> Outcome:
    if not (isinstance(request, AnalyseSegment) and request.keeps_queue):
        session.clear_queue()
    match request:
        case AnalyseSegment(segments):
            session.queue_segments(segments)
            return session.process_queued_segment()
        case SampleSegment(segment, sample_request):
            return session.pipeline.extract_samples(segment, sample_request)
    return session.flush_pending_turns()


def serve_requests(parent: Channel) -> None:
    try:
        from sottovoce.worker.session import AnalysisSession  # here, so that the parent learns of an ImportError

        session = AnalysisSession(parent.receive(Config))
    except Exception as error:  # noqa: BLE001  (the child has no stderr, so the parent reports it)
        parent.send(StartupReport.from_error(error))
        return
    heap.tune_allocator()
    parent.send(StartupReport(session.pipeline.versions))
    while True:
        try:
            outcome = _handle_request(session, parent.receive(AnalysisRequest))
        except ConnectionError:
            return
        except SottovoceError as error:
            outcome = Outcome(drops=[DropRecord(DropCause.ANALYSIS_FAILED, str(error))])
        except Exception as error:  # noqa: BLE001  (only the type is sent, since the message could quote samples)
            outcome = Outcome(drops=[DropRecord(DropCause.ANALYSIS_FAILED, type(error).__name__)])
        parent.send(outcome)


if __name__ == "__main__":
    memory.protect_memory()
    heap.share_heap_between_threads()
    with contextlib.suppress(ConnectionError):
        serve_requests(child.connect_to_parent())
