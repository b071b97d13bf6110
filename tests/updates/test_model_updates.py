import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
import time
from contextlib import closing

import numpy as np
import pytest

from servers import StaticHttpServer, create_constant_bundle, publish_bundle
from sottovoce import DEMO, clock, config
from sottovoce.analysis.disguise.vocoder import BAND_HZ
from sottovoce.audio.samples import to_decibels
from sottovoce.audio.spectrum import compute_mel_power, get_mel_edges_hz
from sottovoce.capture import sources
from sottovoce.capture.segmenter import Segmenter
from sottovoce.errors import SottovoceError
from sottovoce.health.status import build_status
from sottovoce.inference.bundle import Bundle
from sottovoce.inference.network import Encoder, pool_statistics
from sottovoce.storage import disk_space, installed_models
from sottovoce.updates import bundle_check, model_update
from sottovoce.worker.supervisor import Worker
from sottovoce_lab.export import bundles, tflite_builder
from support import (
    COMMAND,
    MAN,
    RATE,
    WOMAN,
    create_settings,
    get_demo_slots,
    parse_json_lines,
    run_sottovoce,
    wait_until,
)


@pytest.fixture(scope="session")
def _updated_study(tmp_path_factory):
    study = tmp_path_factory.mktemp("study")
    publish_bundle(study, create_constant_bundle(study / "bundle", "calm"))
    shutil.copy(study / "repository/root.json", study)
    model_update.update_models(
        create_settings(study / "data", updates__root=str(study / "root.json")), str(study / "repository")
    )
    return study


class UpdateFixture:
    """A box that runs release 1, and the repository that it came from."""

    def __init__(self, directory):
        self.directory, self.repository, self.server = (
            directory,
            directory / "repository",
            StaticHttpServer(directory / "repository"),
        )
        self.config = create_settings(directory / "data", updates__root=str(directory / "root.json"), home__id="elm")
        self.first_release = self.get_status().release

    def get_status(self):
        return build_status(self.config, None)

    def publish(self, **options):
        return publish_bundle(
            self.directory,
            create_constant_bundle(self.directory / "bundle", "cheerful", options.pop("width", 1536)),
            **options,
        )

    def update(self, **changes):
        return model_update.update_models(config.override_config(self.config, **changes), self.server.url)

    def run_publish(self, *arguments):
        return parse_json_lines(
            run_sottovoce(
                "lab", "publish", *arguments, "--repo", self.repository, "--keys", self.directory / "keys", "--json"
            )
        )[0]

    def predict_label(self):
        with closing(Worker(self.config)) as worker:
            return (
                worker.analyse(next(Segmenter(self.config.segments).split_blocks(sources.read_file(DEMO, "auto"))))
                .utterances[0]
                .emotion.label
            )

    def assert_update_fails(self, cause, **changes):
        with pytest.raises(SottovoceError, match=cause):
            self.update(**changes)
        status = self.get_status()
        assert status.release == self.first_release
        assert cause in status.update_problem
        assert status.update_problem in status.warnings
        assert installed_models.load_active_bundle(self.config).read_model("emotion")


@pytest.fixture
def study(tmp_path, _updated_study):
    study = UpdateFixture(shutil.copytree(_updated_study, tmp_path / "study", symlinks=True))
    with closing(study.server):
        yield study


def test_only_what_changed_is_fetched_and_a_rollback_holds(study):
    second_release = study.publish()
    assert (study.update(), study.predict_label()) == (second_release, "cheerful")
    assert len([path for path in study.server.requested_paths if path.endswith(".tflite")]) == 1
    assert (
        parse_json_lines(run_sottovoce("update", "--rollback", "--json", "--data", study.config.data))[0]["release"]
        == study.first_release
    )
    assert (study.update(), study.predict_label()) == (None, "calm")
    assert "rolled back: by hand" in study.get_status().update_problem


