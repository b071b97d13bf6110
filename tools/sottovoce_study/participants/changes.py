"""Changes of a participant's id and consent, and how a change under one pseudonym reaches their others."""

from collections.abc import Collection, Container, Iterator

from msgspec.structs import replace

from sottovoce import clock
from sottovoce.errors import ConflictError, ConsentError, InvalidInputError
from sottovoce.storage import participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.participants import ParticipantEntries, ParticipantEntry, get_scope_rank
from sottovoce.voiceprints import Consent, ConsentScope
from sottovoce_study.fleet import devices
from sottovoce_study.participants import consent_forms
from sottovoce_study.participants.erasure import order_erasure
from sottovoce_study.participants.roster import Person, Roster, iter_enrolled_groups

_ACTOR = "the register"  # in the audit log, for a change that follows from another


def assign_id(roster: Roster, pseudonym: str, participant: str, *, force: bool) -> None:
    """Without `force`, it refuses to change an id, or to give one id to two residents of a box."""
    if (pseudonym := pseudonym.strip().lower()) not in roster.find_person(pseudonym).entries:
        raise InvalidInputError(f"{pseudonym!r} is an id; the pseudonym comes first")
    entry = roster.entries[pseudonym]
    others = sorted(set(participants.find_pseudonyms(roster.entries, participant)) - {pseudonym})
    if not force and entry.participant.lower() not in ("", participant.lower()):
        raise ConflictError(f"{pseudonym} is {entry.participant} already; --replace corrects that")
    for other in others:
        if not force and _were_enrolled_together(roster, pseudonym, other):
            raise ConflictError(
                f"{participant} is already {other}, enrolled beside {pseudonym}; --replace if they are one person"
            )
    roster.merge_entries({pseudonym: entry.with_id(roster.find_person(participant).name if others else participant)})


def _were_enrolled_together(roster: Roster, first: str, second: str) -> bool:
    if roster.entries[first].forgotten or roster.entries[second].forgotten:
        return False
    groups = [group for path in roster.home_entries[first] for group in iter_enrolled_groups(DataDirectory(path))]
    groups += [list(device.pseudonyms) for device in devices.list_devices(roster.root)]
    return any(first in group and second in group for group in groups)


def record_consent(roster: Roster, person: Person, consent: Consent) -> None:
    if not person.active_pseudonyms:
        raise ConsentError(f"{person.name} has been erased; they would have to enrol again")
    entry = _append_consent(person.history, consent)
    roster.merge_entries(dict.fromkeys(person.active_pseudonyms, entry))


def _append_consent(entry: ParticipantEntry, consent: Consent) -> ParticipantEntry:
    """Returns an entry to merge into `entry`, by which `consent` holds from its time and also comes last.

    It is recorded twice if a box whose clock was ahead has dated an earlier consent later.
    """
    return ParticipantEntry(consents=list(dict.fromkeys([consent, entry.with_consent(consent).consents[-1]])))


def narrow_consent(
    entry: ParticipantEntry, consents: list[Consent], *, is_retroactive: bool = False
) -> ParticipantEntry:
    """Returns `entry` with those of `consents` that are later and narrower than its own last one.

    They hold from now unless `is_retroactive`: a consent deletes what was stored after its time, and these come from
    another box than the resident's.
    """
    last_time = entry.consents[-1].time if entry.consents else 0
    for consent in sorted(consents, key=lambda consent: consent.time):
        if consent.time > last_time and get_scope_rank(consent.scope) < get_scope_rank(entry.scope or "clips"):
            time = min(consent.time, clock.get_time()) if is_retroactive else clock.get_time()
            entry = entry.merge_with(_append_consent(entry, replace(consent, time=time)))
    return entry


def propagate_changes(roster: Roster, new_pseudonyms: Collection[str] = ()) -> None:
    """Applies an ordered erasure, a narrower consent and the id's first spelling to all of a person's pseudonyms.

    An erasure reaches those that had the id when it was ordered, so someone can take part again afterwards.
    A box's consent reaches other homes only as an unconfirmed scope, since its id may have been mistyped.
    `new_pseudonyms` have just been reported for the first time, and none of their data has been collected yet.
    """
    for person in (person for person in roster.list_people() if len(person.entries) > 1):
        order_time = max((entry.forgotten for entry in person.entries.values() if entry.is_ordered), default=0)
        erased = [
            name for name, entry in person.entries.items() if not entry.is_ordered and entry.named <= order_time > 0
        ]
        if erased:
            order_erasure(roster, erased, order_time, _ACTOR)
        active = {name: person.entries[name] for name in person.active_pseudonyms if name not in erased}
        study_times = consent_forms.load_forms(roster, person).keys()
        changes = {
            name: narrow_consent(
                entry, _list_binding_consents(roster, active, name, study_times), is_retroactive=name in new_pseudonyms
            )
            for name, entry in active.items()
        }
        for name, entry in person.entries.items():
            if entry.participant != person.name:
                respelled = ParticipantEntry(person.name, entry.named + 0.001)
                changes[name] = changes.get(name, respelled).merge_with(respelled)
        roster.merge_entries(changes, _ACTOR)
    roster.set_unconfirmed_scopes(
        {name: scope for person in roster.list_people() for name, scope in find_unconfirmed_scopes(person).items()}
    )


def _list_binding_consents(
    roster: Roster, entries: ParticipantEntries, pseudonym: str, study_times: Container[float]
) -> list[Consent]:
    """Returns the consents of `entries` that were given in a home of `pseudonym`, or at the study at `study_times`."""
    homes = roster.home_entries[pseudonym].keys()
    return [
        consent
        for name, entry in entries.items()
        for consent in entry.consents
        if consent.time in study_times or not homes.isdisjoint(roster.home_entries[name])
    ]


def find_unconfirmed_scopes(person: Person) -> dict[str, ConsentScope]:
    """Returns, by pseudonym, the narrower scope that a later consent under another of their pseudonyms asks for."""
    active = {name: person.entries[name] for name in person.active_pseudonyms}
    latest_consents = [consent for entry in active.values() for consent in entry.consents[-1:]]
    scopes = ((name, narrow_consent(entry, latest_consents).scope) for name, entry in active.items())
    return {name: scope for name, scope in scopes if scope and scope != active[name].scope}


def describe_unconfirmed_scopes(person: Person) -> Iterator[str]:
    """Yields a warning if the study has yet to decide on such a scope."""
    if scope := min(find_unconfirmed_scopes(person).values(), key=get_scope_rank, default=None):
        yield (
            f"a box has narrowed the consent of {person.name} to {scope!r}, which in their other homes only withholds"
            f" clips; confirm it with `participants consent {person.name} {scope}`, or correct a mistyped id"
        )
