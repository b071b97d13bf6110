"""A study's participants, across its homes. Whoever changes them holds the lock on the study's directory."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from msgspec.structs import replace

from sottovoce import clock, config
from sottovoce.errors import NotFoundError
from sottovoce.storage import arff, audit, catalogue, participants
from sottovoce.storage.catalogue import SpeakerSummary
from sottovoce.storage.data_directory import DataDirectory, list_homes
from sottovoce.storage.erasure import Selection
from sottovoce.storage.items import ItemRecord
from sottovoce.storage.participants import ParticipantEntries, ParticipantEntry
from sottovoce.storage.store import Store
from sottovoce.voiceprints import ConsentScope


@dataclass(frozen=True)
class Person:
    name: str  # their id, or their pseudonym if they have none
    entries: ParticipantEntries  # by pseudonym

    @property
    def history(self) -> ParticipantEntry:
        """The entries of all their pseudonyms, merged."""
        return reduce(ParticipantEntry.merge_with, self.entries.values(), ParticipantEntry())

    @property
    def active_pseudonyms(self) -> list[str]:
        return [pseudonym for pseudonym, entry in self.entries.items() if not entry.forgotten]


def open_home_store(home: DataDirectory) -> closing[Store]:
    """Opens a study's copy of a home for writing, and creates it if it is missing."""
    return closing(Store(config.create_copy_config(home.path)))


def iter_enrolled_groups(home: DataDirectory) -> Iterator[list[str]]:
    """Yields the pseudonyms that each results table's header names: those enrolled at the time."""
    for path in home.list_table_files("results"):
        with path.open("rb") as file:
            header = arff.read_header_bytes(file).decode(errors="replace")
        yield re.findall(rf"[{{,]({participants.PSEUDONYM_PATTERN})(?=,)", header)


