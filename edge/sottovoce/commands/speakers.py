"""The commands `enrol`, `verify` and `residents`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import structs

from sottovoce import clock
from sottovoce.commands.common import (
    PATH,
    Command,
    CommandContext,
    Group,
    command,
    create_choice,
    file_arguments,
    key_option,
    open_private_output,
    process_files,
)
from sottovoce.commands.terminal import format_count, print_notice
from sottovoce.errors import ConflictError, InvalidInputError, NotFoundError
from sottovoce.records import SampleRequest
from sottovoce.storage import installed_models, participants, requests, residents
from sottovoce.storage.client import connect_store
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.residents import load_voiceprint_set
from sottovoce.storage.sealing import StudyKey
from sottovoce.voiceprints import Consent, ConsentScope, Loudspeaker, Resident

if TYPE_CHECKING:
    from sottovoce.audio.samples import RawAudio
    from sottovoce.config import Config
    from sottovoce.enrolment.voiceprint import Enrolment

TIMEOUT_S = 180
CLIP_CHOICE_EXPLANATION = (
    "Annotators hear clips in a synthetic voice, which can say your words or only follow your tone and rhythm on 'ah'."
)
_SCOPE_DESCRIPTIONS = {
    "wordless": "features and clips without words",
    "clips": "features and clips",
    "features": "features only",
    "none": "nothing more being collected",
}


def _print_resident(context: CommandContext, resident: Resident) -> None:
    since = clock.to_local_datetime(resident.consents[-1].time).isoformat(" ", "minutes")
    record = {"name": resident.name, "pseudonym": resident.pseudonym, "consent": resident.scope, "since": since}
    participant = (
        participants.read_register(context.data_directory)
        .entries.get(resident.pseudonym, participants.ParticipantEntry())
        .participant
    )
    record |= {"model": resident.model}
    text = f"{resident.name} ({', '.join(filter(None, [participant, resident.pseudonym]))}): "
    text += f"consents to {_SCOPE_DESCRIPTIONS[resident.scope]} since {since}; {resident.speech_s:.0f} s enrolled"
    context.print_result(record | {"speech_s": resident.speech_s, "participant": participant or None}, text)


@command("enrol")
@click.argument("name")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=PATH)
@click.option(
    "--consent", type=create_choice(ConsentScope), help=f"What may be kept [default: clips]. {CLIP_CHOICE_EXPLANATION}"
)
@click.option("--replace", is_flag=True, help="Start the voiceprint again, instead of adding.")
@click.option("--sure", is_flag=True, help="You know that it is all NAME's voice, however unlike it sounds.")
@click.option("--participant", metavar="ID", help="The study's own id for them, as P017.")
@click.option("--loudspeaker", is_flag=True, help="NAME is a television, radio or voice assistant, to be ignored.")
def enrol_speaker(
    context: CommandContext,
    name: str,
    files: list[Path],
    consent: ConsentScope | None,
    replace: bool,
    sure: bool,
    participant: str | None,
    loudspeaker: bool,
) -> None:
    """Make or add to a resident's voiceprint, and record their consent. With no FILE it listens. No audio is kept."""
    from sottovoce.capture import recording

    name = name.strip()
    if not (0 < len(name) <= 100 and " ".join(name.split()).isprintable()):
        raise InvalidInputError(f"invalid name {name[:100]!r}: expected 1 to 100 printable characters")
    if Path(name).is_file() and recording.is_recording(Path(name)):
        raise InvalidInputError(f"{name} is a recording; the resident's name comes first")
    if not loudspeaker:
        _enrol_resident(context, name, files, consent, participant, replace=replace, is_sure=sure)
    elif consent or participant is not None:
        raise InvalidInputError(
            "--consent and --participant are for residents, and cannot be combined with --loudspeaker"
        )
    else:
        _enrol_loudspeaker(context, name, files, is_sure=sure)


