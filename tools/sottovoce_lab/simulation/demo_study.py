"""A small synthetic study that ends today, to show a newcomer what a report is for."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from sottovoce import __version__, clock
from sottovoce.config import EMOTIONS, create_copy_config
from sottovoce.errors import ConflictError
from sottovoce.storage import documents, participants
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import Answer, LabelStore
from sottovoce.storage.results import Result
from sottovoce.storage.store import Store
from sottovoce.storage.study_directory import mark_study_directory
from sottovoce_lab.simulation.homes import SimulatedHome
from sottovoce_lab.simulation.residents import SimulatedResident, UtterancePool
from sottovoce_study.fleet.device_status import CONTACT_FILE, DAY_S, Contact
from sottovoce_study.participants import diary
from sottovoce_study.reports import table_export

QUESTIONNAIRES_FILE = "questionnaires.csv"
_MARKER_FILE = "SYNTHETIC.txt"
_MARKER_TEXT = "`sottovoce lab simulate demo` made up all in this folder. It is of no real person.\n"
_HOME_IDS = "alder", "birch", "cedar", "elm", "hazel", "oak"
_DAY_COUNT, _CHANGE_DAY, _OFFLINE_DAYS = 182, 130, 9
_HOSPITAL_DAYS = slice(100, 118)
_ANNOTATED_SEGMENTS = 40  # of each home
_HEALTH: dict[str, object] = {
    "state": "listening", "problems": [], "warnings": [], "share_dropped": None, "models": {}, "release": "built-in",
    "free_bytes": 20 * 10**9, "days_left": None, "software_version": __version__,
}  # fmt: skip


def write_demo_study(study_directory: Path) -> None:
    """Writes six homes, replacing an earlier demo.

    In birch the resident grows sadder and has less company, and in cedar they slow down gradually. In elm the chair
    moves, hazel's resident stays in hospital, and oak's box goes offline.
    """
    if (study_directory / _MARKER_FILE).exists():
        for home_id in _HOME_IDS:
            shutil.rmtree(study_directory / "homes" / home_id, ignore_errors=True)
    elif study_directory.exists() and any(study_directory.iterdir()):
        raise ConflictError(f"{study_directory} holds other files; name a new directory for the synthetic study")
    mark_study_directory(study_directory)
    (study_directory / _MARKER_FILE).write_text(_MARKER_TEXT)
    now = clock.get_time()
    first_day = clock.to_utc_date(now) - timedelta(_DAY_COUNT - 1)
    scores: list[tuple[object, ...]] = [("participant", "date", "phq9_total")]
    with LabelStore(study_directory) as labels:
        for number, home_id in enumerate(_HOME_IDS, 1):
            random = np.random.default_rng(number)
            participant = f"P{number:02}"
            pseudonym = f"r-{number:08x}"
            resident = _create_resident(home_id, random)
            home = DataDirectory(study_directory / "homes" / home_id)
            simulated = SimulatedHome(home_id, pseudonym, resident, UtterancePool.generate(random), first_day, now)
            simulated.write_days(home.path, range(_DAY_COUNT))
            register = participants.Register(entries={pseudonym: participants.ParticipantEntry(participant, 1)})
            with closing(Store(create_copy_config(home.path))) as store:
                store.merge_register(register.entries)
            contact = Contact(now - _OFFLINE_DAYS * DAY_S * (home_id == "oak"), _HEALTH, home_id)
            (home.path / CONTACT_FILE).write_bytes(documents.encode_document(contact))
            diary.save_events([(home, pseudonym)], _create_events(home_id, first_day))
            for day in range(13, _DAY_COUNT, 28):
                score = round(random.uniform(0, 3) + 35 * resident.sad_share[day - 13 : day + 1].mean())
                scores.append((participant, first_day + timedelta(day), score))
            results = list(home.read_results(first_day, first_day + timedelta(2)))[:_ANNOTATED_SEGMENTS]
            labels.record_answers(answer for result in results for answer in _draw_answers(result, random))
    table_export.write_csv_file(study_directory / QUESTIONNAIRES_FILE, scores)


def _create_resident(home_id: str, random: np.random.Generator) -> SimulatedResident:
    resident = SimulatedResident(random, _DAY_COUNT, random.uniform(150, 300), 0.25)
    resident.listening_fraction[-3:] = 1
    if home_id == "birch":
        resident.apply_scenario("company", _CHANGE_DAY).sad_share[_CHANGE_DAY:] = 0.35
    elif home_id == "cedar":
        resident.tempo = np.linspace(1, 0.86, _DAY_COUNT)
    elif home_id == "elm":
        resident.apply_scenario("chair", _CHANGE_DAY - 20)
    elif home_id == "hazel":
        resident.utterance_rate[_HOSPITAL_DAYS] = resident.conversation_s[_HOSPITAL_DAYS] = 0
    elif home_id == "oak":
        resident.listening_fraction[-_OFFLINE_DAYS:] = 0
    return resident


def _create_events(home_id: str, first_day: date) -> Iterator[diary.Event]:
    if home_id == "birch":
        day = first_day + timedelta(_CHANGE_DAY - 2)
        yield diary.Event(day, day, "bereavement")
    elif home_id == "hazel":
        first, last = (first_day + timedelta(day) for day in (_HOSPITAL_DAYS.start, _HOSPITAL_DAYS.stop - 1))
        yield diary.Event(first, last, "hospital", "hip operation")


def _draw_answers(result: Result, random: np.random.Generator) -> Iterator[Answer]:
    """Yields three synthetic annotators' answers, which mostly agree with the synthetic model."""
    for name in ("synthetic-1", "synthetic-2", "synthetic-3"):
        label = result.emotion if result.emotion in EMOTIONS and random.random() < 0.8 else random.choice(EMOTIONS)
        valence, arousal = (
            int(np.clip(round(random.normal(3 + 4 * float(result.columns[scale]), 0.5)), 1, 5))
            for scale in ("valence", "arousal")
        )
        yield Answer(result.segment, name, str(label), valence, arousal, clock.get_time())
