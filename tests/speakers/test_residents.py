import io
import json
import os
import shutil
import stat
import subprocess
import zipfile
from datetime import timedelta

import msgspec
import numpy as np
import pytest

from samples import copy_enrolments
from sottovoce import clock
from sottovoce.analysis.speech.spatial_signature import compute_spatial_covariance, compute_spatial_signature
from sottovoce.audio.spectrum import compute_log_mel
from sottovoce.capture.presets import PRESETS
from sottovoce.health.status import build_status
from sottovoce.inference.bundle import BUILT_IN_DIRECTORY, Bundle
from sottovoce.inference.network import SpeakerFrameEncoder
from sottovoce.speakers.models import SpeakerModel, subtract_speech_mean
from sottovoce.speakers.scoring import normalise_l2
from sottovoce.storage import residents
from sottovoce.storage.data_directory import DailyCounts, DataDirectory
from sottovoce_lab.export import bundles, tflite_builder
from support import (
    COMMAND,
    MAN,
    RATE,
    WOMAN,
    assert_consistent,
    create_noise,
    create_settings,
    find_child_pids,
    get_demo_slots,
    parse_json_lines,
    read_results,
    run_sottovoce,
    simulate_array,
    simulate_direction,
    wait_until,
    write_audio,
)


@pytest.fixture
def visit_path(tmp_path, create_options, enrolled_directory):
    """Alf is enrolled; the woman's voice is a visitor's."""
    shutil.copytree(enrolled_directory, tmp_path / "data")
    return write_audio(tmp_path / "talk.wav", get_demo_slots(0, 1))


def test_resident_is_stored_under_a_pseudonym_and_a_visitor_is_only_counted(tmp_path, create_options, visit_path):
    (line,) = parse_json_lines(run_sottovoce("process", visit_path, "--json", *create_options()))
    (row,) = read_results(data := tmp_path / "data")
    assert (line["speaker"], row["speaker"], line["start"] < 6) == ("Alf Ó", line["pseudonym"], True)
    assert 0.9 < float(row["speaker_score"]) <= 1
    assert build_status(create_settings(data), None).share_dropped == 0.5
    paths_with_name = [path for path in data.rglob("*") if path.is_file() and "Alf Ó".encode() in path.read_bytes()]
    assert {(path.name.removesuffix("-journal"), stat.S_IMODE(path.stat().st_mode)) for path in paths_with_name} == {
        ("store.sqlite", 0o600),
        ("backup.sqlite", 0o600),
    }
    files = (
        write_audio(tmp_path / "him.wav", simulate_array(get_demo_slots(3))),
        write_audio(tmp_path / "her.wav", get_demo_slots(4)),
    )
    assert [
        line["speaker"] for line in parse_json_lines(run_sottovoce("verify", *files, "--json", *create_options()))
    ] == ["Alf Ó", None]


@pytest.mark.parametrize(
    ("scope", "visitors", "clips"), [("clips", "features", [True, False]), ("features", "keep", [False, False])]
)
def test_consent_and_the_visitors_setting_decide_what_is_stored(
    tmp_path, create_options, visit_path, scope, visitors, clips
):
    options = create_options(f'visitors = "{visitors}"\n[features]\nsource = "original"')
    run_sottovoce("residents", "consent", "alf ó", scope, *options)
    assert [
        bool(line["clip"]) for line in parse_json_lines(run_sottovoce("process", visit_path, "--json", *options))
    ] == clips
    assert read_results(tmp_path / "data")[1]["speaker"] == "visitor"
    relations = [path.read_text().splitlines()[1] for path in tmp_path.glob("data/features/eGeMAPSv02/*")]
    assert sorted(line.split("-")[2] for line in relations) == ["disguised", "original"]