def _enrol_resident(
    context: CommandContext,
    name: str,
    files: list[Path],
    consent: ConsentScope | None,
    participant: str | None,
    *,
    replace: bool,
    is_sure: bool,
) -> None:
    from sottovoce.enrolment import sampling
    from sottovoce.enrolment.voiceprint import Enrolment
    from sottovoce.speakers.models import SpeakerModel

    settings = context.settings
    data_directory = DataDirectory(settings.data)
    bundle = installed_models.load_active_bundle(settings)
    enrolled = residents.load_residents(data_directory)
    existing = residents.find_resident(enrolled, name)
    name, pseudonym = (existing.name, existing.pseudonym) if existing else (name, residents.generate_pseudonym())
    if residents.find_loudspeaker(data_directory, name):
        raise ConflictError(f"{name} is enrolled as a loudspeaker; add --loudspeaker, or choose another name")
    if participant is not None:  # checked before any speech is recorded
        participant = participants.validate_participant_id(participant)
        participants.require_available_id(data_directory, participant, existing.pseudonym if existing else "")
    if previous := None if replace else existing:
        model = SpeakerModel(residents.load_speaker_model(data_directory, previous.model))
    else:
        speaker = settings.speaker
        model = SpeakerModel.load_configured(speaker.model, bundle, speaker.calibration, speaker.window)
    if not (files or consent or existing):
        sampling.require_open_microphone(settings)
        consent = _ask_consent(name)
    enrolment = Enrolment(model, bundle.models["encoder"].sha256, previous)
    instruction = f"Let {name} talk alone, in their usual voice and seat"
    _collect_samples(settings, enrolment, SampleRequest(model.serialised), files, instruction)
    enrolment.validate(name, [resident for resident in enrolled if resident != existing], is_sure=is_sure)
    consents = existing.consents if existing else []
    if consent or not existing:
        consents = [*consents, Consent(clock.get_time(), consent or "clips")]
    resident = enrolment.build_resident(name, pseudonym, consents)
    with connect_store(settings) as send_request:
        send_request(requests.EnrolResident(resident, model.serialised, replace, participant or ""))
    _print_resident(context, resident)


def _enrol_loudspeaker(context: CommandContext, name: str, files: list[Path], *, is_sure: bool) -> None:
    """Replaces any loudspeaker of that name. It uses the built-in speaker model, as diarisation does."""
    from sottovoce.enrolment.voiceprint import Enrolment
    from sottovoce.inference.bundle import Bundle
    from sottovoce.speakers.models import SpeakerModel, read_joint_model

    data_directory = DataDirectory(context.settings.data)
    enrolled = residents.load_residents(data_directory)
    if residents.find_resident(enrolled, name):
        raise ConflictError(f"{name} is a resident; choose another name for the loudspeaker")
    name = existing.name if (existing := residents.find_loudspeaker(data_directory, name)) else name
    model = SpeakerModel(read_joint_model(Bundle()))
    enrolment = Enrolment(model, "", None)
    instruction = f"Play speech from {name}, with nobody talking"
    _collect_samples(context.settings, enrolment, SampleRequest(model.serialised), files, instruction)
    loudspeaker = enrolment.build_loudspeaker(name, enrolled, is_sure=is_sure)
    with connect_store(context.settings) as send_request:
        send_request(requests.SetLoudspeaker(name, loudspeaker))
    _print_loudspeaker(context, loudspeaker)


def _print_loudspeaker(context: CommandContext, loudspeaker: Loudspeaker) -> None:
    known_by = "position" if loudspeaker.signature else "voice"
    record = {"name": loudspeaker.name, "loudspeaker": True, "known_by": known_by}
    context.print_result(record, f"{loudspeaker.name}: a loudspeaker, known by its {known_by}")


def _ask_consent(name: str) -> ConsentScope:
    click.confirm(f"Does {name} consent to features of their speech being kept?", abort=True, err=True)
    print_notice(CLIP_CHOICE_EXPLANATION)
    if click.confirm("And to clips with their words?", err=True):
        return "clips"
    return "wordless" if click.confirm("To clips without words, then?", err=True) else "features"


def _collect_samples(
    settings: Config, enrolment: Enrolment, request: SampleRequest, files: list[Path], instruction: str
) -> None:
    """Adds the speech of `files` to `enrolment` or, if there are none, enough speech from the microphone."""
    from sottovoce.capture import recording
    from sottovoce.enrolment import sampling
    from sottovoce.enrolment.voiceprint import TARGET_SPEECH_S

    if files:
        for samples in sampling.sample_files(settings, recording.find_recordings(files), request):
            enrolment.add_samples(samples)
        return
    sampling.require_open_microphone(settings)
    print_notice(f"Listening. {instruction}, for {TARGET_SPEECH_S} seconds.")
    with closing(sampling.sample_microphone(settings, request, TIMEOUT_S)) as stream:
        for samples in filter(None, stream):
            enrolment.add_samples(samples)
            print_notice(f"{enrolment.speech_s:.0f} of {TARGET_SPEECH_S} s")
            if enrolment.speech_s >= TARGET_SPEECH_S:
                print_notice("That is enough, thank you.")
                return


