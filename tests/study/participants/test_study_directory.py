"""A directory is a study's because it says so, and not because of its path."""

from samples import Study, add_utterance, open_store, run_in_process
from sottovoce.storage.study_directory import find_study_directory


def test_a_device_may_store_under_a_directory_named_homes(tmp_path):
    with open_store(path := tmp_path / "homes/elm") as store:
        segment = add_utterance(store).segment
    assert run_in_process("forget", "--clip", segment, "--yes", "--data", path) == [{"erased": 1}]
    assert [entry.name for entry in tmp_path.iterdir()] == ["homes"]
    assert find_study_directory(path) is None


def test_a_study_is_found_from_itself_and_from_its_homes(tmp_path, monkeypatch):
    with open_store(tmp_path / "box", home__id="elm") as store:
        add_utterance(store)
    (study := Study(tmp_path)).collect(tmp_path / "box")
    monkeypatch.chdir(study.path / "homes/elm")
    for path in (study.path, study.path / "homes/elm", study.path.relative_to(study.path)):
        assert find_study_directory(path) == study.path