def test_borderline_row_has_only_times_score_and_candidate(tmp_path, create_options, visit_path, monkeypatch):
    from sottovoce.capture import sources
    from sottovoce.capture.segmenter import Segmenter
    from sottovoce.speakers import gate
    from sottovoce.worker.session import AnalysisSession

    monkeypatch.setattr(gate, "ACCEPT_PROBABILITY", 1)
    monkeypatch.setattr(gate, "EARLY_ACCEPT_PROBABILITY", 1)
    config = create_settings(tmp_path / "data")
    (pipeline := AnalysisSession(config)).process_segment(
        next(Segmenter(config.segments).split_blocks(sources.read_file(visit_path, "auto")))
    )
    outcome = pipeline.flush_pending_turns()
    set_fields = {name for row in outcome.utterances for name, value in msgspec.structs.asdict(row).items() if value}
    assert set_fields == {"start_s", "end_s", "speaker_score", "candidate"}
    assert [drop.cause for drop in outcome.drops] == ["borderline"] * len(outcome.utterances)


def test_personal_data_is_exported_and_the_gate_stays_active_after_the_last_erasure(
    tmp_path, create_options, visit_path
):
    (line, _) = parse_json_lines(run_sottovoce("process", visit_path, "--json", *create_options('visitors = "keep"')))
    run_sottovoce("residents", "copy", "Alf Ó", tmp_path / "copy.zip", *create_options())
    with zipfile.ZipFile(tmp_path / "copy.zip") as copy:
        assert [name[-20:] for name in copy.namelist() if name.endswith(".flac")] == [line["clip"][-20:]]
        assert json.loads(copy.read("resident.json"))["consents"][0]["scope"] == "clips"
        (table,) = [copy.read(name) for name in copy.namelist() if name.startswith("results")]
        assert table.split(b"@data\n")[1].count(b"\n") == 1
    run_sottovoce("forget", "--resident", "Alf Ó", "--yes", *create_options())
    assert [row["speaker"] for row in read_results(tmp_path / "data")] == ["visitor"]
    assert not list(tmp_path.glob("data/voiceprints/*"))
    assert (
        run_sottovoce("process", write_audio(tmp_path / "later.wav", get_demo_slots(3, 4)), *create_options()).stdout
        == ""
    )
    assert_consistent(tmp_path / "data")


@pytest.mark.parametrize(
    ("create_signals", "cause"),
    [
        (lambda: [get_demo_slots(*MAN, *WOMAN)], "two voices"),
        (lambda: [np.concatenate([get_demo_slots(0), create_noise(20)])], "enrolment needs 10 s"),
        (lambda: 3 * [get_demo_slots(1)], "enrolment needs 10 s"),
        (lambda: [get_demo_slots(*WOMAN)], "another voice than Alf Ó's"),
    ],
)
def test_invalid_enrolment_is_rejected(tmp_path, create_options, visit_path, create_signals, cause):
    before = parse_json_lines(run_sottovoce("residents", "--json", *create_options()))
    files = [write_audio(tmp_path / f"{index}.wav", samples) for index, samples in enumerate(create_signals())]
    assert cause in run_sottovoce("enrol", "Alf Ó", *files, *create_options(), check=False).stderr
    assert parse_json_lines(run_sottovoce("residents", "--json", *create_options())) == before


def test_duplicate_or_misattributed_enrolment_needs_the_sure_option(tmp_path, create_options, visit_path):
    man_path, woman_path = (
        write_audio(tmp_path / "his.wav", get_demo_slots(*MAN)),
        write_audio(tmp_path / "hers.wav", get_demo_slots(*WOMAN)),
    )
    assert (
        "enrolled already, as Alf Ó" in run_sottovoce("enrol", "Alff", man_path, *create_options(), check=False).stderr
    )
    assert "name comes first" in run_sottovoce("enrol", woman_path, woman_path, *create_options(), check=False).stderr
    run_sottovoce("enrol", "Bea", woman_path, *create_options())
    assert "more like Alf Ó's" in run_sottovoce("enrol", "Bea", man_path, *create_options(), check=False).stderr
    run_sottovoce("enrol", "Bea", man_path, "--sure", *create_options())
    copy = subprocess.check_output([*COMMAND, "residents", *create_options(), "copy", "Bea", "-"])
    assert len(json.loads(zipfile.ZipFile(io.BytesIO(copy)).read("resident.json"))["consents"]) == 1


