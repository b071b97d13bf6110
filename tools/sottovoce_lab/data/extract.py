"""Runs the device's disguise and feature extraction over a corpus, with cached results."""

import logging
from collections.abc import Sequence

import numpy as np

from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.analysis.features import smile
from sottovoce.audio.samples import FloatArray, RawAudio, to_floats, to_pcm
from sottovoce.config import Method
from sottovoce.errors import SegmentDropped
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder
from sottovoce.storage.bundles import load_bundle
from sottovoce_lab.compute.cache import cached
from sottovoce_lab.data.corpus import Clip
from sottovoce_study import workers

log = logging.getLogger(__name__)


@cached
def _disguise_chunk(utterances: Sequence[FloatArray], method: Method, bundle: Bundle) -> list[FloatArray | None]:
    """Gives None for an utterance that the disguise drops. `bundle` puts the models' hashes into the cache key."""
    encoder, disguiser = Encoder(bundle.read_model("encoder")), Disguiser(method, bundle)

    def try_disguise(samples: FloatArray) -> FloatArray | None:
        try:
            return to_floats(disguiser(RawAudio(samples), encoder(samples)).pcm)
        except SegmentDropped:
            return None

    return list(map(try_disguise, utterances))


def disguise_clips(
    clips: list[Clip], method: Method, bundle_directory: str = ""
) -> tuple[list[Clip], list[FloatArray], list[FloatArray]]:
    """Returns the clips that the disguise keeps, their original samples, and their disguised samples."""
    originals, bundle = [clip.read() for clip in clips], load_bundle(bundle_directory)
    jobs = [(chunk, method, bundle) for chunk in workers.split_chunks(originals)]
    outputs = [samples for chunk in workers.map_jobs(_disguise_chunk, jobs, "Disguising") for samples in chunk]
    disguised = {index: samples for index, samples in enumerate(outputs) if samples is not None}
    if len(disguised) < len(clips):
        log.warning("The disguise dropped %d of %d clips", len(clips) - len(disguised), len(clips))
    return [clips[i] for i in disguised], [originals[i] for i in disguised], list(disguised.values())


@cached
def _extract_chunk(utterances: Sequence[FloatArray], feature_set: str) -> FloatArray:
    rows = [smile.extract_features(to_pcm(samples), feature_set)[0] for samples in utterances]
    return np.nan_to_num(rows, posinf=0, neginf=0)


def extract_functionals(utterances: list[FloatArray], feature_set: str) -> FloatArray:
    """Returns (utterances, features), with 0 in place of a value that is not finite."""
    jobs = [(chunk, feature_set) for chunk in workers.split_chunks(utterances)]
    return np.concatenate(workers.map_jobs(_extract_chunk, jobs, feature_set))
