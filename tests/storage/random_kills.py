"""Kills a process that does every kind of write at random moments, and checks that nothing it reported is lost.

The test suite runs a few kills. For a thousand: PYTHONPATH=tests python tests/storage/random_kills.py 1000
"""

import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from samples import NOON, Study, add_totals, add_utterance, enrol_resident, open_store
from sottovoce import clock
from sottovoce.records import ConversationTotals
from sottovoce.storage import company_table, damage, erasure, integrity, requests, residents
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.storage.erasure import Selection
from sottovoce.storage.label_database import Answer, LabelStore
from sottovoce.storage.pause import FOREVER
from support import assert_consistent, assert_tables_open

SETTINGS = {"home__id": "elm", "storage__clip_minutes_per_day": 0.2, "storage__retention_days": 30}
KILLS_PER_DIRECTORY = 10


def run_jobs(root, study, pipe, rng):
    """Reports on `pipe` what it is about to do, and then what it has done."""
    start_time = time.time()
    clock.get_time, clock.is_synchronised = lambda: NOON + 9999 + time.time() - start_time, lambda: True

    def store_one(speaker="visitor", start=NOON):
        return add_utterance(store, start, width=300, speaker=speaker, voice={"pitch_st": 1.0}).segment

    def process():
        pipe.send(("stored", store_one()))
        add_totals(store, [ConversationTotals(0, turns=1)])
        pipe.send(("turn", None))
        store.add_listening_span(NOON, NOON + rng.uniform(1, 99), "listening")

    def erase():
        segment = store_one(start=(start := NOON + 7200 + 10 * rng.randrange(10**6)))
        store.erase(rng.choice([Selection(segments=frozenset([segment])), Selection(((start, start + 1),))]))
        pipe.send(("erased", segment))

    def enrol_and_erase():
        resident = enrol_resident(store, pseudonym := residents.generate_pseudonym(), pseudonym)
        segment = store_one(resident.pseudonym)
        store.erase(erasure.select_resident(pseudonym))
        pipe.send(("erased", segment))

    def pause():
        pipe.send(("pause", None))
        store.set_pause(end_time := rng.choice([0, FOREVER]))
        pipe.send(("pause", end_time))

    def sync():
        study.sync(store, sync__free_clips=True)

    def expire():
        store_one(start=NOON - 99 * 86400)
        store.delete_expired()

    def label():
        with LabelStore(store.data_directory.path) as labels:
            labels.record_answers([Answer(clip := rng.getrandbits(40), "ann", "fear", None, None, NOON)])
        pipe.send(("label", clip))

    def repair():
        requests.RepairStore().apply(store)

    pipe.send(("job", "start"))
    with open_store(root / "box", **SETTINGS) as store:
        store.run_startup_maintenance()
        jobs = [process, process, process, erase, enrol_and_erase, pause, sync, expire, label, repair, study.collect]
        while job := rng.choice(jobs):
            pipe.send(("job", job.__name__))
            job()


def verify_reports(root, study, reports, *, includes_study):
    def list_reported(kind):
        return [value for reported_kind, value in reports if reported_kind == kind]

    with open_store(root / "box", **SETTINGS) as store:
        homes = [store.data_directory]
        assert list_reported("pause")[-1:] in ([], [None], [store.get_pause_end()])
        expired = [result.segment for result in store.data_directory.read_results() if result.time < NOON]
        store.erase(Selection(segments=frozenset(expired)))  # this clock would not complete an interrupted expiry
        if includes_study:
            study.deliver(store)
            homes.append(DataDirectory(study.path / "homes/elm"))
    for home in homes:
        assert_consistent(home.path)
        assert integrity.find_damage(home) + damage.read_reports(home) == []
        held = [result.segment for result in home.read_results()]
        assert len(held) == len(set(held))
        assert set(list_reported("stored")) <= set(held)
        assert not set(list_reported("erased")) & set(held)
        assert sum(hour.turns for hour in company_table.read_hourly_totals(home)) >= len(list_reported("turn"))
    with LabelStore(root / "box") as labels:
        assert set(list_reported("label")) <= {answer.clip for answer in labels.list_answers()}


def kill_repeatedly(scratch_directory, kill_count, seed=0):
    """Returns how often each job was the one that was killed."""
    rng, killed_jobs = random.Random(seed), Counter()
    for index in range(kill_count):
        if index % KILLS_PER_DIRECTORY == 0:
            (root := scratch_directory / str(index)).mkdir()
            study, reports = Study(root), []
        receiver, sender = multiprocessing.Pipe(duplex=False)
        arguments = root, study, sender, random.Random(rng.random())
        (worker := multiprocessing.get_context("fork").Process(target=run_jobs, args=arguments)).start()
        sender.close()
        reports += [receiver.recv() for _ in range(1 + index % 7)]
        time.sleep(rng.uniform(0, 0.05))
        worker.kill()
        worker.join()
        assert worker.exitcode == -9
        with suppress(EOFError):
            while True:
                reports.append(receiver.recv())
        killed_jobs[[job for kind, job in reports if kind == "job"][-1]] += 1
        assert_tables_open(root)
        is_last = index % KILLS_PER_DIRECTORY == KILLS_PER_DIRECTORY - 1
        if index % 3 or is_last:  # otherwise the next worker recovers, and may be killed while it does
            verify_reports(root, study, reports, includes_study=is_last)
    return killed_jobs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(kill_repeatedly(Path(scratch), int(sys.argv[1])))
