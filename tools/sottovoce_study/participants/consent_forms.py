"""Each consent that the study itself recorded, with the form behind it. This is never sent to a box.

Each of a participant's homes has `forms/PSEUDONYM.json`, so erasures and personal copies reach it there.
"""

from datetime import date
from typing import Literal

import msgspec

from sottovoce import clock
from sottovoce.errors import InvalidInputError
from sottovoce.storage import audit, documents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.files import write_file_atomically
from sottovoce_study.participants.roster import Person, Roster

DIRECTORY = "forms"
MAX_TEXT_LENGTH = 200


class ConsentForm(msgspec.Struct, frozen=True):
    time: float  # of the consent that it belongs to
    form_version: str | None = None
    signed: date | None = None
    consultee: str | None = None  # who advised on behalf of a participant who could not consent


class _Forms(msgspec.Struct):
    format: Literal[1] = 1
    forms: list[ConsentForm] = []


def _read_forms(home: DataDirectory, pseudonym: str) -> list[ConsentForm]:
    return (home.load_document(f"{DIRECTORY}/{pseudonym}.json", _Forms) or _Forms()).forms


def load_forms(roster: Roster, person: Person) -> dict[float, ConsentForm]:
    """Returns the forms of `person` by the time of their consent."""
    enrolments = ((DataDirectory(path), name) for name in person.entries for path in roster.home_entries[name])
    return {form.time: form for home, name in enrolments for form in _read_forms(home, name)}


def validate_form(form: ConsentForm) -> None:
    for option, text in (("--form-version", form.form_version), ("--consultee", form.consultee)):
        if text is not None and not 0 < len(text) <= MAX_TEXT_LENGTH:
            raise InvalidInputError(f"{option} has {len(text)} characters, expected 1 to {MAX_TEXT_LENGTH}")
    if form.signed and form.signed > clock.get_local_date():
        raise InvalidInputError(f"--signed is {form.signed}, expected a day that is not in the future")


def save_form(roster: Roster, person: Person, form: ConsentForm) -> None:
    """The audit log outlasts an erasure, so it gets the version and the date, and not the consultee's name."""
    if form != ConsentForm(form.time):
        text = f"form {form.form_version or 'of no given version'}, signed {form.signed or 'on no given day'}"
        text += ", on a consultee's advice" if form.consultee else ""
        audit.append_event(roster.root, "consent", text, pseudonyms=person.active_pseudonyms)
    for pseudonym in person.active_pseudonyms:
        for path in roster.home_entries[pseudonym]:
            content = documents.encode_document(_Forms(1, [*_read_forms(DataDirectory(path), pseudonym), form]))
            write_file_atomically(path / DIRECTORY / f"{pseudonym}.json", content, 0o600)
