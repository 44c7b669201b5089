"""The table of `--zones`: what each district has of roads."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import shapely

from tiledroads.geo.vectors.layers import VectorLayer

if TYPE_CHECKING:
    from tiledroads.jobs.zones import Zones

_PAVING = ("paved", "unpaved", "paving_unknown")


def inventory(
    zones: "Zones", layers: dict[str, VectorLayer], classes: list[str], observed: shapely.Geometry
) -> VectorLayer:
    """The zones with their totals. `observed` is the ground that had imagery, on the grid."""

    def on_grid(table: pd.DataFrame) -> np.ndarray:
        shapes = shapely.from_wkb(table["geometry"])
        return np.asarray(shapely.transform(shapes, zones.mosaic.from_output))

    kinds = len(classes) * len(_PAVING)
    metres, widths = np.zeros((len(zones), kinds)), np.zeros((len(zones), 2))
    for batch in layers["edges"].batches():
        edges = batch.to_pandas()
        lines, paved = on_grid(edges), edges["paved"].astype("boolean")
        paving = np.where(paved.isna(), 2, ~paved.fillna(False).to_numpy(bool))
        kind = pd.Index(classes).get_indexer(edges["highway"]) * len(_PAVING) + paving
        metres += zones.lengths(lines, kind, kinds)
        for width in np.unique(rounded := edges["width_m"].round().to_numpy()):
            chosen = rounded == width
            widths += width * zones.lengths(lines[chosen], (paving[chosen] == 1).astype(int), 2)
    surface, junctions = np.zeros(len(zones)), np.zeros(len(zones), np.int64)
    for batch in layers["surface"].batches():
        surface += zones.areas(shapely.make_valid(on_grid(batch.to_pandas())))[:, 0]
    for batch in layers["nodes"].batches():
        nodes = batch.to_pandas().query("degree > 2")
        junctions += zones.counts(shapely.get_coordinates(on_grid(nodes)))[:, 0]

    by_kind = metres.reshape(len(zones), len(classes), len(_PAVING))
    # The surface is one layer for all roads, so it is shared out by their lengths and widths.
    paved_share = 1 - widths[:, 1] / np.maximum(widths.sum(axis=1), 1e-9)
    totals = {
        "length_m": metres.sum(axis=1),
        **{f"{name}_m": by_kind[:, at].sum(axis=1) for at, name in enumerate(classes)},
        **{f"{name}_m": by_kind[:, :, at].sum(axis=1) for at, name in enumerate(_PAVING)},
        "surface_m2": surface,
        "paved_m2": surface * paved_share,
    }
    rounded_totals = {name: values.round(1) for name, values in totals.items()}
    return zones.layer(zones.areas(observed)[:, 0], rounded_totals | {"junctions": junctions})
