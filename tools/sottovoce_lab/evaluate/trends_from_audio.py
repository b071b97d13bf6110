"""Follows a simulated resident from audio to `trends`, through the commands that a study would use."""

import json
import subprocess
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from sottovoce.audio.samples import FloatArray
from sottovoce.errors import SottovoceError
from sottovoce_lab.bench.measure import SOTTOVOCE
from sottovoce_lab.data.corpus import Clip
from sottovoce_lab.simulation.residents import FIRST_DAY, MOODS, SimulatedResident
from sottovoce_lab.simulation.sitting_room import SittingRoom, Turn

CHANGE_DAY, DAY_COUNT = 21, 35
_SOLO_UTTERANCES = {"sadness": 36, "company": 6, "chair": 16, "fan": 16}  # a day, outside any conversation
_EXCHANGE_COUNT = 8  # with the visitor, on a median day of the case "company"
_REPORTED_COLUMNS = (
    *("direction_deg", "noise_dbfs", "speech_s", "conversation_s", "share_sadness", "share_neutral", "arousal"),
    *("valence", "speaking_rate_hz", "pause_share", "pitch_change_st", "tilt_change_db", "hnr_change_db"),
)


def _run_command(work_directory: Path, *arguments: object) -> list[dict[str, Any]]:
    command = [*SOTTOVOCE, *map(str, arguments), "--config", "config.toml", "--data", "data", "--json"]
    process = subprocess.run(command, cwd=work_directory, capture_output=True, text=True, check=False)
    if process.returncode:
        raise SottovoceError(f"`sottovoce {arguments[0]}` failed: {process.stderr.strip()[-300:]}")
    return list(map(json.loads, process.stdout.splitlines()))


def _draw_turns(resident: SimulatedResident, day: int, case: str, clips: dict[str, list[FloatArray]]) -> list[Turn]:
    """Moods are sampled systematically, so that a day's few utterances follow its mix as hundreds would."""

    def draw_turn(group: str, source: str, silence_s: float) -> Turn:
        return clips[group][resident.random.integers(len(clips[group]))], source, silence_s

    silence_s = 6 if case == "company" else 2  # or speech just before the visit would count as part of it
    quantiles = (np.arange(_SOLO_UTTERANCES[case]) + resident.random.random()) / _SOLO_UTTERANCES[case]
    moods = resident.random.permutation(np.searchsorted(resident.mood_shares[day].cumsum(), quantiles))
    seat = "chair" if case == "chair" and day >= CHANGE_DAY else "usual"
    turns = [draw_turn(MOODS[mood], seat, silence_s) for mood in moods]
    relative_company = resident.conversation_s[day] / np.median(resident.conversation_s[:CHANGE_DAY])
    for _ in range(round(_EXCHANGE_COUNT * relative_company) if case == "company" else 0):
        turns += [draw_turn("visitor", "visitor", 0.4), draw_turn("neutral", "usual", 0.4)]
    return turns


def simulate_from_audio(
    work_directory: Path,
    resident_clips: list[Clip],
    visitor_clips: list[Clip],
    case: str,
    microphone_count: int,
    bundle_directory: str,
    seed: int,
) -> dict[str, Any]:
    """Returns what `trends` lists 14 days after `case` began, and some columns' means before and after that."""
    random = np.random.default_rng(seed)
    clips = defaultdict[str, list[FloatArray]](list)
    for clip in resident_clips:
        mood = clip.emotion if clip.emotion in MOODS else "other"
        clips["enrolment" if (clip.part, mood) == ("enrol", "neutral") else mood].append(clip.read())
    clips["visitor"] = [clip.read() for clip in visitor_clips if clip.emotion == "neutral"]
    room = SittingRoom(microphone_count, random)
    resident = SimulatedResident(random, DAY_COUNT, 0, 0.25).apply_scenario(case, CHANGE_DAY)
    settings = f"keep_clips = false\n[features]\nsets = []\n[analysis]\nmodels = {json.dumps(bundle_directory)}\n"
    (work_directory / "config.toml").write_text(settings)
    room.write_recording(
        work_directory / "enrolment.wav", [(audio, "usual", 1) for audio in 3 * clips["enrolment"]], 60
    )
    _run_command(work_directory, "enrol", "Resident", "enrolment.wav", "--sure")
    length_s = 5 * _SOLO_UTTERANCES[case] + 180 * (case == "company")
    for week in np.arange(DAY_COUNT).reshape(-1, 7).tolist():
        paths = [work_directory / f"{FIRST_DAY + timedelta(day)} 10.00.wav" for day in week]
        for day, path in zip(week, paths, strict=True):
            turns = _draw_turns(resident, day, case, clips)
            room.write_recording(path, turns, length_s, with_fan=case == "fan" and day >= CHANGE_DAY)
        _run_command(work_directory, "process", *paths)
        for path in paths:
            path.unlink()
    days = _run_command(work_directory, "days")
    changes = _run_command(work_directory, "trends")
    result = dict[str, Any](case=case, microphones=microphone_count)
    result["listed"] = [f"{change['measure']} {change['change']:+g} since {change['since']}" for change in changes]
    for name in _REPORTED_COLUMNS:
        values = np.ma.masked_invalid(np.array([row[name] for row in days], float))
        result[name] = [part.mean().round(3) if part.count() else None for part in np.split(values, [CHANGE_DAY])]
    return result
