import random
import time
from collections import Counter
from pathlib import Path

import pytest
import soundfile

from sottovoce.audio.samples import is_wordless_clip
from sottovoce.storage import label_database
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.label_database import Answer, LabelStore
from sottovoce.storage.reference_clips import ReferenceClips
from sottovoce_study.annotation.aggregation import aggregate_answers, aggregate_stored_answers
from sottovoce_study.annotation.assignment import ClipAssigner
from sottovoce_study.annotation.reference_selection import choose_reference_files
from support import get_demo_slots, read_results, run_sottovoce, write_audio


def add_references(store, emotions):
    references = ReferenceClips(store)
    for index, emotion in enumerate(emotions):
        references.add_clip(b"fLaC", emotion, f"source {index}")
    return references


def test_a_corpus_is_disguised_mixed_into_an_export_and_scored(tmp_path, recorded_directory, run_labels):
    (corpus := tmp_path / "corpus").mkdir()
    for slot, name in enumerate("abc"):
        write_audio(corpus / f"{name}.wav", get_demo_slots(slot))
    (corpus / "index.csv").write_text("File;Emotion\na.wav;Sad\nb.wav;angry\nc.wav;surprised\n")
    summary = {"clips": 2, "emotions": {"anger": 1, "sadness": 1}, "share": 0.25}
    assert run_labels("reference", corpus, "--share", 0.25) == [{"added": 2} | summary]
    assert run_labels("reference", corpus) == [{"added": 0} | summary]
    with LabelStore(recorded_directory) as store:
        emotions = ReferenceClips(store).get_available_clips()
    run_sottovoce("export", tmp_path / "out", "--data", recorded_directory)
    study_clips = {int(row["clip"]) for row in read_results(recorded_directory)}
    exported = {int(path.stem): soundfile.info(path) for path in tmp_path.glob("out/clips/*")}
    assert exported.keys() == study_clips | emotions.keys()
    assert len({(info.samplerate, info.subtype, len(str(clip))) for clip, info in exported.items()}) == 1
    (tmp_path / "ann.csv").write_text("clip,emotion\n" + "".join(f"{clip},anger\n" for clip in exported))
    run_labels("import", tmp_path / "ann.csv", "--annotator", "Ann")
    ann = run_labels("agreement")[0]["by_annotator"]["Ann"]
    assert (ann["answers"], ann["recall"]) == (6, {"anger": 1, "sadness": 0})
    assert "1.00 (1)  0.00 (1)" in run_sottovoce("labels", "agreement", "--data", recorded_directory).stdout
    with LabelStore(recorded_directory) as store:
        assert aggregate_stored_answers(store).keys() == study_clips
    assert run_labels("reference", corpus, "--method", "wordless", "--count", 1)[0]["added"] == 1
    with LabelStore(recorded_directory) as store:
        ((wordless_clip, emotion),) = ReferenceClips(store).get_available_clips().items() - emotions.items()
        assert is_wordless_clip(ReferenceClips(store).get_path(wordless_clip).read_bytes())
    (tmp_path / "more.csv").write_text(f"clip,emotion,annotator\n{wordless_clip},cannot tell,Ann")
    run_labels("import", tmp_path / "more.csv")
    (agreement,) = run_labels("agreement")
    assert (agreement["recall"], agreement["recall_wordless"]) == (ann["recall"], {emotion: 0})
    assert run_labels("reference", "--remove")[0]["clips"] == 0
    run_labels("import", tmp_path / "ann.csv", "--annotator", "Bo")
    assert {answer["clip"] for answer in run_labels("list")} == study_clips


