"""Writes a corpus's disguised clips to a directory, as `sottovoce disguise` would, and reads such a directory."""

import logging
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, RawAudio
from sottovoce.capture import recording, sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.config import Config
from sottovoce.enrolment.baseline import average_traits
from sottovoce.errors import ConflictError, InvalidInputError, NotFoundError, SegmentDropped
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from sottovoce.pipeline.pipeline import Pipeline
from sottovoce.recordings.file_audio import Downmixer, create_file_handler
from sottovoce.records import SampleRequest
from sottovoce.speakers.models import read_joint_model
from sottovoce_lab.data.corpus import Clip, group_by_speaker
from sottovoce_lab.data.rooms import RoomSimulator, compute_rms
from sottovoce_study import workers

log = logging.getLogger(__name__)

MIN_PRESENT_SHARE = 0.99  # so that a disguise cannot hide a voice by dropping its clips
HOUSEHOLD_SNR_RANGE_DB, STATIONARY_SNR_DB = (5, 20), 30


def select_enrolment_clips(clips: list[Clip]) -> list[Clip]:
    """Returns the clips of the part `enrol` that are neutral or have no emotion label."""
    return [clip for clip in clips if clip.part == "enrol" and clip.emotion in ("", "neutral")]


def _simulate_far_field(clip: Clip, rooms: RoomSimulator, directory: Path) -> Clip:
    """Writes `clip` as heard across a room. As in a study, a speaker always has the same room, and the noise varies."""
    room_rng, noise_rng = (np.random.default_rng(zlib.crc32(key.encode())) for key in (clip.person, clip.path.name))
    samples = rooms.reverberate(clip.read(), room_rng)
    noise = rooms.sample_noise(len(samples), noise_rng) * 10 ** (-noise_rng.uniform(*HOUSEHOLD_SNR_RANGE_DB) / 20)
    noise += rooms.sample_stationary_noise(len(samples), noise_rng) * 10 ** (-STATIONARY_SNR_DB / 20)
    path = directory / f"{clip.path.stem}.wav"
    soundfile.write(path, samples + noise * compute_rms(samples), SAMPLE_RATE, "FLOAT")
    return replace(clip, path=path)


def _measure_usual_voice(clips: list[Clip], config: Config, bundle: Bundle) -> dict[str, float]:
    """Returns what `enrol` would store for `clips`, but accepts any amount of speech."""
    pipeline, request = Pipeline(config, bundle), SampleRequest(read_joint_model(bundle))
    return average_traits(
        [
            sample
            for clip in clips
            for segment in Segmenter(config.segments).split_blocks(sources.read_file(clip.path, config.capture.preset))
            for sample in pipeline.extract_samples(segment, request).samples
        ]
    )


def _disguise_speaker(
    clips: list[Clip], enrolment_clips: list[Clip], output_directory: Path, config: Config, bundle: Bundle
) -> None:
    usual_voice = _measure_usual_voice(enrolment_clips, config, bundle) if enrolment_clips else {}
    encoder, disguiser = Encoder(bundle.get_model_path("encoder")), Disguiser(config.method, bundle)
    downmix = Downmixer(config)

    def write_clip(path: Path, audio: RawAudio) -> None:
        audio = downmix(
            audio.samples[:, None]
        )  # as in `Analyser.disguise_audio`; the perturbation's seed depends on it
        disguised = disguiser(audio, encoder(audio.samples), usual_voice=usual_voice)
        (output_directory / f"{path.stem}.flac").write_bytes(disguised.encode_clip().flac)

    process_file = create_file_handler(config, write_clip)
    for clip in clips:
        try:
            process_file(clip.path)
        except SegmentDropped as dropped:
            log.warning("%s: %s", clip.path, dropped)


def write_disguised_clips(
    clips: list[Clip],
    output_directory: Path,
    config: Config,
    bundle: Bundle,
    *,
    enrolment_clips: list[Clip] | None = None,
    rooms: RoomSimulator | None = None,
) -> None:
    """Writes STEM.flac for each of `clips`.

    With `enrolment_clips`, each speaker is a resident who enrolled with theirs. With `rooms`, all speech is far-field.
    """
    if len({clip.path.stem for clip in clips}) < len(clips):
        raise InvalidInputError("two files of the corpus have the same stem, so their clips would have the same name")
    if output_directory.resolve() in {clip.path.parent.resolve() for clip in clips}:
        raise ConflictError(f"{output_directory}: holds the corpus's own files; choose another directory")
    jobs = []
    with tempfile.TemporaryDirectory() as far_directory:
        for speaker_clips in group_by_speaker(clips):
            enrolment = [clip for clip in enrolment_clips or [] if clip.person == speaker_clips[0].person]
            if enrolment_clips is not None and not enrolment:
                raise InvalidInputError(f"speaker {speaker_clips[0].speaker} has no neutral clip in the part 'enrol'")
            inputs = [
                [_simulate_far_field(clip, rooms, Path(far_directory)) for clip in group] if rooms else group
                for group in (speaker_clips, enrolment)
            ]
            jobs.append((*inputs, output_directory, config, bundle))
        output_directory.mkdir(parents=True, exist_ok=True)
        workers.map_jobs(_disguise_speaker, jobs, "Disguising")


def read_disguised_clips(clips: list[Clip], directory: Path) -> tuple[list[Clip], list[FloatArray]]:
    """Returns those of `clips` that have a file with the same stem in `directory`, and those files' samples."""
    if not directory.is_dir():
        raise NotFoundError(f"{directory}: no such directory")
    paths = {path.stem: path for path in recording.find_recordings([directory])}
    present = [clip for clip in clips if clip.path.stem in paths]
    if len(present) < MIN_PRESENT_SHARE * len(clips):
        missing = next(clip.path.stem for clip in clips if clip.path.stem not in paths)
        raise InvalidInputError(
            f"{directory}: holds only {len(present)} of {len(clips)} clips; one that it lacks is {missing}"
        )
    return present, [replace(clip, path=paths[clip.path.stem]).read() for clip in present]