class Roster:
    """The registers of all homes under `root`, which may also be one device's directory, for reading.

    With `scan_tables`, it also has the pseudonyms that are in no register, and that only tables name.
    """

    def __init__(self, root: Path, *, scan_tables: bool = True) -> None:
        self.root = root
        self.entries = dict[str, ParticipantEntry]()
        self.home_entries = defaultdict[str, dict[Path, ParticipantEntry]](dict)  # by pseudonym and home
        self.changed_homes = dict[str, DataDirectory]()  # by name
        self.unconfirmed_scopes = dict[Path, dict[str, ConsentScope]]()  # by home: see `Register`
        self._summaries = dict[Path, dict[str, SpeakerSummary]]()
        self._scanned = set[Path]()
        for home in list_homes(root) if scan_tables else map(DataDirectory, sorted(root.glob("homes/*/"))):
            self.unconfirmed_scopes[home.path] = (register := participants.read_register(home)).unconfirmed_scopes
            for pseudonym, entry in register.entries.items():
                self._set_home_entry(pseudonym, home.path, entry)
            if scan_tables:
                self.scan_tables(home)

    def scan_tables(self, home: DataDirectory) -> None:
        if home.path not in self._scanned:
            self._scanned.add(home.path)
            for pseudonym in set[str]().union(*iter_enrolled_groups(home)):
                if home.path not in self.home_entries[pseudonym]:
                    self._set_home_entry(pseudonym, home.path, ParticipantEntry())

    def _set_home_entry(self, pseudonym: str, home_path: Path, entry: ParticipantEntry) -> None:
        """An erasure that the study has not ordered counts only if every home has it: it may be a clone's."""
        (by_home := self.home_entries[pseudonym])[home_path] = entry
        merged = reduce(ParticipantEntry.merge_with, by_home.values())
        is_erased = merged.is_ordered or all(home_entry.forgotten for home_entry in by_home.values())
        self.entries[pseudonym] = merged if is_erased else replace(merged, forgotten=0)

    def list_people(self) -> list[Person]:
        groups = defaultdict[str, ParticipantEntries](dict)
        for pseudonym, entry in sorted(self.entries.items(), key=lambda pair: (pair[1].named, pair[0])):
            groups[entry.participant.lower() or pseudonym][pseudonym] = entry
        return [Person(next(iter(group.values())).participant or key, group) for key, group in sorted(groups.items())]

    def find_person(self, name: str) -> Person:
        """`name` is an id in any case, or any of the person's pseudonyms."""
        people = {key: person for person in self.list_people() for key in (person.name, *person.entries)}
        spellings = {key.lower(): key for key in people}
        if key := spellings.get(name.strip().lower()):
            return people[key]
        matches = difflib.get_close_matches(name.lower(), spellings, 1)
        hint = f"did you mean {spellings[matches[0]]}?" if matches else "`sottovoce participants` lists them"
        raise NotFoundError(f"no participant or pseudonym {name!r} in {self.root}; {hint}")

    def list_homes(self, person: Person) -> list[DataDirectory]:
        paths = {path for pseudonym in person.entries for path in self.home_entries[pseudonym]}
        return list(map(DataDirectory, sorted(paths)))

    def iter_segments(self, person: Person) -> Iterator[ItemRecord]:
        selection = Selection(speakers=tuple(person.entries))
        return (record for home in self.list_homes(person) for record in selection.find_segments(home))

    def summarise_segments(self, person: Person) -> list[tuple[str, SpeakerSummary]]:
        """Returns the home's name and a summary, for each of the person's pseudonyms and homes that has segments."""
        summaries = []
        for pseudonym in person.entries:
            for path in self.home_entries[pseudonym]:
                if path not in self._summaries:
                    self._summaries[path] = catalogue.summarise_speakers(DataDirectory(path))
                if summary := self._summaries[path].get(pseudonym):
                    summaries.append((path.name, summary))
        return summaries

    def get_home(self, name: str) -> DataDirectory:
        return DataDirectory(self.root / "homes" / name)

    def open_store(self, home_name: str) -> closing[Store]:
        """Opens a home in order to change it."""
        return open_home_store(self.changed_homes.setdefault(home_name, self.get_home(home_name)))

    def merge_entries(self, entries: Mapping[str, ParticipantEntry], actor: str = "", home_name: str = "") -> None:
        """Merges `entries` into the register of every home that has their pseudonyms, and into that of `home_name`.

        `actor` is for the audit log, if it is not this process's user.
        """
        changes = defaultdict[Path, ParticipantEntries](dict)
        for pseudonym, entry in entries.items():
            known = self.entries.get(pseudonym, ParticipantEntry())
            new = entry.merge_with(known if known.is_ordered else replace(known, forgotten=0))
            by_home = self.home_entries[pseudonym]
            for path in {*by_home, *([self.root / "homes" / home_name] if home_name else [])}:
                if (merged := by_home.get(path, new).merge_with(new)) != by_home.get(path):
                    changes[path][pseudonym] = merged
        for path, home_changes in sorted(changes.items()):
            for pseudonym, entry in home_changes.items():
                self._log_changes(pseudonym, path, entry, actor)
            with self.open_store(path.name) as store:
                store.merge_register(home_changes)
            for pseudonym, entry in home_changes.items():
                self._set_home_entry(pseudonym, path, entry)

    def set_unconfirmed_scopes(self, scopes: Mapping[str, ConsentScope]) -> None:
        """Replaces those of every home. `scopes` is by pseudonym."""
        for path in sorted(self.root.glob("homes/*/")):
            home_scopes = {name: scope for name, scope in scopes.items() if path in self.home_entries[name]}
            if home_scopes != self.unconfirmed_scopes.get(path, {}):
                with self.open_store(path.name) as store:
                    store.set_unconfirmed_scopes(home_scopes)
                self.unconfirmed_scopes[path] = home_scopes

    def _log_changes(self, pseudonym: str, home_path: Path, entry: ParticipantEntry, actor: str) -> None:
        previous = self.home_entries[pseudonym].get(home_path, ParticipantEntry())
        if entry.participant != previous.participant:
            correction = f", and not {previous.participant}" if previous.participant else ""
            text = f"{home_path.name}: {entry.participant}{correction}"
            audit.append_event(self.root, "id", text, who=actor, pseudonyms=[pseudonym])
        for consent in (consent for consent in entry.consents if consent not in previous.consents):
            start = clock.to_local_datetime(consent.time).isoformat(" ", "minutes")
            text = f"{home_path.name}: {consent.scope}, from {start}"
            audit.append_event(self.root, "consent", text, who=actor, pseudonyms=[pseudonym])
