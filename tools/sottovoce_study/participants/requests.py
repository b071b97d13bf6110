"""Erasures by a box that name more than it sent. Each waits until the study confirms or dismisses it."""

from dataclasses import dataclass

from msgspec.structs import replace

from sottovoce import clock
from sottovoce.errors import NotFoundError
from sottovoce.storage import audit, erasure
from sottovoce.storage.data_directory import generate_id
from sottovoce.storage.erasure import Erasure
from sottovoce_study.fleet import devices
from sottovoce_study.fleet.devices import Device
from sottovoce_study.participants.erasure import erase_from_home, order_erasure
from sottovoce_study.participants.roster import Roster


@dataclass(frozen=True)
class ErasureRequest:
    device: Device
    record: Erasure
    participant: str = ""  # with `pseudonyms`, if the box erased a resident whom the study also has from elsewhere
    pseudonyms: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return f"{self.device.id[:4]}-{self.record.id % 10**6:06}"

    def describe(self) -> str:
        start = f"box {self.device.box[:8]} in {self.device.home} has erased"
        if self.pseudonyms:
            return f"{start} {self.participant}, whom the study also holds as {', '.join(self.pseudonyms)}"
        return f"{start} a span or clips in which the study also holds segments that this box did not send"


def list_requests(roster: Roster, all_devices: list[Device]) -> list[ErasureRequest]:
    """A resident's erasure counts as a request while a pseudonym that had their id at the time is not erased."""
    requests = []
    for device in all_devices:
        for record in device.requests:
            if not record.selection.speakers:
                requests.append(ErasureRequest(device, record))
            elif people := [roster.find_person(name) for name in record.selection.speakers if name in roster.entries]:
                pseudonyms = tuple(
                    name
                    for person in people
                    for name in person.active_pseudonyms
                    if name in record.selection.speakers or person.entries[name].named <= record.time
                )
                requests += [ErasureRequest(device, record, people[0].name, pseudonyms)] if pseudonyms else []
    return requests


def find_request(roster: Roster, request_id: str) -> ErasureRequest:
    for request in list_requests(roster, devices.list_devices(roster.root)):
        if request.id == request_id.strip():
            return request
    raise NotFoundError(f"no open request {request_id!r}; `sottovoce participants requests` lists them")


def count_segments(roster: Roster, request: ErasureRequest) -> int:
    """Returns how many segments a confirmation of `request` would erase."""
    if request.pseudonyms:
        selection = erasure.Selection(speakers=request.pseudonyms)
        homes = roster.list_homes(roster.find_person(request.participant))
    else:
        selection = request.record.selection
        homes = list(map(roster.get_home, request.device.homes))
    return sum(map(selection.count_segments, homes))


def confirm_request(roster: Roster, request: ErasureRequest) -> int:
    """Erases all that `request` names, as the study's own erasure. Returns the number of segments."""
    if request.pseudonyms:
        segment_count = order_erasure(roster, request.pseudonyms, request.record.time)
    else:
        record = Erasure(generate_id(), clock.get_time(), request.record.selection, request.record.captures)
        segment_count = sum(erase_from_home(roster, name, record) for name in request.device.homes)
    _close_request(roster, request)
    return segment_count


def dismiss_request(roster: Roster, request: ErasureRequest) -> None:
    audit.append_event(roster.root, "erasure", f"dismissed: {request.describe()}", pseudonyms=request.pseudonyms)
    _close_request(roster, request)


def _close_request(roster: Roster, request: ErasureRequest) -> None:
    remaining = [record for record in request.device.requests if record.id != request.record.id]
    devices.save_device(roster.root, replace(request.device, requests=remaining))
