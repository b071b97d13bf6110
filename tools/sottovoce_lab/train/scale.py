"""The `--scale` of a recipe. A small scale checks the corpora and the installation before the full run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_scale = ContextVar("scale", default=1.0)


@contextmanager
def use_scale(scale: float) -> Iterator[None]:
    token = _scale.set(scale)
    try:
        yield
    finally:
        _scale.reset(token)


def get_scale() -> float:
    return _scale.get()


def scale_count(count: int, minimum: int = 1) -> int:
    """Scales a number of steps or of synthetic examples. A worker process does not inherit the scale."""
    return max(minimum, math.ceil(count * get_scale()))
