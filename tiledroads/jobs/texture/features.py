"""What each method measures in a window, at each scale."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tiledroads.jobs.classes.plan import Planes
from tiledroads.jobs.texture.options import TextureOptions
from tiledroads.kernels import fields, textures
from tiledroads.kernels.arrays import Bytes, Floats, Ints, translate
from tiledroads.kernels.radiometry import Stretch
from tiledroads.kernels.windows import MAX_STRIDE, Window, mirrored, scales_of


@dataclass(frozen=True)
class Texture:
    """The features are the mean of each band, and then the method's, from fine to coarse."""

    method: str
    window: Window
    order: int
    scales: int
    levels: int
    laws_length: int
    stretch: Stretch = field(default_factory=Stretch)
    tables: tuple[Bytes, ...] = ()
    """For each scale, from grey to levels, if the method counts in those."""
    parameters: tuple[Floats, ...] = ()
    """For each scale, the (class, term) of the fields."""

    @classmethod
    def unfitted(cls, options: TextureOptions) -> "Texture":
        length = options.laws_length or (5 if options.method == "laws" else 3)
        window = Window.about(options.window)
        method = options.method if options.method not in ("auto", "backbone") else "combined"
        return cls(method, window, options.order, options.scales, options.levels, length)

    @property
    def has_fields(self) -> bool:
        return self.method in ("combined", "gmrf", "binomial")

    @property
    def has_levels(self) -> bool:
        return self.method in ("binomial", "glcm")

    @property
    def reach(self) -> int:
        return 3 * self._support

    def __call__(self, block: Planes) -> Iterator[Floats]:
        """Planes with a value for each of the window's cells."""
        bands, copies = self.prepared(block)
        yield from map(self.window.mean, bands)
        for scale, plane in enumerate(copies):
            yield from self._at_scale(plane, scale)

    def prepared(self, block: Planes) -> tuple[Bytes, list[Bytes]]:
        """The bands as bytes, and their mean at each scale, in levels once there are tables."""
        bands = mirrored(self.stretch.to_bytes(block[:-1]), block[-1] > 0, self._support)
        grey = (bands.sum(axis=0, dtype=np.uint16) // len(bands)).astype(np.uint8)
        copies = scales_of(grey, self.scales)
        return bands, list(map(translate, copies, self.tables)) if self.tables else copies

    def greys(self, rows: Ints, columns: Ints, block: Planes) -> Floats:
        return np.array([plane[rows, columns] for plane in self.prepared(block)[1]], np.float32)

    def neighbourhoods(self, rows: Ints, columns: Ints, block: Planes) -> Floats:
        """For each scale, a pixel's value and then its neighbour sums."""
        parts = []
        for scale, plane in enumerate(self.prepared(block)[1]):
            sums = fields.neighbour_sums(plane, self.order, 2**scale)
            parts += [plane[None, rows, columns], sums[:, rows, columns]]
        return np.vstack(parts, dtype=np.float32)

    def at(self, rows: Ints, columns: Ints, block: Planes) -> Floats:
        cells = rows // self.window.stride, columns // self.window.stride
        return np.array([plane[cells] for plane in self(block)])

    @property
    def _support(self) -> int:
        """How far a feature looks."""
        radius = max(fields.radius(self.order) * self.has_fields, self.laws_length // 2)
        return self.window.reach + MAX_STRIDE + ((radius + 1) << (self.scales - 1))

    def _at_scale(self, plane: Bytes, scale: int) -> Iterator[Floats]:
        window, step = self.window, 2**scale
        if self.method == "glcm":
            for down, right in textures.DIRECTIONS:
                offset = down * step, right * step
                contrast, energy, entropy = textures.cooccurrence(
                    plane, self.levels, offset, window
                )
                yield from (np.log(contrast + np.float32(0.01)), np.log(energy), entropy)
        if self.method in ("laws", "combined"):
            yield from textures.laws_energies(plane, self.laws_length, step, window)
        if not self.has_fields:
            return
        known = plane, fields.neighbour_sums(plane, self.order, step), self.parameters[scale]
        if self.method == "binomial":
            yield from map(window.energy, fields.binomial_misfits(*known, self.levels))
        else:
            yield from map(window.energy, fields.gaussian_misfits(*known))
        # The spread of the values, which a field that predicts them well does not show.
        values = plane.astype(np.float32)
        variance = window.mean(values * values) - window.mean(values) ** 2
        yield np.log(np.maximum(variance, 0) + np.float32(0.1))
