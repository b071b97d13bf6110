"""Writes a TUF repository as static files. The timestamp is written last, so a client never sees a partial change."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from securesystemslib.signer import CryptoSigner
from tuf.api.metadata import Metadata, MetaFile, Root, Snapshot, TargetFile, Targets, Timestamp

from sottovoce.errors import AuthenticationError, ModelError, NotFoundError
from sottovoce.inference.bundle import MANIFEST_NAME, Bundle, Manifest
from sottovoce.system.files import create_private_file, write_file_atomically
from sottovoce.updates.bundle_check import run_self_test
from sottovoce.updates.model_update import get_model_target
from sottovoce.updates.rollout import BUILT_IN_PIN, PLAN_TARGET, RolloutPlan, get_manifest_target
from sottovoce_study.publishing import quality_gate

ROLES = "root", "targets", "snapshot", "timestamp"
ROOT_VALIDITY_DAYS = 730
ROOT_RENEWAL_DAYS = 365  # the root is signed again when it has fewer days left


def _compute_expiry(days: float) -> datetime:
    return datetime.now(UTC).replace(microsecond=0) + timedelta(days)


def _get_objections_target(release: str) -> str:
    return f"objections/{release}.txt"


class Repository:
    def __init__(self, directory: Path, key_directory: Path) -> None:
        self._directory, self._key_directory = directory, key_directory
        self._old_root_key_ids: list[str] = []
        self.is_new = not (directory / "metadata/timestamp.json").exists()
        if self.is_new:
            self._root, self._targets, self._version, self.plan = Root(version=1), Targets(), 0, RolloutPlan()
            for role in ROLES:
                self._root.add_key(self._generate_key(role).public_key, role)
        else:
            self._version = self._read_metadata("timestamp.json").version
            root_version = max(int(path.name.partition(".")[0]) for path in directory.glob("metadata/*.root.json"))
            self._root, self._targets = (
                self._read_metadata(f"{root_version}.root.json"),
                self._read_metadata(f"{self._version}.targets.json"),
            )
            self.plan = msgspec.json.decode(
                self._get_target_path(self._targets.targets[PLAN_TARGET]).read_bytes(), type=RolloutPlan
            )
        self._has_root_changed = self.is_new

    @property
    def releases(self) -> list[str]:
        names = (Path(name).stem for name in self._targets.targets if name.startswith("releases/"))
        return sorted(names, key=lambda name: int(name.partition("-")[0]))

    def get_release(self, name_or_number: str) -> str:
        if not (release := self._find_release(name_or_number)):
            raise NotFoundError(f"no release {name_or_number!r}; there are: {', '.join(self.releases) or 'none'}")
        return release

    def _find_release(self, name_or_number: str) -> str | None:
        return next(
            (release for release in self.releases if name_or_number in (release, release.partition("-")[0])), None
        )

    def apply_changes(
        self,
        new_release: str | None,
        pilot_homes: Sequence[str],
        promoted_release: str | None,
        pins: Mapping[str, str],
        unpinned_homes: Sequence[str],
        rotated_roles: Sequence[str],
    ) -> None:
        """Applies the options of `lab publish`. Boxes see no change until `sign_metadata`."""
        plan = self.plan
        if new_release and pilot_homes:
            plan.pilots |= dict.fromkeys(pilot_homes, new_release)
        elif release := new_release or promoted_release:
            plan.default, plan.pilots = self.get_release(release), {}
        for home, release in pins.items():
            plan.pins[home] = release if release == BUILT_IN_PIN else self.get_release(release)
        for home in unpinned_homes:
            if not plan.pins.pop(home, None):
                raise NotFoundError(f"{home!r} is not pinned")
        for role in rotated_roles:
            self.rotate_key(role)

    def add_bundle(self, bundle: Bundle) -> str:
        """Adds `bundle` as a new release, and returns its name."""
        models = {}
        for name, model in bundle.models.items():
            self.write_target(get_model_target(model.sha256), content := bundle.read_model(name))
            try:
                models[name] = msgspec.structs.replace(model, self_test=run_self_test(content))
            except (ValueError, RuntimeError) as error:
                raise ModelError(f"the {name} model does not run on LiteRT: {error}") from error
        source_manifest = msgspec.json.decode((bundle.directory / MANIFEST_NAME).read_bytes(), type=Manifest)
        manifest = msgspec.json.encode(Manifest(source_manifest.format, models))
        release = self.create_release_name(hashlib.sha256(manifest).hexdigest())
        self.write_target(get_manifest_target(release), manifest)
        if objections := quality_gate.get_objections(bundle):
            self.write_target(_get_objections_target(release), "\n".join(objections).encode())
        return release

    def create_release_name(self, sha256: str) -> str:
        return f"{len(self.releases) + 1}-{sha256[:8]}"

    def get_objections(self, name_or_number: str) -> list[str]:
        """Returns the quality gate's objections to a release that was published with --force."""
        target = self._targets.targets.get(_get_objections_target(self._find_release(name_or_number) or ""))
        return self._get_target_path(target).read_text().splitlines() if target else []

    def rotate_key(self, role: str) -> None:
        """Replaces the key of `role`. The old root key signs the change too, so that boxes trust the new one."""
        self._sign(self._root)  # fails without the root key, before a new key is generated
        (old_key_id,) = self._root.roles[role].keyids
        if role == "root" and not self._old_root_key_ids:
            self._old_root_key_ids.append(old_key_id)
        self._root.add_key(self._generate_key(role).public_key, role)
        self._root.revoke_key(old_key_id, role)
        self._has_root_changed = True

    def sign_metadata(self, days: float) -> datetime:
        """Signs all metadata for `days`, and returns the expiry. The root key is needed only to change the root."""
        self.plan.format = 2 if BUILT_IN_PIN in self.plan.pins.values() else 1
        self.write_target(PLAN_TARGET, msgspec.json.encode(self.plan))
        version, expires, files = self._version + 1, _compute_expiry(days), {}
        if self._has_root_changed or self._root.expires < _compute_expiry(max(ROOT_RENEWAL_DAYS, days)):
            self._root.version += not self.is_new
            self._root.expires = _compute_expiry(max(ROOT_VALIDITY_DAYS, days))
            files[f"{self._root.version}.root.json"] = files["../root.json"] = self._sign(
                self._root, self._old_root_key_ids
            )
        self._targets.version, self._targets.expires = version, expires
        files[f"{version}.targets.json"] = self._sign(self._targets)
        files[f"{version}.snapshot.json"] = self._sign(
            Snapshot(version, expires=expires, meta={"targets.json": MetaFile(version)})
        )
        files["timestamp.json"] = self._sign(Timestamp(version, expires=expires, snapshot_meta=MetaFile(version)))
        for name, content in files.items():
            write_file_atomically(self._directory / "metadata" / name, content)
        return expires

    def _read_metadata(self, name: str) -> Any:
        return Metadata.from_file(str(self._directory / "metadata" / name)).signed

    def _get_target_path(self, target: TargetFile) -> Path:
        return self._directory / "targets" / target.get_prefixed_paths()[0]

    def write_target(self, name: str, content: bytes) -> None:
        self._targets.targets[name] = target = TargetFile.from_data(name, content, ["sha256"])
        write_file_atomically(self._get_target_path(target), content)

    def _generate_key(self, role: str) -> CryptoSigner:
        signer = CryptoSigner.generate_ed25519()
        self._key_directory.mkdir(0o700, parents=True, exist_ok=True)
        path = self._key_directory / f"{role}-{signer.public_key.keyid[:12]}.pem"
        with create_private_file(path) as file:
            file.write(signer.private_bytes)
        return signer

    def _sign(self, signed: Any, extra_key_ids: list[str] | None = None) -> bytes:
        metadata = Metadata(signed)
        for key_id in (*self._root.roles[signed.type].keyids, *(extra_key_ids or [])):
            if not (path := self._key_directory / f"{signed.type}-{key_id[:12]}.pem").exists():
                raise AuthenticationError(f"{path} is missing; this change needs the {signed.type} key")
            metadata.sign(CryptoSigner(load_pem_private_key(path.read_bytes(), None)), append=True)
        return metadata.to_bytes()
