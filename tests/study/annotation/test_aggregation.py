import numpy as np
import pyarrow.parquet
import pytest

from sottovoce.storage.label_database import Answer, LabelStore
from sottovoce_lab.evaluate.votes import compare_aggregators, simulate_panel
from sottovoce_study.annotation.aggregation import AggregatedLabel, aggregate_answers
from sottovoce_study.annotation.draw_history import Draw, DrawHistory
from sottovoce_study.dataset import builder
from support import assert_tables_open, read_results


def create_answers(*answers):
    return [Answer(clip, name, label, None, None, 0) for clip, name, label in answers]


@pytest.mark.parametrize("neutral_share", [1 / 7, 0.7])
def test_with_one_random_annotator_in_four_the_label_beats_the_majority(neutral_share):
    rng = np.random.default_rng(1)
    accuracies = compare_aggregators(simulate_panel(2000, neutral_share, rng), [], rng)
    assert accuracies["weighed"] > max(accuracies["majority"] + 10, accuracies["majority_guessing_ties"] + 3)
    assert accuracies["mean_confidence"] == pytest.approx(accuracies["weighed"], abs=6)


def test_a_lone_annotators_labels_are_kept_with_no_confidence():
    assert aggregate_answers(
        create_answers((1, "ann", "fear"), (2, "ann", "anger"), (2, "bo", "cannot_tell")), {3: 0.5}
    ) == {
        1: AggregatedLabel(1, "fear"),
        2: AggregatedLabel(2, "anger"),
        3: AggregatedLabel(chance=0.5),
    }


def test_a_tie_gives_no_label_and_a_flag_overrides_all_votes():
    assert aggregate_answers(create_answers((1, "ann", "fear"), (1, "bo", "anger")), {})[1].label is None
    assert (
        aggregate_answers(create_answers((1, "ann", "fear"), (1, "bo", "fear"), (1, "cy", "names_someone")), {})[
            1
        ].label
        == "names_someone"
    )


def test_the_data_set_has_each_clips_label_without_those_set_aside(recorded_directory):
    first, second, *_ = (int(row["clip"]) for row in read_results(recorded_directory))
    with LabelStore(recorded_directory) as store:
        for name, label, valence in (("ann", "fear", 1), ("bo", "fear", 2), ("cy", "anger", 5)):
            store.record_answers(
                [Answer(first, name, label, valence, 4, 0), Answer(second, name, "anger", None, None, 0)]
            )
        store.set_annotator_status("cy", set_aside=True)
        DrawHistory(store.connection).record_draw(
            Draw(0, "random", 1, 4, ".."), [(first, 0.25, True), (second, 0.25, False)]
        )
    builder.update_dataset(recorded_directory, with_arff=True)
    assert_tables_open(recorded_directory / "dataset")
    rows = {
        row["segment"]: row
        for row in pyarrow.parquet.read_table(recorded_directory / "dataset/segments.parquet").to_pylist()
    }
    columns = "label", "answers", "label_valence", "label_arousal", "chance"
    assert [rows[first][name] for name in columns] == ["fear", 2, 1.5, 4, 0.25]
    assert [rows[second][name] for name in columns] == ["anger", 2, None, None, None]
    labels = pyarrow.parquet.read_table(recorded_directory / "dataset/labels.parquet").to_pylist()
    assert 0.9 < next(row["label_confidence"] for row in labels if row["segment"] == first) < 1
