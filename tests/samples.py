"""Sample analysis records, and an in-process study that ingests a device's parcels."""

import hashlib
import io
import json
from contextlib import closing

import numpy as np
import pyrage
import soundfile
from click.testing import CliRunner

from sottovoce import config
from sottovoce.cli import app
from sottovoce.records import Clip, Emotion, Functionals, Outcome, StoredSpeakerModel, Utterance
from sottovoce.storage import requests, residents
from sottovoce.storage.client import connect_store
from sottovoce.storage.data_directory import SYNC_DIRECTORY, DataDirectory
from sottovoce.storage.sealing import StudyKey
from sottovoce.storage.store import Store
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.sync.exchange import exchange_with_study
from sottovoce.system.files import lock_directory
from sottovoce.voiceprints import Consent, Resident
from sottovoce_study.ingest.collect import Collector
from sottovoce_study.ingest.sources import find_sources
from support import create_settings

NOON = 1_804_075_200.0  # 2027-03-03 12:00 UTC
MODEL = hashlib.sha256(b"weights").hexdigest()[:12]
PROVENANCE = Outcome(labels=["anger", "neutral"], versions={"disguise": "revoice-abc", "emotion_model": "123e45"})


def _encode_noise():
    soundfile.write(flac := io.BytesIO(), np.random.default_rng(0).uniform(-1, 1, 950), 16000, format="FLAC")
    return flac.getvalue()


CLIP = Clip(_encode_noise())  # about 2,000 bytes


def create_utterance(seconds=2.0, width=3, values=None, **fields):
    names = ",".join(f"mfcc_sma[{number}]_quartile1.0" for number in range(width))
    features = [Functionals("ComParE_2016", "disguised", names, values or [0.123456789] * width)]
    emotion = Emotion("neutral", {"anger": 0.25, "neutral": 0.75})
    return Utterance(0, seconds, CLIP, features, emotion, **fields)


def add_utterance(store, time=NOON, provenance=PROVENANCE, **fields):
    utterance = create_utterance(**fields)
    return store.add_utterance(utterance, provenance, CaptureInterval(time, time + utterance.end_s))


def add_totals(store, totals, time=NOON):
    """`totals` is a list of ConversationTotals, whose times count from `time`."""
    store.add_conversation_totals(totals, CaptureInterval(time, time))


def create_resident(name="Ann", pseudonym="r-0000aaaa"):
    return Resident(1, name, pseudonym, [Consent(NOON, "clips")], MODEL, [[0.6, 0.8]], 20, "def456", [0.5])


def enrol_resident(store, *names, **options):
    store.enrol_resident(resident := create_resident(*names), StoredSpeakerModel("litert", b"weights", {}), **options)
    return resident


def copy_enrolments(source_path, target_path):
    """Enrols the residents of one data directory in another, also while a daemon holds that."""
    voiceprints = residents.load_voiceprint_set(DataDirectory(source_path))
    with connect_store(create_settings(target_path)) as send_request:
        for resident in voiceprints.residents:
            send_request(requests.EnrolResident(resident, voiceprints.models[resident.model]))


def open_store(data, **changes):
    return closing(Store(create_settings(data, **changes)))


def run_in_process(*arguments):
    """Runs a command without a subprocess. Returns its JSON lines, or raises its error."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


class Study:
    def __init__(self, root):
        self.path, self.inbox = root / "study", root / "inbox"
        self.key = StudyKey(str(pyrage.x25519.Identity.generate()))
        self.inbox.mkdir(exist_ok=True)

    @property
    def public_key(self):
        return str(self.key.identities[0].to_public())

    def sync(self, store, destination=None, resend=False, **changes):
        """Syncs the device whose open store is `store`. `changes` are settings, as for `open_store`."""
        values = {"sync__destination": str(destination or self.inbox), "sync__public_key": self.public_key} | changes
        with lock_directory(store.data_directory.path / SYNC_DIRECTORY):
            settings = config.override_config(store.config, **values)
            return exchange_with_study(
                settings, lambda request: request.apply(store), lambda _: None, dict, resend=resend
            )

    def collect(self, source=None, retention_days=0, allow_failures=False):
        (collector := Collector(self.path, self.key)).run(find_sources([source or self.inbox]), retention_days)
        assert allow_failures or not collector.failures
        return collector

    def deliver(self, store):
        self.sync(store)
        self.collect()


def find_directories_naming(root, segment):
    """Returns the top-level directories under `root` in which a file's name or content holds `segment`."""
    paths = (path for path in root.rglob("*") if path.is_file())
    matches = (path for path in paths if b"%d" % segment in path.name.encode() + path.read_bytes())
    return {path.relative_to(root).parts[0].removesuffix("-journal") for path in matches}
