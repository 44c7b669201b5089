"""Road classes and speeds, assumed from the width."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tiledroads.errors import InputError
from tiledroads.geo.paths import read_text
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
        name = given if isinstance(given, str) else "The speed table"
        try:
            frame = _read_csv(given) if isinstance(given, str) else given
            if not isinstance(frame, pd.DataFrame):
                frame = pd.DataFrame(DEFAULT if frame is None else frame, columns=COLUMNS)
            frame = frame.rename(columns=lambda text: str(text).strip().lower())[COLUMNS]
            cells = frame.fillna("").map(lambda cell: str(cell).strip())
            cells = cells[(cells != "").any(axis=1)]
            width, speed = (
                cells[column].str.replace(",", ".").to_numpy(float) for column in COLUMNS[::2]
            )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{name} cannot be read: {error}. Give the columns {', '.join(COLUMNS)}, with "
                "plain numbers in the first and the last."
            ) from None
        is_sound = (
            (width >= 0) & (width < 1000) & (speed >= 1) & (speed <= 300) & (cells["highway"] != "")
        )
        if not len(width) or not is_sound.all() or len(set(width)) < len(width):
            raise InputError(
                f"{name} needs rows, each with its own min_width_m of 0 or more, a highway, and "
                "a speed_kph from 1 to 300."
            )
        order = np.argsort(width)
        return cls(width[order], tuple(cells["highway"].iloc[order]), speed[order])

    def columns(self, width_m: Floats, length_m: Floats) -> dict[str, Any]:
        row = np.maximum(self.min_width_m.searchsorted(width_m, side="right") - 1, 0)
        return {
            "highway": np.array(self.highway)[row],
            "speed_kph": self.speed_kph[row],
            "travel_time": 3.6 * length_m / self.speed_kph[row],
        }


def _read_csv(path: str) -> pd.DataFrame:
    """From the header on, which also shows the separator."""
    lines = read_text(Path(path).expanduser()).splitlines()
    start = next((i for i, line in enumerate(lines) if COLUMNS[0] in line.lower()), None)
    if start is None:
        raise ValueError("it has no header")
    separator = max(",;\t|", key=lines[start].count)
    rows = "\n".join(line for line in lines[start:] if not line.startswith("# "))
    return pd.read_csv(
        io.StringIO(rows), sep=separator, dtype=str, index_col=False, skipinitialspace=True
    )
