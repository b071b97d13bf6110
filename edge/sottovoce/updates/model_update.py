"""Downloads the model release that the rollout plan assigns to this home, checks it, and activates it."""

import contextlib
import hashlib
import shutil
from pathlib import Path

from sottovoce import clock
from sottovoce.config import Config
from sottovoce.errors import ConfigError, SottovoceError, StorageError
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY, MANIFEST_NAME, Bundle
from sottovoce.storage import disk_space, installed_models
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.files import lock_directory, write_file_atomically
from sottovoce.updates import bundle_check
from sottovoce.updates.repository_client import RepositoryClient, open_repository
from sottovoce.updates.rollout import BUILT_IN_PIN, get_manifest_target

MAX_BUNDLE_BYTES = 64 << 20


def get_model_target(sha256: str) -> str:
    return f"models/{sha256[:16]}.tflite"


def update_models(config: Config, source: str) -> str | None:
    """Returns the release that it activated from the repository `source` (a URL or directory), or None.

    A failure changes nothing except the problem that `status` reports.
    """
    work_directory = Path(config.data, installed_models.UPDATES_DIRECTORY, "work")
    staging_directory = work_directory / "staged"
    with lock_directory(work_directory):
        try:
            offered_release, new_release = _install_offered_release(config, source, staging_directory)
        except (SottovoceError, OSError) as error:
            shutil.rmtree(staging_directory, ignore_errors=True)
            with contextlib.suppress(OSError), installed_models.edit_state(config.data) as state:
                state.problem = f"update failed: {error}"
            raise
        with installed_models.edit_state(config.data) as state:
            if new_release:
                active = installed_models.BUILT_IN_RELEASE if new_release == BUILT_IN_PIN else new_release
                state.active, state.previous = active, state.active
            state.checked, state.problem = clock.get_time(), state.format_rollback_notice(offered_release)
        for release_directory in installed_models.get_release_directory(config.data, "").glob("*"):
            if release_directory.name not in (state.active, state.previous):
                shutil.rmtree(release_directory)
    return new_release


def _install_offered_release(config: Config, source: str, staging_directory: Path) -> tuple[str | None, str | None]:
    """Returns the release that the plan offers this home, and the same release again if it should be activated."""
    if config.analysis.models:
        raise ConfigError("analysis.models names a bundle, so updates would not be used")
    if not config.updates.root:
        raise ConfigError("no root of trust: set updates.root to the study's root.json")
    installed_models.discard_corrupt_releases(config)
    identity = DataDirectory(config.data).read_identity()
    state = installed_models.read_state(config.data)
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    with open_repository(
        source, Path(config.updates.root), staging_directory.parent, config.updates.timeout_s
    ) as client:
        release = client.download_plan().get_release(config.home.id or (identity.id if identity else ""))
        if release == BUILT_IN_PIN:
            return release, release if state.active else None
        if not release or release == state.active or release in state.rejected:
            return release, None
        _download_bundle(client, release, staging_directory, config)
    bundle_check.check_bundle(config, Bundle(staging_directory))
    release_directory = installed_models.get_release_directory(config.data, release)
    shutil.rmtree(release_directory, ignore_errors=True)
    release_directory.parent.mkdir(exist_ok=True)
    staging_directory.replace(release_directory)
    return release, release


def _download_bundle(client: RepositoryClient, release: str, staging_directory: Path, config: Config) -> None:
    """Downloads only the models that changed, and copies the others from the bundles that the box has."""
    write_file_atomically(staging_directory / MANIFEST_NAME, client.download_target(get_manifest_target(release)))
    models, total_bytes = Bundle(staging_directory).models, 0
    for model in models.values():
        total_bytes += client.get_target(get_model_target(model.sha256), MAX_BUNDLE_BYTES - total_bytes).length
    if disk_space.get_free_bytes(staging_directory) - 2 * total_bytes < config.storage.reserve_mb * 1e6:
        raise StorageError(f"the disk is too full for release {release}, which has {total_bytes} bytes")
    local_bundles = [BUILT_IN_DIRECTORY, *installed_models.get_release_directory(config.data, "").glob("*")]
    for name, model in models.items():
        copies = (path.read_bytes() for bundle in local_bundles if (path := bundle / f"{name}.tflite").exists())
        content = next((copy for copy in copies if hashlib.sha256(copy).hexdigest() == model.sha256), None)
        content = content or client.download_target(get_model_target(model.sha256), MAX_BUNDLE_BYTES)
        write_file_atomically(staging_directory / f"{name}.tflite", content)
