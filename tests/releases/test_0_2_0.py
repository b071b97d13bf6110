"""All that release 0.2.0 stored opens whole. The archive is what that release really wrote; see make_0_2_0.sh.

Its box heard the demo with Alf enrolled and visitors kept. Ann labelled the first two clips, and the sixth was
forgotten. The box then synced, a study collected the parcels, and the box was paused.
"""

import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from archives import extract_release, find_weights

from samples import add_utterance, open_store, run_in_process
from sottovoce import DEMO
from sottovoce.inference.bundle import Bundle
from sottovoce.storage import integrity, participants, pause
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.migrations import legacy_documents
from support import (
    MAN,
    WOMAN,
    assert_consistent,
    get_demo_slots,
    parse_json_lines,
    read_results,
    run_sottovoce,
    write_audio,
)


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    extract_release("0.2.0", tmp_path)
    monkeypatch.chdir(tmp_path)
    for path in Path("box/voiceprints").glob("*.model"):
        path.write_bytes(path.read_bytes().replace(b"<weights>", find_weights(path.stem).read_bytes()))
    for name, model in Bundle("bundle").models.items():
        Path(f"bundle/{name}.tflite").symlink_to(find_weights(model.sha256))
    Path("unsealed.toml").write_text('features.sets = ["eGeMAPSv02"]\nstorage.reserve_mb = 1\n')


@pytest.fixture
def printed():
    """What 0.2.0 printed for the five utterances that it still holds."""
    return [json.loads(line) for line in Path("heard.jsonl").read_text().splitlines()][:5]


def read_contents(directory):
    """The bytes of each clip, and each row of results and features."""
    clips = {path.name: path.read_bytes() for path in Path(directory).rglob("*.flac")}
    return clips, read_results(directory), list(DataDirectory(directory).read_rows("features/eGeMAPSv02"))


def assert_data_set_is_whole(study, printed):
    segments = pd.read_parquet(f"{study}/dataset/segments.parquet").sort_values("time")
    assert segments.segment.tolist() == [line["segment"] for line in printed]
    assert segments.emotion.tolist() == [line["emotion"] for line in printed]
    assert segments.label.dropna().tolist() == ["sadness", "neutral"]
    assert segments.label_valence.dropna().tolist() == [2, 3]
    features = pd.read_parquet(f"{study}/dataset/eGeMAPSv02-disguised.parquet")
    assert sorted(features.segment) == sorted(segments.segment)


def test_a_box_keeps_its_data_its_resident_and_its_pause(printed):
    box, before = ("--config", "unsealed.toml", "--data", "box"), read_contents("box")
    assert len(before[0]) == 5
    run_sottovoce("check", "--repair", *box)
    assert read_contents("box") == before and not Path("box/damaged").exists()
    assert pause.read_pause(DataDirectory("box")).end == pause.FOREVER
    [day] = run_in_process("days", "--to", "2026-12-01", *box)
    assert (day["participant"], day["segments"], day["arousal"]) == (printed[0]["pseudonym"], 3, None)

    assert not parse_json_lines(
        run_sottovoce("process", DEMO, "--json", *box)
    )  # heard before, so the forgotten clip stays away
    later = write_audio("later.wav", get_demo_slots(MAN[1], WOMAN[0]))
    [new] = parse_json_lines(run_sottovoce("process", later, "--start", "2026-12-01 16:00", "--json", *box))
    assert (new["speaker"], new["pseudonym"]) == ("Alf", printed[0]["pseudonym"])
    assert [row for row in read_results("box") if int(row["segment"]) != new["segment"]] == before[1]
    assert_consistent("box")

    run_in_process("forget", "--resident", "Alf", "--yes", *box)
    assert {row["speaker"] for row in read_results("box")} == {"visitor"}


def test_a_box_with_the_studys_key_is_sealed_and_still_gives_its_clips():
    box, (clips, *_) = ("--config", "box.toml", "--data", "box"), read_contents("box")
    run_sottovoce("check", "--repair", *box)
    assert not any(clip.startswith(b"fLaC") for clip in read_contents("box")[0].values())
    run_in_process("export", "clips.zip", "--key", "study.key", *box)
    with zipfile.ZipFile("clips.zip") as export:
        assert {Path(name).name: export.read(name) for name in export.namelist() if name.endswith(".flac")} == clips


