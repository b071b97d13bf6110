"""`lab publish`'s checks, and `lab fleet`'s exit status."""

import pytest
from click.testing import CliRunner

from samples import run_in_process
from servers import create_constant_bundle
from sottovoce import clock
from sottovoce.cli import app
from sottovoce.errors import SottovoceError
from sottovoce.inference.bundle import Bundle, Evaluation
from sottovoce.storage import installed_models
from sottovoce.storage.data_directory import DataDirectory
from sottovoce.updates import model_update
from sottovoce_lab.export import bundles
from sottovoce_study.ingest import homes
from sottovoce_study.publishing import quality_gate
from support import create_settings


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return create_constant_bundle(tmp_path_factory.mktemp("bundle"), "calm")


@pytest.fixture
def publish(tmp_path):
    (tmp_path / "study/homes/elm/clips").mkdir(parents=True)
    common_options = "--repo", tmp_path / "www", "--keys", tmp_path / "keys", "--data", tmp_path / "study"
    return lambda *arguments: run_in_process("lab", "publish", *arguments, *common_options)[0]


def write_evaluation(directory, evaluation):
    stored = Bundle(directory)
    model, settings = stored.read_model("emotion"), stored.get_settings("emotion")
    bundles.write_model(directory, "emotion", model, settings, evaluation=evaluation)


@pytest.mark.parametrize(
    ("evaluation", "objection"),
    [
        (None, ""),
        (Evaluation(70.0, 60.0, {"calm": 95, "other": 5}, {"label": 0.3}), ""),
        (Evaluation(None, None, {"calm": 60, "uncertain": 40}), ""),
        (Evaluation(59.9, 60.0), "its UAR is 59.9 %, and that of the models in use 60 %"),
        (Evaluation(50.0), "its UAR of 50 % is no better than guessing"),
        (Evaluation(label_percent={"uncertain": 81}), "it answers uncertain to 81 % of the clips"),
        (Evaluation(label_percent={"calm": 100}), "it answers calm to 100 % of the clips"),
        (Evaluation(agreement={"label": 0.11}), "agreement on its label is 0.11, and the floor is 0.3"),
        (
            Evaluation(agreement={"valence": None}),
            "agreement on its valence was not measured, since no two annotators judged one clip",
        ),
    ],
)
def test_objections_follow_the_figures_in_the_manifest(bundle, evaluation, objection):
    write_evaluation(bundle, evaluation)
    assert "".join(quality_gate.get_objections(Bundle(bundle))) == objection


def test_poor_model_needs_force_at_each_step_and_a_home_can_be_pinned_to_built_in(tmp_path, bundle, publish):
    write_evaluation(bundle, Evaluation(53.0, 100.0, {"uncertain": 100}))
    with pytest.raises(SottovoceError, match="did you mean 'elm'"):
        publish(bundle, "--pilot", "Elms")
    with pytest.raises(SottovoceError, match="answers uncertain"):
        publish(bundle, "--pilot", "elm")
    assert not (tmp_path / "www").exists()
    release = publish(bundle, "--pilot", "elm", "--force")["pilots"]["elm"]
    for step in (["--promote", "1"], ["--pin", "elm=1"]):
        with pytest.raises(SottovoceError, match="answers uncertain"):
            publish(*step)
    assert publish("--pin", "elm=built-in")["pins"] == {"elm": "built-in"}
    assert ["forced" in event["what"] for event in run_in_process("audit", "--data", tmp_path / "study")] == [
        True,
        False,
    ]

    box = create_settings(tmp_path / "box", home__id="elm", updates__root=str(tmp_path / "www/root.json"))
    create_constant_bundle(installed_models.get_release_directory(box.data, release), "calm")
    with installed_models.edit_state(box.data) as state:
        state.active = release
    assert [model_update.update_models(box, str(tmp_path / "www")) for _ in range(2)] == ["built-in", None]
    assert installed_models.get_active_directory(box) == ""


def test_models_names_the_built_in_bundle_outside_a_clone(tmp_path, monkeypatch, publish):
    monkeypatch.chdir(tmp_path)
    release = publish("models")["default"]
    (manifest,) = tmp_path.glob(f"www/targets/releases/*.{release}.json")
    assert Bundle().models["encoder"].sha256 in manifest.read_text()


@pytest.mark.parametrize(
    ("age_s", "problems", "options", "status"),
    [
        (60, [], [], 0),
        (60, ["hot"], [], 1),
        (3e5, [], [], 1),
        (3e5, [], ["--overdue", "9d"], 0),
        (3e5, ["hot"], ["--retired", "elm"], 0),
    ],
)
def test_fleet_exit_status(tmp_path, age_s, problems, options, status):
    (tmp_path / "homes/elm/clips").mkdir(parents=True)
    health = {"share_dropped": None, "free_bytes": 0, "release": "built-in", "models": {}, "warnings": ["worn"]}
    homes.record_contact(
        DataDirectory(tmp_path / "homes/elm"), homes.Contact(clock.get_time() - age_s, health | {"problems": problems})
    )
    result = CliRunner().invoke(app, ["lab", "fleet", *options, "--data", str(tmp_path)], catch_exceptions=False)
    assert (result.exit_code, "warning: worn" in result.stdout) == (status, "--retired" not in options)
