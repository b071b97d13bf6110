"""A model bundle: a directory of LiteRT files and a manifest that describes them. It contains no code."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from sottovoce.errors import CorruptDataError, ModelError
from sottovoce.system.files import compute_sha256

MANIFEST_NAME = "bundle.json"
VERSION_LENGTH = 12
_SYNTHESIS_REVISION = 3  # raise it when a change to the code of `revoice` or `wordless` changes their clips
_MODELS_IN_RESULTS = "encoder", "spotter", "speech", "emotion"
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the models inside the package; a checkout has them at its root.
BUILT_IN_DIRECTORY = (
    _PACKAGE_DIRECTORY / "models"
    if (_PACKAGE_DIRECTORY / "models").is_dir()
    else _PACKAGE_DIRECTORY.parents[1] / "models"
)

if TYPE_CHECKING:
    _Location = str | Path
else:
    _Location = str  # msgspec cannot decode a Path


class Evaluation(msgspec.Struct, frozen=True, omit_defaults=True):
    """The figures by which `lab publish` judges a study's emotion model. None means not measured."""

    uar: float | None = None  # in percent, on held-out homes
    current_uar: float | None = None  # of the models that the devices ran, on the same clips
    label_percent: dict[str, int] = {}  # how often the model predicts each label
    agreement: dict[str, float | None] = {}  # Krippendorff's alpha of the annotations behind each corrected output


class ModelEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    sha256: str
    encoder: str = ""  # the hash of the encoder whose output is this model's input
    settings: dict[str, Any] = {}
    self_test: list[float] = []  # set by `lab publish`
    evaluation: Evaluation | None = None
    converted_from: str = ""  # the hash of the equivalent model that a migration converted

    @property
    def version(self) -> str:
        """The identifier in results rows. A conversion keeps it, since the model's outputs stay the same."""
        return (self.converted_from or self.sha256)[:VERSION_LENGTH]


class Manifest(msgspec.Struct):
    format: Literal[1, 2]
    models: dict[Annotated[str, msgspec.Meta(pattern=r"^[a-z_]{1,30}$")], ModelEntry]


class Bundle(msgspec.Struct):
    """The models in the directory `location`, or the built-in ones. It can be sent to another process.

    `Bundle(directory)` describes the files as they are stored. To run a user's bundle, which an earlier release may
    have written, call `sottovoce.storage.bundles.load_bundle`.
    """

    location: _Location = ""
    models: dict[str, ModelEntry] = {}  # read from the manifest unless given
    borrowed: frozenset[str] = frozenset()  # the models whose files are the built-in bundle's
    converted: dict[str, bytes] = {}  # the models that exist only in memory

    def __post_init__(self) -> None:
        self.location = str(self.location)
        if not self.models:
            path = self.directory / MANIFEST_NAME
            try:
                self.models = msgspec.json.decode(path.read_bytes(), type=Manifest).models
            except (OSError, msgspec.DecodeError) as error:
                raise ModelError(
                    f"{self.directory}: not a model bundle that this release can read ({error})"
                ) from error

    @property
    def directory(self) -> Path:
        return Path(self.location or BUILT_IN_DIRECTORY)

    def get_versions(self, method: str) -> dict[str, str]:
        """Returns the version columns of a results row, for the disguise `method`."""
        versions = {name: entry.version for name, entry in self.models.items()}
        suffix = "".join(versions.get(name, "")[:6] for name in ("revoice", "expression"))
        disguise = "pitch-x2" if method == "pitch" else f"{method}-{suffix}-r{_SYNTHESIS_REVISION}"
        return {"disguise": disguise} | {
            f"{name}_model": versions[name] for name in _MODELS_IN_RESULTS if name in versions
        }

    def get_identity(self, name: str) -> tuple[str, dict[str, Any]]:
        """Returns the hash and settings of the model `name`, which together determine its behaviour."""
        return self._get_entry(name).sha256, self.get_settings(name)

    def get_settings(self, name: str) -> dict[str, Any]:
        return self._get_entry(name).settings

    def read_model(self, name: str) -> bytes:
        return self.converted.get(name) or self.get_model_path(name).read_bytes()

    def get_model_source(self, name: str) -> bytes | Path:
        """Returns the model `name` for `Network`: its content if it was converted, and otherwise its path."""
        return self.converted.get(name) or self.get_model_path(name)

    def get_model_path(self, name: str) -> Path:
        """Returns the stored file of the model `name`, after verifying its hash and its encoder."""
        entry = self._get_entry(name)
        path = (BUILT_IN_DIRECTORY if name in self.borrowed else self.directory) / f"{name}.tflite"
        expected_sha256 = entry.converted_from if name in self.converted else entry.sha256
        if not path.is_file() or compute_sha256(path) != expected_sha256:
            raise CorruptDataError(f"{path}: missing or damaged: its SHA-256 does not match {MANIFEST_NAME}")
        if entry.encoder and entry.encoder != self._get_entry("encoder").sha256:
            raise ModelError(f"{path}: trained on another encoder than this bundle's")
        return path

    def _get_entry(self, name: str) -> ModelEntry:
        if name not in self.models:
            raise ModelError(f"{self.directory}: the bundle has no {name} model")
        return self.models[name]
