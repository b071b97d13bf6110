"""Records which clips were drawn for annotation, in the label database, where the web server can read it."""

import sqlite3
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Literal

from sottovoce import clock
from sottovoce.storage.label_database import ALL_CLIPS

SamplingMethod = Literal["random", "even", "least-certain", "not-neutral"]


@dataclass(frozen=True)
class Draw:
    time: float  # Unix seconds
    method: str
    chosen: int  # the number of clips drawn
    pool: int  # the number of clips drawn from
    days: str  # "FIRST..LAST", where either may be empty


class DrawHistory:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def list_draws(self) -> list[Draw]:
        return [Draw(*row) for row in self._connection.execute("SELECT time, method, chosen, pool, days FROM draws")]

    def record_draw(self, draw: Draw, outcomes: Iterable[tuple[int, float, bool]]) -> None:
        """Each of `outcomes` is a clip of the pool, its inclusion probability in `draw`, and whether it was drawn.

        The probability of a clip that was not drawn is stored too, since a later draw adds to it.
        """
        with self._connection:
            self._connection.execute("INSERT INTO draws VALUES (NULL, ?, ?, ?, ?, ?)", astuple(draw))
            self._connection.executemany(
                """INSERT INTO chances VALUES (?, ?, ?) ON CONFLICT DO UPDATE
                SET chance = 1 - (1 - chance) * (1 - excluded.chance), chosen = chosen OR excluded.chosen""",
                outcomes,
            )

    def offer_all_clips(self) -> None:
        self.record_draw(Draw(clock.get_time(), ALL_CLIPS, 0, 0, ""), [])
