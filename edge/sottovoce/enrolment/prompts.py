"""The history of a resident's voice checks: the open prompt and the results. It holds no audio and no embedding."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Literal

import msgspec

from sottovoce import clock
from sottovoce.errors import ConflictError
from sottovoce.records import Language
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.files import lock_directory, write_file_atomically

DIGIT_COUNT = 6
PROMPT_LIFETIME_S = 120
FAILURES_BEFORE_BACKOFF, INITIAL_BACKOFF_S, MAX_BACKOFF_S = 3, 30, 3600
Result = Literal["passed", "wrong_digits", "wrong_voice", "expired", "unanswered"]


class VoiceCheck(msgspec.Struct):
    """It starts as unanswered, so requesting prompts until one matches a recording is rate-limited like any failure."""

    time: float
    language: Language
    prompt: str | None  # None once it has been consumed
    result: Result = "unanswered"
    score: float | None = None


class VoiceCheckHistory(msgspec.Struct):
    format: Literal[1]
    checks: list[VoiceCheck]

    def get_remaining_backoff_s(self) -> float:
        """The backoff doubles with each consecutive failure. A backward clock step cannot extend it."""
        failure_count = len(list(takewhile(lambda check: check.result != "passed", reversed(self.checks))))
        if failure_count < FAILURES_BEFORE_BACKOFF:
            return 0
        backoff_s: float = INITIAL_BACKOFF_S * 2 ** min(10, failure_count - FAILURES_BEFORE_BACKOFF)
        return max(0, min(MAX_BACKOFF_S, backoff_s) - abs(clock.get_time() - self.checks[-1].time))


@contextmanager
def _edit_history(data_directory: DataDirectory, pseudonym: str) -> Iterator[VoiceCheckHistory]:
    name = f"checks/{pseudonym}.json"
    with lock_directory(data_directory.path / "checks"):
        history = data_directory.load_document(name, VoiceCheckHistory) or VoiceCheckHistory(1, [])
        yield history
        write_file_atomically(data_directory.path / name, msgspec.json.encode(history))


def issue_prompt(data_directory: DataDirectory, pseudonym: str, language: Language) -> str:
    """Returns `DIGIT_COUNT` random digits, and cancels any open prompt. Raises ConflictError during the backoff."""
    prompt = f"{secrets.randbelow(10**DIGIT_COUNT):0{DIGIT_COUNT}}"
    with _edit_history(data_directory, pseudonym) as history:
        if backoff_s := history.get_remaining_backoff_s():
            raise ConflictError(f"too many failed checks; try again in {backoff_s:.0f} s")
        if history.checks:
            history.checks[-1].prompt = None
        history.checks.append(VoiceCheck(clock.get_time(), language, prompt))
    return prompt


def consume_prompt(data_directory: DataDirectory, pseudonym: str) -> VoiceCheck:
    """Returns the check with the open prompt, and closes that prompt. Raises ConflictError if none is open."""
    with _edit_history(data_directory, pseudonym) as history:
        if not (history.checks and history.checks[-1].prompt):
            raise ConflictError("no prompt is open; get one with --prompt, record the answer, then give the file")
        check, history.checks[-1].prompt = msgspec.structs.replace(history.checks[-1]), None
    return check


def record_result(
    data_directory: DataDirectory, pseudonym: str, check: VoiceCheck, digits: str, score: float, *, is_theirs: bool
) -> Result:
    """Stores and returns the result of `check`. `is_theirs` says whether the resident's voice said the `digits`."""
    result: Result = "wrong_digits" if digits != check.prompt else "passed" if is_theirs else "wrong_voice"
    if not 0 <= clock.get_time() - check.time <= PROMPT_LIFETIME_S:
        result = "expired"
    with _edit_history(data_directory, pseudonym) as history:
        for stored in history.checks:
            if stored.time == check.time:
                stored.result, stored.score = result, score
    return result
