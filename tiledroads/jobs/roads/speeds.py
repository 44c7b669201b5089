"""Road classes and speeds, assumed from the width."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tiledroads.errors import InputError
from tiledroads.geo.storage.tables import numbers_in, read_table
from tiledroads.kernels.arrays import Floats

COLUMNS = ["min_width_m", "highway", "speed_kph"]
DEFAULT = [
    (0, "service", 20),
    (5, "residential", 30),
    (10, "tertiary", 40),
    (14, "secondary", 50),
    (20, "primary", 60),
]


@dataclass(frozen=True)
class SpeedTable:
    """Sorted by width. The first row also takes whatever is narrower."""

    min_width_m: Floats
    highway: tuple[str, ...]
    speed_kph: Floats

    @classmethod
    def load(cls, given: Any = None) -> Self:
        """From a CSV file, a DataFrame, or rows."""
        name = given if isinstance(given, str) else "the speed table"
        needed = "the columns " + ", ".join(COLUMNS)
        if isinstance(given, str):
            given = read_table(Path(given).expanduser(), set(COLUMNS).issubset, needed)
        try:
            if not isinstance(given, pd.DataFrame):
                given = pd.DataFrame(DEFAULT if given is None else given, columns=COLUMNS)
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

    def columns(self, width_m: Floats, length_m: Floats) -> dict[str, Any]:
        row = np.maximum(self.min_width_m.searchsorted(width_m, side="right") - 1, 0)
        return {
            "highway": np.array(self.highway)[row],
            "speed_kph": self.speed_kph[row],
            "travel_time": 3.6 * length_m / self.speed_kph[row],
        }
