"""The resident's controls: `pause`, `resume` and `forget`."""

from importlib import import_module
from pathlib import Path

import click

from sottovoce import clock
from sottovoce.commands.common import CommandContext, command
from sottovoce.commands.terminal import format_count, print_notice
from sottovoce.errors import InvalidInputError, NotFoundError
from sottovoce.health.status import format_pause_end
from sottovoce.storage import client, damage, erasure, participants, pause, requests, residents, timeline
from sottovoce.storage.data_directory import DataDirectory, list_homes
from sottovoce.storage.erasure import Selection
from sottovoce.system.files import set_private_umask

_STUDY_MODULE = "sottovoce_study.commands.forget"  # loaded by name, and only in a study's directory
_DAEMON_TIMEOUT_S = 1


@command("pause")
@click.argument("duration", nargs=-1)
def pause_capture(context: CommandContext, duration: list[str]) -> None:
    """Close the microphone, for a DURATION such as 30m or until `resume`. The pause outlasts a reboot."""
    end_time = clock.get_time() + clock.parse_duration_s(" ".join(duration)) if duration else pause.FOREVER
    _set_pause(context, end_time)
    context.print_result({"paused_until": format_pause_end(end_time)}, f"Paused until {format_pause_end(end_time)}.")
    if not _is_daemon_running(context):
        path = context.data_directory.path
        print_notice(f"warning: no daemon runs on {path}; one on another data directory goes on listening")


@command("resume")
def resume_capture(context: CommandContext) -> None:
    """End a pause. Quiet hours still hold."""
    _set_pause(context, 0)
    is_quiet = clock.is_within_hours(context.settings.resident.quiet_hours, clock.get_time())
    notice = " These are quiet hours, so the microphone stays closed." if is_quiet else ""
    context.print_result({"paused_until": None}, f"No longer paused.{notice}")


def _set_pause(context: CommandContext, end_time: float) -> None:
    """It does not go through the daemon, which may be stalled, unless the disk takes no write at all."""
    set_private_umask()
    context.data_directory.read_identity()  # refuses a later format
    try:
        pause.set_pause(context.data_directory, end_time)
    except OSError:
        if not _is_daemon_running(context):
            raise
        client.send_request(context.settings.data, requests.SetPause(end_time), _DAEMON_TIMEOUT_S)


def _is_daemon_running(context: CommandContext) -> bool:
    try:
        return bool(client.send_request(context.settings.data, requests.GetLiveStatus(), _DAEMON_TIMEOUT_S))
    except ConnectionError, FileNotFoundError:
        return False
    except TimeoutError, BlockingIOError:  # it is stalled, and will judge its audio by the time of capture
        return True