def test_doctor_passes_a_service_before_and_after_someone_enrols(box, soundcard, enrolled_directory):
    def get_verdicts():
        records = parse_json_lines(
            box.run_command("doctor", "--json", env=os.environ | {"HOME": str(box.home)}, check=False)
        )
        return [line["verdict"] for line in records if line["check"] in ("pipeline", "microphones")]

    box.start("", "--service").wait_for_state("no_resident")
    before = get_verdicts()
    copy_enrolments(enrolled_directory, box.data)
    wait_until(lambda: box.get_status().microphones)
    assert before == get_verdicts() == ["ok", "ok"]


def test_a_new_speaker_model_does_not_turn_residents_into_visitors(tmp_path, create_options, visit_path):
    bundle = shutil.copytree(BUILT_IN_DIRECTORY, tmp_path / "bundle")
    constant_model = tflite_builder.build_linear_model(np.zeros(160), np.ones(160), np.zeros((8, 160)), np.ones(8))
    bundles.write_model(bundle, "speaker", constant_model, uses_encoder=False)
    outputs = parse_json_lines(
        run_sottovoce("process", visit_path, "--json", *create_options(f"[analysis]\nmodels = '{bundle}'"))
    )
    assert [line["speaker"] for line in outputs] == ["Alf Ó"]


def test_onnx_model_is_stored_with_its_voiceprint(tmp_path, create_options, onnx_verifier):
    voice = write_audio(tmp_path / "her.wav", get_demo_slots(*WOMAN))
    run_sottovoce("enrol", "Bea", voice, *create_options(f"[speaker]\nmodel = '{onnx_verifier}'"))
    onnx_verifier.unlink()
    (line,) = parse_json_lines(run_sottovoce("verify", voice, "--json", *create_options()))
    assert line["speaker"] == "Bea"


def test_onnx_window_type_is_detected_and_defaults_to_povey(onnx_verifier):
    detected = SpeakerModel.load_configured(str(onnx_verifier), Bundle())
    povey = SpeakerModel.load_configured(str(onnx_verifier), Bundle(), window="povey")
    without_setting = SpeakerModel(msgspec.structs.replace(detected.serialised, settings={}))
    assert detected.serialised.settings["window"] == "hamming"
    assert np.array_equal(without_setting(get_demo_slots(0)), povey(get_demo_slots(0)))
    assert not np.allclose(detected(get_demo_slots(0)), povey(get_demo_slots(0)), atol=1e-4)


def test_speaker_network_is_invariant_to_the_channel_response():
    network, mels = SpeakerFrameEncoder(Bundle().read_model("speaker")), compute_log_mel(get_demo_slots(MAN[0]))
    response = 0.1 * np.cos(np.linspace(0, 9, mels.shape[1]), dtype="float32")  # 4 dB up and down
    original, filtered = (
        normalise_l2(network.encode_mels(subtract_speech_mean(inputs)).sum(axis=0))
        for inputs in (mels, mels + response)
    )
    assert original @ filtered > 0.99


def test_enrolment_with_an_array_stores_the_spatial_signature(tmp_path, create_options):
    run_sottovoce(
        "enrol",
        "Alf",
        write_audio(tmp_path / "him.wav", simulate_direction(get_demo_slots(*MAN), 60)),
        *create_options(),
    )
    [alf] = residents.load_residents(DataDirectory(tmp_path / "data"))
    positions_mm, seat = PRESETS["matrix-creator"].positions_mm, np.array(alf.seat)
    outputs = (simulate_direction(get_demo_slots(WOMAN[0]), degrees).T.astype("float32") for degrees in (60, 200))
    same, other = (
        seat @ compute_spatial_signature(compute_spatial_covariance(channels, positions_mm)) for channels in outputs
    )
    assert other < 0.5 < 0.7 < same


