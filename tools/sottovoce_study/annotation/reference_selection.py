"""Chooses the files of a corpus that become reference clips, and disguises them."""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from sottovoce.analysis.disguise.disguise import Disguiser
from sottovoce.audio.samples import RawAudio
from sottovoce.config import Config
from sottovoce.inference.network import Encoder
from sottovoce.recordings.file_audio import create_file_handler
from sottovoce.storage import installed_models
from sottovoce.storage.reference_clips import ReferenceClips
from sottovoce.system.files import compute_sha256


def choose_reference_files(
    rows: Mapping[Path, Mapping[str, str]], labels: Collection[str], count: int, seed: int
) -> list[Path]:
    """Returns up to `count` files of the corpus index `rows`, evenly over `labels` and within each over speakers.

    With one `seed`, a larger `count` extends the list.
    """
    paths = sorted(path for path, row in rows.items() if row["emotion"] in labels)
    random.Random(seed).shuffle(paths)
    by_emotion = defaultdict[str, defaultdict[str, list[Path]]](lambda: defaultdict(list))
    for path in paths:
        by_emotion[rows[path]["emotion"]][rows[path].get("speaker", "")].append(path)
    return _interleave([_interleave(by_speaker.values()) for by_speaker in by_emotion.values()])[:count]


def _interleave(groups: Collection[list[Path]]) -> list[Path]:
    return [path for paths in itertools.zip_longest(*groups) for path in paths if path]


def create_reference_writer(
    settings: Config, references: ReferenceClips, rows: Mapping[Path, Mapping[str, str]]
) -> Callable[[Path], None]:
    """Returns a function that disguises a file of `rows` by `settings.method` and stores it, unless it is stored."""
    bundle = installed_models.load_active_bundle(settings)
    encoder = Encoder(bundle.get_model_path("encoder"))
    disguiser = Disguiser(settings.method, bundle)

    def store_clip(path: Path, audio: RawAudio) -> None:
        if not references.has_source(source := f"{settings.method}:{compute_sha256(path)}"):
            clip = disguiser(audio, encoder(audio.samples)).encode_clip()
            references.add_clip(clip.flac, rows[path]["emotion"], source)

    return create_file_handler(settings, store_clip)
