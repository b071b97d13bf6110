"""The `labels` commands: drawing clips for annotation, importing labels, and measuring agreement."""

from collections import Counter
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

import click

from sottovoce import clock, config
from sottovoce.commands.common import (
    PATH,
    CommandContext,
    Group,
    add_date_range_options,
    create_choice,
    file_arguments,
    process_files,
    try_process_file,
)
from sottovoce.commands.terminal import (
    escape_control_characters,
    format_count,
    format_counts,
    print_notice,
    show_progress,
)
from sottovoce.errors import ConflictError, InvalidInputError, NotFoundError
from sottovoce.records import is_wordless
from sottovoce.storage.data_directory import list_homes
from sottovoce.storage.erasure import read_erased_selection
from sottovoce.storage.label_database import ALL_CLIPS, NAMES_SOMEONE, LabelStore
from sottovoce.storage.reference_clips import ReferenceClips
from sottovoce_study.annotation.agreement import RATING_SCALES, RATING_VALUES, RECALL_KEY_SUFFIXES, summarise_agreement
from sottovoce_study.annotation.draw_history import Draw, DrawHistory, SamplingMethod

labels_group = Group("labels", help="Choose clips to label, import and list labels, and see how well annotators agree.")


@labels_group.command("choose")
@click.argument("count", type=click.IntRange(1), required=False)
@click.option(
    "--by",
    "method",
    type=create_choice(SamplingMethod),
    default="random",
    show_default=True,
    help="How they are drawn.",
)
@add_date_range_options
@click.option("--seed", type=click.IntRange(0), help="The same seed draws the same clips again.")
@click.option("--all", "offer_all", is_flag=True, help="Give annotators every clip again.")
def draw_clips(
    context: CommandContext,
    count: int | None,
    method: SamplingMethod,
    first: date | None,
    last: date | None,
    seed: int | None,
    offer_all: bool,
) -> None:
    """Draw COUNT more clips for annotation. The web page and `export` then give out chosen clips only."""
    import numpy as np

    from sottovoce.export.clip_pool import find_candidates
    from sottovoce_study.annotation import sampling

    if bool(count) == offer_all:
        raise click.UsageError("give either the number of clips to draw, or --all")
    homes = list_homes(context.data_directory.path)
    with LabelStore(context.data_directory.path) as store:
        history = DrawHistory(store.connection)
        if not count:
            history.offer_all_clips()
            return context.print_result({"method": ALL_CLIPS}, "Annotators get every clip again.")
        frame = sampling.build_sampling_frame(find_candidates(homes, first, last, store.get_withdrawn_clips()))
        drawn_before = store.get_inclusion_probabilities()
        sample = sampling.draw_sample(frame, count, method, drawn_before, np.random.default_rng(seed))
        draw = Draw(clock.get_time(), method, int(sample.is_drawn.sum()), len(frame), f"{first or ''}..{last or ''}")
        history.record_draw(draw, sample.iterate_outcomes())
    total = len(drawn_before) + draw.chosen
    text = f"Chose {draw.chosen} of {format_count(draw.pool, 'clip')} ({method}). "
    text += f"Annotators get the {total} chosen so far."
    context.print_result({"method": method, "chosen": draw.chosen, "pool": draw.pool, "total": total}, text)


@labels_group.command("chosen")
@click.option("--clips", "show_clips", is_flag=True, help="Each chosen clip and its chance, in place of the draws.")
def list_draws(context: CommandContext, show_clips: bool) -> None:
    """The draws that have been made."""
    with LabelStore(context.data_directory.path) as store:
        if show_clips:
            for clip, probability in store.get_inclusion_probabilities().items():
                context.print_result({"clip": clip, "chance": probability}, f"{clip}  {probability:.4g}")
            return
        for draw in DrawHistory(store.connection).list_draws():
            size = "every clip" if draw.method == ALL_CLIPS else f"{draw.chosen} of {draw.pool}, {draw.method}"
            time_text = clock.to_local_datetime(draw.time).isoformat(" ", "minutes")
            context.print_result(draw, f"{time_text}  {size}" + (f", days {draw.days}" if draw.days.strip(".") else ""))


