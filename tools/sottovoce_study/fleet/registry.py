"""Decides which device a parcel is from, and which homes that device may write to. Keys are pinned at first contact."""

from pathlib import Path

from sottovoce.errors import AuthenticationError
from sottovoce.storage import identity
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.sync.keys import compute_key_id
from sottovoce.sync.parcel import DeviceReport
from sottovoce_study.fleet import devices
from sottovoce_study.fleet.devices import Device


class RevokedDeviceError(AuthenticationError):
    """The sender's key has been revoked."""


class UnknownDeviceError(AuthenticationError):
    """The sender names a home that has another box, and has not been admitted."""


class DeviceRegistry:
    """All of a study's devices. Changes stay in memory until `save`."""

    def __init__(self, study_directory: Path) -> None:
        self._study_directory = study_directory
        self.devices = devices.list_devices(study_directory)
        self.notices: list[str] = []  # about the devices that are new

    def save(self) -> None:
        for device in self.devices:
            devices.save_device(self._study_directory, device)

    def list_holders(self, pseudonym: str) -> list[Device]:
        """Returns the devices on which `pseudonym` has been enrolled: one, and its clones."""
        return [device for device in self.devices if pseudonym in device.pseudonyms]

    def list_senders(self, home: str) -> list[Device]:
        return [device for device in self.devices if home in device.homes]

    def identify_sender(self, report: DeviceReport, *, is_signed: bool, is_from_inbox: bool) -> tuple[Device, str]:
        """Returns the device that made `report` and the home for its data, or raises AuthenticationError.

        Without a signature, as in a copy of a card, the state key is the proof: only the device and the study know it.
        A copy that is not from an inbox has been brought by the researcher.
        """
        device_id = compute_key_id(key) if (key := report.public_key or report.state_key) else ""
        known = self.find_by_id(device_id)
        device = known or Device(2, device_id, report.home, device_id, public_key=report.public_key)
        if report.public_key and not is_signed and device.state_keys and report.state_key not in device.state_keys:
            raise AuthenticationError(f"it names device {device.id}, and does not have that device's key")
        former_ids = [compute_key_id(key) for key in report.former_keys if key]
        relatives = [other for other in map(self.find_by_id, former_ids) if other and other is not device]
        self._require_not_revoked(device, [] if known else relatives)
        predecessors = [other for other in relatives if not other.public_key] if report.public_key else []
        home = self._resolve_home(device, report.home)
        if not any(home in sender.homes for sender in (device, *predecessors)):
            is_vouched_for = not is_from_inbox or any(home in relative.homes for relative in relatives)
            self._require_open_home(device, home, is_vouched_for=is_vouched_for)

        for predecessor in predecessors:
            self._merge_predecessor(device, predecessor)
        if not device.box:
            self._register_device(device, report, [other for other in relatives if other not in predecessors])
        device.former_ids += [former_id for former_id in former_ids if not self.find_by_id(former_id)]
        self._enter_homes(device, report, home)
        return device, home

    def find_by_id(self, device_id: str) -> Device | None:
        return next((device for device in self.devices if device_id in device.sources), None)

    def _require_not_revoked(self, device: Device, relatives: list[Device]) -> None:
        """A stolen card gets a new identity in another board, so a revocation also holds for clones that are new."""
        is_admitted = devices.get_status(self._study_directory, device.id) == "admitted"
        for holder in (device, *([] if is_admitted else relatives)):
            if holder.id and devices.get_status(self._study_directory, *holder.sources) == "revoked":
                raise RevokedDeviceError(f"the key of device {device.id} ({holder.home}) is revoked")

    def _require_open_home(self, device: Device, home: str, *, is_vouched_for: bool) -> None:
        """A home's first box closes it to unknown senders, and a provisioned box also to clones and copies."""
        is_closed = any(sender.is_provisioned or not is_vouched_for for sender in self.list_senders(home))
        if is_closed and devices.get_status(self._study_directory, device.id) != "admitted":
            remedy = f"run `sottovoce lab devices admit {device.id}`" if device.id else "upgrade it, as it has no key"
            raise UnknownDeviceError(f"it is not from a known box of {home}; if the box is yours, {remedy}")

    def _resolve_home(self, device: Device, name: str) -> str:
        """Data under the name that a box generated for itself goes to the home that the box has become."""
        if identity.is_generated_name(name):
            for path in sorted(self._study_directory.glob("homes/*")):
                is_own = path.name in device.homes or not device.id
                if is_own and (home := DataDirectory(path).read_identity()) and name in home.former:
                    return path.name
        return name

    def _merge_predecessor(self, device: Device, predecessor: Device) -> None:
        """`predecessor` is the same box before it signed its parcels."""
        if predecessor not in self.devices:
            return
        self.devices.remove(predecessor)
        device.former_ids += predecessor.sources
        device.state_keys += predecessor.state_keys
        device.homes += [home for home in predecessor.homes if home not in device.homes]
        device.unattributed_homes += predecessor.unattributed_homes
        device.pseudonyms |= predecessor.pseudonyms
        device.erased_pseudonyms |= predecessor.erased_pseudonyms
        device.erasure_ids |= predecessor.erasure_ids
        device.requests += predecessor.requests
        device.first_report_time = device.first_report_time or predecessor.first_report_time

    def _register_device(self, device: Device, report: DeviceReport, originals: list[Device]) -> None:
        is_shared = any(other.box == report.box for other in self.devices)
        device.box = device.id if is_shared or not report.box else report.box
        if device.id and device not in self.devices:
            self.devices.append(device)
        if originals:
            device.card = originals[0].card
            self.notices.append(
                f"device {device.id} ({report.home}) runs a copy of the card of device {originals[0].id}"
                f" ({originals[0].home}), and counts as a box of its own"
            )

    def _enter_homes(self, device: Device, report: DeviceReport, home: str) -> None:
        """A former name gives access to a home only if no other card has sent to it."""
        for name in (name for name in (*report.former, home) if name not in device.homes):
            senders = self.list_senders(name)
            exists = senders or (self._study_directory / "homes" / name).is_dir()
            if name == home or (exists and all(sender.card == device.card for sender in senders)):
                device.homes.append(name)
                device.unattributed_homes += [] if senders else [name]
