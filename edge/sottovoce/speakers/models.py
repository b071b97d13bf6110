"""Speaker embedding models: a bundle's networks on LiteRT, or the user's on ONNX."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from sottovoce.audio.samples import FloatArray, compute_percentile
from sottovoce.audio.spectrum import MEL_BAND_COUNT, compute_log_mel
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Network, SpeakerFrameEncoder
from sottovoce.records import StoredSpeakerModel
from sottovoce.speakers import onnx
from sottovoce.speakers.scoring import Calibration, normalise_l2

JOINT_MODEL_NAMES = "speaker", "talker", "whitening"
_PAUSE_DEPTH = 25 / 40  # 25 dB, in the units of `compute_log_mel`
Embedder = Callable[[FloatArray], FloatArray]  # from samples to an embedding


def _remove_pauses(mels: FloatArray) -> FloatArray:
    """Drops the quiet rows of `mels`, which describe the room and not the speaker."""
    peaks = mels.max(axis=1)
    return np.asarray(mels[peaks >= compute_percentile(peaks, 90) - _PAUSE_DEPTH])


def subtract_speech_mean(mels: FloatArray) -> FloatArray:
    """Subtracts the mean speech spectrum from (frames, bands) log-mels, and with it the channel's response."""
    return np.asarray(mels - _remove_pauses(mels).mean(axis=0))


def _create_pooling_embedder(weights: bytes) -> Embedder:
    """For the stored kind "litert": one network that pools all of an utterance's frames itself."""
    network = Network(weights)

    def embed(samples: FloatArray) -> FloatArray:
        return np.asarray(
            network(3 * _remove_pauses(compute_log_mel(samples).reshape(-1, 2 * MEL_BAND_COUNT)) - 0.5)[0]
        )

    return embed


def create_joint_embedder(speaker: bytes, talker: bytes) -> Embedder:
    """Concatenates both networks' unit embeddings. `speaker` varies less between days; `talker` needs less speech."""
    normalised_encoder, plain_encoder = SpeakerFrameEncoder(speaker), SpeakerFrameEncoder(talker)

    def embed(samples: FloatArray) -> FloatArray:
        mels = compute_log_mel(samples)
        vectors = [normalised_encoder.encode_mels(subtract_speech_mean(mels)), plain_encoder.encode_mels(mels)]
        return normalise_l2(np.sum(vectors, axis=1)).ravel()

    return embed


def _create_whitened_embedder(speaker: bytes, talker: bytes, whitening: bytes) -> Embedder:
    embed, whiten = create_joint_embedder(speaker, talker), Network(whitening)
    return lambda samples: whiten(embed(samples)[None])[0]


def _create_embedder(stored: StoredSpeakerModel) -> Embedder:
    embed: Embedder
    match stored.kind:
        case "onnx":
            embed = onnx.OnnxEmbedder(stored.weights, stored.settings.get("window", "povey"))
        case "litert":
            embed = _create_pooling_embedder(stored.weights)
        case "pair":
            embed = _create_whitened_embedder(*msgspec.msgpack.decode(stored.weights, type=tuple[bytes, bytes, bytes]))
    return lambda samples: normalise_l2(embed(samples))


def pack_joint_model(networks: Sequence[bytes], settings: dict[str, Any]) -> StoredSpeakerModel:
    """Packs `networks`, which are in the order of `JOINT_MODEL_NAMES`, with their calibration `settings`."""
    return StoredSpeakerModel("pair", msgspec.msgpack.encode(networks), settings)


def read_joint_model(bundle: Bundle) -> StoredSpeakerModel:
    return pack_joint_model(list(map(bundle.read_model, JOINT_MODEL_NAMES)), bundle.get_settings("whitening"))


class SpeakerModel:
    """Maps one channel's samples to an embedding of unit length."""

    def __init__(self, stored: StoredSpeakerModel) -> None:
        self.serialised, self.version = stored, stored.compute_version()
        self.calibration = msgspec.convert(stored.settings, Calibration)
        self.embed = _create_embedder(stored)  # a caller that keeps only this frees the copy of the weights in `stored`

    @classmethod
    def load_configured(
        cls, name: str, bundle: Bundle, calibration: dict[Any, float] | None = None, window: str = ""
    ) -> SpeakerModel:
        """Returns the model for new enrolments: the ONNX model `name` or, if that is empty, the `bundle`'s."""
        if name:
            weights = onnx.fetch_model(name).read_bytes()
            settings = {**(calibration or {}), "window": window or onnx.detect_window_type(weights)}
            return cls(StoredSpeakerModel("onnx", weights, settings))
        return cls(read_joint_model(bundle))

    def __call__(self, samples: FloatArray) -> FloatArray:
        return self.embed(samples)
