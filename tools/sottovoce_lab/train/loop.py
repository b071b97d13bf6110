"""The training loop that every torch recipe shares."""

import inspect
import logging
from collections.abc import Callable, Sequence
from functools import partial

import joblib
import numpy as np
import torch

from sottovoce_lab.compute import cache
from sottovoce_lab.compute.fingerprint import fingerprint_code
from sottovoce_lab.export.tflite_builder import Array
from sottovoce_lab.train.scale import scale_count

log = logging.getLogger(__name__)
CHECKPOINT_STEPS = 100
WARMUP_STEPS = 50
# Emulated bfloat16 is slower than float32.
HAS_BFLOAT16 = any(is_supported for name, is_supported in torch.cpu.get_capabilities().items() if "bf16" in name)
Losses = dict[str, torch.Tensor]


def get_layer_weights(layer: torch.nn.Module) -> tuple[Array, Array]:
    """Returns the weight and bias of a linear, convolution or normalisation layer. A missing bias is zero."""
    state = {name: value.numpy() for name, value in layer.state_dict().items()}
    return state["weight"], state.get("bias", np.zeros(len(state["weight"]), np.float32))


def train_network(
    network: torch.nn.Module,
    compute_losses: Callable[[np.random.Generator], Losses],
    *,
    steps: int,
    learning_rate: float,
    seed: int,
    name: str,
    data: object,
    stop_step: int | None = None,
    muon_parameters: Sequence[torch.Tensor] = (),
) -> None:
    """Minimises the sum of `compute_losses`. Each step is seeded separately, so resuming does not change the result.

    A checkpoint, whose file name starts with `name`, is resumed only for the same `data`, initial weights, settings and
    code: that of this loop, of the network, and of all that `compute_losses` can reach, with the scalars that it holds.
    `muon_parameters` are optimised by Muon, which needs fewer steps, and the rest by AdamW. `stop_step` ends a first
    stage early, while its learning rate is still high. `steps` and `stop_step` follow `--scale`.
    """
    steps = scale_count(steps)
    stop_step = stop_step and scale_count(stop_step)
    initial_weights = [value.numpy() for value in network.state_dict().values()]
    code = [fingerprint_code(function) for function in (train_network, network.forward, compute_losses)]
    settings = steps, stop_step, learning_rate, seed, len(muon_parameters), _find_bound_scalars(compute_losses)
    key = joblib.hash((data, initial_weights, code, settings))
    checkpoint_path = cache.CACHE_DIRECTORY / f"{name}-{key}.pt"
    optimisers = _create_optimisers(network, learning_rate, muon_parameters)
    components = {"network": network, **optimisers}
    completed_steps, recent_losses = 0, []
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path)
        for component_name, component in components.items():
            component.load_state_dict(checkpoint[component_name])
        completed_steps = checkpoint["step"]
    network.train()
    for step in range(completed_steps + 1, (stop_step or steps) + 1):
        torch.manual_seed(seed * steps + step)
        with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
            losses = compute_losses(np.random.default_rng([seed, step]))
        network.zero_grad()
        torch.autograd.backward(list(losses.values()))
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimiser in optimisers.values():
            optimiser.param_groups[0]["lr"] = learning_rate * min(step / WARMUP_STEPS, 1, 1.5 * (1.01 - step / steps))
            optimiser.step()
        recent_losses.append([loss.item() for loss in losses.values()])
        if step % CHECKPOINT_STEPS == 0 or step == steps:
            mean_losses = np.mean(recent_losses, 0).round(4).tolist()
            log.info("step %d of %d: %s", step, steps, dict(zip(losses, mean_losses, strict=True)))
            recent_losses.clear()
            states = {component_name: component.state_dict() for component_name, component in components.items()}
            partial_path = checkpoint_path.with_suffix(".part")
            torch.save(states | {"step": step}, partial_path)
            partial_path.replace(checkpoint_path)
    network.eval()


def _find_bound_scalars(function: Callable[..., object]) -> list[object]:
    """Returns the numbers, strings and tuples of them that a closure, partial or method holds, such as loss weights."""
    values: list[object] = []
    if isinstance(function, partial):
        values = [*function.args, *function.keywords.values(), *_find_bound_scalars(function.func)]
    elif inspect.ismethod(function):
        values = list(vars(function.__self__).values())
    elif inspect.isfunction(function):
        values = list(inspect.getclosurevars(function).nonlocals.values())
    return [value for value in values if _is_scalar(value)]


def _is_scalar(value: object) -> bool:
    return all(map(_is_scalar, value)) if isinstance(value, tuple) else isinstance(value, int | float | str)


def _create_optimisers(
    network: torch.nn.Module, learning_rate: float, muon_parameters: Sequence[torch.Tensor]
) -> dict[str, torch.optim.Optimizer]:
    muon_ids = set(map(id, muon_parameters))
    adamw_parameters = [parameter for parameter in network.parameters() if id(parameter) not in muon_ids]
    optimisers: dict[str, torch.optim.Optimizer] = {
        "adamw": torch.optim.AdamW(adamw_parameters, learning_rate, betas=(0.9, 0.98), weight_decay=0.05, fused=True)
    }
    if muon_parameters:
        optimisers["muon"] = torch.optim.Muon(
            muon_parameters, learning_rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"
        )
    return optimisers
