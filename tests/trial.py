"""A small study with its boxes, driven through the commands that its users run."""

import hashlib
import io
import json
import shutil
import zipfile

from click.testing import CliRunner
from msgspec.structs import replace

from samples import PROVENANCE, Study, add_utterance, create_resident, create_utterance, open_store, run_in_process
from sottovoce import clock
from sottovoce.cli import app
from sottovoce.records import StoredSpeakerModel
from sottovoce.storage import sealing
from sottovoce.storage.data_directory import DataDirectory, list_homes
from sottovoce.storage.timeline import CaptureInterval
from sottovoce.sync import parcel
from sottovoce.voiceprints import Consent

ANN, ANN_AGAIN, BOB = "r-0000aaaa", "r-0000cccc", "r-0000bbbb"
START = 1_796_126_400.0  # 2026-12-01 12:00 UTC


def list_segments(path):
    """Returns the segments in the results tables of a box, or of all of a study's homes."""
    return sorted(result.segment for home in list_homes(path) for result in home.read_results())


def list_clips(path):
    return sorted(int(clip.stem) for clip in path.rglob("*.flac"))


class Box:
    def __init__(self, path, home):
        self.path, self.home = path, home

    @property
    def data_directory(self):
        return DataDirectory(self.path)

    def open(self, **settings):
        return open_store(self.path, **{"home__id": self.home} | settings)

    def enrol(self, name, pseudonym, participant):
        with self.open() as store:
            resident = replace(create_resident(name, pseudonym), consents=[Consent(START, "clips")])
            store.enrol_resident(resident, StoredSpeakerModel("litert", b"weights", {}), participant=participant)

    def speak(self, speaker, time=None):
        """Returns the segment's number, or None if it was not stored. Without `time`, it is spoken now."""
        with self.open() as store:
            stored = add_utterance(store, time or clock.get_time(), speaker=speaker)
        return stored and stored.segment

    def speak_live(self, speaker):
        """Like `speak`, through the microphone."""
        with self.open() as store:
            capture = CaptureInterval(now := clock.get_time(), now + 2, clock.get_boot_id(), clock.get_uptime_s())
            stored = store.add_utterance(create_utterance(speaker=speaker), PROVENANCE, capture)
        return stored and stored.segment

    def run(self, *arguments):
        return run_in_process(*arguments, "--data", self.path)

    def clone(self, path, home=None):
        return Box(shutil.copytree(self.path, path), self.home if home is None else home)

    def restore(self, image):
        shutil.rmtree(self.path)
        shutil.copytree(image.path, self.path)


class Trial(Study):
    """Ann (P017) and Bob (P018) live in elm. Nothing has been synced."""

    def __init__(self, root):
        super().__init__(root)
        self.root, self.key_file = root, root / "study.key"
        self.key_file.write_text(str(self.key))
        self.elm = Box(root / "elm", "elm")
        self.elm.enrol("Ann", ANN, "P017")
        self.elm.enrol("Bob", BOB, "P018")
        self.ann_segments = [self.elm.speak(ANN, START + 60 * minute) for minute in range(2)]
        self.bob_segments = [self.elm.speak(BOB, START + 600)]

    def add_box(self, home, pseudonym, participant, directory=None):
        (box := Box(self.root / (directory or home), home)).enrol("Ann", pseudonym, participant)
        return box

    def send(self, box, destination=None, **settings):
        with box.open() as store:
            return self.sync(store, destination, **settings)

    def exchange(self, *boxes):
        """Syncs each box, or else elm, and then collects."""
        for box in boxes or [self.elm]:
            self.send(box)
        return self.collect()

    def run(self, *arguments):
        return run_in_process(*arguments, "--data", self.path)

    def run_collect(self, source=None):
        """Returns the result of `lab collect`, whether or not it fails."""
        arguments = "lab", "collect", source or self.inbox, "--key", self.key_file, "--data", self.path, "--json"
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    def admit_refused_device(self):
        """Follows the advice of a `lab collect` that refuses a box, and collects again."""
        result = self.run_collect()
        assert result.exit_code == 1
        self.run("lab", "devices", "admit", result.stderr.partition("devices admit ")[2][:16])
        self.collect()

    def get_person(self, participant="P017"):
        return next(line for line in self.run("participants") if line["participant"] == participant)

    def get_states(self, participant="P017"):
        return {box["home"]: box["state"] for box in self.get_person(participant)["boxes"]}

    def list_parcels(self):
        """Returns the parcels in the inbox, from the smallest to the largest."""
        return sorted(self.inbox.glob("*.age"), key=lambda path: path.stat().st_size)

    def list_parcel_files(self):
        """Returns the files inside all parcels of the inbox."""
        parcels = (parcel.unzip_parcel(path.read_bytes(), self.key) for path in self.list_parcels())
        return {name: data for files in parcels for name, data in files.items()}

    def write_unsigned_parcel(self, files, **fields):
        """Leaves a parcel for elm in the format of release 0.2.0, unless `fields` say otherwise."""
        checksums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        manifest = {
            "format": 1,
            "home": "elm",
            "time": START,
            "receipt": "secret",
            "health": {},
            "checksums": checksums,
        }
        self.write_parcel(self.inbox / "parcel-1.age", files | {"parcel.json": json.dumps(manifest | fields)})

    def write_parcel(self, path, files):
        """Anyone with the public key can do this."""
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        path.write_bytes(sealing.seal_bytes(buffer.getvalue(), self.public_key))

    def export_clips(self, *options):
        shutil.rmtree(output_directory := self.root / "export", ignore_errors=True)
        self.run("export", output_directory, *options)
        return list_clips(output_directory)
