"""The `serve` and `annotators` commands. `--data` may be one home's data directory, or a study with many homes."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import click

from sottovoce import clock, config
from sottovoce.commands.common import PATH, CommandContext, Group, command, key_option
from sottovoce.commands.terminal import print_notice
from sottovoce.storage.data_directory import list_homes
from sottovoce.storage.label_database import LABELS_PATH, LabelStore
from sottovoce.storage.sealing import StudyKey
from sottovoce_study.annotation.guide import Guide
from sottovoce_study.annotation.tokens import TokenRegistry

annotators_group = Group("annotators", help="Issue, list and revoke annotators' tokens.")


@command("serve")
@click.argument("directories", nargs=-1, type=PATH)
@click.option("--address", "--host", "address", help="Other than loopback needs TLS.")
@click.option("--port", type=int, help="0 takes a free one.")
@key_option
def serve_page(
    context: CommandContext, directories: list[Path], address: str | None, port: int | None, key: Path | None
) -> None:
    """The annotators' web page. With DIRECTORIES it serves those homes, and the labels stay in --data."""
    from sottovoce_study.annotation import server, web

    root = context.data_directory.path
    settings = config.override_config(context.settings, annotation__address=address, annotation__port=port).annotation
    homes = [home for directory in directories or [root] for home in list_homes(directory)]
    study_key = StudyKey.read(key)
    study_key.require_access(homes)
    os.nice(10)  # the daemon's capture and analysis have priority
    with LabelStore(root) as store:
        app = web.create_app(homes, store, settings, Guide(root, settings.labels), study_key)
        http_server, url = server.bind_server(app, settings)
        context.print_result({"url": url}, f"Serving {url}; `sottovoce annotators add NAME` gives a token.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            http_server.serve()
        http_server.stop()


@annotators_group.command("add")
@click.argument("name")
@click.option("--expires", default="90d", show_default=True, metavar="DURATION", help="How long the token is valid.")
@click.option("--download", is_flag=True, help="May also download all clips.")
def add_annotator(context: CommandContext, name: str, expires: str, download: bool) -> None:
    """Print a new token for an annotator, which revokes any that they had. Only its hash is stored."""
    expiry_time = clock.get_time() + clock.parse_duration_s(expires)
    root = context.data_directory.path
    if not (root / LABELS_PATH).exists():
        print_notice(f"The first annotator of {root}.")
    with LabelStore(root) as store:
        name = store.resolve_annotator_name(name)
        token = TokenRegistry(store.connection).issue_token(name, expiry_time, may_download=download)
    context.print_result({"name": name, "token": token}, token)
    print_notice(f"This is {name}'s only token, good until {_format_time(expiry_time)}.")


@annotators_group.command("revoke")
@click.argument("name")
def revoke_annotator(context: CommandContext, name: str) -> None:
    """Revoke an annotator's token at once. Their labels stay."""
    with LabelStore(context.data_directory.path) as store:
        name = store.resolve_annotator_name(name)
        TokenRegistry(store.connection).revoke_token(name)
    context.print_result({"name": name, "revoked": True}, f"Revoked {name}'s token.")


@annotators_group.command("list")
def list_annotators(context: CommandContext) -> None:
    """Each annotator, with the downloads that they made."""
    with LabelStore(context.data_directory.path) as store:
        registry = TokenRegistry(store.connection)
        for annotator in registry.list_annotators():
            name, may_download = annotator.name, annotator.may_download
            until = _format_time(annotator.expires) if annotator.expires > clock.get_time() else None
            downloads = [
                f"{_format_time(time, 'seconds')} part {part}" for time, part, _ in registry.list_downloads(name)
            ]
            status = f"{name}: {f'until {until}' if until else 'no valid token'}{', may download' * may_download}"
            record = {"name": name, "until": until, "may_download": may_download, "downloads": downloads}
            context.print_result(record, "; downloaded ".join([status, *downloads]))


def _format_time(time_s: float, precision: str = "minutes") -> str:
    return clock.to_local_datetime(time_s).isoformat(" ", precision)
