"""Writes trained models into a bundle's directory."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import msgspec

from sottovoce.inference.bundle import BUILT_IN_DIRECTORY, MANIFEST_NAME, Bundle, Evaluation, Manifest, ModelEntry
from sottovoce.storage.bundles import load_bundle
from sottovoce.system.files import write_file_atomically


def open_or_copy_bundle(directory: Path, source_directory: str) -> Bundle:
    """Returns the bundle in `directory`. If there is none, `source_directory` is copied there first.

    A bundle that an earlier release wrote is saved in its converted form.
    """
    if not (directory / MANIFEST_NAME).exists():
        shutil.copytree(Bundle(source_directory).directory, directory, dirs_exist_ok=True)
    bundle = load_bundle(directory)
    for name in (*bundle.borrowed, *bundle.converted):
        write_file_atomically(directory / f"{name}.tflite", bundle.read_model(name))
    for name in bundle.borrowed:
        shutil.copyfile(BUILT_IN_DIRECTORY / f"{name}.md", directory / f"{name}.md")
    _write_manifest(directory, bundle.models)
    return Bundle(directory)


def write_model(
    directory: Path,
    name: str,
    model: bytes,
    settings: Any = None,
    *,
    uses_encoder: bool = True,
    evaluation: Evaluation | None = None,
) -> None:
    """Adds or replaces the model `name`. With `uses_encoder`, it is tied to the bundle's present encoder."""
    entries = Bundle(directory).models
    entries[name] = ModelEntry(
        sha256=hashlib.sha256(model).hexdigest(),
        encoder=entries["encoder"].sha256 if uses_encoder else "",
        settings=msgspec.to_builtins(settings or {}),
        evaluation=evaluation,
    )
    write_file_atomically(directory / f"{name}.tflite", model)  # a running daemon has the old file mapped
    _write_manifest(directory, entries)


def _write_manifest(directory: Path, entries: dict[str, ModelEntry]) -> None:
    manifest = msgspec.json.encode(Manifest(2, entries), order="sorted")
    (directory / MANIFEST_NAME).write_bytes(msgspec.json.format(manifest) + b"\n")
