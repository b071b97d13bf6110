"""The gate's fitted parameters: the small layers that weigh the evidence in diarisation and identification.

Those two stages use only operations that numpy and torch share, so `lab train gate` trains the code that the device
runs. Their arrays may have leading batch axes, which the documented shapes omit.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PARAMETERS_PATH = Path(__file__).with_name("parameters.npz")
Array = NDArray[Any]
Tensor = Any  # a numpy array on the device, and a torch tensor in training


class GateModel:
    """Each of `matrices` is (inputs + 1, outputs), with the bias in its last row."""

    xp: Any = np  # the array namespace

    def __init__(self, matrices: Mapping[str, Tensor]) -> None:
        self.matrices = matrices

    @property
    def version(self) -> str:
        return hashlib.sha256(b"".join(self.matrices[name].tobytes() for name in sorted(self.matrices))).hexdigest()[
            :12
        ]

    def get_matrix(self, name: str, shape: tuple[int, int]) -> Tensor:
        """Training overrides this, to create a missing matrix of `shape`."""
        return self.matrices[name]

    def apply_layer(self, name: str, inputs: Tensor, output_count: int) -> Tensor:
        """Applies an affine map to the last axis of `inputs`."""
        matrix = self.get_matrix(name, (inputs.shape[-1] + 1, output_count))
        return inputs @ matrix[:-1] + matrix[-1]

    def to_probabilities(self, log_odds: Tensor) -> Tensor:
        return 0.5 + 0.5 * self.xp.tanh(log_odds / 2)


def load_gate_model() -> GateModel:
    """The model ships with the code and not in a bundle, because the code defines its features."""
    with np.load(PARAMETERS_PATH) as archive:
        return GateModel(dict(archive))
