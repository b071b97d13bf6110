"""The prompted voice check."""

from pathlib import Path

import click

from sottovoce.commands.common import PATH, CommandContext, command, create_choice
from sottovoce.errors import InvalidInputError
from sottovoce.records import Language
from sottovoce.storage import residents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.system.files import set_private_umask


@command("challenge")
@click.argument("name")
@click.argument("file", type=PATH, required=False)
@click.option("--language", type=create_choice(Language), default="en", help="The language of the digits.")
@click.option("--prompt", "prompt_only", is_flag=True, help="Only show a prompt, to answer with a FILE.")
def run_challenge(context: CommandContext, name: str, file: Path | None, language: Language, prompt_only: bool) -> None:
    """Show random digits, and pass only if NAME's voice says them. It proves presence, never consent."""
    from sottovoce.capture import recording
    from sottovoce.enrolment import prompts, sampling
    from sottovoce.enrolment.challenge import verify_answer

    set_private_umask()
    settings = context.settings
    resident = residents.require_resident(data_directory := DataDirectory(settings.data), name)
    if file and prompt_only:
        raise InvalidInputError(
            "--prompt and FILE cannot be combined; give --prompt first, and the file in a second call"
        )
    if file:
        recording.read_loudest_channel(file)  # so that an unreadable file does not consume the prompt
    else:
        if not prompt_only:
            sampling.require_open_microphone(settings)
        prompt = prompts.issue_prompt(data_directory, resident.pseudonym, language)
        context.print_result(
            {"prompt": prompt, "expires_s": prompts.PROMPT_LIFETIME_S},
            f"{resident.name}, please say: {' '.join(prompt)}",
        )
        if prompt_only:
            return
    answer = verify_answer(settings, resident, file)
    has_passed = answer.result == "passed"
    text = (
        "Passed." if has_passed else f"Failed: {answer.result.replace('_', ' ')}; heard {answer.digits or 'no digits'}."
    )
    context.print_result({"name": resident.name, "passed": has_passed, **vars(answer)}, text)
    raise SystemExit(not has_passed)
