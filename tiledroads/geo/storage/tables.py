"""Text files as people and spreadsheets save them."""

import io
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from charset_normalizer import from_path

from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import PathLike, is_url
from tiledroads.geo.storage.stores import download

MAX_TEXT_BYTES = 2**28

_HEADER_WITHIN = 50
_X = re.compile(r"(point_|coord_?)?x(_?coord)?|lon|long|lng|longitude|east|easting")
_Y = re.compile(r"(point_|coord_?)?y(_?coord)?|lat|latitude|north|northing")
_SUMMARY = r"(?i)((grand |sub)?total[es]?|sum|summe|gesamt|average|mean)\b.{0,20}"
_WKT = re.compile(r"wkt|(the_)?geom|geometry")


def read_text(name: PathLike) -> str:
    """The text of a file, here or at a URL."""
    with tempfile.TemporaryDirectory() as folder:
        path = download(str(name), Path(folder)) if is_url(name) else Path(name).expanduser()
        try:
            if path.stat().st_size > MAX_TEXT_BYTES:
                raise InputError(f"{name} is over {MAX_TEXT_BYTES >> 20} MB. Give a text file.")
            encodings = ["ascii", "utf_8", "utf_16", "cp1252"]
            return str(from_path(path, cp_isolation=encodings).best() or "")
        except OSError as error:
            raise InputError(f"Cannot open {name}: {error.strerror}. Check the path.") from None


def read_table(path: PathLike, is_header: Callable[[list[str]], bool], needed: str) -> pd.DataFrame:
    """Cells as trimmed text, indexed by line, without empty rows and totals.

    `is_header` is given a line's names in lower case, and `needed` says in words what it wants.
    """
    lines = read_text(path).splitlines(keepends=True)
    separators = [max(",;\t|", key=line.count) for line in lines[:_HEADER_WITHIN]]
    headers = [
        is_header(list(map(_key, lines[i].split(mark)))) for i, mark in enumerate(separators)
    ]
    if not any(headers):
        raise InputError(f"{path} has no header with {needed}. Add one.")
    separator = separators[start := headers.index(True)]
    body = "".join("\n" if line.startswith("# ") else line for line in lines[start:])
    options = {
        "dtype": str,
        "index_col": False,
        "keep_default_na": False,
        "skip_blank_lines": False,
    }
    try:
        frame = pd.read_csv(io.StringIO(body), sep=separator, skipinitialspace=True, **options)
    except ValueError as error:
        raise InputError(f"{path} is no table: {str(error).strip()}. Mend that line.") from None
    frame = frame.fillna("").apply(lambda column: column.str.strip()).rename(columns=str.strip)
    frame.index += start + 2
    frame = frame[(frame != "").any(axis=1)]
    while len(frame) > 1 and _ends_in_summary(frame):
        frame = frame.iloc[:-1]
    return frame


def _ends_in_summary(frame: pd.DataFrame) -> bool:
    """Whether the last row is a spreadsheet's totals or averages, and not data.

    The label alone does not decide, since a place may be called Total.
    """
    is_label = frame.apply(lambda column: column.str.fullmatch(_SUMMARY))
    numbers = frame.apply(_as_numbers)
    rows = numbers.iloc[:-1][~is_label.iloc[:-1].any(axis=1)].dropna(axis=1, how="all")
    last = numbers.iloc[-1][rows.columns]
    is_sum = np.isclose(last, rows.sum(), rtol=1e-6, atol=0.006)
    if is_label.iloc[-1].any():
        is_mean = np.isclose(last, rows.mean(), rtol=0, atol=rows.std().fillna(0) / 50)
        is_alone = (frame.iloc[-1] != "").sum() == 1
        return bool(is_alone or ((is_sum | is_mean | last.isna()).sum() >= min(len(last), 2) > 0))
    is_fraction = (rows % 1 > 0).any() | (
        last.abs() > 1000
    )  # Small whole numbers add up by chance.
    return bool(len(rows) > 1 and (is_sum & is_fraction).sum() > 1 and (is_sum | last.isna()).all())


def _as_numbers(column: pd.Series) -> pd.Series:
    """NaN where a cell is no number."""
    text = column.astype(str).str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    return pd.to_numeric(text, errors="coerce").astype(float)


def numbers_in(path: object, column: pd.Series) -> pd.Series:
    """The cells as floats, from a decimal point or comma. Any other cell is refused."""
    numbers = _as_numbers(column)
    if len(bad := column[~np.isfinite(numbers)]):
        raise InputError(
            f"Line {bad.index[0]} of {path} has {bad.iloc[0]!r} for {column.name}. "
            "Give a plain number."
        )
    return numbers


def read_geometry_table(path: Path) -> gpd.GeoDataFrame:
    """Points in two columns, or shapes as WKT. It has no CRS."""

    def find(pattern: re.Pattern[str], names: list[str]) -> str | None:
        return next((name for name in names if pattern.fullmatch(_key(name))), None)

    def is_header(names: list[str]) -> bool:
        return bool(find(_WKT, names) or (find(_X, names) and find(_Y, names)))

    frame = read_table(path, is_header, "columns lon and lat, x and y, or wkt")
    x, y, wkt = (find(pattern, list(frame)) for pattern in (_X, _Y, _WKT))
    if wkt:
        frame = frame[(frame[wkt] != "") & ~frame[wkt].str.fullmatch(_SUMMARY)]
        shapes = shapely.from_wkt(frame[wkt].to_numpy(object), on_invalid="ignore")
        if len(bad := frame.index[shapely.is_missing(shapes)]):
            raise InputError(f"Line {bad[0]} of {path} has no valid WKT. Mend or remove it.")
    else:
        frame = frame[(frame[[x, y]] != "").any(axis=1)]
        shapes = shapely.points(*(numbers_in(path, frame[name]).to_numpy() for name in (x, y)))
    return gpd.GeoDataFrame(frame.drop(columns=[wkt] if wkt else [x, y]), geometry=shapes)


def _key(name: str) -> str:
    """Less its quotes, and a unit in brackets."""
    return re.sub(r"\s*[(\[].*", "", name).strip().strip("\"'").lower()
