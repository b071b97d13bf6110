"""The people in a study, and what was done with their data. `--data` is the study's directory, or one of its homes."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from sottovoce import clock
from sottovoce.commands.common import (
    PATH,
    CommandContext,
    create_choice,
    key_option,
    open_private_output,
)
from sottovoce.commands.terminal import format_count, print_notice
from sottovoce.storage import audit, participants, recipients
from sottovoce.storage.sealing import StudyKey
from sottovoce.voiceprints import Consent, ConsentScope
from sottovoce_study.commands import diary
from sottovoce_study.commands.audit import exit_if_log_changed
from sottovoce_study.commands.editing import InvokableGroup, edit_roster, format_time

if TYPE_CHECKING:
    from sottovoce_study.fleet.devices import Device
    from sottovoce_study.participants.roster import Person, Roster

_participant_argument = click.argument("participant")
_FORM_LABELS = {"form_version": "form", "signed": "signed", "consultee": "consultee"}
_STATE_DESCRIPTIONS = {
    "up_to_date": "up to date",
    "change_waiting": "has not confirmed the last change yet",
    "erased": "has confirmed the erasure",
    "erasure_waiting": "has not confirmed the erasure yet",
    "erasure_not_ordered": "still has its copy, although another box has erased them; see `participants requests`",
    "unreachable": "cannot be told until it syncs with this release",
}


def _load_roster(context: CommandContext) -> Roster:
    from sottovoce_study.participants.roster import Roster

    return Roster(context.study_directory or context.data_directory.path)


def _describe_devices(roster: Roster, person: Person, all_devices: list[Device]) -> Iterator[dict[str, Any]]:
    """Yields what each device on which `person` was enrolled has confirmed."""
    from sottovoce_study.fleet.desired_states import get_confirmation
    from sottovoce_study.participants.requests import list_requests

    requested = {pseudonym for request in list_requests(roster, all_devices) for pseudonym in request.pseudonyms}
    for pseudonym in person.entries:
        holders = [device for device in all_devices if pseudonym in device.pseudonyms and device.report]
        for device in holders:
            state = get_confirmation(roster, device, pseudonym)
            state = "erasure_not_ordered" if state == "up_to_date" and pseudonym in requested else state
            synced = format_time(device.report.time if device.report else None)
            yield {"pseudonym": pseudonym, "home": device.home, "box": device.box, "state": state, "synced": synced}
        for home in () if holders else roster.home_entries[pseudonym]:
            yield {"pseudonym": pseudonym, "home": home.name, "box": None, "state": "unreachable", "synced": None}


def _describe_consents(roster: Roster, person: Person) -> Iterator[dict[str, Any]]:
    from sottovoce_study.participants.consent_forms import load_forms

    forms = load_forms(roster, person)
    for consent in person.history.consents:
        form = msgspec.to_builtins(forms.get(consent.time, {}))
        yield form | {"time": format_time(consent.time), "scope": consent.scope}


def _describe_person(roster: Roster, person: Person) -> dict[str, Any]:
    history = person.history
    summaries = [summary for _, summary in roster.summarise_segments(person)]
    consents = [consent for name in person.active_pseudonyms for consent in person.entries[name].consents[-1:]]
    return {
        "participant": person.name if history.participant else None,
        "pseudonyms": list(person.entries),
        "homes": [home.path.name for home in roster.list_homes(person)],
        "consent": max(consents, key=lambda consent: consent.time).scope if consents else None,
        "consents": list(_describe_consents(roster, person)),
        "segments": sum(summary.segment_count for summary in summaries),
        "first": format_time(min((summary.first_time for summary in summaries), default=None)),
        "last": format_time(max((summary.last_time for summary in summaries), default=None)),
        "erased": None if person.active_pseudonyms else format_time(history.forgotten),
    }


def _format_person(name: str, line: dict[str, Any]) -> Iterator[str]:
    status = f"erased {line['erased']}" if line["erased"] else f"consent {line['consent'] or 'not known'}"
    period = f", {line['first']} to {line['last']}" if line["first"] else ""
    title = name if line["participant"] else f"{name} (no id)"
    yield f"{title}: {status}; {format_count(line['segments'], 'segment')}{period}"
    for consent in line["consents"]:
        details = "".join(f", {label} {consent[key]}" for key, label in _FORM_LABELS.items() if consent.get(key))
        yield f"  consent {consent['scope']} from {consent['time']}{details}"
    for device in line["boxes"]:
        box = f"box {device['box'][:8]} (last sync {device['synced']})" if device["box"] else "its box"
        yield f"  {device['pseudonym']} in {device['home']}: {box} {_STATE_DESCRIPTIONS[device['state']]}"


def _print_people(context: CommandContext, roster: Roster, people: list[Person]) -> None:
    from sottovoce_study.fleet.devices import list_devices
    from sottovoce_study.participants import changes, conflicts

    all_devices = list_devices(roster.root)
    for person in people:
        line = _describe_person(roster, person)
        line["boxes"] = list(_describe_devices(roster, person, all_devices)) if context.study_directory else []
        line["conflicting_homes"] = conflicts.find_conflicting_homes(roster, person, all_devices)
        for text in [""] if context.as_json else _format_person(person.name, line):
            context.print_result(line, text)
        if line["conflicting_homes"]:
            print_notice(f"warning: {conflicts.describe_conflict(person, line['conflicting_homes'])}")
        for message in changes.describe_unconfirmed_scopes(person):
            print_notice(f"warning: {message}")


def list_participants(context: CommandContext) -> None:
    """The same as with no command."""
    if not click.get_current_context().invoked_subcommand:
        _print_people(context, roster := _load_roster(context), roster.list_people())
        if not roster.entries:
            print_notice("Nobody has enrolled.")


group = InvokableGroup(
    "participants",
    callback=list_participants,
    help="List a study's participants: homes, pseudonyms, consent, data, and what their boxes have confirmed.",
    invoke_without_command=True,
)
group.command("list")(list_participants)
for diary_command in diary.COMMANDS:
    group.add_command(diary_command)


@group.command("assign")
@click.argument("pseudonym")
@_participant_argument
@click.option("--replace", is_flag=True, help="Correct an id, or join two enrolments of one box.")
def assign_id(context: CommandContext, pseudonym: str, participant: str, replace: bool) -> None:
    """Give an earlier enrolment the study's id."""
    from sottovoce_study.participants import changes

    with edit_roster(context) as roster:
        changes.assign_id(roster, pseudonym, participants.validate_participant_id(participant), force=replace)
    _print_people(context, roster, [roster.find_person(pseudonym)])


