"""A collection or a sync is cut off at each of its writes in turn. Running it again gives the same result."""

import shutil

import pytest

import fault_injection
from sottovoce.storage.data_directory import list_homes
from sottovoce.sync import identity, keys
from sottovoce_study.fleet import devices
from sottovoce_study.fleet.device_status import load_contact
from trial import ANN, ANN_AGAIN, START, Box, list_clips, list_segments

STRIDES = pytest.mark.parametrize("stride", [9, pytest.param(1, marks=pytest.mark.slow)])


def iter_interruptions(trial, directories, operation, stride):
    """Runs `operation`, and yields. Then yields with `directories` as they were before every `stride`th write."""
    images, write_count = [], 0

    def take_image():
        nonlocal write_count
        if (write_count := write_count + 1) % stride == 0:
            images.append(image := trial.root / f"images/{write_count}")
            for directory in directories:
                shutil.copytree(directory, image / directory.name)

    with fault_injection.before_each_write(take_image):
        operation()
    assert len(images) > 2
    yield "none"
    for image in images:
        for directory in directories:
            shutil.rmtree(directory)
            (image / directory.name).rename(directory)
        yield f"before write {image.name}"


def describe_study(trial):
    homes = list_homes(trial.path)
    return {
        "segments": {home.path.name: list_segments(home.path) for home in homes},
        "contacts": list(map(load_contact, homes)),
        "clips": (list_clips(trial.path), sorted(name for name in trial.list_parcel_files() if ".flac" in name)),
        "people": trial.run("participants"),
        "requests": trial.run("participants", "requests"),
    }


@STRIDES
def test_an_interrupted_collection_is_completed_by_the_next(trial, monkeypatch, stride):
    """It has a renamed box, a second box in a home, an erasure of a clip, and one of a resident that must wait."""
    fault_injection.install(monkeypatch)
    (renamed := Box(trial.root / "renamed", "")).speak(None, START)
    trial.exchange(trial.elm, renamed)
    renamed.home = "oak"
    (second := trial.add_box("elm", ANN_AGAIN, "P017", "second")).speak(ANN_AGAIN, START + 9)
    trial.send(second)
    devices.admit_device(
        trial.path, keys.compute_key_id(identity.list_identities(second.data_directory)[-1].public_key)
    )
    second.run("forget", "--resident", "Ann", "--yes")
    trial.elm.run("forget", "--clip", trial.ann_segments[0], "--yes")
    trial.elm.speak(ANN)
    for box in (renamed, second, trial.elm):
        trial.send(box)
    expected = None
    for interruption in iter_interruptions(trial, [trial.path, trial.inbox], trial.collect, stride):
        trial.collect()
        actual = describe_study(trial)
        assert actual == (expected := expected or actual), interruption
    assert expected["segments"] == {"elm": list_segments(trial.elm.path), "oak": list_segments(renamed.path)}
    assert len(expected["requests"]) == 1


@STRIDES
def test_an_interrupted_sync_loses_nothing_and_frees_no_clip_too_early(trial, monkeypatch, stride):
    def send():
        trial.send(trial.elm, sync__free_clips=True)

    fault_injection.install(monkeypatch)
    trial.exchange()
    trial.run("forget", "--participant", "P018", "--yes")
    expected = sorted([*trial.ann_segments, trial.elm.speak(ANN)])
    for interruption in iter_interruptions(trial, [trial.elm.path, trial.inbox, trial.path], send, stride):
        send()
        trial.collect()
        assert list_clips(trial.path) == list_segments(trial.elm.path) == expected, interruption
        assert trial.get_states("P018") == {"elm": "erased"}, interruption