@pytest.mark.parametrize(("share", "expected_count"), [(0, 0), (0.25, 2), (0.5, 6)])
def test_the_queue_holds_the_share_and_its_counter_does_not_mark_them(recorded_directory, share, expected_count):
    with LabelStore(recorded_directory) as store:
        references = add_references(store, ["anger", "fear"] * 4)
        references.set_share(share)
        emotions, clips = references.get_available_clips(), []
        (assigner := ClipAssigner([DataDirectory(recorded_directory)], store, 1)).refresh_index()
        while clip := assigner.assign_clip("ann"):
            assert assigner.get_progress("ann") == (len(clips), 6 + expected_count - len(clips))
            assert assigner.get_clip_path(clip, "ann").name == f"{clip}.flac"
            assigner.submit_answer(Answer(clip, "ann", "fear", None, None, time.time()))
            clips.append(clip)
        served_emotions = Counter(emotions[clip] for clip in clips if clip in emotions)
        assert served_emotions == Counter(anger=expected_count // 2, fear=expected_count // 2)
        assert (len(store.list_answers()), len(assigner.list_download_clips())) == (6, 6 + expected_count)


def test_a_long_queue_does_not_postpone_its_few_reference_clips(recorded_directory, monkeypatch):
    monkeypatch.setattr(random, "random", random.Random(0).random)
    (shard := recorded_directory / "clips/zz").mkdir()
    for clip in range(10**14, 10**14 + 1000):
        (shard / f"{clip}.flac").write_bytes(b"fLaC")
    with LabelStore(recorded_directory) as store:
        store.connection.execute("PRAGMA synchronous = OFF")
        add_references(store, ["anger"] * 20)
        (assigner := ClipAssigner([DataDirectory(recorded_directory)], store, 1)).refresh_index()
        for _ in range(100):
            assigner.submit_answer(Answer(assigner.assign_clip("ann"), "ann", "fear", None, None, time.time()))
        assert 5 <= len(store.list_reference_answers()) <= 17


def test_a_boxs_reference_answers_reach_the_study_as_such(tmp_path):
    with LabelStore(tmp_path / "box") as device, LabelStore(tmp_path / "study") as study:
        first, second = add_references(device, ["anger", "anger"]).get_available_clips()
        answer = Answer(first, "ann", "fear", None, None, 7)
        device.record_answers([answer, Answer(second, "ann", "names_someone", None, None, 7)])
        study.merge_document(label_database.decode_labels(device.dump_json()))
        assert study.get_withdrawn_clips() == device.get_withdrawn_clips() == set()
        assert (study.list_answers(), study.list_reference_answers()) == ([], [(answer, "anger")])
        assert ReferenceClips(study).get_available_clips() == {}


def test_reference_answers_decide_between_two_annotators_for_their_own_kind_of_clip():
    def create_answer(clip, name, label, is_wordless=False):
        return Answer(clip, name, label, None, None, 0, is_wordless)

    truths = list(enumerate(["anger", "fear"] * 5, 100))
    references = [(create_answer(clip, "ann", truth), truth) for clip, truth in truths]
    references += [(create_answer(clip, "bo", "fear"), truth) for clip, truth in truths]
    votes = [create_answer(1, "ann", "anger"), create_answer(1, "bo", "fear")]
    wordless_votes = [create_answer(1, vote.annotator, vote.label, is_wordless=True) for vote in votes]
    assert aggregate_answers(votes, {})[1].label is None
    assert {clip: result.label for clip, result in aggregate_answers(votes, {}, references).items()} == {1: "anger"}
    assert aggregate_answers(wordless_votes, {}, references)[1].label is None


def test_the_choice_is_even_over_emotions_and_speakers():
    rows = {
        Path(f"{emotion}-{speaker}-{take}"): {"emotion": emotion, "speaker": speaker}
        for emotion, take_count in (("anger", 9), ("fear", 2), ("calm", 9))
        for speaker in "ab"
        for take in range(take_count)
    }
    paths = choose_reference_files(rows, ["anger", "fear"], 8, seed=0)
    assert list(Counter(tuple(rows[path].values()) for path in paths).values()) == 4 * [2]
    assert choose_reference_files(rows, ["anger", "fear"], 99, seed=0)[:8] == paths