@group.command("consent")
@_participant_argument
@click.argument("scope", type=create_choice(ConsentScope))
@click.option("--form-version", metavar="TEXT", help="Of the consent form.")
@click.option("--signed", metavar="DAY", type=click.DateTime(["%Y-%m-%d"]), help="When it was signed, as 2027-03-14.")
@click.option("--consultee", metavar="TEXT", help="Who advised on their behalf. It stays at the study.")
def record_consent(
    context: CommandContext,
    participant: str,
    scope: ConsentScope,
    form_version: str | None,
    signed: datetime | None,
    consultee: str | None,
) -> None:
    """Record a change of consent. It holds here at once, and on each of their boxes after its next sync."""
    from sottovoce_study.participants import changes, consent_forms

    with edit_roster(context) as roster:
        person = roster.find_person(participant)
        consent = Consent(clock.get_time(), scope)
        form = consent_forms.ConsentForm(consent.time, form_version, signed.date() if signed else None, consultee)
        consent_forms.validate_form(form)
        changes.record_consent(roster, person, consent)
        consent_forms.save_form(roster, person, form)
    _print_people(context, roster, [roster.find_person(participant)])


@group.command("requests")
def list_requests(context: CommandContext) -> None:
    """Erasures by a box that name more than it sent, and so wait for the study."""
    from sottovoce_study.fleet.devices import list_devices
    from sottovoce_study.participants import requests

    roster = _load_roster(context)
    for request in (open_requests := requests.list_requests(roster, list_devices(roster.root))):
        time = format_time(request.record.time)
        segment_count = requests.count_segments(roster, request)
        line = {"request": request.id, "time": time, "home": request.device.home, "box": request.device.box}
        values = line | {
            "participant": request.participant or None,
            "pseudonyms": request.pseudonyms,
            "segments": segment_count,
        }
        context.print_result(
            values, f"{request.id}  {time}  {request.describe()}: {format_count(segment_count, 'segment')}"
        )
    if not open_requests:
        print_notice("No erasure waits for the study.")


