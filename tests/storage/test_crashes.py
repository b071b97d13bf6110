"""Crashes and failures within a single write, which test_fault_injection.py cannot reach."""

import resource
import shutil
import signal

import pytest
import random_kills

from samples import NOON, add_utterance, open_store
from sottovoce import clock
from sottovoce.storage import damage
from support import assert_consistent, assert_tables_open, read_results


def read_segments(data):
    return {int(row["segment"]) for row in read_results(data)}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kill_9_at_random_moments(tmp_path):
    assert len(random_kills.kill_repeatedly(tmp_path, 20)) > 2


def test_the_power_fails_while_rows_are_appended(tmp_path):
    with open_store(tmp_path / "live") as store:
        committed = {add_utterance(store).segment}
        card = shutil.copytree(tmp_path / "live", tmp_path / "card")
        add_utterance(store)
    for path in card.rglob("*.arff"):
        path.write_bytes((tmp_path / "live" / path.relative_to(card)).read_bytes()[:-9] + bytes(9))
    with open_store(card) as store:
        committed.add(add_utterance(store).segment)
    assert (read_segments(card), damage.read_reports(store.data_directory)) == (committed, [])
    assert_consistent(card)


@pytest.mark.parametrize("limiting_file", ["store.sqlite-journal", "features/ComParE_2016/2027-03-03.arff"])
def test_a_write_is_cut_short(tmp_path, limiting_file):
    """A limit on the size of files makes the kernel cut a write short, as a full disk does."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    with open_store(tmp_path) as store:
        committed = {add_utterance(store, width=2000).segment}
        resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / limiting_file).stat().st_size + 1000, limits[1]))
        try:
            with pytest.raises(OSError, match=r"too large|Input/output"):
                add_utterance(store, width=2000)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        assert_tables_open(tmp_path)
        committed.add(add_utterance(store, width=2000).segment)
        assert store.data_directory.read_daily_counts(clock.to_local_datetime(NOON).date()).stored == 2
    assert read_segments(tmp_path) == committed
    assert_consistent(tmp_path)
