"""Speeds: assumed from a road's class and paving, or from the user's table of widths."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from tiledroads.errors import InputError, redact
from tiledroads.geo.storage.tables import numbers_in, read_table
from tiledroads.kernels.arrays import Bools, Floats

COLUMNS = ["min_width_m", "highway", "speed_kph"]
SPEEDS_KPH = {
    "motorway": 100,
    "motorway_link": 50,
    "primary": 60,
    "secondary": 50,
    "tertiary": 40,
    "residential": 30,
    "service": 20,
    "track": 25,
}
UNPAVED_FACTOR = 0.6


@dataclass(frozen=True)
class SpeedTable:
    """Sorted by width. The first row also takes whatever is narrower."""

    min_width_m: Floats
    highway: tuple[str, ...]
    speed_kph: Floats

    @classmethod
    def load(cls, given: Any) -> Self | None:
        """From a CSV file, a DataFrame, or rows. None if none is given."""
        if given is None:
            return None
        name = redact(given) if isinstance(given, str) else "the speed table"
        needed = "the columns " + ", ".join(COLUMNS)
        if isinstance(given, str):
            given = read_table(given, set(COLUMNS).issubset, needed)
        try:
            if not isinstance(given, pd.DataFrame):
                given = pd.DataFrame(given, columns=COLUMNS)
            frame = given.rename(columns=lambda text: str(text).lower())[COLUMNS]
        except (KeyError, TypeError, ValueError):
            raise InputError(f"Give {name} {needed}.") from None
        width, speed = (numbers_in(name, frame[column]).to_numpy() for column in COLUMNS[::2])
        is_sound = (width >= 0) & (speed >= 1) & (speed <= 300) & (frame["highway"] != "")
        if not len(width) or not is_sound.all() or len(set(width)) < len(width):
            raise InputError(
                f"Give {name} rows, each with its own min_width_m of 0 or more, a highway, and "
                "a speed_kph from 1 to 300."
            )
        order = np.argsort(width)
        return cls(width[order], tuple(map(str, frame["highway"].iloc[order])), speed[order])


def speed_columns(
    table: SpeedTable | None, highway: Any, is_unpaved: Bools, width_m: Floats, length_m: Floats
) -> dict[str, Any]:
    """The class, speed and time of edges. A user's table decides by the width alone."""
    if table is None:
        speed = pd.Series(highway).map(SPEEDS_KPH).to_numpy(float)
        speed = speed * np.where(is_unpaved, UNPAVED_FACTOR, 1)
    else:
        row = np.maximum(table.min_width_m.searchsorted(width_m, side="right") - 1, 0)
        highway, speed = np.array(table.highway)[row], table.speed_kph[row]
    return {"highway": highway, "speed_kph": speed, "travel_time": 3.6 * length_m / speed}
