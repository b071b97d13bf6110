"""The entry point of the feature child, which runs openSMILE. It receives disguised audio only."""

import contextlib

from sottovoce.config import Config
from sottovoce.errors import SegmentDropped
from sottovoce.records import DropRecord, Utterance
from sottovoce.system import child, heap, memory
from sottovoce.system.channel import Channel
from sottovoce.worker.startup import StartupReport


def serve_requests(parent: Channel) -> None:
    """Answers each utterance with a pair: that utterance with its features, or else the reason why it is dropped."""
    try:
        from sottovoce.analysis.features import functionals  # here, so that the parent learns of an ImportError

        feature_sets = parent.receive(Config).features.sets
        for feature_set in feature_sets:
            functionals.get_joined_names(feature_set)
    except Exception as error:  # noqa: BLE001  (the child has no stderr, so the parent reports it)
        parent.send(StartupReport.from_error(error))
        return
    heap.tune_allocator()
    parent.send(StartupReport())
    while True:
        utterance = parent.receive(Utterance)
        try:
            parent.send((functionals.add_features(utterance, feature_sets), None))
        except SegmentDropped as dropped:
            parent.send((None, DropRecord(dropped.cause, dropped.detail)))


if __name__ == "__main__":
    memory.protect_memory()  # disguised speech still has its words
    with contextlib.suppress(ConnectionError):
        serve_requests(child.connect_to_parent())
