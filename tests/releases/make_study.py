"""Writes study-0.3.0.tar.xz: a study, its inbox and its boxes, as release 0.3.0 stores them.

Run it with that release's interpreter: CHECKOUT/.venv/bin/python make_study.py CHECKOUT
It uses the release's own test samples in place of analysed speech, so that the archive needs no model weights.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

ARCHIVE = Path(__file__).resolve().with_name("study-0.3.0.tar.xz")
ANN, BOB, CAT = "r-0000aaaa", "r-0000bbbb", "r-0000cccc"
START = 1_796_126_400.0  # 2026-12-01 12:00 UTC


def write_study():
    from sottovoce.store.residents import Consent, Resident

    from samples import MODEL, add, opened, run
    from sottovoce.records import Company, KeptModel, ListeningState

    def enrol(store, name, pseudonym, participant):
        resident = Resident(1, name, pseudonym, [Consent(START, "clips")], MODEL, [[0.6, 0.8]], 20, "def456", [0.5])
        store.enrol(resident, KeptModel("litert", b"weights", {}), participant=participant)

    def sync(*boxes):
        for box in boxes:
            run("sync", "inbox", "--data", box, "--config", "box.toml")

    public_key = run("lab", "key", "study.key")[0]["public_key"]
    Path("box.toml").write_text(f'storage.reserve_mb = 0\nsync.public_key = "{public_key}"\n')
    Path("inbox").mkdir()
    segments = {}
    with opened("elm", home__id="elm", storage__reserve_mb=0) as store:
        enrol(store, "Ann", ANN, "P017")
        enrol(store, "Bob", BOB, "P018")
        segments["ann"] = [add(store, START + 60 * minute, speaker=ANN).segment for minute in range(3)]
        segments["bob"] = [add(store, START + 600, speaker=BOB).segment]
        store.span(START, START + 3600, ListeningState.LISTENING, running=False)
        store.add_company([Company(time_s=5, other_speech_s=7)], START)
    with opened("oak", home__id="oak", storage__reserve_mb=0) as store:
        enrol(store, "Cat", CAT, "P019")
        segments["cat"] = [add(store, START + 60, speaker=CAT).segment]
    sync("elm", "oak")
    run("lab", "collect", "inbox", "--key", "study.key", "--data", "study")
    sync("elm")
    run("forget", "--participant", "P018", "--yes", "--data", "study")  # elm has not fetched this order

    # These wait in the inbox: a new segment of each box, and the erasure of Ann's first.
    with opened("oak", storage__reserve_mb=0) as store:
        segments["cat"].append(add(store, START + 86400, speaker=CAT).segment)
    sync("oak")
    with opened("elm", storage__reserve_mb=0) as store:
        segments["ann"].append(add(store, START + 86400, speaker=ANN).segment)
    run("forget", "--clip", segments["ann"][0], "--yes", "--data", "elm", "--config", "box.toml")
    Path("stick").mkdir()
    run("sync", "stick", "--data", "elm", "--config", "box.toml")
    with opened("elm", storage__reserve_mb=0) as store:  # not sent yet
        segments["ann"].append(add(store, START + 2 * 86400, speaker=ANN).segment)
    Path("segments.json").write_text(json.dumps(segments))


def remove_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    sys.path.insert(0, str(Path(sys.argv[1], "tests").resolve()))
    with tempfile.TemporaryDirectory() as directory, tarfile.open(ARCHIVE, "w:xz") as archive:
        os.chdir(directory)
        write_study()
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=remove_owner)
