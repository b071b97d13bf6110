import pytest

from sottovoce_lab.train.progress import TrainingProgress

FILES_BY_RECIPE = {"encoder": ["encoder"], "speaker": ["speaker", "talker"], "gate": ["gate"]}


@pytest.fixture
def run_recipes(tmp_path):
    """Returns a function that runs the pending recipes until `interrupted_recipe`, and returns those that it began."""
    (tmp_path / "index.csv").write_text("file\na.wav\n")

    def run(seed=0, scale=1.0, interrupted_recipe=None):
        started = []
        for recipe in TrainingProgress(tmp_path / "bundle", [tmp_path], seed, scale).iter_pending(FILES_BY_RECIPE):
            started.append(recipe)
            for name in FILES_BY_RECIPE[recipe]:
                (tmp_path / "bundle" / name).write_text(name)
            if recipe == interrupted_recipe:
                break
        return started

    return run


def test_an_interrupted_run_continues_with_the_recipe_that_it_was_running(run_recipes):
    assert run_recipes(interrupted_recipe="speaker") == ["encoder", "speaker"]
    assert run_recipes() == ["speaker", "gate"]
    assert run_recipes() == []


def test_a_replaced_model_is_trained_again_with_all_that_follow_it(run_recipes, tmp_path):
    run_recipes()
    (tmp_path / "bundle/talker").write_text("another")
    assert run_recipes(interrupted_recipe="speaker") == ["speaker"]
    assert run_recipes() == ["speaker", "gate"]


def test_another_seed_scale_or_corpus_restarts_the_run(run_recipes, tmp_path):
    run_recipes()
    assert run_recipes(seed=1) == run_recipes(seed=1, scale=0.5) == list(FILES_BY_RECIPE)
    (tmp_path / "index.csv").write_text("file\nb.wav\n")
    assert run_recipes(seed=1, scale=0.5) == list(FILES_BY_RECIPE)