def test_loudspeaker_is_validated_listed_and_removed(tmp_path, create_options):
    def run(*arguments, check=True):
        return run_sottovoce(*arguments, "--json", *create_options(), check=check)

    run("enrol", "Alf", write_audio(tmp_path / "him.wav", simulate_direction(get_demo_slots(*MAN), 60)))
    path = write_audio(tmp_path / "radio.wav", simulate_direction(get_demo_slots(*WOMAN), 60))
    assert "alf is a resident" in run("enrol", "alf", path, "--loudspeaker", check=False).stderr
    assert "where Alf enrolled" in run("enrol", "Radio", path, "--loudspeaker", check=False).stderr
    run("enrol", "Radio", path, "--loudspeaker", "--sure")
    assert "enrolled as a loudspeaker" in run("enrol", "radio", path, check=False).stderr
    assert [record["name"] for record in parse_json_lines(run("residents"))] == ["Alf"]
    assert [record["name"] for record in parse_json_lines(run("residents", "loudspeakers"))] == ["Radio"]
    assert parse_json_lines(run("residents", "loudspeakers", "--remove", "radio")) == []


@pytest.mark.parametrize(("dropped", "expects_warning"), [(12, False), (60, True)])
def test_status_warns_when_the_share_dropped_drifts(tmp_path, dropped, expects_warning):
    (tmp_path / "counts").mkdir()
    for days_ago in range(12):
        counts = DailyCounts(stored=90, dropped={"visitor": dropped if days_ago < 3 else 10})
        (
            tmp_path / f"counts/{clock.to_local_datetime(clock.get_time()).date() - timedelta(days_ago)}.json"
        ).write_bytes(msgspec.json.encode(counts))
    assert ("up from 10%" in " ".join(build_status(create_settings(tmp_path), None).warnings)) is expects_warning


def test_the_service_waits_for_a_resident_who_enrols_through_its_microphone(box, soundcard):
    box.start("", "--service").wait_for_state("no_resident")
    assert not find_child_pids(box.process.pid, "capture")
    with subprocess.Popen(
        [*COMMAND, "enrol", "Alf", "--data", box.data], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as enrol:
        enrol.stdin.write(b"y\nn\nn\n")
        enrol.stdin.close()
        box.wait_for_state("on_request")
        soundcard.play(
            simulate_array(
                np.concatenate(
                    [
                        get_demo_slots(index)[RATE // 2 : 6 * RATE] * (1 + repetition / 9)
                        for repetition in range(3)
                        for index in MAN
                    ]
                )
            )
        )
        wait_until(lambda: enrol.poll() is not None, 90)
        assert b"That is enough" in enrol.stderr.read()
    assert read_results(box.data) == []
    wait_until(lambda: read_results(box.data))
    assert {(row["clip"], row["speaker"][:2]) for row in read_results(box.data)} == {("?", "r-")}
    assert box.read_output() == []


def test_corrupt_voiceprint_stores_nothing_until_the_resident_enrols_again(tmp_path, create_options, visit_path):
    shutil.rmtree(tmp_path / "data/spare")  # or the model would be restored from its spare copy
    next(tmp_path.glob("data/voiceprints/*.model")).write_bytes(b"rot")
    assert "must enrol anew" in run_sottovoce("process", visit_path, *create_options(), check=False).stderr
    assert read_results(tmp_path / "data") == []
    run_sottovoce(
        "enrol", "Alf Ó", write_audio(tmp_path / "again.wav", get_demo_slots(*MAN)), "--replace", *create_options()
    )
    assert [
        line["speaker"] for line in parse_json_lines(run_sottovoce("process", visit_path, "--json", *create_options()))
    ] == ["Alf Ó"]
