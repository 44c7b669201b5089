"""The sheet from which an operator picks the road clusters."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from tiledroads.engine.cluster import engine_for
from tiledroads.engine.sample import sample_windows
from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import PathLike
from tiledroads.jobs.driver import check_outputs
from tiledroads.jobs.notebook import ShowsPicture
from tiledroads.jobs.roads.fit import Clusters, fit_on_sample
from tiledroads.jobs.roads.options import ClustersOptions, RoadOptions
from tiledroads.jobs.roads.plan import plan_run
from tiledroads.jobs.saving import SavesFiles, protect_inputs
from tiledroads.kernels import fuzzy
from tiledroads.kernels.arrays import Bytes
from tiledroads.options import takes

_ROWS = 4
_PANEL = 256
_HEADING = 56
_INK, _ACCENT, _PAPER = (30, 30, 30), (200, 60, 0), 255


@dataclass(frozen=True, eq=False)
class ClusterSheet(ShowsPicture, SavesFiles):
    """Fitted clusters, numbered from 1 (dark to bright) as `road_clusters` takes them."""

    fit: Clusters
    picture: Bytes
    """(row, column, RGB): sample windows down the left, and each cluster's membership beside."""

    @property
    def suggested(self) -> tuple[int, ...]:
        return self.fit.suggested

    def summary(self) -> dict[str, Any]:
        rows = zip(self.fit.centres, self.fit.area, self.fit.road_share, strict=True)
        return {
            "clusters": [
                {
                    "number": number,
                    "colour": [round(value) for value in centre],
                    "area": round(float(area), 3),
                    "road_share": round(float(road), 3),
                }
                for number, (centre, area, road) in enumerate(rows, 1)
            ],
            "suggested": list(self.suggested),
        }

    def to_file(self, path: PathLike, *, overwrite: bool = False) -> None:
        with self._staged(path, [".png"], overwrite) as scratch:
            png = cv2.imencode(".png", self.picture[..., ::-1])[1]
            scratch.write_bytes(png.tobytes())


@takes(ClustersOptions)
def clusters(options: ClustersOptions) -> ClusterSheet:
    """Fit the colour clusters that `extract` would with the same arguments, and draw them.

    Returns
    -------
    ClusterSheet
        With the `picture`, and the `suggested` numbers to give as `road_clusters`.

    Examples
    --------
    >>> sheet = tiledroads.clusters("scene.tif", "sheet.png")
    >>> tiledroads.extract("scene.tif", evidence="fcm", road_clusters=sheet.suggested)
    """
    check_outputs(options)
    chosen = replace(options.to(RoadOptions), evidence="fcm")  # "auto" may fit no clusters.
    plan = plan_run(options.source, chosen)
    mosaic = plan.mosaic
    check_outputs(options, mosaic.paths)
    with engine_for(options) as engine:
        windows = sample_windows(mosaic, engine, chosen.seed)
        if not windows:
            raise InputError("Every pixel is no-data. Check the source, or give another --nodata.")
        fitted = fit_on_sample(plan, windows, chosen, engine)
        stretch, fit = fitted.stretch, fitted.clusters
        assert fit is not None
        shown = engine.each(partial(mosaic.read, stretch=stretch), [w.box for w in windows[:_ROWS]])
    rows = [_row(planes, fit) for planes in shown]
    grid = [[_framed(panel) for panel in row] for row in [_headings(fit), *rows]]
    sheet = ClusterSheet(fit, np.vstack([np.hstack(row) for row in grid]))
    protect_inputs(sheet, options, mosaic.paths)
    if options.output is not None:
        sheet.to_file(options.output, overwrite=options.overwrite)
    return sheet


def _row(planes: Bytes, fit: Clusters) -> list[Bytes]:
    """The middle of a window's imagery: as it is, by the suggested clusters, and by each."""
    middle = np.argwhere(planes[3]).mean(axis=0).astype(int)
    planes = np.pad(planes, [(0, 0), *((0, max(_PANEL - side, 0)) for side in planes.shape[1:])])
    top, left = (middle - _PANEL // 2).clip(0, np.subtract(planes.shape[1:], _PANEL))
    planes = planes[:, top : top + _PANEL, left : left + _PANEL]
    image = planes[:3].transpose(1, 2, 0)
    member = fuzzy.membership(image.reshape(-1, 3).astype(float), fit.centres, fit.fuzziness)
    member = member.reshape(-1, _PANEL, _PANEL) * planes[3]
    road = np.tensordot(fit.weights_of(fit.suggested), member, 1)
    return [image, *(np.dstack([255 * shade] * 3).astype(np.uint8) for shade in (road, *member))]


def _headings(fit: Clusters) -> list[Bytes]:
    suggested = ",".join(map(str, fit.suggested))
    headings = [
        _heading("Sample", "white: full membership", _INK),
        _heading("Suggested", f"--road-clusters {suggested}", _ACCENT),
    ]
    for index, centre in enumerate(fit.centres):
        is_road = index + 1 in fit.suggested
        note = f"{fit.area[index]:.0%} of area, {fit.road_share[index]:.0%} road"
        heading = _heading(f"{index + 1}" + " (road)" * is_road, note, _ACCENT if is_road else _INK)
        heading[4:30, -48:] = centre
        headings.append(heading)
    return headings


def _heading(title: str, note: str, colour: tuple[int, int, int]) -> Bytes:
    panel = np.full((_HEADING, _PANEL, 3), _PAPER, np.uint8)
    cv2.putText(panel, title, (2, 26), cv2.FONT_HERSHEY_SIMPLEX, 0.85, colour, 2, cv2.LINE_AA)
    cv2.putText(panel, note, (2, 50), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _INK, 1, cv2.LINE_AA)
    return panel


def _framed(panel: Bytes) -> Bytes:
    return np.pad(panel, [(3, 3), (3, 3), (0, 0)], constant_values=_PAPER)
