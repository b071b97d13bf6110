"""Tells the study's staff, through Apprise, what is newly wrong or newly well with the boxes."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import apprise
import msgspec

from sottovoce.errors import InvalidInputError, TransferError
from sottovoce.system.files import lock_directory, write_file_atomically
from sottovoce_study.fleet.plan import FLEET_DIRECTORY

type Alerts = Mapping[str, Sequence[str]]  # by home; a home that is well has none

# Messages pass through other people's servers. They name the kind of fault, and omit its details, which may hold
# figures measured from speech, pseudonyms or file names.
_DETAILS = re.compile(r" \(.*|: .*|(?<=voiceprint) of \S+|^\d+ % of ", re.DOTALL)


def _remove_details(alert: str) -> str:
    return _DETAILS.sub(lambda match: "much of " if match[0].endswith("% of ") else "", alert)


def send_changes(study_directory: Path, urls: Sequence[str], alerts: Alerts) -> None:
    """Sends each Apprise URL the changes since the last message that it received, if there are any."""
    notifiers = {url: _create_notifier(url, index) for index, url in enumerate(urls)}
    alerts = {home: list(dict.fromkeys(map(_remove_details, texts))) for home, texts in alerts.items()}
    failed_urls = []
    with lock_directory(state_directory := study_directory / FLEET_DIRECTORY / "notified"):
        for url, notifier in notifiers.items():
            # A URL often holds a password, so only its hash is stored.
            state_file = state_directory / f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.json"
            if _send_message(notifier, _read_alerts(state_file), alerts):
                write_file_atomically(state_file, msgspec.json.encode(alerts))
            else:
                failed_urls.append(f"URL {urls.index(url) + 1} ({url.partition(':')[0]})")
    if failed_urls:
        raise TransferError(f"could not notify {', '.join(failed_urls)}; the next run tries again")


def _create_notifier(url: str, index: int) -> apprise.Apprise:
    notifier = apprise.Apprise()
    if not notifier.add(url):
        raise InvalidInputError(
            f"--notify URL {index + 1} is not one of Apprise's, such as mailtos://... or jsons://..."
        )
    return notifier


def _read_alerts(path: Path) -> Alerts:
    """After a lost file, everything that is wrong is sent again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, list[str]])
    except FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError:
        return {}


def _get_kind(alert: str) -> str:
    """A count of days, or a temperature, changes from day to day, and does not make the alert a new one."""
    return re.sub(r"(?<!microphone )\b\d[\d.-]*", "", alert)


def _subtract_alerts(alerts: Iterable[str], other_alerts: Iterable[str]) -> list[str]:
    other_kinds = set(map(_get_kind, other_alerts))
    return [alert for alert in alerts if _get_kind(alert) not in other_kinds]


def _send_message(notifier: apprise.Apprise, previous_alerts: Alerts, alerts: Alerts) -> bool:
    """Returns False if there was something to send and it failed."""
    lines, has_new_alerts = [], False
    for home, home_alerts in sorted(alerts.items()):
        previous = previous_alerts.get(home, [])
        if new_alerts := _subtract_alerts(home_alerts, previous):
            lines.append(f"{home}: {'; '.join(new_alerts)}")
            has_new_alerts = True
        elif previous and not home_alerts:
            lines.append(f"{home}: well again")
        elif cleared_alerts := _subtract_alerts(previous, home_alerts):
            lines.append(f"{home}: resolved: {'; '.join(cleared_alerts)}. Still: {'; '.join(home_alerts)}")
    if not lines:
        return True
    title = f"Sottovoce: {sum(map(bool, alerts.values()))} of {len(alerts)} boxes need attention"
    notify_type = apprise.NotifyType.WARNING if has_new_alerts else apprise.NotifyType.SUCCESS
    return bool(notifier.notify("\n".join(lines), title, notify_type, body_format=apprise.NotifyFormat.TEXT))
