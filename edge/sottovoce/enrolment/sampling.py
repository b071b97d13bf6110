"""Voice samples for an enrolment or a check: from files, through the daemon, or directly from the microphone."""

import time
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path

from sottovoce.capture import sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.config import Config
from sottovoce.errors import AudioDeviceError, ConflictError, ModelError
from sottovoce.health.client import query_status
from sottovoce.records import SampleRequest, VoiceSample
from sottovoce.storage import client, requests
from sottovoce.worker.supervisor import Worker

SampleStream = Generator[list[VoiceSample]]


def _sample_streams(config: Config, streams: Iterable[Iterable[sources.Block]], request: SampleRequest) -> SampleStream:
    with closing(Worker(config)) as worker:
        worker.start()
        for blocks in streams:
            for segment in Segmenter(config.segments).split_blocks(blocks):
                outcome = worker.analyse(segment, request)
                if faults := [drop for drop in outcome.drops if drop.cause.is_fault]:
                    raise ModelError(f"{faults[0].cause.description} {faults[0].detail}")
                yield outcome.samples


def sample_files(config: Config, paths: list[Path], request: SampleRequest) -> SampleStream:
    return _sample_streams(config, (sources.read_file(path, config.capture.preset) for path in paths), request)


def require_open_microphone(config: Config) -> None:
    """Raises ConflictError during a pause or quiet hours, which are the resident's choice and are not overridden."""
    status = query_status(config)
    if status.paused_until or status.quiet_hours:
        raise ConflictError("the microphone is closed for a pause or quiet hours")


def sample_microphone(config: Config, request: SampleRequest, timeout_s: float) -> SampleStream:
    """Yields samples for at most `timeout_s`. No speech is stored meanwhile."""
    require_open_microphone(config)
    deadline = time.monotonic() + timeout_s
    if not query_status(config).running:
        with closing(sources.read_device(config.capture)) as blocks:
            try:
                yield from _sample_streams(config, [takewhile(lambda _: time.monotonic() < deadline, blocks)], request)
            except sources.SourceFault as fault:
                raise AudioDeviceError(str(fault)) from fault
        return
    try:
        while time.monotonic() < deadline:
            yield client.send_request(config.data, requests.GetSamples(request))
    finally:
        with suppress(OSError):
            client.send_request(config.data, requests.GetSamples(None))
