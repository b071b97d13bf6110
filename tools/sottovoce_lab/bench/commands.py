"""Times each command on a small and a large input, with the demo's two voices enrolled."""

import json
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from datetime import timedelta
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

from sottovoce import DEMO, clock
from sottovoce.audio.samples import SAMPLE_RATE, DisguisedAudio
from sottovoce.capture import recording
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY
from sottovoce.storage import arff, residents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce_lab.bench.measure import SOTTOVOCE, Finding, copy_data_directory, run_daemon, time_command
from sottovoce_lab.bench.scene import RESIDENTS, Scene

SEGMENTS_PER_DAY = 1370  # 500,000 a year


def time_file_commands(work_directory: Path) -> Iterator[Finding]:
    demo = recording.read_loudest_channel(DEMO).samples
    enrolled = (scene := Scene.load_demo()).enrol(work_directory)
    soundfile.write(work_directory / "5 s.wav", demo[SAMPLE_RATE : 6 * SAMPLE_RATE], SAMPLE_RATE)
    soundfile.write(work_directory / "5 min.wav", np.resize(demo, 300 * SAMPLE_RATE), SAMPLE_RATE)
    yield {"what": "--help", **time_command(*SOTTOVOCE, "--help")}
    yield {"what": "doctor", **time_command(*SOTTOVOCE, "doctor", "--data", enrolled, may_fail=True)}
    data_option, disguise = ("--data", enrolled), (*SOTTOVOCE, "disguise", "--out", work_directory / "out")
    commands = {
        "disguise": (*disguise, *data_option),
        "disguise --method wordless": (*disguise, *data_option, "--method", "wordless"),
        "emotion": (*SOTTOVOCE, "emotion", *data_option),
        "verify": (*SOTTOVOCE, "verify", *data_option),
        "digits": (*SOTTOVOCE, "digits", "--language", "en", *data_option),
        "process": (*SOTTOVOCE, "process", "--data", work_directory / "unenrolled"),
        "analyse_file": (sys.executable, "-c", "import sys, sottovoce; list(sottovoce.analyse_file(sys.argv[1]))"),
    }
    for (command_name, command), name in product(commands.items(), ("5 s", "5 min")):
        yield {"what": f"{command_name}, {name}", **time_command(*command, work_directory / f"{name}.wav")}
    voice = scene.extract_speech(scene.speakers[:1], margin_s=0.5)[:, 0]
    for name, seconds in (("20 s", 20), ("5 min", 300)):
        soundfile.write(work_directory / "voice.wav", np.resize(voice, seconds * SAMPLE_RATE), SAMPLE_RATE)
        yield {
            "what": f"enrol, {name}",
            **time_command(
                *SOTTOVOCE, "enrol", RESIDENTS[0], "--replace", work_directory / "voice.wav", "--data", enrolled
            ),
        }
    time_command(
        *SOTTOVOCE,
        "lab",
        "publish",
        BUILT_IN_DIRECTORY,
        "--repo",
        work_directory / "repository",
        "--keys",
        work_directory / "keys",
    )
    (work_directory / "update.toml").write_text(
        f"[updates]\nroot = {json.dumps(str(work_directory / 'repository/root.json'))}\n"
    )
    for name in ("a new release", "nothing new"):
        update = (
            "update",
            "--from",
            work_directory / "repository",
            "--config",
            work_directory / "update.toml",
            "--data",
            enrolled,
        )
        yield {"what": f"update, {name}", **time_command(*SOTTOVOCE, *update)}


def _create_aged_directory(enrolled: Path, days: int) -> Path:
    """Creates `days` of one resident's rows from a real row, with tiny clips and no features."""
    time_command(*SOTTOVOCE, "process", DEMO, "--data", data := copy_data_directory(enrolled))
    data_directory = DataDirectory(data)
    random = np.random.default_rng(0)
    flac = DisguisedAudio(np.zeros(1, np.int16)).encode_clip().flac
    (table,) = data_directory.list_table_files("results")[-1:]
    header = table.read_bytes().partition(b"@data\n")[0] + b"@data\n"
    row = next(arff.read_rows(table))
    row["speaker"] = residents.require_resident(data_directory, RESIDENTS[0]).pseudonym
    for shard in range(100, 1000):
        (data / f"clips/{shard}").mkdir(exist_ok=True)
    for day in (clock.to_utc_date(clock.get_time()) - timedelta(days_ago) for days_ago in range(2, days + 2)):
        noon = clock.parse_time(f"{day} 12:00Z")
        segments = random.integers(10**14, 10**15, SEGMENTS_PER_DAY).tolist()
        rows = [
            arff.format_row((row | {"segment": segment, "clip": segment, "time": noon + 20 * index}).values())
            for index, segment in enumerate(segments)
        ]
        (data / f"results/{day}.arff").write_bytes(header + b"".join(rows))
        for clip in map(data_directory.get_clip_name, segments):
            (data / clip).write_bytes(flac)
    return data


def _time_first_page(data: Path) -> float:
    """Returns the seconds from starting the server to receiving the first clip."""
    token = subprocess.check_output([*SOTTOVOCE, "annotators", "add", "bench", "--data", data], text=True).strip()
    start_time_s = time.monotonic()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with subprocess.Popen(
        [*SOTTOVOCE, "serve", "--port", "0", "--json", "--data", data], stdout=subprocess.PIPE
    ) as server:
        assert server.stdout
        try:
            url = json.loads(server.stdout.readline())["url"]
            for path, body in (("", None), ("next", b"{}")):
                urllib.request.urlopen(urllib.request.Request(url + path, body, headers)).close()
            return round(time.monotonic() - start_time_s, 2)
        finally:
            server.terminate()


def time_aged_commands(work_directory: Path, day_count: int) -> Iterator[Finding]:
    """Times the migration of 0.3.0's tables, and then each command, on a week's data and on `day_count` days'."""
    enrolled = Scene.load_demo().enrol(work_directory)
    for days in (7, day_count):
        data, name = _create_aged_directory(enrolled, days), f"{days} days"
        yield {"what": f"indexing its tables, {name}", **time_command(*SOTTOVOCE, "check", "--repair", "--data", data)}
        start_time_s = time.monotonic()
        with run_daemon(data, "--source", "-", stdin=subprocess.PIPE):
            yield {"what": f"start-up, {name}", "wall_s": round(time.monotonic() - start_time_s, 2)}
            yield {"what": f"status, {name}", **time_command(*SOTTOVOCE, "status", "--data", data, may_fail=True)}
        yield {"what": f"first page, building its index, {name}", "wall_s": _time_first_page(data)}
        yield {"what": f"first page, {name}", "wall_s": _time_first_page(data)}
        for command in (
            ["residents"],
            ["participants"],
            ["check"],
            ["days"],
            ["trends"],
            ["report", "--out", str(work_directory / "report.html")],
            ["export", str(work_directory / f"{days}.zip"), "--least-certain", "1000"],
            ["labels", "choose", "100"],
            ["forget", "--last", "15m", "--yes"],
            ["forget", "--resident", RESIDENTS[0], "--yes"],
        ):
            yield {
                "what": f"{' '.join(command[:2]) if command[0] == 'forget' else command[0]}, {name}",
                **time_command(*SOTTOVOCE, *command, "--data", data, cwd=work_directory),
            }
