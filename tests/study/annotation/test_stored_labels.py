import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sottovoce import clock
from sottovoce.errors import CorruptDataError, UnsupportedFormatError
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import LABELS_PATH, Answer, LabelStore, decode_labels
from sottovoce.storage.migrations import labels as label_migrations
from sottovoce_study.annotation.assignment import ClipAssigner
from sottovoce_study.annotation.draw_history import Draw, DrawHistory
from sottovoce_study.annotation.tokens import TokenRegistry
from support import read_results


@pytest.fixture
def clips(recorded_directory):
    """Ann has labelled, flagged and skipped the first three under 0.2.0, and holds a lease on the last."""
    clips = sorted(int(row["clip"]) for row in read_results(recorded_directory))
    (recorded_directory / LABELS_PATH).parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(recorded_directory / LABELS_PATH)) as connection, connection:
        connection.executescript(Path(__file__).with_name("labels-format-1.sql").read_text())
        connection.execute("INSERT INTO annotators VALUES ('ann', ?, 9e9, 1)", (hashlib.sha256(b"secret").hexdigest(),))
        connection.execute("INSERT INTO downloads VALUES (5, 'ann', 1, 'all of it')")
        rows = zip([*clips[:3], clips[-1]], ("fear", "names_someone", "skipped", None), strict=True)
        connection.executemany("INSERT INTO answers VALUES (?, 'ann', ?, 2, NULL, 7)", rows)
    return clips


def test_format_1_opens_without_loss_and_keeps_its_leases(recorded_directory, clips):
    for _ in range(2):
        with LabelStore(recorded_directory) as store:
            assert store.list_answers() == [
                Answer(clips[0], "ann", "fear", 2, None, 7),
                Answer(clips[1], "ann", "names_someone", 2, None, 7),
            ]
            assert TokenRegistry(store.connection).authenticate_token("secret").may_download
            assert TokenRegistry(store.connection).list_downloads("ann") == [(5, 1, "all of it")]
    with LabelStore(recorded_directory) as store:
        (assigner := ClipAssigner([DataDirectory(recorded_directory)], store, 1)).refresh_index()
        assert (assigner.assign_clip("ann"), assigner.assign_clip("bo")) == (clips[-1], clips[2])


def test_an_interrupted_migration_leaves_the_old_format(recorded_directory, clips, monkeypatch):
    content_before = (recorded_directory / LABELS_PATH).read_bytes()
    monkeypatch.setattr(label_migrations, "_MIGRATIONS", (*label_migrations._MIGRATIONS, ["no such statement"]))
    with pytest.raises(sqlite3.OperationalError):
        LabelStore(recorded_directory)
    assert (recorded_directory / LABELS_PATH).read_bytes() == content_before


def test_an_in_memory_store_leaves_the_file_unchanged(recorded_directory, clips):
    content_before = (recorded_directory / LABELS_PATH).read_bytes()
    with LabelStore(recorded_directory, in_memory=True) as store:
        assert store.get_withdrawn_clips() == {clips[1]}
    assert (recorded_directory / LABELS_PATH).read_bytes() == content_before


def test_an_undone_answer_that_is_never_replaced_counts_again_without_a_server(tmp_path, monkeypatch):
    with LabelStore(tmp_path) as store, store.connection as connection:
        row = 1, "ann", "fear", clock.get_time()
        connection.execute("INSERT INTO answers (clip, annotator, undone_label, time) VALUES (?, ?, ?, ?)", row)
    for elapsed_s, expected_labels in ((60, []), (3600, ["fear"])):
        monkeypatch.setattr(clock, "get_time", lambda time=row[-1] + elapsed_s: time)
        with LabelStore(tmp_path) as store:
            assert [answer.label for answer in store.list_answers()] == expected_labels


def test_a_later_format_is_rejected(tmp_path):
    with LabelStore(tmp_path) as store:
        store.connection.execute("PRAGMA user_version = 99")
        with pytest.raises(CorruptDataError, match="later release"):
            decode_labels(b'{"format": 99}')
    with pytest.raises(UnsupportedFormatError, match="later release"):
        LabelStore(tmp_path)


def test_a_parcels_labels_of_format_1_are_merged(tmp_path):
    answer = {"clip": 1, "annotator": "ann", "label": "fear", "valence": 2, "arousal": None, "time": 7.0}
    with LabelStore(tmp_path) as store:
        store.merge_document(decode_labels(json.dumps([answer]).encode()))
        assert store.list_answers() == [Answer(**answer)]


def test_statuses_and_probabilities_reach_the_study_whatever_the_order_of_parcels(tmp_path):
    with LabelStore(tmp_path / "box") as device, LabelStore(tmp_path / "study") as study:
        device.record_answers([Answer(1, "ann", "fear", None, None, 7), Answer(1, "bo", "anger", None, None, 7)])
        device.set_annotator_status("ann", set_aside=True)
        older_dump = device.dump_json()
        device.set_annotator_status("ann", set_aside=False)
        device.set_annotator_status("bo", set_aside=True)
        DrawHistory(device.connection).record_draw(Draw(0, "random", 1, 2, ".."), [(2, 0.5, True), (3, 0.5, False)])
        for content in (device.dump_json(), older_dump):
            study.merge_document(decode_labels(content))
        assert (
            study.dump_json(),
            study.get_set_aside_annotators(),
            study.get_active_draw_id(),
        ) == (device.dump_json(), {"bo"}, 0)
        study.erase_clips([1, 2])
        assert (study.list_answers(include_set_aside=True), study.get_inclusion_probabilities()) == ([], {})
