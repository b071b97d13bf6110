"""Packs clips for annotators: named by their random ids, in that order, and all with one fixed date."""

import io
import json
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Literal
from xml.sax.saxutils import quoteattr

from sottovoce.errors import ConflictError
from sottovoce.storage.label_database import NON_EMOTION_LABELS
from sottovoce.storage.sealing import StudyKey

ExportFormat = Literal["csv", "label-studio", "textgrid", "audformat"]
Entry = tuple[str, bytes]  # a relative path and its content
_FILE_DATE, _FILE_TIME_S = (2000, 1, 1, 0, 0, 0), 946_684_800
_TEXTGRID_TEMPLATE = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n{duration_s}\n<exists>\n1\n'
    '"IntervalTier"\n"emotion"\n0\n{duration_s}\n1\n0\n{duration_s}\n""\n'
)


def create_text_entries(clip_paths: list[Path], labels: Sequence[str], export_format: ExportFormat) -> list[Entry]:
    """Returns the instructions, the sheet to fill in, and the index files of `export_format`."""
    names = [path.name for path in clip_paths]
    choices = [*labels, *NON_EMOTION_LABELS]
    instructions = _read_template("instructions.txt").format(labels=", ".join(labels))
    sheet = "clip,emotion,valence,arousal\r\n" + "".join(f"{name},,,\r\n" for name in names)
    format_entries = []
    if export_format == "label-studio":
        instructions += _read_template("label_studio.txt")
        format_entries = _create_label_studio_entries(names, choices)
    elif export_format == "audformat":
        format_entries = _create_audformat_entries(names, choices)
    return [("README.txt", instructions.encode()), ("labels.csv", sheet.encode()), *format_entries]


def generate_clip_entries(clip_paths: list[Path], export_format: ExportFormat, key: StudyKey) -> Iterator[Entry]:
    """Yields each clip, decrypted with `key` if it is sealed, and its TextGrid if `export_format` has one."""
    for path in clip_paths:
        yield f"clips/{path.name}", (flac := key.decrypt(path.read_bytes()))
        if export_format == "textgrid":
            import soundfile

            duration_s = soundfile.info(io.BytesIO(flac)).duration
            yield f"clips/{path.stem}.TextGrid", _TEXTGRID_TEMPLATE.format(duration_s=duration_s).encode()


def _read_template(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _create_label_studio_entries(names: list[str], choices: list[str]) -> list[Entry]:
    tasks = [{"data": {"audio": f"/data/local-files/?d=clips/{name}", "clip": name}} for name in names]
    choice_elements = "\n".join(f"    <Choice value={quoteattr(choice)}/>" for choice in choices)
    interface = _read_template("label_studio.xml").format(choices=choice_elements)
    return [("tasks.json", json.dumps(tasks, indent=1).encode()), ("config.xml", interface.encode())]


def _create_audformat_entries(names: list[str], choices: list[str]) -> list[Entry]:
    import audformat  # from the extra `study`, since it needs pandas

    database = audformat.Database("sottovoce", usage="restricted")
    database.schemes["emotion"] = audformat.Scheme(labels=choices)
    database["clips"] = audformat.Table(audformat.filewise_index([f"clips/{name}" for name in names]))
    database["clips"]["emotion"] = audformat.Column(scheme_id="emotion")
    with tempfile.TemporaryDirectory() as directory:
        database.save(directory, storage_format="csv")
        return [(path.name, path.read_bytes()) for path in sorted(Path(directory).iterdir())]


def stream_zip(entries: Iterable[Entry], file: IO[bytes]) -> Iterator[None]:
    """Writes `entries` to `file`. Yields after each, and at the end, so that a server can send what is written."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries:
            archive.writestr(zipfile.ZipInfo(name, _FILE_DATE), content)
            yield
    yield


def check_output_is_new(output_path: Path) -> None:
    """Raises ConflictError for a file or a non-empty directory, since an older export could hold erased clips."""
    if output_path.is_file() or (output_path.exists() and any(output_path.iterdir())):
        raise ConflictError(f"{output_path} exists already; delete it or choose another name")


def write_export(entries: Iterable[Entry], output_path: Path) -> None:
    """Writes `entries` atomically: as a zip file if `output_path` ends in .zip, or else as a directory."""
    check_output_is_new(output_path)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_path.parent, prefix=".export-") as staging_directory:
        staged_path = Path(staging_directory, "export")
        if output_path.suffix.lower() == ".zip":
            with staged_path.open("wb") as file:
                list(stream_zip(entries, file))
        else:
            for name, content in entries:
                (path := staged_path / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                os.utime(path, (_FILE_TIME_S, _FILE_TIME_S))
        staged_path.replace(output_path)
