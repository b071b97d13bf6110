"""The command `lab publish`."""

import json
from pathlib import Path
from typing import Any

import click

from sottovoce.commands.common import PATH, CommandContext, command
from sottovoce.commands.terminal import print_notice
from sottovoce.errors import InvalidInputError, ModelError
from sottovoce.inference.bundle import Bundle
from sottovoce.storage import audit
from sottovoce.updates.rollout import BUILT_IN_PIN
from sottovoce_study.commands.common import print_findings
from sottovoce_study.commands.report import require_known_homes
from sottovoce_study.fleet.plan import list_known_homes

BUILT_IN_BUNDLE = Path("models")  # the built-in bundle's directory in a clone
SOFTWARE_KEYS = "software"  # their directory under --keys
MODEL_VALIDITY_DAYS = 90
SOFTWARE_VALIDITY_DAYS = 730  # renewal needs the offline keys
_ROLE = click.Choice(["root", "targets", "snapshot", "timestamp"])


@command("publish")
@click.argument("path", metavar="[BUNDLE|WHEEL]", type=PATH, required=False)
@click.option("--repo", "repository_directory", type=PATH, required=True, metavar="DIR", help="Files for a web server.")
@click.option("--keys", "key_directory", type=PATH, required=True, metavar="DIR", help="Signing keys; made if new.")
@click.option("--pilot", "pilot_homes", multiple=True, metavar="HOME", help="Only these homes get the new release.")
@click.option("--promote", "promoted_release", metavar="RELEASE", help="Give it to all homes, and end pilots.")
@click.option("--pin", "pins", multiple=True, metavar="HOME=RELEASE", help="Hold a home at a release, or at built-in.")
@click.option("--unpin", "unpinned_homes", multiple=True, metavar="HOME", help="Let it follow the others again.")
@click.option("--rotate", "rotated_roles", type=_ROLE, multiple=True, help="Replace this role's key.")
@click.option("--days", type=click.FloatRange(0, 3650), help="Until the signatures expire: 90, or 730 for software.")
@click.option("--software", "is_software", is_flag=True, help="Publish a wheel, with keys of its own.")
@click.option("--one-way", "is_one_way", is_flag=True, help="Let boxes install it even if they could not roll back.")
@click.option("--force", is_flag=True, help="Even if the model fails its quality check, or the home is unknown.")
def publish_release(
    context: CommandContext,
    path: Path | None,
    repository_directory: Path,
    key_directory: Path,
    days: float | None,
    is_software: bool,
    is_one_way: bool,
    force: bool,
    **changes: Any,
) -> None:
    """Create or change the signed repository from which boxes update. With no argument, it is renewed.

    The BUNDLE `models` is the built-in one, unless a directory has that name.
    """
    from sottovoce.updates.software_environment import SOFTWARE_DIRECTORY
    from sottovoce_study.publishing import quality_gate, software
    from sottovoce_study.publishing.repository import Repository

    changes["pins"] = pins = _parse_pins(changes["pins"])
    if not path and (changes["pilot_homes"] or not (is_software or (repository_directory / "metadata").exists())):
        raise InvalidInputError(f"name a {'wheel' if is_software else 'bundle'} to publish")
    if is_one_way and not (is_software and path):
        raise InvalidInputError("--one-way needs --software and a wheel")
    if is_software and BUILT_IN_PIN in pins.values():
        raise InvalidInputError(f"software cannot be pinned to {BUILT_IN_PIN}; name a release")
    _check_key_directory(key_directory, repository_directory, is_software=is_software)
    wheel = software.read_wheel(path, is_one_way=is_one_way) if path and is_software else None
    bundle = _open_bundle(path) if path and not is_software else None
    study_directory = context.study_directory or context.data_directory.path
    if not (homes := list_known_homes(study_directory)):
        if not context.data:
            print_notice("warning: with no --data, no home is checked and nothing is logged")
    elif not force:
        require_known_homes([*changes["pilot_homes"], *pins], homes, " If its box has not synced yet, use --force")
    objections = _require_no_objections(quality_gate.get_objections(bundle) if bundle else [], force=force)

    repository_directory /= SOFTWARE_DIRECTORY if is_software else ""
    repository = Repository(repository_directory, key_directory / SOFTWARE_KEYS if is_software else key_directory)
    for release in filter(None, {changes["promoted_release"], *pins.values()}):
        objections += _require_no_objections(repository.get_objections(release), force=force)
    new_release = software.add_wheel(repository, wheel) if wheel else repository.add_bundle(bundle) if bundle else None
    repository.apply_changes(new_release, **changes)
    plan = {"default": repository.plan.default, "pilots": repository.plan.pilots, "pins": repository.plan.pins}
    if homes or context.data:
        override = f"; forced, although {' and '.join(objections)}" if objections else ""
        description = f"{json.dumps(plan)} in {repository_directory.absolute()}{override}"
        audit.append_event(study_directory, "release", description)
    default_days = SOFTWARE_VALIDITY_DAYS if is_software else MODEL_VALIDITY_DAYS
    expiry = repository.sign_metadata(default_days if days is None else days)
    metadata = {"expires": str(expiry.date()), "root": str(repository_directory / "root.json")}
    print_findings(context, [{"releases": repository.releases, **plan, **metadata}])


def _open_bundle(path: Path) -> Bundle:
    return Bundle() if path == BUILT_IN_BUNDLE and not path.exists() else Bundle(path)


def _check_key_directory(key_directory: Path, repository_directory: Path, *, is_software: bool) -> None:
    """The models' keys are in use every quarter, so the software's must not lie beside them."""
    if key_directory.resolve().is_relative_to(repository_directory.resolve()):
        raise InvalidInputError(f"{key_directory} is inside the repository, so the web server would publish the keys")
    if any(key_directory.glob("*.pem" if is_software else f"{SOFTWARE_KEYS}/*.pem")):
        contents = "the models'" if is_software else "the software's"
        raise InvalidInputError(f"{key_directory} holds {contents} keys; keep the software's apart, and offline")


def _parse_pins(arguments: list[str]) -> dict[str, str]:
    """Returns the release for each home."""
    for argument in arguments:
        if "=" not in argument:
            raise InvalidInputError(f"--pin is {argument!r}; expected HOME=RELEASE, as --pin {argument}=1")
    return dict(argument.partition("=")[::2] for argument in arguments)


def _require_no_objections(objections: list[str], *, force: bool) -> list[str]:
    if objections and not force:
        raise ModelError(f"by the emotion model's own evaluation, {' and '.join(objections)}; --force overrides this")
    return objections
