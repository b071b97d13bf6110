import io
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile
import soxr

from sottovoce.capture import recording
from sottovoce.errors import InvalidInputError
from support import RATE, create_noise, get_demo_slots, write_audio

SPEECH = 0.9 * get_demo_slots(0)
LENGTH_S = 6.5
CODECS = {
    "wav": "pcm_s16le",
    "aiff": "pcm_s16be",
    "w64": "pcm_s24le",
    "caf": "pcm_s16le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "ogg": "libopus",
    "webm": "libopus",
    "adts": "aac",
    "mp4": "aac",
}


class Pipe:
    """An unseekable file, so FFmpeg cannot update the header."""

    def __init__(self, file):
        self.write = file.write


def encode_speech(container_format, rate=RATE, layout="mono", *, piped=False, **options):
    file = io.BytesIO()
    if container_format == "mp4":  # as a browser writes it
        options |= {"movflags": "frag_keyframe+empty_moov", "frag_duration": "1000000"}
    with av.open(Pipe(file) if piped else file, "w", container_format, options=options) as container:
        stream = container.add_stream(CODECS[container_format], rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(soxr.resample(SPEECH, RATE, rate)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def decode_bytes(tmp_path, data):
    """Returns the decoded first channel and the damage message. The file name has no extension."""
    (path := tmp_path / "sound").write_bytes(data)
    blocks, damage = [], ""
    try:
        blocks.extend(block[:, 0] for block in recording.read_blocks(path))
    except recording.DamagedRecordingError as error:
        damage = str(error)
    samples = np.concatenate(blocks)
    assert recording.measure_duration_s(path) == pytest.approx(len(samples) / RATE, abs=0.001)
    return samples, damage


def assert_matches_speech(samples, repeat_count=1):
    assert len(samples) / RATE == pytest.approx(repeat_count * LENGTH_S, abs=0.2 * repeat_count)
    for part in np.array_split(samples, repeat_count):
        assert 20 * np.log10(part.std() / SPEECH.std()) == pytest.approx(0, abs=3.5)  # stereo is made 3 dB softer


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("container_format", CODECS)
def test_every_format_is_read_to_its_end_with_or_without_a_length(tmp_path, container_format, piped):
    samples, damage = decode_bytes(tmp_path, encode_speech(container_format, piped=piped))
    assert_matches_speech(samples)
    assert not damage


@pytest.mark.parametrize("second_stream", [(RATE, "mono"), (48000, "stereo")])
@pytest.mark.parametrize("container_format", ["wav", "aiff", "flac", "mp3", "ogg", "adts"])
def test_concatenated_and_chained_streams_are_all_read(tmp_path, container_format, second_stream):
    samples, damage = decode_bytes(
        tmp_path,
        encode_speech(container_format)
        + encode_speech(container_format, *second_stream)
        + encode_speech(container_format),
    )
    assert_matches_speech(samples, 3)
    assert not damage


@pytest.mark.parametrize("container_format", sorted(set(CODECS) - {"caf"}))
def test_truncated_file_yields_its_audio_and_reports_the_time(tmp_path, container_format):
    data = encode_speech(container_format)
    samples, damage = decode_bytes(tmp_path, data[: len(data) * 2 // 3])
    assert 2 < len(samples) / RATE < 5
    assert damage.endswith(f"sound: cut off at {len(samples) / RATE:.1f} s")


@pytest.mark.parametrize("container_format", ["flac", "mp3", "ogg", "adts"])
def test_audio_after_a_corrupt_span_is_read(tmp_path, container_format):
    data = bytearray(encode_speech(container_format))
    data[len(data) // 2 : len(data) // 2 + 600] = bytes(600)
    samples, damage = decode_bytes(tmp_path, data)
    assert len(samples) / RATE > LENGTH_S - 0.5
    assert 2 < float(damage.partition("damaged at ")[2].split()[0]) < 4.5


@pytest.mark.parametrize("declared_size", [0, 2, 20_000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_wav_header_with_no_length_or_a_stale_one_is_read_to_the_end(tmp_path, declared_size):
    data = bytearray((path := write_audio(tmp_path / "a.wav", SPEECH)).read_bytes())
    data[4:8] = data[40:44] = declared_size.to_bytes(4, "little")
    samples, damage = decode_bytes(tmp_path, data)
    np.testing.assert_array_equal(samples, soundfile.read(path, dtype="float32")[0])
    assert not damage


@pytest.mark.parametrize("trailer", [b"LIST\x08\0\0\0INFOabcd", b"id3 \2\0\0\0ab", b"TAG" + bytes(125)])
def test_trailing_tags_are_not_decoded_as_audio(tmp_path, trailer):
    assert len(decode_bytes(tmp_path, encode_speech("wav") + trailer)[0]) == len(SPEECH)


@pytest.mark.parametrize("subtype", ["OPUS", "VORBIS"])
@pytest.mark.parametrize("chained_count", [0, 1])
def test_missing_ogg_page_is_reported_and_the_rest_is_read(tmp_path, subtype, chained_count):
    data = write_audio(tmp_path / "a.ogg", np.tile(SPEECH, 2), subtype=subtype).read_bytes()
    pages = data.split(b"OggS")
    del pages[len(pages) * 2 // 3]
    samples, damage = decode_bytes(tmp_path, chained_count * data + b"OggS".join(pages))
    stream_start_s = chained_count * 2 * LENGTH_S
    assert len(samples) / RATE == pytest.approx(stream_start_s + 2 * LENGTH_S, abs=0.3)
    assert 5 < float(damage.partition("Ogg pages are missing) at ")[2].split()[0]) - stream_start_s < 10


@pytest.mark.parametrize("container_format", ["WAV", "RF64"])
def test_guano_metadata_is_read_after_the_samples(tmp_path, container_format):
    path = write_audio(tmp_path / "a.wav", SPEECH, format=container_format)
    metadata = b"GUANO|Version: 1.0\nTimestamp: 2026-12-01T19:32:00+09:00\n"
    path.write_bytes(path.read_bytes() + b"guan" + len(metadata).to_bytes(4, "little") + metadata)
    scan = recording.scan_recording(path)
    assert (scan.tags["guano"], scan.length_s, scan.damage) == (metadata.decode(), pytest.approx(LENGTH_S), "")


def test_nan_samples_are_zeroed_and_reported(tmp_path):
    with_nan = np.where(np.arange(len(SPEECH)) == 2.5 * RATE, np.nan, SPEECH)
    samples, damage = decode_bytes(tmp_path, write_audio(tmp_path / "a.wav", with_nan, subtype="FLOAT").read_bytes())
    np.testing.assert_array_equal(samples, np.nan_to_num(with_nan))
    assert damage.endswith("not numbers) at 2.5 s")


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "other.wav", SPEECH)
    with pytest.raises(InvalidInputError, match="not audio"):
        decode_bytes(tmp_path, b"ffconcat version 1.0\nfile other.wav\n")


def test_opus_corpus_clips_are_decoded_as_in_training(tmp_path):
    path = write_audio(tmp_path / "a.opus", SPEECH, format="OGG", subtype="OPUS")
    expected = soundfile.read(path, dtype="float32")[0]
    np.testing.assert_allclose(recording.read_loudest_channel(path).samples, expected - expected.mean(), atol=1e-7)
    path.write_bytes(2 * path.read_bytes())
    assert_matches_speech(recording.read_loudest_channel(path).samples, 2)


def test_skipped_files_in_a_directory_are_counted(tmp_path, caplog):
    for name in ("a.M4A", "notes.txt", "more.txt", "._a.M4A", "CONFIG"):
        (tmp_path / name).touch()
    assert recording.find_recordings([tmp_path]) == [tmp_path / "a.M4A"]
    assert "skipped 4 file(s) with no audio extension (2 .txt, 1 hidden, 1 with no suffix)" in caplog.text


def test_a_daemon_on_a_microphone_does_not_load_ffmpeg():
    code = (
        "import sys, sottovoce.cli, sottovoce.daemon.daemon, sottovoce.pipeline.pipeline; sys.exit('av' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("create_file", "cause"),
    [
        (lambda path: path.touch(), "empty"),
        (lambda path: write_audio(path, np.zeros(0)), "empty"),
        (lambda path: path.write_text("minutes of the meeting"), "not audio"),
        (lambda path: None, "No such file"),
        (lambda path: write_audio(path, np.zeros((99, 17))), "17 channels; the limit is 16"),
        (lambda path: write_audio(path, create_noise(1), 4000), "4000 Hz"),
        (lambda path: write_audio(path, np.zeros(601 * 8000), 8000), "too long"),
    ],
)
def test_invalid_file_error_names_the_file_and_cause(tmp_path, create_file, cause):
    create_file(tmp_path / "bad.wav")
    with pytest.raises(InvalidInputError, match=f"bad.wav: .*{cause}"):
        recording.read_loudest_channel(tmp_path / "bad.wav")
