"""A checkpoint is resumed only by the recipe that wrote it."""

import importlib
import sys
from functools import partial

import pytest
import torch

from sottovoce_lab.compute import cache
from sottovoce_lab.train import loop

RECIPE = """
from recipe_constants import TARGET

def create_losses(network, offset=0):
    return lambda rng: {"error": (network.bias - TARGET - offset).square().sum()}

def compute_losses(network, offset, rng):
    return create_losses(network, offset)(rng)
"""


@pytest.fixture
def load_recipe(tmp_path, monkeypatch):
    """Returns a function that imports a recipe whose loss pulls a bias towards `target`, set in another module."""
    monkeypatch.setattr(cache, "CACHE_DIRECTORY", tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def load(target):
        (tmp_path / "recipe_constants.py").write_text(f"TARGET = {target}\n")
        (tmp_path / "recipe_losses.py").write_text(RECIPE)
        for name in ("recipe_constants", "recipe_losses"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("recipe_losses")

    return load


def train_bias(create_losses):
    """Returns the trained bias, and the number of steps that were run."""
    torch.manual_seed(0)
    network = torch.nn.Linear(1, 1)
    gradients = []
    network.bias.register_hook(gradients.append)
    loop.train_network(network, create_losses(network), steps=30, learning_rate=0.5, seed=0, name="test", data=None)
    return network.bias.item(), len(gradients)


def test_unchanged_recipe_resumes_without_a_step(load_recipe):
    bias, step_count = train_bias(load_recipe(9).create_losses)
    assert step_count == 30
    assert train_bias(load_recipe(9).create_losses) == (bias, 0)


def test_change_to_code_that_the_loss_imports_retrains(load_recipe):
    assert train_bias(load_recipe(9).create_losses)[0] > 2
    assert train_bias(load_recipe(-9).create_losses)[0] < -2


@pytest.mark.parametrize("binding", ["closure", "partial"])
def test_change_to_a_value_that_the_loss_holds_retrains(load_recipe, binding):
    recipe = load_recipe(0)

    def create_losses(offset, network):
        if binding == "closure":
            return recipe.create_losses(network, offset)
        return partial(recipe.compute_losses, network, offset)

    assert train_bias(partial(create_losses, 9))[0] > 2
    assert train_bias(partial(create_losses, -9))[0] < -2
