"""Checks a new bundle on this box before it is activated, in a child process, since an invalid model can crash."""

from contextlib import closing

import numpy as np

from sottovoce import DEMO
from sottovoce.analysis.digits import DigitRecogniser
from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.audio.samples import SAMPLE_RATE, FloatArray, RawAudio, to_floats
from sottovoce.capture import recording, sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.config import Config, override_config
from sottovoce.errors import ModelError, SegmentDropped, SottovoceError
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder, Network
from sottovoce.pipeline.pipeline import Pipeline
from sottovoce.speakers.models import SpeakerModel
from sottovoce.speakers.scoring import normalise_l2
from sottovoce.storage.bundles import load_bundle
from sottovoce.system import child, memory

CHECK_TIMEOUT_S = 600
DEMO_SLOTS_BY_VOICE, DEMO_SLOT_S = ((0, 3, 5), (1, 4, 6)), 6
SELF_TEST_TOLERANCE = 0.2  # relative error; 8-bit kernels round differently on ARM
MAX_RESIDUAL_IDENTITY = 0.4  # of the difference that the verifier finds between the two voices
_DISGUISE_MODELS = "encoder", "revoice", "expression"


def check_bundle(config: Config, bundle: Bundle) -> None:
    """Raises ModelError unless `bundle` passes every check under the settings `config`."""
    with closing(child.ChildProcess(__name__)) as process:
        try:
            process.send(override_config(config, analysis__models=str(bundle.directory)))
            failure = process.receive(str, CHECK_TIMEOUT_S)
        except TimeoutError, ConnectionError:
            failure = "it crashed or hung"
    if failure:
        raise ModelError(f"the bundle failed its self-test: {failure}")


def run_self_test(model: bytes) -> list[float]:
    """Returns a sample of `model`'s output for a fixed input. The publisher records it, and each box compares."""
    network = Network(model)
    inputs = np.sin(np.arange(8 * network.input_width, dtype=np.float32) * 0.7).reshape(8, -1)
    output = network(inputs).ravel()
    return [round(float(value), 4) for value in output[:: max(1, len(output) // 64)]]


def compute_residual_identity(original: FloatArray, disguised: FloatArray) -> float:
    """Returns the verifier's same-speaker margin on `disguised`, as a share of its margin on `original`.

    Both are unit embeddings of shape (2 voices, utterances, dimensions). The stronger of two attackers counts:
    one who enrols with original speech, and one who enrols with disguised speech.
    """

    def compute_margin(enrolled: FloatArray, probes: FloatArray) -> float:
        centroids = normalise_l2(enrolled.sum(axis=1, keepdims=True) - enrolled)  # leave-one-out, for each voice
        return float(np.mean(np.sum(probes * (centroids - centroids[::-1]), axis=2)))

    return max(compute_margin(original, disguised), compute_margin(disguised, disguised)) / compute_margin(
        original, original
    )


def _check_disguise(bundle: Bundle) -> None:
    """Uses the installed package's verifier, never the bundle's."""
    verifier, demo = SpeakerModel.load_configured("", Bundle()), recording.read_loudest_channel(DEMO).samples
    encoder, disguiser = Encoder(bundle.get_model_path("encoder")), Disguiser("revoice", bundle)
    voices = [
        [demo[(slot * DEMO_SLOT_S + 1) * SAMPLE_RATE :][: 5 * SAMPLE_RATE] for slot in slots]
        for slots in DEMO_SLOTS_BY_VOICE
    ]
    clips = [[to_floats(disguiser(RawAudio(samples), encoder(samples)).pcm) for samples in voice] for voice in voices]
    if min(clip.std() for voice in clips for clip in voice) < 1e-3:
        raise ModelError("its disguise gives silence")
    original, disguised = (
        np.array([[verifier(samples) for samples in voice] for voice in version]) for version in (voices, clips)
    )
    if not (residual := compute_residual_identity(original, disguised)) <= MAX_RESIDUAL_IDENTITY:
        raise ModelError(
            f"its disguise passes the voice through ({residual:.0%} is left; the limit is {MAX_RESIDUAL_IDENTITY:.0%})"
        )


def _run_checks(config: Config) -> None:
    published, built_in = Bundle(config.analysis.models), Bundle()
    for name in sorted(built_in.models.keys() & published.models.keys()):
        output, expected = (
            np.array(run_self_test(published.read_model(name))),
            np.array(published.models[name].self_test),
        )
        max_error = SELF_TEST_TOLERANCE * np.linalg.norm(expected)
        if output.shape != expected.shape or not np.linalg.norm(output - expected) <= max_error:
            raise ModelError(f"the {name} model does not give the output that its publisher recorded")
    bundle = load_bundle(config.analysis.models)
    # With no residents and every voice kept, so that each stage runs.
    pipeline = Pipeline(config, bundle)
    outcomes = [
        pipeline.process_segment(segment)
        for segment in Segmenter(Config().segments).split_blocks(sources.read_file(DEMO, "auto"))
    ]
    score_sums = [
        sum(utterance.emotion.scores.values())
        for outcome in outcomes
        for utterance in outcome.utterances
        if utterance.emotion
    ]
    if len(score_sums) < sum(map(len, DEMO_SLOTS_BY_VOICE)) or not np.allclose(score_sums, 1, atol=0.02):
        raise ModelError("it does not find the demo's speech and its emotions")
    samples = recording.read_loudest_channel(DEMO).samples[: 5 * SAMPLE_RATE]
    if not np.isfinite(SpeakerModel.load_configured("", bundle)(samples)).all():
        raise ModelError("its speaker model gives no embedding")
    DigitRecogniser(bundle.get_model_path("digits"))(
        Encoder(bundle.get_model_path("encoder"))(np.zeros(SAMPLE_RATE, np.float32)), "en"
    )
    if any(bundle.get_identity(name) != built_in.get_identity(name) for name in _DISGUISE_MODELS):
        _check_disguise(bundle)


if __name__ == "__main__":
    memory.protect_memory()
    parent = child.connect_to_parent()
    try:
        _run_checks(parent.receive(Config))
        parent.send("")
    except (SottovoceError, SegmentDropped) as error:
        parent.send(str(error))
    except Exception as error:  # noqa: BLE001  (an invalid model can raise any exception)
        parent.send(f"a model has the wrong shape or settings ({type(error).__name__}: {str(error)[:120]})")
