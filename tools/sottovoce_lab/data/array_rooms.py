"""Rooms as a MATRIX Creator hears them, from four source positions."""

from pathlib import Path

import numpy as np
import pyroomacoustics

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce.capture import recording
from sottovoce.capture.presets import PRESETS
from sottovoce_lab.data import corpus

POSITIONS_MM = PRESETS["matrix-creator"].positions_mm
_MAX_REFLECTION_ORDER = 28
# For each source position, impulse responses of shape (taps, microphones): one per pose of the head.
Room = list[list[FloatArray]]
ANECHOIC_ROOM: Room = 4 * [[np.ones((1, 1), np.float32)]]  # with one microphone


def simulate_room(random: np.random.Generator, *, is_side_by_side: bool) -> Room:
    """Returns a shoebox room. With `is_side_by_side`, the first three positions are 0.6 m apart, as on a sofa."""
    size_m, rt60_s = np.array([*random.uniform(5.8, 7, 2), 2.6]), random.uniform(0.25, 0.55)
    absorption, order = pyroomacoustics.inverse_sabine(rt60_s, size_m)
    room = pyroomacoustics.ShoeBox(
        size_m, SAMPLE_RATE, materials=pyroomacoustics.Material(absorption), max_order=min(order, _MAX_REFLECTION_ORDER)
    )
    centre_m = np.array([*(size_m[:2] / 2 + random.uniform(-0.1, 0.1, 2)), 0.8])
    room.add_microphone_array((centre_m + np.pad(POSITIONS_MM, [(0, 0), (0, 1)]) / 1000).T)
    angles, distances_m = random.uniform(0, 2 * np.pi, 4), random.uniform(1, 2.6, 4)
    if is_side_by_side:
        angles[:3], distances_m[:3] = angles[0] + np.arange(3) * 0.6 / 2.4, 2.4
    for angle, distance_m in zip(angles, distances_m, strict=True):
        position_m = centre_m + np.array([distance_m * np.cos(angle), distance_m * np.sin(angle), 0.4])
        room.add_source(position_m).add_source(position_m + random.uniform(-0.1, 0.1, 3))
    room.compute_rir()
    tap_count = min(len(response) for responses in room.rir for response in responses)
    responses = np.array([[response[:tap_count] for response in microphone] for microphone in room.rir], np.float32)
    return [list(poses) for poses in responses.transpose(1, 2, 0).reshape(4, 2, tap_count, -1)]


def load_measured_rooms(corpora: Path) -> list[Room]:
    """Returns the training split's eight-channel rooms, whose array is larger than the one that the gate assumes."""
    paths = [
        clip.path for clip in corpus.load_corpus(corpora / "rooms", splits=["train"]) if "reverb" in clip.path.name
    ]
    responses = [[np.concatenate(list(recording.read_blocks(path)))[: SAMPLE_RATE // 2]] for path in paths]
    return [responses[first : first + 4][::-1] for first in range(0, len(responses) - 3, 4)]
