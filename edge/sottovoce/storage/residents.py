"""The enrolled residents: names and voiceprints. Their consents are in the register.

Each voiceprint names its speaker model, which is too large for the database and is a file under `voiceprints/`.
"""

import secrets
import unicodedata
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sottovoce.errors import CorruptDataError, NotFoundError
from sottovoce.records import StoredSpeakerModel, VoiceprintAdaptation
from sottovoce.storage import documents, participants
from sottovoce.storage.data_directory import DataDirectory, DocumentSource
from sottovoce.voiceprints import Loudspeaker, Resident, VoiceprintSet

MODEL_DIRECTORY = "voiceprints"
MAX_RESIDENTS = 64


def generate_pseudonym() -> str:
    return f"r-{secrets.token_hex(4)}"


def has_enrolment(data_directory: DataDirectory) -> bool:
    """Returns whether anyone has ever enrolled. Neither erasing the last resident nor losing the database resets it."""
    return (data_directory.path / MODEL_DIRECTORY).exists()


def get_revision(source: DocumentSource) -> int:
    """Returns a number that changes with an enrolment, a consent or an erasure, but not when a voiceprint adapts."""
    return source.read_document("meta", int, "revision") or 0


def load_residents(data_directory: DataDirectory) -> list[Resident]:
    """Returns the residents in order of name. A directory that cannot be read is an error, never an empty list."""
    stored = data_directory.read_documents("resident", Resident)
    entries = participants.read_register(data_directory).entries
    residents = (replace(resident, consents=entries[pseudonym].consents) for pseudonym, resident in stored.items())
    return sorted(residents, key=lambda resident: resident.name)


def load_loudspeakers(data_directory: DataDirectory) -> list[Loudspeaker]:
    return [loudspeaker for _, loudspeaker in sorted(data_directory.read_documents("loudspeaker", Loudspeaker).items())]


def find_loudspeaker(data_directory: DataDirectory, name: str) -> Loudspeaker | None:
    """Ignores case and spacing in `name`."""
    matches = (
        item for item in load_loudspeakers(data_directory) if _normalise_name(item.name) == _normalise_name(name)
    )
    return next(matches, None)


def list_pseudonyms(data_directory: DataDirectory) -> list[str]:
    return sorted(data_directory.read_documents("resident", Resident))


def load_speaker_model(data_directory: DataDirectory, version: str) -> StoredSpeakerModel:
    """Returns the speaker model `version`, from its spare copy if its file is missing or corrupt."""
    path = data_directory.path / (name := get_model_name(version))
    for read_copy in (path.read_bytes, lambda: documents.read_spare(data_directory.path, name) or b""):
        with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            model = msgspec.msgpack.decode(read_copy(), type=StoredSpeakerModel)
            if model.compute_version() == version:
                return model
    raise CorruptDataError(f"{path}: damaged; its residents must enrol anew, with --replace")


def load_voiceprint_set(data_directory: DataDirectory) -> VoiceprintSet:
    """Omits residents whose speaker model is corrupt. Raises CorruptDataError if that leaves nobody."""
    enrolled = load_residents(data_directory)
    models = {}
    for version in {resident.model for resident in enrolled}:
        with suppress(CorruptDataError):  # `status` reports it
            models[version] = load_speaker_model(data_directory, version)
    intact = [resident for resident in enrolled if resident.model in models]
    if enrolled and not intact:
        raise CorruptDataError(
            f"{data_directory.path / MODEL_DIRECTORY}: damaged; the residents must enrol anew, with --replace"
        )
    adaptations = (read_learned(data_directory, resident.pseudonym) for resident in intact)
    return VoiceprintSet(
        intact,
        models,
        {adaptation.pseudonym: adaptation for adaptation in adaptations if adaptation},
        has_enrolment(data_directory),
        is_complete=len(intact) == len(enrolled) and not list_lost_voiceprints(data_directory),
        loudspeakers=load_loudspeakers(data_directory),
    )


def read_learned(data_directory: DataDirectory, pseudonym: str) -> VoiceprintAdaptation | None:
    """Returns what the voiceprint has gained since enrolment, if anything."""
    return data_directory.read_document("learned", VoiceprintAdaptation, pseudonym)


def get_model_name(version: str) -> str:
    return f"{MODEL_DIRECTORY}/{version}.model"


def list_model_files(data_directory: DataDirectory) -> list[Path]:
    return sorted(data_directory.path.glob(get_model_name("*")))


def delete_unused_models(data_directory: DataDirectory) -> None:
    used = {resident.model for resident in data_directory.read_documents("resident", Resident).values()}
    for path in (path for path in list_model_files(data_directory) if path.stem not in used):
        (data_directory.path / documents.get_spare_name(get_model_name(path.stem))).unlink(missing_ok=True)
        path.unlink()


def _normalise_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_resident(residents: list[Resident], name: str) -> Resident | None:
    """Returns the resident whose name or pseudonym is `name`, ignoring case and spacing."""
    name = _normalise_name(name)
    return next(
        (resident for resident in residents if name in (_normalise_name(resident.name), resident.pseudonym)), None
    )


def require_resident(data_directory: DataDirectory, name: str) -> Resident:
    residents = load_residents(data_directory)
    if not (resident := find_resident(residents, name)):
        names = [resident.name for resident in residents]
        names += [f"{pseudonym} (damaged)" for pseudonym in list_lost_voiceprints(data_directory)]
        raise NotFoundError(f"nobody is enrolled as {name!r}; enrolled: {', '.join(names) or 'nobody'}")
    return resident


def list_lost_voiceprints(data_directory: DataDirectory) -> list[str]:
    """Returns the pseudonyms whose voiceprint was already corrupt when the data directory was migrated."""
    return sorted(path.stem for path in data_directory.path.glob(f"{MODEL_DIRECTORY}/*.lost"))


def resolve_pseudonym(data_directory: DataDirectory, name: str) -> str:
    """Returns the pseudonym of the resident `name`. One whose voiceprint is lost is found by the pseudonym."""
    if (pseudonym := _normalise_name(name)) in list_lost_voiceprints(data_directory):
        return pseudonym
    return require_resident(data_directory, name).pseudonym