@group.command("confirm")
@click.argument("request_id", metavar="REQUEST")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def confirm_request(context: CommandContext, request_id: str, yes: bool) -> None:
    """Erase all that a box's request names, here and on the other boxes."""
    from sottovoce_study.participants import requests

    with edit_roster(context) as roster:
        request = requests.find_request(roster, request_id)
        if not yes:
            segments = format_count(requests.count_segments(roster, request), "segment")
            click.confirm(f"The {request.describe()}. Erase those {segments} for good?", abort=True, err=True)
        segment_count = requests.confirm_request(roster, request)
    context.print_result({"erased": segment_count}, f"Erased {format_count(segment_count, 'segment')}.")


@group.command("dismiss")
@click.argument("request_id", metavar="REQUEST")
def dismiss_request(context: CommandContext, request_id: str) -> None:
    """Keep the other boxes' data that a request names, as after a mistyped id."""
    from sottovoce_study.participants import requests

    with edit_roster(context) as roster:
        requests.dismiss_request(roster, request := requests.find_request(roster, request_id))
    context.print_result({"dismissed": request.id}, f"Dismissed {request.id}.")


@group.command("copy")
@_participant_argument
@click.argument("out", type=PATH)
@key_option
def write_copy(context: CommandContext, participant: str, out: Path, key: Path | None) -> None:
    """Write all that is held on a participant into a zip file, to give to them. OUT may be - for standard output."""
    from sottovoce.storage.personal_data import write_study_copy

    person = (roster := _load_roster(context)).find_person(participant)
    (study_key := StudyKey.read(key)).require_access(homes := roster.list_homes(person))
    with open_private_output(out) as file:
        description = f"{person.name}'s own data, to {out.absolute()}"
        audit.append_event(roster.root, "copy", description, pseudonyms=person.entries)
        segment_count = write_study_copy(roster.root, homes, person.entries, file, study_key)
    text = f"Wrote {out}: {format_count(segment_count, 'segment')} from {format_count(len(homes), 'home')}."
    if out == Path("-"):
        print_notice(text)
    else:
        context.print_result({"file": str(out), "segments": segment_count}, text)


@group.command("recipients")
@_participant_argument
def list_recipients(context: CommandContext, participant: str) -> None:
    """Who has received a participant's clips, also those erased since: the people to ask to delete them."""
    person = (roster := _load_roster(context)).find_person(participant)
    receipts_by_recipient = defaultdict[tuple[str, str], list[audit.Receipt]](list)
    for receipt in recipients.list_receipts(roster.root, person.entries, roster.iter_segments(person)):
        receipts_by_recipient[receipt.name, receipt.how].append(receipt)
    for (name, channel), receipts in sorted(receipts_by_recipient.items()):
        clip_count = sum(receipt.clips or 0 for receipt in receipts) or None
        clips = format_count(clip_count, "clip") if clip_count else "perhaps some clips"
        last = format_time(max(receipt.last for receipt in receipts))
        line = {"name": name, "how": channel, "clips": clip_count, "last": last}
        context.print_result(line, f"{name}: {clips} by {channel}, last on {last}")
    if not receipts_by_recipient:
        print_notice(f"Nobody is on record as having received {person.name}'s clips.")
    exit_if_log_changed(roster.root)