def test_pilots_pins_and_new_keys(study, monkeypatch):
    monkeypatch.setattr(bundle_check, "check_bundle", lambda *_: None)
    second_release = study.run_publish(
        create_constant_bundle(study.directory / "bundle", "cheerful"), "--pilot", "oak"
    )["pilots"]["oak"]
    assert study.update() is None
    study.run_publish(
        "--promote",
        "2",
        *(argument for role in ("root", "targets", "snapshot", "timestamp") for argument in ("--rotate", role)),
    )
    assert study.update() == second_release
    for key in study.directory.glob("keys/root-*"):
        key.unlink()  # kept offline
    study.run_publish("--pin", "elm=1")
    assert study.update() == study.first_release


def test_modified_model_is_rejected(study):
    study.publish()
    (model,) = study.repository.glob(f"targets/models/{Bundle(study.directory / 'bundle').models['emotion'].sha256}*")
    model.write_bytes(model.read_bytes()[:-1] + b"!")
    study.assert_update_fails("differs from what was signed")


def test_repository_that_was_not_uploaded_is_named_as_the_cause(study):
    shutil.rmtree(study.repository / "metadata")
    study.assert_update_fails("the repository is not at that address")


def test_wrong_key_is_rejected(study):
    shutil.rmtree(study.repository)
    study.publish(keys="others")
    publish_bundle(study.directory, keys="others")
    study.assert_update_fails("not signed by the study's keys")


def test_older_metadata_is_rejected(study):
    old_timestamp = (study.repository / "metadata/timestamp.json").read_bytes()
    publish_bundle(study.directory)
    study.update()
    (study.repository / "metadata/timestamp.json").write_bytes(old_timestamp)
    study.assert_update_fails("older than what this box has seen")


def test_expired_metadata_until_it_is_renewed(study):
    publish_bundle(study.directory, days=0)
    study.assert_update_fails("has expired")
    study.run_publish()
    study.update()
    assert study.get_status().update_problem is None


@pytest.mark.parametrize(("pause_s", "cause"), [(0, "longer than what was signed"), (0.2, "stalled"), (9, "stalled")])
def test_endless_or_stalled_download_is_aborted(study, pause_s, cause):
    def send_endless_response(handler):
        if handler.path.endswith(".tflite"):
            handler.send_response(200)
            handler.end_headers()
            for _ in range(2000):
                handler.wfile.write(b"x" if pause_s else bytes(65536))
                time.sleep(pause_s)

    study.publish()
    study.server.intercept_request = send_endless_response
    study.assert_update_fails(cause, updates__timeout_s=2)


def test_model_of_the_wrong_shape_is_rejected(study):
    study.publish(width=88)
    study.assert_update_fails("wrong shape")
    assert study.predict_label() == "calm"


def test_update_is_refused_on_a_full_disk(study, monkeypatch):
    study.publish()
    monkeypatch.setattr(disk_space, "get_free_bytes", lambda _: 5e6)
    study.assert_update_fails("too full")


def test_update_needs_a_root_of_trust_and_a_set_clock(study, monkeypatch):
    study.publish()
    study.assert_update_fails("no root of trust", updates__root="")
    monkeypatch.setattr(clock, "get_time", lambda: 100)
    study.assert_update_fails("waiting for the clock")
    assert study.server.requested_paths == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kill_9_at_each_step(study, monkeypatch):
    """Every rename is a step; the update is killed before the first, then before the second, and so on."""
    second_release, rename = study.publish(), os.replace
    monkeypatch.setattr(bundle_check, "check_bundle", lambda *_: None)

    def update_until_killed(step):
        steps = itertools.count(1)
        os.replace = lambda *names: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == step else rename(*names)
        model_update.update_models(study.config, str(study.repository))

    for step in itertools.count(1):
        (process := multiprocessing.get_context("fork").Process(target=update_until_killed, args=(step,))).start()
        process.join()
        assert all(map(installed_models.load_active_bundle(study.config).read_model, Bundle().models))
        if process.exitcode != -signal.SIGKILL:
            break
        assert study.get_status().release == study.first_release
    assert (step > 10, study.get_status().release) == (True, second_release)