@labels_group.command("reference")
@click.argument("corpus", type=PATH, required=False)
@click.option("--share", type=click.FloatRange(0, 0.5), help="Of each annotator's clips; 0 stops them. [at first: 0.1]")
@click.option("--count", type=click.IntRange(1), default=140, show_default=True, help="Of CORPUS's clips.")
@click.option("--split", metavar="NAME", help="Take only this split of CORPUS.")
@click.option("--method", metavar="M", help="The disguise, if not that of the settings: revoice or wordless.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Another seed takes other clips.")
@click.option("--remove", is_flag=True, help="First delete all reference clips, with their answers.")
def add_reference_clips(
    context: CommandContext,
    corpus: Path | None,
    share: float | None,
    count: int,
    split: str | None,
    method: str | None,
    seed: int,
    remove: bool,
) -> None:
    """Disguise clips of known emotion from CORPUS, and mix them unmarked into the annotators' queue.

    `labels agreement` then gives each annotator's recall. CORPUS is a directory with an index.csv that has the columns
    file and emotion, or EmoDB or RAVDESS as shipped.
    """
    from sottovoce_study.annotation.reference_selection import choose_reference_files, create_reference_writer
    from sottovoce_study.corpus_index import read_corpus_index

    settings = config.override_config(context.settings, method=method)
    labels = settings.annotation.labels
    list_homes(context.data_directory.path)  # rejects a mistyped --data before anything is created there
    rows = read_corpus_index(corpus, splits=[split] if split else [], required_columns=["emotion"]) if corpus else {}
    paths = choose_reference_files(rows, labels, count, seed)
    if other_emotions := ", ".join(sorted({row["emotion"] for row in rows.values()} - {*labels})):
        if not paths:
            raise InvalidInputError(f"{corpus}: its emotions are {other_emotions}; expected any of {', '.join(labels)}")
        print_notice(f"Leaving out {other_emotions}: not in annotation.labels.")
    with LabelStore(context.data_directory.path) as store:
        references = ReferenceClips(store)
        failure_count = 0
        if remove:
            references.remove_all()
        if share is not None:
            references.set_share(share)
        count_before = len(references.get_available_clips())
        if paths:
            write_reference = create_reference_writer(settings, references, rows)
            with show_progress() as create_bar, create_bar("Disguising", len(paths)) as advance:
                for path in paths:
                    failure_count += not try_process_file(write_reference, path)
                    advance(1)
        counts = Counter(sorted(references.get_available_clips().values()))
        share = references.get_share()
    added_count = counts.total() - count_before
    text = f"Added {format_count(added_count, 'reference clip')}. " * bool(corpus)
    text += f"Reference clips: {format_counts(counts.items())}. They make up {share:.0%} of an annotator's clips."
    context.print_result(
        {"added": added_count, "clips": counts.total(), "emotions": dict(counts), "share": share}, text
    )
    if failure_count:
        raise SystemExit(1)


@labels_group.command("import")
@file_arguments
@click.option("--annotator", help="Whose they are, whatever name the file gives.")
@click.option("--replace", is_flag=True, help="A file's name or a user's number means the same person as before.")
def import_labels(context: CommandContext, files: list[Path], annotator: str | None, replace: bool) -> None:
    """Import filled-in sheets (CSV or xlsx), or Label Studio's JSON or CSV. A file with an error changes nothing."""
    from sottovoce_study.annotation.label_import import read_label_file

    homes = list_homes(context.data_directory.path)
    erased_clips = {segment for home in homes for segment in read_erased_selection(home).segments}
    methods = {result.segment: result.columns.get("disguise", "") for home in homes for result in home.read_results()}
    imported_keys: set[tuple[int, str]] = set()

    def import_file(path: Path) -> None:
        label_file = read_label_file(path, annotator, context.settings.annotation.labels, known_clips)
        answers = [answer for answer in label_file.answers if answer.clip not in erased_clips]
        answers = store.resolve_annotator_names(answers)
        names = sorted({answer.annotator for answer in answers})
        stored = {answer: store.get_answer(answer.clip, answer.annotator) for answer in answers}
        conflicts = {new: old for new, old in stored.items() if old and not new.has_same_values(old)}
        # Every export's sheet has the same name, and everyone is user 1 in their own Label Studio.
        ambiguous_names = {name for name in names if name.casefold() in label_file.guessed_names and not replace}
        for answer in conflicts:
            if answer.annotator in ambiguous_names or (answer.clip, answer.annotator) in imported_keys:
                raise ConflictError(
                    f"{path}: nothing was imported: it would replace answers of {answer.annotator!r}; import it by "
                    "itself, and say whose it is with --annotator, or add --replace if it is the same person's"
                )
        for name in sorted(ambiguous_names.intersection(store.list_annotator_names())):
            print_notice(f"warning: {path}: adding to the answers of {name!r}; use --annotator to tell people apart")
        store.record_answers(answers)
        imported_keys.update((answer.clip, answer.annotator) for answer in answers)
        replaced_count = sum(new.supersedes(old) for new, old in conflicts.items())
        ignored_count = len(conflicts) - replaced_count
        erased_count = len(label_file.answers) - len(answers)
        imported_count = len(answers) - ignored_count
        text = f"{path}: {format_count(imported_count, 'label')} imported, by {', '.join(names) or 'nobody'}; "
        text += f"{replaced_count} replace an earlier answer; {erased_count} are of clips since forgotten"
        text += f"; {ignored_count} give way to a later answer or a name flag" if ignored_count else ""
        record = {"file": str(path), "imported": imported_count, "forgotten": erased_count, "annotators": names}
        context.print_result(record | {"replaced": replaced_count, "passed_over": ignored_count}, text)
        for name in sorted(store.get_set_aside_annotators().intersection(names)):
            print_notice(f"warning: {name}'s labels are set aside, and these are too")

    with LabelStore(context.data_directory.path) as store:
        methods |= ReferenceClips(store).get_methods() | dict.fromkeys(erased_clips, "")
        known_clips = {clip: is_wordless(method) for clip, method in methods.items()}
        process_files(files, import_file)


