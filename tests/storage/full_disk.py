"""Scenarios on a file system that they fill. Usage, from tests/: python -m storage.full_disk SCENARIO MOUNT_POINT"""

import os
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

from samples import NOON, add_utterance, enrol_resident, open_store, run_in_process
from sottovoce.storage import disk_space, integrity, pause, residents
from sottovoce.storage.data_directory import DataDirectory
from support import assert_consistent, read_results


def fill_disk(root, free_bytes=0):
    with (root / "filler").open("ab", buffering=0) as file:
        with suppress(OSError):
            while True:
                file.write(bytes(4096))
        file.truncate(os.fstat(file.fileno()).st_size - free_bytes)


def erase_on_a_full_disk(root):
    data = root / "data"
    with open_store(data) as store:
        resident = enrol_resident(store)
        erased = add_utterance(store, width=6000, values=[0.987654] * 6000, speaker="visitor").segment
        for index in range(1, 21):  # a table that is larger than the reserve, so that it cannot be copied
            add_utterance(store, NOON + 10 * index, width=6000, speaker=resident.pseudonym if index % 2 else "visitor")
    for arguments, row_count in (
        (["pause"], 21),
        (["forget", "--clip", erased, "--yes"], 20),
        (["residents", "consent", "Ann", "none"], 20),
        (["forget", "--resident", "Ann", "--yes"], 10),
    ):
        fill_disk(root)
        assert disk_space.get_free_bytes(root) == 0
        run_in_process(*arguments, "--data", data)
        assert len(read_results(data)) == row_count
        assert_consistent(data)
    assert pause.read_pause(DataDirectory(data)).end == pause.FOREVER
    assert not [path for path in data.rglob("*") if path.is_file() and b".987654" in path.read_bytes()]
    assert not residents.load_residents(DataDirectory(data))
    (root / "filler").unlink()
    with open_store(data) as store:
        assert not integrity.find_damage(store.data_directory)
    assert (data / disk_space.RESERVE_FILE).exists()
    assert b"%  " not in b"".join(path.read_bytes() for path in data.rglob("*.arff"))


def migrate_on_a_nearly_full_disk(root):
    """A migration that runs out of space changes nothing that matters, and completes once there is a little more."""
    with tarfile.open(Path(__file__).parents[1] / "releases/0.3.0.tar.xz") as archive:
        archive.extractall(root, filter="tar")
    data_directory = DataDirectory(root / "plain")
    expected = read_results(data_directory.path), residents.load_residents(data_directory)
    for free_bytes in range(0, 400_000, 16_384):
        fill_disk(root, free_bytes)
        with suppress(OSError), open_store(data_directory.path) as store:
            if not store.index_next_day():
                break
        assert (read_results(data_directory.path), residents.load_residents(data_directory)) == expected
    else:
        raise AssertionError("400 kB were not enough")
    assert free_bytes
    assert (read_results(data_directory.path), residents.load_residents(data_directory)) == expected
    assert_consistent(data_directory.path)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
