"""Human-readable messages and progress bars, written to stderr."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

AddProgressBar = Callable[[str, float], AbstractContextManager[Callable[[float], object]]]


def escape_control_characters(text: str) -> str:
    """Escapes control characters, so that a name with a line break or a terminal escape in it stays text."""
    return "".join(
        ascii(character)[1:-1] if character < " " or "\ud800" <= character <= "\udfff" else character
        for character in text
    )


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_counts(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts) or "none"


def print_notice(text: str) -> None:
    sys.stderr.write(escape_control_characters(text) + "\n")


def print_error(error: Exception) -> None:
    print_notice(
        f"error: {error.filename}: {error.strerror}"
        if isinstance(error, OSError) and error.filename
        else f"error: {error}"
    )


@contextmanager
def show_progress() -> Iterator[AddProgressBar]:
    """Yields `add_bar(title, total)`, a context manager that yields `advance(amount)`. Draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda *_: nullcontext(float)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    @contextmanager
    def add_bar(title: str, total: float) -> Iterator[Callable[[float], object]]:
        task = display.add_task(escape(escape_control_characters(title)), total=total)
        try:
            yield lambda amount: display.advance(task, amount)
        finally:
            display.remove_task(task)

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as display:
        yield add_bar
