import numpy as np
import pytest

from sottovoce.capture.recording import DamagedRecordingError
from sottovoce.recordings.file_audio import create_file_handler
from support import RATE, create_settings, get_demo_slots, simulate_array, write_audio

SPEECH = get_demo_slots(0)[:-123]


@pytest.fixture
def signals():
    return []


@pytest.fixture
def handle_file(tmp_path, signals):
    return create_file_handler(create_settings(tmp_path), lambda _, audio: signals.append(audio.samples))


@pytest.mark.parametrize(
    "channels",
    [
        pytest.param(lambda: np.column_stack([SPEECH, -SPEECH]), id="one channel wired backwards"),
        pytest.param(lambda: np.column_stack([0 * SPEECH, SPEECH]), id="right only"),
        pytest.param(lambda: np.column_stack([SPEECH, SPEECH]), id="both the same"),
        pytest.param(lambda: simulate_array(SPEECH) * np.int16([0] + 7 * [1]), id="an array with a dead microphone"),
    ],
)
def test_multichannel_audio_is_reduced_to_the_speech_signal(tmp_path, handle_file, signals, channels):
    handle_file(write_audio(tmp_path / "a.wav", channels()))
    assert len(signals[0]) == len(SPEECH)
    spectra = (np.abs(np.fft.rfft(signal)) for signal in (signals[0], SPEECH))
    assert np.corrcoef(*spectra)[0, 1] > 0.95
    assert signals[0].std() == pytest.approx(SPEECH.std(), rel=0.15)


def test_damaged_file_is_processed_and_then_raises(tmp_path, handle_file, signals):
    path = write_audio(tmp_path / "a.wav", SPEECH)
    path.write_bytes(path.read_bytes()[: 44 + 8 * RATE])
    with pytest.raises(DamagedRecordingError, match=r"cut off at 4\.0 s"):
        handle_file(path)
    assert len(signals[0]) == 4 * RATE