def test_a_study_keeps_its_homes_and_labels(printed):
    before = read_contents("study/homes/elm")
    run_sottovoce("check", "--repair", "--data", "study")
    run_sottovoce("lab", "collect", "inbox", "--key", "study.key", "--data", "study")
    assert read_contents("study/homes/elm") == before
    assert_data_set_is_whole("study", printed)


def test_parcels_are_collected_and_what_their_box_sends_again_is_not_doubled(printed):
    run_sottovoce("lab", "collect", "inbox", "--key", "study.key", "--data", "new")
    assert read_contents("new/homes/elm") == read_contents("box")
    assert_data_set_is_whole("new", printed)
    [synced] = run_in_process("sync", "inbox", "--config", "box.toml", "--data", "box")
    assert synced["segments"] == 5  # it had taken no receipt before the upgrade
    run_in_process("lab", "collect", "inbox", "--key", "study.key", "--data", "new")
    assert_data_set_is_whole("new", printed)


def test_a_bundle_gives_the_answers_that_it_gave(printed):
    Path("old.toml").write_text(Path("unsealed.toml").read_text() + 'analysis.models = "bundle"\n')
    lines = parse_json_lines(
        run_sottovoce(
            "process",
            write_audio("first.wav", get_demo_slots(WOMAN[0])),
            "--json",
            "--config",
            "old.toml",
            "--data",
            "new",
        )
    )
    assert [line["emotion"] for line in lines] == [printed[1]["emotion"]]
    assert lines[0]["scores"] == pytest.approx(printed[1]["scores"], abs=0.15)
    [new], old = read_results("new"), read_results("box")[0]
    assert new["emotion_model"] == old["emotion_model"]
    assert new["disguise"].startswith(old["disguise"])  # the same models, and then the revision of the synthesis


def test_a_bundle_still_enrols_with_its_one_speaker_network():
    Path("old.toml").write_text(Path("unsealed.toml").read_text() + 'analysis.models = "bundle"\n')
    box = "--config", "old.toml", "--data", "new"
    run_sottovoce("enrol", "Alf", write_audio("him.wav", get_demo_slots(*MAN)), *box)
    [line] = parse_json_lines(
        run_sottovoce("process", write_audio("talk.wav", get_demo_slots(MAN[0], WOMAN[0])), "--json", *box)
    )
    assert line["speaker"] == "Alf"


def test_a_withdrawal_holds_on_the_page_before_and_after_the_migration(printed):
    (path,) = Path("box/voiceprints").glob("*.json")
    path.write_text(path.read_text().replace('"scope":"clips"', '"scope":"features"'))
    expected, home = {line["segment"] for line in printed if line["speaker"]}, DataDirectory("box")
    assert legacy_documents.read_unlisted_withheld_clips([home]) == expected
    with open_store("box") as store:
        store.run_startup_maintenance()
    assert participants.read_withheld_clips([home]) == expected


def test_a_box_that_lost_its_state_and_its_voiceprint_is_paused_and_can_still_erase(printed):
    for path in (Path("box/state.json"), *Path("box/voiceprints").glob("*.json")):
        path.write_bytes(b"")
    with open_store("box") as store:
        assert store.get_pause_end() == pause.FOREVER
        assert add_utterance(store) is None
    assert run_in_process("forget", "--resident", printed[0]["pseudonym"], "--yes", "--data", "box") == [{"erased": 3}]
    assert not list(Path("box/voiceprints").iterdir())


def test_a_table_that_its_journal_damaged_is_repaired():
    """That release's replay could leave NULs and a row twice, and could join a row to a torn one."""
    (path,) = DataDirectory("box").list_table_files("results")
    *rest, torn, joined, last = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*rest, torn[:-40], joined, last, bytes(30), last]))
    assert integrity.find_damage(DataDirectory("box"))
    with open_store("box") as store:
        store.repair()
    assert len(read_results("box")) == 4
    assert_consistent("box")