@command("forget")
@click.option("--last", metavar="DURATION", help="Such as 15m or 2d.")
@click.option("--from", "--since", "since", metavar="TIME", help="Local date or time.")
@click.option("--to", "--until", "until", metavar="TIME", help="A date counts whole.")
@click.option("--clip", "clips", metavar="NAME", multiple=True, help="A clip's name or path; repeatable.")
@click.option("--resident", metavar="NAME", help="All of theirs, voiceprint too, and the rows of borderline voices.")
@click.option("--participant", metavar="ID", help="At the study: all of theirs, in every home and on every box.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
def forget_data(
    context: CommandContext,
    last: str | None,
    since: str | None,
    until: str | None,
    clips: list[str],
    resident: str | None,
    participant: str | None,
    yes: bool,
) -> None:
    """Erase clips and their rows for good. Copies at the study or on the box follow at the next sync."""
    if sum(map(bool, (last, since or until, clips, resident, participant))) != 1:
        raise InvalidInputError(
            "say what to forget, in one way: --last, --from and --to, --clip, --resident or --participant"
        )
    home = context.data_directory
    if context.study_directory and (name := participant or resident):
        import_module(_STUDY_MODULE).forget_participant(context, name, yes=yes)
        return
    if clips:
        selections = _select_clips(list_homes(home.path), clips)
    elif resident := _find_enrolled_pseudonym(home, participant) if participant else resident:
        selections = [
            (home, erasure.select_resident(residents.resolve_pseudonym(home.require_initialised(), resident)))
        ]
    else:
        selections = [(home.require_initialised(), Selection(_find_spans(home, last, since, until)))]
    if not yes:
        _confirm_erasure(selections, resident)
    if context.study_directory:
        segment_count = import_module(_STUDY_MODULE).erase_selections(context, selections)
    else:
        with client.connect_store(context.settings) as send_request:
            segment_count = send_request(requests.EraseSelection(selections[0][1]))
    context.print_result({"erased": segment_count}, f"Erased {format_count(segment_count, 'segment')}.")


def _confirm_erasure(selections: list[tuple[DataDirectory, Selection]], resident: str | None) -> None:
    records = (record for home, selection in selections for record in selection.find_segments(home))
    durations_s = [record.end_time - record.start_time for record in records]
    segments = f"{format_count(len(durations_s), 'segment')} ({sum(durations_s):.0f} s of speech)"
    voiceprint = f" and {resident}'s voiceprint, here and at the study," if resident else ""
    click.confirm(f"Erase {segments}{voiceprint} for good?", abort=True, err=True)


def _find_enrolled_pseudonym(home: DataDirectory, participant: str) -> str:
    """Returns the pseudonym of the resident who has the id or pseudonym `participant`."""
    entries, enrolled = participants.read_register(home.require_initialised()).entries, residents.list_pseudonyms(home)
    for pseudonym in (*participants.find_pseudonyms(entries, participant), participant):
        if pseudonym in enrolled:
            return pseudonym
    raise NotFoundError(f"no resident of this box is {participant!r}; `sottovoce residents` lists them")


def _find_spans(
    home: DataDirectory, last: str | None, since: str | None, until: str | None
) -> tuple[timeline.Span, ...]:
    """Returns more than one span if the clock has been corrected since, or if the local times occur twice."""
    now, epochs = clock.get_time(), home.read_state().clock
    if last:
        return timeline.find_recent_spans(epochs, clock.parse_duration_s(last))
    starts = clock.parse_occurrences(since) if since else [0.0]
    ends = clock.parse_occurrences(until, end_of_day=True) if until else [now]
    # On the night when clocks go back, a span within the repeated hour means both passes.
    is_repeated = len(starts) == len(ends) and starts[0] <= ends[0]
    requested = zip(starts, ends, strict=True) if is_repeated else [(starts[0], ends[-1])]
    if not (spans := [(max(0, start), min(now, end)) for start, end in requested if start <= min(now, end)]):
        raise InvalidInputError(
            f"the span from {since or 'the beginning'} to {until or 'now'} is empty or in the future"
        )
    return tuple(span for start, end in spans for span in timeline.find_equivalent_spans(epochs, start, end))


def _select_clips(homes: list[DataDirectory], clips: list[str]) -> list[tuple[DataDirectory, Selection]]:
    """Returns each home that holds some of `clips`, with those. Raises NotFoundError if no home holds one."""
    names_by_stem = {Path(name).stem: name for name in clips}
    ids = frozenset(int(stem) for stem in names_by_stem if stem.isdecimal() and len(stem) == 15)
    segments_by_home = [(home, _find_stored_segments(home, ids)) for home in homes]
    known = {str(segment) for _, segments in segments_by_home for segment in segments}
    if unknown := [name for stem, name in names_by_stem.items() if stem not in known]:
        raise NotFoundError(f"no such clip: {', '.join(unknown)}; nothing was erased")
    return [(home, Selection(segments=segments)) for home, segments in segments_by_home if segments]


def _find_stored_segments(home: DataDirectory, ids: frozenset[int]) -> frozenset[int]:
    """A segment whose row is corrupt may still have its clip, or something in quarantine."""
    segment_ids = {segment for segment in ids if home.get_clip_sizes([segment]) or damage.is_quarantined(home, segment)}
    if remaining_ids := ids - segment_ids:
        segment_ids.update(result.segment for result in Selection(segments=remaining_ids).find_results(home))
    return frozenset(segment_ids)