@command("verify")
@file_arguments
def verify_files(context: CommandContext, files: list[Path]) -> None:
    """Say which resident, if any, speaks in each file. Stores nothing."""
    from sottovoce.capture import recording
    from sottovoce.recordings.file_audio import create_file_handler
    from sottovoce.speakers.gate import Gate

    gate = Gate(load_voiceprint_set(context.data_directory))
    if not gate.has_enrolment:
        raise NotFoundError(f"{context.data_directory.path}: nobody has enrolled; see `sottovoce enrol`")

    def print_verdict(path: Path, voice: RawAudio) -> None:
        verdict = gate.verify_recording(voice.samples)
        speaker = verdict.resident.name if verdict.resident else None
        scores = ", ".join(f"{name} {score:.2f}" for name, score in verdict.scores.items())
        context.print_result(
            {"file": str(path), "speaker": speaker, "scores": verdict.scores},
            f"{path}: {speaker or 'no resident'} ({scores})",
        )

    process_files(recording.find_recordings(files), create_file_handler(context.settings, print_verdict))


class _InvocableGroup(Command, Group):
    """A group that also runs as a command."""


def list_residents(context: CommandContext) -> None:
    """List the residents. This is the default."""
    if not click.get_current_context().invoked_subcommand:
        for resident in (enrolled := residents.load_residents(context.data_directory)):
            _print_resident(context, resident)
        if not enrolled:
            print_notice("Nobody is enrolled.")


_HELP = "List the residents, change their consent or id, or export what is held on one."
group = _InvocableGroup("residents", callback=list_residents, help=_HELP, invoke_without_command=True)
group.command("list")(list_residents)


@group.command("loudspeakers")
@click.option("--remove", "removed_name", metavar="NAME", help="Stop ignoring this one.")
def list_loudspeakers(context: CommandContext, removed_name: str | None) -> None:
    """List the televisions, radios and voice assistants that `enrol --loudspeaker` has added."""
    if removed_name is not None:
        if not (removed := residents.find_loudspeaker(context.data_directory, removed_name)):
            raise NotFoundError(f"no loudspeaker is enrolled as {removed_name!r}")
        with connect_store(context.settings) as send_request:
            send_request(requests.SetLoudspeaker(removed.name, None))
    for loudspeaker in (loudspeakers := residents.load_loudspeakers(context.data_directory)):
        _print_loudspeaker(context, loudspeaker)
    if not loudspeakers:
        print_notice("No loudspeaker is enrolled.")


@group.command("consent")
@click.argument("name")
@click.argument("scope", type=create_choice(ConsentScope))
def set_consent(context: CommandContext, name: str, scope: ConsentScope) -> None:
    """Record a change of consent. It holds from now on, and what is stored stays; `forget` erases that."""
    resident = residents.require_resident(context.data_directory, name)
    resident = structs.replace(resident, consents=[*resident.consents, Consent(clock.get_time(), scope)])
    with connect_store(context.settings) as send_request:
        send_request(requests.EnrolResident(resident, None))
    _print_resident(context, resident)


@group.command("participant")
@click.argument("name")
@click.argument("participant", metavar="ID")
@click.option("--replace", is_flag=True, help="Correct the id that they have.")
def set_participant_id(context: CommandContext, name: str, participant: str, replace: bool) -> None:
    """Give an enrolled resident the study's id."""
    resident, participant = (
        residents.require_resident(context.data_directory, name),
        participants.validate_participant_id(participant),
    )
    participants.require_available_id(context.data_directory, participant, resident.pseudonym, may_change=replace)
    with connect_store(context.settings) as send_request:
        send_request(requests.EnrolResident(resident, None, participant=participant))
    _print_resident(context, resident)


@group.command("copy")
@click.argument("name")
@click.argument("output_path", metavar="OUT", type=PATH)
@key_option
def copy_personal_data(context: CommandContext, name: str, output_path: Path, key: Path | None) -> None:
    """Write all that is held on a resident into a zip file, to give to them. OUT may be - for standard output."""
    from sottovoce.storage.personal_data import write_device_copy

    resident, is_stdout = residents.require_resident(context.data_directory, name), output_path == Path("-")
    (study_key := StudyKey.read(key)).require_access([context.data_directory])
    with open_private_output(output_path) as file:
        count = write_device_copy(context.data_directory, resident, file, study_key)
    text = f"Wrote {output_path}: {format_count(count, 'segment')}, consent and voiceprint."
    print_notice(text) if is_stdout else context.print_result({"file": str(output_path), "segments": count}, text)