@pytest.mark.parametrize("failure", ["damaged on the card", "fails on speech"])
def test_model_that_fails_later_is_rolled_back_without_losing_the_segment(study, monkeypatch, failure):
    monkeypatch.setattr(bundle_check, "check_bundle", lambda *_: None)
    study.publish(width=88 if failure == "fails on speech" else 1536)
    release = study.update()
    if failure == "damaged on the card":
        (installed_models.get_release_directory(study.config.data, release) / "emotion.tflite").write_bytes(b"rot")
    assert (study.predict_label(), study.get_status().release) == ("calm", study.first_release)
    assert f"release {release} was rolled back" in study.get_status().update_problem


def test_a_fault_that_the_older_models_share_rolls_nothing_back(study, monkeypatch):
    monkeypatch.setenv("SOTTOVOCE_PRAAT", shutil.which("false"))
    release = study.get_status().release
    segment = next(Segmenter(study.config.segments).split_blocks(sources.read_file(DEMO, "auto")))
    with closing(Worker(config.override_config(study.config, method="pitch"))) as worker:
        (drop,) = worker.analyse(segment).drops
    assert drop.cause.is_fault
    assert (study.get_status().release, study.get_status().update_problem) == (release, None)


@pytest.mark.slow
def test_leaky_disguise_is_rejected_and_a_valid_one_installed(study):
    """The leaky models are fitted to give back the demo voices' own spectrum and pitch."""
    bundle, encoder = (
        create_constant_bundle(study.directory / "bundle", "calm"),
        Encoder(Bundle().read_model("encoder")),
    )
    voices = [get_demo_slots(slot)[RATE : 6 * RATE] for slot in MAN + WOMAN]
    frames = [encoder(voice) for voice in voices]

    def fit_linear_model(rows, targets):
        rows = np.column_stack([rows, np.ones(len(rows))])
        weights = np.linalg.solve(rows.T @ rows + np.eye(rows.shape[1]), rows.T @ targets)
        return tflite_builder.build_linear_model(
            np.zeros(len(weights) - 1), np.ones(len(weights) - 1), weights[:-1].T, weights[-1]
        )

    bands = np.concatenate([to_decibels(compute_mel_power(voice)) for voice in voices])
    own_spectra = np.array(
        [np.interp(BAND_HZ, get_mel_edges_hz()[1:-1], frame) for frame in bands - np.percentile(bands, 97)]
    )
    leaky_model = fit_linear_model(
        np.concatenate(frames)[:, 768:], np.column_stack([own_spectra, np.full(len(own_spectra), 3)]).reshape(-1, 130)
    )
    bundles.write_model(bundle, "revoice", leaky_model, Bundle().get_settings("revoice"))
    bundles.write_model(
        bundle,
        "expression",
        fit_linear_model(np.array(list(map(pool_statistics, frames))), np.outer([-4] * 3 + [4] * 3, np.eye(7)[0])),
    )
    bundles.write_model(
        bundle,
        "speaker",
        tflite_builder.build_linear_model(np.zeros(320), np.ones(320), np.zeros((128, 320)), np.ones(128)),
        uses_encoder=False,
    )
    publish_bundle(study.directory, bundle)
    study.assert_update_fails("passes the voice through")

    spreads = {"spreads_db": [spread * 1.01 for spread in Bundle().get_settings("revoice")["spreads_db"]]}
    bundles.write_model(create_constant_bundle(bundle, "calm"), "revoice", Bundle().read_model("revoice"), spreads)
    assert publish_bundle(study.directory, bundle) == study.update()


def test_a_repository_in_the_drop_folder_is_found(study, tmp_path):
    second_release = study.publish()
    (drop_directory := tmp_path / "drop").mkdir()
    (tmp_path / "c.toml").write_text(
        f"[updates]\nroot = '{study.directory}/root.json'\ndrop_folder = '{drop_directory}'\n[storage]\nreserve_mb = 1"
    )
    with subprocess.Popen(
        [*COMMAND, "update", "--watch", "--config", tmp_path / "c.toml", "--data", study.config.data],
        stderr=subprocess.PIPE,
    ) as watcher:
        try:
            watcher.stderr.readline()
            shutil.copytree(study.repository, drop_directory / "STICK/models")
            wait_until(lambda: study.get_status().release == second_release, 90)
        finally:
            watcher.terminate()
