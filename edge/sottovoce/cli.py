"""The command line. The study and the lab add their commands through the entry point group `sottovoce.commands`."""

import logging
import os
import sqlite3
import sys

import click

from sottovoce import __version__
from sottovoce.commands.registry import CommandTable, LazyGroup
from sottovoce.commands.terminal import print_error
from sottovoce.errors import CorruptDataError, SottovoceError
from sottovoce.system import memory

COMMANDS: CommandTable = {
    "For residents": {
        "pause": "sottovoce.commands.control",
        "resume": "sottovoce.commands.control",
        "forget": "sottovoce.commands.control",
    },
    "For technicians": {
        "run": "sottovoce.commands.processing",
        "status": "sottovoce.commands.health",
        "doctor": "sottovoce.commands.health",
        "check": "sottovoce.commands.health",
        "enrol": "sottovoce.commands.speakers",
        "residents": "sottovoce.commands.speakers",
        "challenge": "sottovoce.commands.challenge",
        "sync": "sottovoce.commands.sync",
        "update": "sottovoce.commands.update",
    },
    "For audio files": {
        "process": "sottovoce.commands.processing",
        "disguise": "sottovoce.commands.disguise",
        "emotion": "sottovoce.commands.emotion",
        "verify": "sottovoce.commands.speakers",
        "digits": "sottovoce.commands.digits",
    },
    "For annotation": {
        "export": "sottovoce.commands.export",
    },
}

app = LazyGroup(
    "sottovoce",
    COMMANDS,
    "sottovoce.commands",
    help="Follows mood from speech in the home, and never stores a real voice.",
    context_settings={"max_content_width": 120},
)
click.version_option(__version__, prog_name="sottovoce")(app)


def _silence_native_stderr() -> None:
    """Discards what LiteRT and the MP3 decoder log from C, which no setting disables. Python keeps the real stderr."""
    sys.stderr = os.fdopen(os.dup(2), "w", 1, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    memory.protect_memory()
    _silence_native_stderr()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, so more threads only spin
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    for package in ("sottovoce", "sottovoce_study", "sottovoce_lab"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app(prog_name="sottovoce")
    except (SottovoceError, OSError) as error:
        print_error(error)
        sys.exit(1)
    except sqlite3.DatabaseError as error:
        advice = "if they are damaged, run `sottovoce check --repair`"
        print_error(CorruptDataError(f"the labels cannot be used ({error}); {advice}"))
        sys.exit(1)
