"""The layers of the output, made a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from tiledroads.geo.crs import line_lengths, reproject
from tiledroads.geo.vectors.layers import VectorLayer, table_of
from tiledroads.jobs.compare.changes import Changes
from tiledroads.jobs.compare.columns import Attributes
from tiledroads.jobs.compare.inputs import Layer
from tiledroads.jobs.compare.matching import NEW, STATUSES
from tiledroads.jobs.compare.merging import Merged
from tiledroads.jobs.compare.strings import batches, first_and_last, lengths, linestrings
from tiledroads.kernels.arrays import Floats, Ints, sum_by
from tiledroads.kernels.graphs import components, parallel_keys


@dataclass(frozen=True)
class Outcome:
    new: Layer
    old: Layer
    own_ids: Ints | None
    """The ids that EXISTING gives its nodes."""
    changes: Changes
    merged: Merged
    review: dict[str, Any]
    crs: CRS | None

    def layers(self) -> dict[str, VectorLayer]:
        return {
            "changes": VectorLayer("LineString", self.crs, self._changes),
            "edges": VectorLayer("LineString", self.crs, self._edges),
            "nodes": VectorLayer("Point", self.crs, self._nodes),
        }

    def totals(self) -> dict[str, Any]:
        metres = sum_by(self.changes.status.astype(int), self._mapped_m, len(STATUSES))
        metres[NEW] = self._added_m.sum()
        return {
            **{
                f"{name}_km": round(m / 1000, 3)
                for name, m in zip(STATUSES, metres.tolist(), strict=True)
            },
            "new_roads": int(self.review["rank"].max(initial=0)),
            "offset_m": round(self.changes.offset.median_m, 1),
            "edges": len(self._ends),
            "nodes": len(self.merged.places),
        }

    def _changes(self) -> Iterator[pa.Table]:
        """New roads first, by rank. They lie where the imagery shows them."""
        order, changes = np.argsort(self.review["rank"], kind="stable"), self.changes
        confidence = self.new.numbers("confidence", np.nan)
        for stretch in (order[batch] for batch in batches(len(order))):
            ranges = changes.added.ranges[stretch]
            line = self.new.strings.line_at(ranges[:, 0])
            review = {name: values[stretch] for name, values in self.review.items()}
            first = table_of(
                linestrings(*self._cut(self.new, ranges)),
                status=pa.repeat("new", len(line)),
                length_m=self._added_m[stretch],
                **review,
                confidence=pa.array(confidence[line], from_pandas=True),
                source_id=self._attributes.ids(line + self._attributes.first_new),
            )
            yield first
        for batch in batches(len(changes.mapped)):
            ranges = changes.mapped[batch]
            table = table_of(
                linestrings(*self._cut(self.old, ranges)),
                status=pa.array(STATUSES).take(changes.status[batch]),
                length_m=self._mapped_m[batch],
                source_id=self._attributes.ids(self.old.strings.line_at(ranges[:, 0])),
            )
            yield pa.concat_tables([first.slice(0, 0), table], promote_options="default")

    def _edges(self) -> Iterator[pa.Table]:
        merged, ends = self.merged, self._ends
        key = parallel_keys(ends)
        component = components(ends, len(merged.places))

        def table(first: int, points: Floats, owner: Ints, columns: dict[str, Any]) -> pa.Table:
            tips = first_and_last(owner)
            edges = slice(first, first + len(tips))
            points[tips] = self._places[ends[edges]]
            graph = {
                "u": self._ids[ends[edges, 0]],
                "v": self._ids[ends[edges, 1]],
                "key": key[edges],
                "length_m": line_lengths(points, owner, self.crs),
                "component": component[ends[edges, 0]],
            }
            return table_of(linestrings(points, owner), **graph, **columns)

        for batch in batches(len(merged.old)):
            ranges = merged.old.ranges[batch]
            line = self.old.strings.line_at(ranges[:, 0])
            columns = {
                "status": pa.repeat("existing", len(line)),
                "rank": pa.nulls(len(line), pa.int64()),
                **self._attributes.of_pieces(line, lengths(ranges)),
            }
            yield table(batch.start, *self._cut(self.old, ranges), columns)
        for batch in batches(len(merged.new)):
            stretch = merged.moved.line_at(merged.new.ranges[batch, 0])
            line = self.new.strings.line_at(self.changes.added.ranges[stretch, 0])
            points, owner = merged.new_lines(batch)
            row = line + self._attributes.first_new
            columns = {
                "status": pa.repeat("new", len(line)),
                "rank": self.review["rank"][stretch],
                **self._attributes.of_pieces(row, line_lengths(points, owner, None)),
            }
            points = reproject(points, self.old.plane, self.crs)
            yield table(len(merged.old) + batch.start, points, owner, columns)

    def _nodes(self) -> Iterator[pa.Table]:
        degree = np.bincount(self._ends.ravel())
        for batch in batches(len(degree)):
            points = shapely.points(self._places[batch])
            yield table_of(points, node_id=self._ids[batch], degree=degree[batch])

    def _cut(self, layer: Layer, ranges: Floats) -> tuple[Floats, Ints]:
        points, owner = layer.as_given.cut(ranges)
        return self._to_output(points, layer), owner

    def _to_output(self, points: Floats, layer: Layer) -> Floats:
        return points if layer.crs == self.crs else reproject(points, layer.crs, self.crs)

    @cached_property
    def _attributes(self) -> Attributes:
        return Attributes(self.new, self.old, keeps_ids=self.own_ids is not None)

    @cached_property
    def _ends(self) -> Ints:
        return np.vstack([self.merged.old.ends, self.merged.new.ends])

    @cached_property
    def _places(self) -> Floats:
        """Nodes on EXISTING come from its own coordinates, which a round trip would disturb."""
        anchors = self.merged.anchors
        places, is_mapped = self.merged.places.copy(), np.isfinite(anchors)
        places[~is_mapped] = reproject(places[~is_mapped], self.old.plane, self.crs)
        places[is_mapped] = self._to_output(self.old.as_given.at(anchors[is_mapped]), self.old)
        return places

    @cached_property
    def _ids(self) -> Ints:
        ids = np.arange(len(self.merged.places))
        if self.own_ids is not None and len(self.own_ids):
            ids += self.own_ids.max() + 1 - (self.merged.former.max() + 1)
            ids[self.merged.former] = self.own_ids
        return ids

    @cached_property
    def _added_m(self) -> Floats:
        return _ground_lengths(self.new, self.changes.added.ranges)

    @cached_property
    def _mapped_m(self) -> Floats:
        return _ground_lengths(self.old, self.changes.mapped)


def _ground_lengths(layer: Layer, ranges: Floats) -> Floats:
    parts = (layer.as_given.cut(ranges[batch]) for batch in batches(len(ranges)))
    return np.concatenate([line_lengths(points, owner, layer.crs) for points, owner in parts])
