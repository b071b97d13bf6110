"""The signed rollout plan, which assigns a release to each home."""

from typing import Annotated, Literal

import msgspec

PLAN_TARGET = "plan.json"
BUILT_IN_PIN = "built-in"  # pins a home to the package's own models
Release = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,6}-[0-9a-f]{8}$")]
Pin = Annotated[str, msgspec.Meta(pattern=rf"^([0-9]{{1,6}}-[0-9a-f]{{8}}|{BUILT_IN_PIN})$")]


class RolloutPlan(msgspec.Struct):
    format: Literal[1, 2] = 1  # 2 while a home is pinned to the built-in models
    default: Release | None = None
    pilots: dict[str, Release] = {}
    pins: dict[str, Pin] = {}

    def get_release(self, home: str) -> str | None:
        """Returns the pin of `home`, else its pilot, else the default. None means that the box changes nothing."""
        return self.pins.get(home) or self.pilots.get(home) or self.default


def get_manifest_target(release: str) -> str:
    return f"releases/{release}.json"
