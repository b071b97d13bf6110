"""The torch checkpoint of an exported network: its state dict, from which another recipe can start.

A checkpoint is named after the version of its LiteRT file, so the two cannot be mismatched. Its large matrices are int8
with a scale for each output channel, as in that file, which makes it a quarter of the size.
"""

import io
from pathlib import Path

import torch

from sottovoce.errors import NotFoundError
from sottovoce.inference.bundle import Bundle
from sottovoce.system.files import write_file_atomically

DIRECTORY_NAME = "checkpoints"
BUILT_IN_DIRECTORY = Path(__file__).parents[3] / DIRECTORY_NAME  # only in a clone, not in the wheel
_MIN_QUANTISED_SIZE = 16384


def _get_file_name(bundle: Bundle, name: str) -> str:
    return f"{name}-{bundle.models[name].version}.pt"


def save_checkpoint(bundle: Bundle, name: str, network: torch.nn.Module) -> None:
    """Saves `network` as the source of the bundle's present model `name`, and deletes that name's older checkpoints."""
    state, scales = dict(network.state_dict()), {}
    for key, values in state.items():
        if values.ndim > 1 and values.numel() >= _MIN_QUANTISED_SIZE:
            scales[key] = values.abs().amax(tuple(range(1, values.ndim)), keepdim=True).clamp(min=1e-8) / 127
            state[key] = (values / scales[key]).round().to(torch.int8)
    torch.save({"state": state, "scales": scales}, content := io.BytesIO())
    (directory := bundle.directory / DIRECTORY_NAME).mkdir(exist_ok=True)
    for path in directory.glob(f"{name}-*.pt"):
        path.unlink()
    write_file_atomically(directory / _get_file_name(bundle, name), content.getvalue())


def load_checkpoint(bundle: Bundle, name: str) -> dict[str, torch.Tensor]:
    """Returns the state dict of the bundle's model `name`."""
    file_name = _get_file_name(bundle, name)
    for directory in (bundle.directory / DIRECTORY_NAME, BUILT_IN_DIRECTORY):
        if (directory / file_name).is_file():
            checkpoint = torch.load(directory / file_name)
            state, scales = checkpoint["state"], checkpoint["scales"]
            return {key: values * scales[key] if key in scales else values for key, values in state.items()}
    raise NotFoundError(
        f"{bundle.directory / DIRECTORY_NAME / file_name}: no such checkpoint. A built-in model's is in the "
        f"repository's directory {DIRECTORY_NAME}/: copy it here, or run `lab train {name}` first"
    )