@labels_group.command("list")
def list_labels(context: CommandContext) -> None:
    """Every answer."""
    with LabelStore(context.data_directory.path) as store:
        set_aside_names = store.get_set_aside_annotators()
        for answer in store.list_answers(include_set_aside=True):
            record = {name: value for name, value in vars(answer).items() if name != "time"}
            is_set_aside = answer.annotator in set_aside_names and answer.label != NAMES_SOMEONE
            ratings = [f"{scale} {record[scale]}" for scale in RATING_SCALES if record[scale]]
            notes = ["(wordless)"] * answer.is_wordless + ["(set aside)"] * is_set_aside
            fields = [str(answer.clip), answer.annotator, answer.label, *ratings, *notes]
            context.print_result(record | {"set_aside": is_set_aside}, "  ".join(fields))


@labels_group.command("set-aside")
@click.argument("name")
def set_aside_annotator(context: CommandContext, name: str) -> None:
    """Stop counting an annotator's labels, and give their clips to others. Their name flags still hold."""
    _set_annotator_status(context, name, set_aside=True)


@labels_group.command("restore")
@click.argument("name")
def restore_annotator(context: CommandContext, name: str) -> None:
    """Count an annotator's labels again."""
    _set_annotator_status(context, name, set_aside=False)


def _set_annotator_status(context: CommandContext, name: str, *, set_aside: bool) -> None:
    with LabelStore(context.data_directory.path) as store:
        name = store.resolve_annotator_name(name)
        known_names = store.list_annotator_names()
        if name not in known_names:
            raise NotFoundError(f"no annotator is named {name!r}; there are: {', '.join(known_names) or 'none'}")
        store.set_annotator_status(name, set_aside=set_aside)
        answers = store.list_answers(include_set_aside=True)
    answer_count = sum(answer.annotator == name and answer.label != NAMES_SOMEONE for answer in answers)
    text = f"{'Set aside' if set_aside else 'Restored'} {format_count(answer_count, 'label')} of {name}."
    context.print_result({"name": name, "set_aside": set_aside, "answers": answer_count}, text)
    print_notice("In a study, `sottovoce lab collect` brings the data set up to date.")


@labels_group.command("agreement")
def show_agreement(context: CommandContext) -> None:
    """Krippendorff's alpha: overall, by annotator and by label, with a confusion matrix and recall."""
    with LabelStore(context.data_directory.path) as store:
        answers = store.list_answers(include_set_aside=True)
        references = store.list_reference_answers()
        summary = summarise_agreement(answers, store.get_set_aside_annotators(), references)
    totals = {
        key: value for key, value in summary.items() if not key.startswith(("by_", "confusion", "recall", "reference"))
    }
    totals["labels"] = format_counts(summary["labels"].items())
    text = "; ".join(f"{key}: {'too few' if value is None else value}" for key, value in totals.items())
    context.print_result(summary, text)
    if not context.as_json:
        _print_agreement_tables(summary)


def _print_agreement_tables(summary: dict[str, Any]) -> None:
    annotators = {name + " (set aside)" * row["set_aside"]: row for name, row in summary["by_annotator"].items()}
    _print_table("Labels, by annotator", annotators, "answers", "cannot_tell", "pairs", "agreement", "alpha_without")
    for suffix in RECALL_KEY_SUFFIXES:
        recalls = {name: _format_recalls(row, suffix) for name, row in {**annotators, "(all)": summary}.items()}
        if emotions := sorted({emotion for row in recalls.values() for emotion in row}):
            title = f"Recall on{suffix.replace('_', ' ')} reference clips, with the number of answers"
            _print_table(title, recalls, *emotions)
    _print_table("By label", summary["by_label"], "answers", "alpha")
    _print_table("When one annotator said the row's label, another said", summary["confusion"], *summary["confusion"])
    for scale in RATING_SCALES:
        if any(row[f"{scale}_gap"] is not None for row in annotators.values()):
            columns = f"{scale}_gap", f"{scale}_bias", f"alpha_{scale}_without"
            _print_table(f"{scale.title()}, by annotator", annotators, *columns)
            title = f"When one annotator gave the row's {scale}, another gave"
            _print_table(title, summary[f"confusion_{scale}"], *RATING_VALUES)


def _format_recalls(row: dict[str, Any], suffix: str) -> dict[str, str]:
    answer_counts = row[f"reference_answers{suffix}"]
    return {emotion: f"{recall:.2f} ({answer_counts[emotion]})" for emotion, recall in row[f"recall{suffix}"].items()}


def _print_table(title: str, rows: Mapping[Any, Mapping[Any, Any]], *columns: str | int) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    def format_cell(value: object) -> str:
        return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)

    table = Table("", *(Column(str(column).replace("_", " "), justify="right") for column in columns), box=None)
    for name, row in rows.items():
        table.add_row(escape_control_characters(str(name)), *(format_cell(row.get(column)) for column in columns))
    if rows:  # at unlimited width, since a table that is truncated to the terminal would lose digits
        Console(width=10_000, markup=False, emoji=False, highlight=False).print(f"\n{title}", table)
