"""What the commands share: their common options, and continuing after a file fails."""

import json
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, get_args

import click
import msgspec

from sottovoce import clock, config
from sottovoce.commands.registry import MAX_SUMMARY_LENGTH
from sottovoce.commands.terminal import escape_control_characters, print_error, print_notice
from sottovoce.errors import MissingDependencyError, SegmentDropped, SottovoceError
from sottovoce.storage import remote_settings, requests
from sottovoce.storage.client import StoreClient
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.study_directory import find_study_directory
from sottovoce.system.files import create_private_file

PATH = click.Path(path_type=Path, readable=False)


@dataclass
class CommandContext:
    """The options that every command takes."""

    config_file: Path | None
    data: Path | None
    as_json: bool

    @cached_property
    def local_settings(self) -> config.Config:
        return config.load_config(self.config_file, self.data)

    @cached_property
    def settings(self) -> config.Config:
        """`local_settings` with the values that the study has set remotely."""
        return remote_settings.load_effective_config(self.local_settings)

    @property
    def data_directory(self) -> DataDirectory:
        return DataDirectory(self.settings.data)

    @property
    def study_directory(self) -> Path | None:
        """The study that `--data` names, itself or by one of its homes. None on a device."""
        return find_study_directory(self.data_directory.path)

    def get_home_settings(self, home: DataDirectory) -> config.Config:
        """Returns the settings for `home`. A study's copy inherits neither this machine's home id nor its retention."""
        if self.study_directory:
            return config.create_copy_config(home.path)
        return msgspec.structs.replace(self.settings, data=str(home.path))

    def print_result(self, value: object, text: str) -> None:
        click.echo(json.dumps(msgspec.to_builtins(value)) if self.as_json else escape_control_characters(text))


class Command(click.Command):
    """Passes `--config`, `--data` and `--json` to its callback as `context`.

    If its group is also a Command, the options may precede the command's name.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params += [
            click.Option(["--config", "config_file"], type=PATH, metavar="FILE", help="Settings; see config.toml."),
            click.Option(["--data"], type=PATH, metavar="DIR", help="The data directory."),
            click.Option(["--json", "as_json"], is_flag=True, help="One JSON object a line, and nothing else."),
        ]

    def invoke(self, ctx: click.Context) -> Any:
        inherited = vars(ctx.obj or CommandContext(None, None, as_json=False))
        values = (ctx.params.pop(name) or inherited[name] for name in CommandContext.__annotations__)
        ctx.obj = ctx.params["context"] = CommandContext(*values)
        try:
            return self.run_callback(ctx)
        except ModuleNotFoundError as error:
            package = str(error.name).partition(".")[0]
            raise MissingDependencyError(package, self.get_required_extra(package)) from error

    def run_callback(self, ctx: click.Context) -> Any:
        return super().invoke(ctx)

    def get_required_extra(self, package: str) -> str:
        """Returns the extra that provides `package` to this command."""
        return "study"


class Group(click.Group):
    command_class = Command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists each command's full first sentence, which click would truncate to the line width."""
        commands = (self.get_command(ctx, name) for name in self.list_commands(ctx))
        with formatter.section("Commands"):
            formatter.write_dl(
                [(str(command.name), command.get_short_help_str(MAX_SUMMARY_LENGTH)) for command in commands if command]
            )


command = partial(click.command, cls=Command)
file_arguments = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)


key_option = click.option("--key", type=PATH, metavar="FILE", help="The study's secret key, for a sealed box.")


def create_choice(literal: Any) -> click.Choice[str]:
    return click.Choice(get_args(literal), case_sensitive=False)


def add_date_range_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds `--from` and `--to`, passed to `function` as the local dates `first` and `last`."""

    def parse_day(_context: object, _option: object, text: str | None) -> date | None:
        return clock.to_local_datetime(clock.parse_time(text)).date() if text else None

    first = click.option("--from", "--since", "first", metavar="DAY", callback=parse_day, help="As 2027-03-14.")
    last = click.option("--to", "--until", "last", metavar="DAY", callback=parse_day, help="This day is included.")
    return first(last(function))


def install_stop_handler(stop: Callable[[], None]) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop())


@contextmanager
def open_private_output(output_path: Path) -> Iterator[IO[bytes]]:
    """Opens a new private file, or standard output for "-". The file is deleted if writing fails."""
    is_stdout = output_path == Path("-")
    with os.fdopen(os.dup(1), "wb") if is_stdout else create_private_file(output_path) as file:
        try:
            yield file
        except BaseException:
            if not is_stdout:
                output_path.unlink()
            raise


def seal_remaining_days(settings: config.Config, client: StoreClient) -> None:
    """Seals data stored before the study's key was set. The caller holds the lock on `sync/`.

    A failure, such as a full disk, is only a warning, so that it does not block the upload.
    """
    try:
        while remaining_day_count := client(requests.SealNextDay(settings.sync.public_key)):
            print_notice(f"Sealing what was stored earlier; days left: {remaining_day_count}")
    except (SottovoceError, OSError) as error:
        print_notice(f"warning: not all that was stored earlier is sealed yet ({error})")


def try_process_file(process_file: Callable[[Path], object], path: Path) -> bool:
    """Returns whether `process_file(path)` succeeded. A failure prints one line."""
    try:
        process_file(path)
    except SottovoceError as error:
        print_error(error)
    except SegmentDropped as dropped:
        print_notice(f"error: {path}: {dropped}")
    else:
        return True
    return False


def process_files(paths: Iterable[Path], process_file: Callable[[Path], object]) -> None:
    """Processes every path, then exits with status 1 if any failed."""
    if not all([try_process_file(process_file, path) for path in paths]):  # noqa: C419  (a generator would stop at the first failure)
        raise SystemExit(1)
