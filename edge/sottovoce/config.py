"""Every setting and its default. config.toml explains each one."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from sottovoce.errors import ConfigError

SYSTEM_CONFIG_FILE = Path("/etc/sottovoce/config.toml")
Method = Literal["revoice", "wordless", "pitch"]
FeatureSet = Literal["eGeMAPSv02", "ComParE_2016", "emobase", "IS13"]
PresetName = Literal[
    "auto", "matrix-creator", "matrix-voice", "respeaker-4", "respeaker-6", "respeaker-usb", "usb-microphone"
]
_TIME_PATTERN = r"([01]?\d|2[0-3]):[0-5]\d"
Hours = Annotated[
    str, Meta(pattern=rf"^{_TIME_PATTERN} *- *({_TIME_PATTERN}|24:00)$", description='hours such as "22:00-07:00"')
]
Label = Annotated[
    str, Meta(pattern=r"^(?!uncertain$|skipped$)[a-z][a-z0-9_]{0,29}$", description="words in a-z, 0-9 and _")
]
EMOTIONS = "anger", "boredom", "disgust", "fear", "happiness", "sadness", "neutral"
Amount = Annotated[float, Meta(ge=0, le=1e6)]
Port = Annotated[int, Meta(ge=0, le=65535)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class HomeSettings(Section, frozen=True):
    id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{0,40}$", description="up to 40 letters, digits, - or _")] = ""
    room: Annotated[str, Meta(max_length=200)] = ""


class CaptureSettings(Section, frozen=True):
    source: str = ""
    preset: PresetName = "auto"
    channels: Annotated[int, Meta(ge=0, le=16)] = 0
    rate_hz: Annotated[int, Meta(ge=8000, le=192000)] = 16000
    stall_s: Annotated[float, Meta(ge=0.5, le=60)] = 3
    silent_s: Annotated[float, Meta(ge=1, le=3600)] = 30


class SegmentSettings(Section, frozen=True):
    margin_db: Annotated[float, Meta(ge=1, le=40)] = 7
    pre_roll_s: Annotated[float, Meta(ge=0, le=1)] = 0.35
    max_silence_s: Annotated[float, Meta(ge=0.1, le=1.5)] = 0.5
    max_segment_s: Annotated[float, Meta(ge=3, le=30)] = 10


class AnalysisSettings(Section, frozen=True):
    models: str = ""
    queue_s: Annotated[float, Meta(ge=1, le=600)] = 180
    timeout_s: Annotated[float, Meta(ge=1, le=600)] = 30


class FeatureSettings(Section, frozen=True):
    sets: tuple[FeatureSet, ...] = ("eGeMAPSv02", "ComParE_2016")
    source: Literal["disguised", "original"] = "disguised"


class SpeakerSettings(Section, frozen=True):
    model: str = ""
    window: Literal["", "povey", "hamming"] = ""
    calibration: dict[Literal["slope", "threshold", "allowance", "two_voices"], float] = {}


class StorageSettings(Section, frozen=True):
    quota_gb: Amount = 16
    reserve_mb: Amount = 200
    retention_days: Annotated[int, Meta(ge=0, le=36500)] = 0
    clip_minutes_per_day: Amount = 0
    clips_until: date = date.max


class ResidentSettings(Section, frozen=True):
    quiet_hours: tuple[Hours, ...] = ()
    ring: str = "/dev/matrixio_everloop"
    ring_on_pi_5: bool = False
    dim_hours: tuple[Hours, ...] = ("21:00-07:00",)
    button_gpio: Annotated[int, Meta(ge=0, le=27)] = 0


class MetricsSettings(Section, frozen=True):
    port: Port = 0
    address: str = "127.0.0.1"


class MqttSettings(Section, frozen=True):
    host: str = ""
    port: Port = 8883
    tls: bool = True
    ca_file: str = ""
    username: str = ""
    password_file: str = ""
    emotion: bool = False


class AnnotationSettings(Section, frozen=True):
    labels: Annotated[tuple[Label, ...], Meta(min_length=2, max_length=24)] = EMOTIONS
    per_clip: Annotated[int, Meta(ge=1, le=100)] = 3
    address: str = "127.0.0.1"
    port: Port = 8421
    certificate: str = ""
    key: str = ""


class SyncSettings(Section, frozen=True):
    destination: str = ""
    public_key: str = ""
    ssh_config: str = ""
    device_key: str = ""
    free_clips: bool = False


class UpdateSettings(Section, frozen=True):
    root: str = ""
    software_root: str = ""
    url: str = ""
    drop_folder: str = ""
    timeout_s: Annotated[float, Meta(ge=1, le=86400)] = 900


class Config(Section, frozen=True):
    format: Literal[1] = 1
    data: str = ""
    method: Method = "revoice"
    keep_clips: bool = True
    visitors: Literal["drop", "features", "keep"] = "drop"
    home: HomeSettings = HomeSettings()
    capture: CaptureSettings = CaptureSettings()
    segments: SegmentSettings = SegmentSettings()
    analysis: AnalysisSettings = AnalysisSettings()
    features: FeatureSettings = FeatureSettings()
    speaker: SpeakerSettings = SpeakerSettings()
    storage: StorageSettings = StorageSettings()
    resident: ResidentSettings = ResidentSettings()
    metrics: MetricsSettings = MetricsSettings()
    mqtt: MqttSettings = MqttSettings()
    annotation: AnnotationSettings = AnnotationSettings()
    sync: SyncSettings = SyncSettings()
    updates: UpdateSettings = UpdateSettings()


def load_config(file: str | Path | None = None, data: str | Path | None = None) -> Config:
    """Loads `file`, else the system's file, else the defaults. `data` overrides the data directory.

    The result's `data` is absolute. A relative `data` or `sync.device_key` is resolved against the file's directory.
    """
    file = Path(file) if file else (SYSTEM_CONFIG_FILE if os.access(SYSTEM_CONFIG_FILE, os.F_OK) else None)
    config = Config()
    if file:
        try:
            config = parse_config(tomllib.loads(file.read_text(encoding="utf-8-sig")))
        except tomllib.TOMLDecodeError as error:
            hint = "; text needs quotes, and true and false are in lower case" if "Invalid value" in str(error) else ""
            raise ConfigError(f"{file}: {error}{hint}") from error
        except (UnicodeDecodeError, ConfigError) as error:
            raise ConfigError(f"{file}: {error}") from error
        if config.data:
            data = data or file.parent / Path(config.data).expanduser()
        if config.sync.device_key:
            config = override_config(config, sync__device_key=str(file.absolute().parent / config.sync.device_key))
    data = data or Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "sottovoce"
    return msgspec.structs.replace(config, data=str(Path(data).absolute()))


def create_copy_config(data: Path) -> Config:
    """Returns the settings for a study's copy of a home, which is named after the directory `data`."""
    return Config(data=str(data), home=HomeSettings(data.name), storage=StorageSettings(reserve_mb=0))


