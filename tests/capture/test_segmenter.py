import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sottovoce.capture.device import select_device
from sottovoce.capture.presets import PRESETS
from sottovoce.capture.segmenter import Segmenter
from sottovoce.capture.sources import Block
from sottovoce.config import CaptureSettings, SegmentSettings
from support import RATE, create_noise, get_demo_slots, simulate_array


def split_pcm(pcm, cuts=None):
    segmenter, edges = Segmenter(SegmentSettings()), [0, *(cuts or range(RATE, len(pcm), RATE)), len(pcm)]
    blocks = (
        Block(pcm[start:end], end / RATE, PRESETS["matrix-creator"].positions_mm) for start, end in pairwise(edges)
    )
    return list(segmenter.split_blocks(blocks)), segmenter.meter


def get_spans(segments):
    return [(round(segment.start_s, 2), round(segment.start_s + segment.duration_s, 2)) for segment in segments]


SPEECH = simulate_array(np.concatenate([create_noise(3), get_demo_slots(0)]))


def test_a_segment_has_pre_roll_and_no_dc_offset():
    _, segment = split_pcm(SPEECH)[0]
    assert 3.7 < segment.start_s < 4.1
    assert segment.start_monotonic_s == pytest.approx(segment.start_s)
    assert np.abs(segment.get_samples().mean(axis=1)).max() < 1e-5


@settings(max_examples=15)
@given(st.lists(st.integers(0, len(SPEECH)), min_size=1, max_size=30).map(sorted))
def test_block_size_does_not_change_segments(cuts):
    assert get_spans(split_pcm(SPEECH, cuts)[0]) == get_spans(split_pcm(SPEECH)[0])


def test_threshold_adapts_to_a_fan_and_still_detects_speech():
    audio = np.concatenate([create_noise(5), create_noise(60, -42)])
    audio[50 * RATE :][: int(6.5 * RATE)] += get_demo_slots(0)
    spans = get_spans(split_pcm(simulate_array(audio))[0])
    assert max(end - start for start, end in spans) <= 10
    later = [span for span in spans if span[1] > 17]
    assert (later[0][0], later[-1][1]) == pytest.approx((50.9, 56), abs=0.7)


@pytest.mark.parametrize(
    ("fault", "health"),
    [
        (lambda channel: 0 * channel, "dead"),
        (lambda channel: channel // 300, "dead"),
        (lambda channel: 0 * channel + 1234, "stuck"),
        (lambda channel: channel + 1500 * np.sin(np.arange(len(channel)) * 2 * np.pi * 6800 / RATE), "buzzing"),
        (lambda channel: channel + 3000 * (np.arange(len(channel)) % 320 < 30), "buzzing"),
        (lambda channel: channel * 2, "ok"),
    ],
)
def test_faulty_microphone_is_reported_and_excluded(fault, health):
    pcm = SPEECH.copy()
    pcm[:, 0] = fault(pcm[:, 0])
    segments, meter = split_pcm(pcm)
    assert meter.get_channel_health() == [health] + 7 * ["ok"]
    assert segments[-1].channels == len(segments[-1].positions_mm) == 7 + (health == "ok")
    assert get_spans(segments)[-1] == pytest.approx(get_spans(split_pcm(SPEECH)[0])[-1], abs=0.15)


def test_memory_does_not_grow_with_the_length_of_the_stream():
    def measure_peak_memory(repeats):
        blocks = (Block(SPEECH[:, :1], 0, ()) for _ in range(repeats))
        tracemalloc.start()
        count = sum(1 for _ in Segmenter(SegmentSettings()).split_blocks(blocks))
        assert count >= repeats
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert measure_peak_memory(60)[0] < measure_peak_memory(6)[0] + 100_000


DEVICES = [
    {"name": "Dummy: PCM (hw:0,0)", "max_input_channels": 2},
    {"name": "USB speaker", "max_input_channels": 0},
    {"name": "USB PnP Sound Device", "max_input_channels": 2},
    {"name": "ReSpeaker 4 Mic Array (UAC1.0): USB Audio", "max_input_channels": 6},
    {"name": "MATRIXIO SOUND: - (hw:3,0)", "max_input_channels": 8},
]


@pytest.mark.parametrize(
    ("capture_settings", "expected"),
    [
        (CaptureSettings(), (4, "matrix-creator", 8)),
        (CaptureSettings(preset="matrix-voice"), (4, "matrix-voice", 8)),
        (CaptureSettings(source="respeaker"), (3, "respeaker-usb", 6)),
        (CaptureSettings(preset="usb-microphone"), (2, "usb-microphone", 1)),
        (CaptureSettings(source="dummy"), (0, "auto", 2)),
    ],
)
def test_devices_are_chosen_by_name(capture_settings, expected):
    device, *rest = select_device(capture_settings, DEVICES)
    assert (DEVICES.index(device), *rest) == expected


def test_dummy_card_is_not_selected_for_a_missing_array():
    with pytest.raises(LookupError, match="those found: 'Dummy"):
        select_device(CaptureSettings(), DEVICES[:2])


def collect_segments(audio):
    """Returns the open segments offered for early analysis, and the closed segments."""
    segmenter, pcm, open_segments = Segmenter(SegmentSettings()), simulate_array(audio), []

    def blocks():
        for start in range(0, len(pcm), 1024):
            yield Block(pcm[start : start + 1024], 0, ())
            open_segments.extend(filter(None, [segmenter.get_open_segment()]))

    return open_segments, list(segmenter.split_blocks(blocks()))


def test_open_segment_is_returned_when_a_loud_sound_ends_during_a_softer_one():
    audio = create_noise(8)
    audio[3 * RATE : 4 * RATE] += create_noise(1, -30)
    assert collect_segments(audio)[0] == []
    audio[3 * RATE : 7 * RATE] += create_noise(4, -42, seed=1)
    open_segments, (*_, closed_segment) = collect_segments(audio)
    assert get_spans(open_segments)[0] == pytest.approx((closed_segment.start_s, 4.55), abs=0.06)
    assert all(segment.is_open and closed_segment.pcm[: len(segment.pcm)] == segment.pcm for segment in open_segments)
    assert (
        b"".join(
            [
                open_segments[0].pcm,
                closed_segment.trim_before(open_segments[0].start_s + open_segments[0].duration_s).pcm,
            ]
        )
        == closed_segment.pcm
    )


def test_continuous_speech_is_cut_at_short_pauses_without_loss():
    burst = np.concatenate([create_noise(1.4, -30), create_noise(0.2)])
    spans = get_spans(split_pcm(simulate_array(np.concatenate([create_noise(3), np.tile(burst, 14)])))[0])[1:]
    assert len(spans) == 3
    for (_, end), (start, _) in pairwise(spans):
        assert start == pytest.approx(end, abs=0.011)
        assert 1.4 <= (end - 3) % 1.6 < 1.6
