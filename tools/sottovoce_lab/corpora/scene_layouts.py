"""Where the corpora of conversations, noises and rooms keep the clip that our list calls `name`."""

import io
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet
import soundfile
import soxr

from sottovoce.audio.samples import SAMPLE_RATE, FloatArray
from sottovoce_lab.corpora.cutting import read_impulse_response, read_mono
from sottovoce_lab.corpora.source import Row, SourceClip, SourceTree

_MUSIC_PATTERNS = {
    "hungarian": "Hungarian_Dance_*.ogg",
    "sugar_plum": "Kevin_MacLeod_*_Sugar_Plum_Fairy*.ogg",
    "trumpet": "sorohanro_-_solo-trumpet-06*.ogg",
}
_NOISE_S = 5


def _parse_rttm(path: Path) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for _, name, _, start, length, *_ in map(str.split, path.read_text(encoding="utf-8").strip().splitlines()):
        row = rows.setdefault(name, {"speech": ""})
        row["speech"] = f"{row['speech']} {float(start):.2f}-{float(start) + float(length):.2f}".lstrip()
    return rows


def locate_conversation(source: SourceTree, name: str) -> SourceClip:
    path = source.find_file(f"data/{name}.wav")
    return SourceClip(partial(read_mono, path), source.find_row("data/debug.*.rttm", name, _parse_rttm))


def _parse_diarbench_turns(path: Path) -> dict[str, Row]:
    """Speakers are lettered in order of appearance, since the column `turns` cannot hold any text."""
    rows = {}
    for sample in pyarrow.parquet.read_table(path, columns=["sample_id", "annotated_transcript"]).to_pylist():
        letters: dict[str, str] = {}
        turns = []
        for turn in sample["annotated_transcript"]:
            letter = letters.setdefault(turn["speaker_id"], chr(ord("A") + len(letters)))
            turns.append(f"{letter}:{turn['start_time']:.2f}-{turn['end_time']:.2f}")
        rows[sample["sample_id"]] = {"turns": " ".join(turns)}
    return rows


def _read_diarbench_audio(path: Path, name: str) -> FloatArray:
    (sample,) = pyarrow.parquet.read_table(path, columns=["audio"], filters=[("sample_id", "=", name)]).to_pylist()
    channels, rate_hz = soundfile.read(io.BytesIO(sample["audio"]["bytes"]), dtype="float32", always_2d=True)
    return np.asarray(soxr.resample(channels.mean(axis=1), rate_hz, SAMPLE_RATE))


def locate_dialogue(source: SourceTree, name: str) -> SourceClip:
    path = source.find_file(pattern := "Hindi/test-00000-of-00001.parquet")
    return SourceClip(
        partial(_read_diarbench_audio, path, name), source.find_row(pattern, name, _parse_diarbench_turns)
    )


def locate_noise(source: SourceTree, name: str) -> SourceClip:
    collection, _, stem = name.partition("-")
    if collection == "music":
        title, index = stem.split("-")
        path = source.find_file(_MUSIC_PATTERNS[title])
        return SourceClip(partial(read_mono, path, _NOISE_S * int(index), _NOISE_S), {})
    pattern = f"audio/{stem}-*.wav" if collection == "esc" else f"audio/{stem}.wav"  # ESC-50 appends the class
    return SourceClip(partial(read_mono, source.find_file(pattern), length_s=_NOISE_S), {})


def locate_room(source: SourceTree, name: str) -> SourceClip:
    if name.startswith("reverb"):
        room, distance, angle = name.removeprefix("reverb").split("-")
        pattern = f"RIR_SimRoom{room}_{distance}_Angl{angle}.wav"
    else:
        pattern = f"air_{'phone' if '_h' in name else 'binaural'}_{name.removeprefix('air-')}.mat"
    return SourceClip(partial(read_impulse_response, source.find_file(pattern)), {})