def parse_config(settings: dict[str, Any]) -> Config:
    try:
        return msgspec.convert(settings, Config)
    except msgspec.ValidationError as error:
        raise ConfigError(_describe_validation_error(str(error))) from error


def override_config(config: Config, **values: Any) -> Config:
    """Overrides and revalidates settings. `capture__source=x` sets `capture.source`; None values are ignored."""
    settings = msgspec.to_builtins(config)
    for name, value in values.items():
        section, _, key = name.rpartition("__")
        if value is not None:
            (settings[section] if section else settings)[key] = value
    return parse_config(settings)


def _iter_key_schemas(
    schema: dict[str, Any], section: str = "Config", prefix: str = ""
) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, key_schema in schema["$defs"][section]["properties"].items():
        yield prefix + name, key_schema.get("items", key_schema)
        if "$ref" in key_schema:
            yield from _iter_key_schemas(schema, key_schema["$ref"].rpartition("/")[2], f"{name}.")


def _find_closest_match(unknown_text: str, choices: list[str]) -> str:
    def compute_similarity(choice: str) -> float:
        pairs = (unknown_text, choice), (unknown_text.rpartition(".")[2], choice.rpartition(".")[2])
        full_ratio, leaf_ratio = (difflib.SequenceMatcher(None, a.lower(), b.lower()).ratio() for a, b in pairs)
        return full_ratio + 2 * leaf_ratio

    return max(choices, key=compute_similarity)


def _describe_validation_error(error: str) -> str:
    """Rewrites a msgspec error in terms of the TOML file, and suggests the closest valid key or value."""
    problem, _, location = error.replace("`key` in ", "").partition(" - at `$.")
    key, schemas = re.sub(r"\[.*?\]|`", "", location), dict(_iter_key_schemas(msgspec.json.schema(Config)))
    if unknown := re.search(r"unknown field `(.*)`", problem, re.DOTALL):
        unknown_text = f"{key}.{unknown[1]}".lstrip(".")
        return f"unknown key {unknown_text!r}; did you mean {_find_closest_match(unknown_text, list(schemas))!r}?"
    key_schema = schemas[key]
    if choices := [str(choice) for choice in key_schema.get("enum", [])]:
        if value := re.search(r"enum value '?(.*?)'?$", problem):
            suggestion = _find_closest_match(value[1], choices)
            return f"{key} cannot be {value[1]!r}; did you mean {suggestion!r}? ({', '.join(choices)})"
        return f"{key}: {problem} ({', '.join(choices)})"
    if problem.startswith("Expected `array`"):
        return f'{key}: expected a list in square brackets, as ["one"]'
    if "regex" in problem:
        return f"{key}: expected {key_schema['description']}"
    return f"{key}: " + ("expected true or false, with no quotes" if key_schema.get("type") == "boolean" else problem)
