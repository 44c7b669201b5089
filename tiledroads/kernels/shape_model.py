"""The shape model, shipped or the user's: from imagery to road logits at half its resolution."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import logit, logsumexp

from tiledroads.errors import InputError
from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Bools, Bytes, Floats, Ints, round_up, trim
from tiledroads.kernels.runtime import OnnxRunner, PythonRunner
from tiledroads.model_options import DECLARED, FORMAT, METADATA_PREFIX, ModelOptions, Scaling
from tiledroads.options import flag

SHIPPED = {
    quality: Path(__file__).with_name(f"roads_{quality}.onnx") for quality in ("fast", "best")
}
STRIDE = 32
"""A model's input starts and ends on multiples of this, which its deepest stride must divide."""


class Prediction(NamedTuple):
    """What a model makes of an image."""

    logit: Floats
    """Of a road's centreline, at half the image's resolution."""
    details: Bytes | None
    """(8, row, column) logits at a quarter of it, in sixteenths with 128 for 0: four of the road's
    surface, one for each quarter of the pixel; then a bridge's deck, the centreline of the road on
    that deck, motorway and unpaved. Only models of our own make have these."""


def surface_of(details: Bytes) -> Bytes:
    """The surface's logits among a prediction's details, as one plane like its `logit`."""
    rows, columns = details.shape[1:]
    return details[:4].reshape(2, 2, rows, columns).transpose(2, 0, 3, 1).reshape(2 * rows, -1)


@dataclass(frozen=True)
class ShapeModel:
    """A road model, and what it declares of itself. docs/model.md explains the fields."""

    runner: OnnxRunner | PythonRunner
    name: str
    bands: str
    scaling: Scaling
    resolution: float
    halo: int
    output: str
    has_details: bool
    anchor: int
    """If not 0, the model works on squares of this side, which must be anchored to the grid."""

    @classmethod
    def load(cls, options: ModelOptions) -> Self:
        runner, name = _runner(options.model or SHIPPED[options.quality])
        declared = _declared(runner.metadata, name, options)
        details, anchor = (runner.metadata.get(METADATA_PREFIX + k) for k in ("details", "anchor"))
        model = cls(runner, name, **declared, has_details=bool(details), anchor=int(anchor or 0))
        if runner.window and min(model._steps) < 16:
            raise InputError(
                f"A halo of {model.halo} px leaves nothing of the {runner.window[0]} px that "
                f"{name} takes. Give a smaller --model-halo."
            )
        if options.model:
            model._try_out()
        return model

    def swapped(self) -> Self:
        """The same model, for imagery whose red and blue are exchanged."""
        return replace(self, bands=self.bands[::-1]) if self.bands != "grey" else self

    @property
    def context(self) -> int:
        """The pixels that `predict` must be given round the part that is wanted."""
        windows = max(self._steps) if self.runner.window else self.anchor // 2
        return round_up(self.halo + 2 + windows, STRIDE)

    @property
    def preparation_reach(self) -> int:
        return contrast.REACH if self.scaling == "local" else 0

    def prepare(self, image: Bytes, valid: Bools, margin: int = 0) -> Bytes:
        """A (band, row, column) image as the model takes it, less `margin` pixels all round."""
        is_local = self.scaling == "local"
        return contrast.normalise(image, valid, margin) if is_local else trim(image, margin)

    def predict(self, prepared: Bytes, corner: tuple[int, int], margin: int = 0) -> Prediction:
        """For an image from `prepare` at `corner` on the grid. The margin's results are unsound."""
        if self.anchor:
            return self._on_anchored_squares(prepared, corner, margin)
        if window := self.runner.window:
            return Prediction(self._in_windows(prepared, corner, margin, window), None)
        return self._with_details(prepared)

    def _with_details(self, prepared: Bytes) -> Prediction:
        if not (self.has_details and isinstance(self.runner, OnnxRunner)):
            return Prediction(self._predict(prepared), None)
        outputs = self.runner.outputs(self._as_input(prepared))
        return Prediction(outputs["logit"][0, 0], outputs["details"][0])

    def _on_anchored_squares(
        self, prepared: Bytes, corner: tuple[int, int], margin: int
    ) -> Prediction:
        """Cut or pad the image to the squares within the model's reach of the wanted part."""
        spare = margin - self.halo
        starts = np.add(corner, spare)
        ends = np.add(corner, prepared.shape[1:]) - spare
        growth = np.column_stack([starts % self.anchor, -ends % self.anchor]) - spare
        logit, details = self._with_details(_grown(prepared, growth, contrast.NEUTRAL))
        assert details is not None
        return Prediction(_grown(logit[None], -growth // 2, 0)[0], _grown(details, -growth // 4, 0))

    def _in_windows(
        self, prepared: Bytes, corner: tuple[int, int], margin: int, window: tuple[int, int]
    ) -> Floats:
        # Windows are anchored to the grid, so every tile shows the model the same ones.
        pad, border = max(window), round_up(self.halo, 2)
        padded = np.pad(prepared, [(0, 0), (pad, pad), (pad, pad)])
        result = np.zeros(np.floor_divide(padded.shape[1:], 2), np.float32)
        starts = [
            range(pad + margin - (at // 2 * 2 + margin) % step, pad + side - margin, step)
            for at, side, step in zip(corner, prepared.shape[1:], self._steps, strict=True)
        ]
        rows, columns = np.floor_divide(self._steps, 2)
        for top, left in product(*starts):
            seen = padded[:, top - border :, left - border :][:, : window[0], : window[1]]
            core = self._predict(seen)[border // 2 :, border // 2 :][:rows, :columns]
            result[top // 2 :, left // 2 :][:rows, :columns] = core
        inside = result[pad // 2 :, pad // 2 :]
        return inside[: prepared.shape[1] // 2, : prepared.shape[2] // 2]

    @property
    def _steps(self) -> list[int]:
        return [side // 2 * 2 - 2 * round_up(self.halo, 2) for side in self.runner.window or ()]

    def _predict(self, prepared: Bytes) -> Floats:
        road = self._road_logit(self.runner(self._as_input(prepared)))
        half = prepared.shape[2] // 2, prepared.shape[1] // 2
        if road.shape[::-1] == half:
            return road
        method = cv2.INTER_AREA if road.shape[1] > half[0] else cv2.INTER_LINEAR
        return np.asarray(cv2.resize(road, half, interpolation=method), np.float32)

    def _as_input(self, image: Bytes) -> NDArray[Any]:
        if self.bands == "grey":
            image = np.rint(image.mean(axis=0, dtype=np.float32))[None].astype(np.uint8)
        elif self.bands == "bgr":
            image = image[::-1]
        if isinstance(self.scaling, str):
            return image
        mean, deviation = np.array(self.scaling, np.float32).reshape(2, -1, 1, 1)
        return np.asarray((image - mean[: len(image)]) / deviation[: len(image)])

    def _road_logit(self, output: NDArray[Any]) -> Floats:
        kind, _, index = self.output.partition(":")
        classes = np.asarray(output, np.float32).reshape(-1, *output.shape[-2:])
        road = int(index) if index else len(classes) - 1
        if road >= len(classes) or (len(classes) > 2 and not index):
            raise InputError(
                f"{self.name} gives {len(classes)} classes. Say which is road, counting from 0, "
                f"as in --model-output {kind}:{len(classes) - 1}."
            )
        if kind == "probability":
            if not (classes.min() > -1e-3 and classes.max() < 1.001):
                raise InputError(
                    f"{self.name} gives values outside 0 to 1. Give --model-output logit."
                )
            return np.asarray(logit(classes[road].clip(1e-4, 1 - 1e-4)))
        if not np.isfinite(classes).all():
            raise InputError(f"{self.name} gives NaN or infinity. Check --model-scaling.")
        if len(classes) == 1:
            return np.asarray(classes[0])
        return np.asarray(classes[road] - logsumexp(np.delete(classes, road, axis=0), axis=0))

    def _try_out(self) -> None:
        shape = self.runner.window or (4 * STRIDE, 8 * STRIDE)
        image = self._as_input(np.random.default_rng(0).integers(256, size=(3, *shape), dtype="u1"))
        try:
            output = self.runner(image)
        except Exception as error:  # Whatever the runtime, or the user's code, raises.
            raise InputError(
                f"{self.name} fails on an image of shape {image.shape}. Check --model-bands, and "
                f"docs/model.md for what a model must take. It says: {' '.join(str(error).split())}"
            ) from error
        factors = np.divide(shape, output.shape[-2:]) if output.ndim > 1 else [0]
        if len(set(factors)) > 1 or factors[0] not in (1, 2, 4, 8):
            raise InputError(
                f"{self.name} turns an image of shape {image.shape} into {output.shape}. It must "
                "cover the same ground, at the same size or a half, a quarter or an eighth of it."
            )
        self._road_logit(output)


def _grown(planes: NDArray[Any], growth: Ints, fill: int) -> NDArray[Any]:
    """Add [[top, bottom], [left, right]] pixels to planes, or cut them off where negative."""
    (top, bottom), (left, right) = np.maximum(-growth, 0)
    kept = planes[:, top : planes.shape[1] - bottom, left : planes.shape[2] - right]
    return np.pad(kept, [(0, 0), *np.maximum(growth, 0)], constant_values=fill)


def _runner(model: Any) -> tuple[OnnxRunner | PythonRunner, str]:
    if callable(model):
        return PythonRunner(model), getattr(model, "__name__", type(model).__name__)
    return OnnxRunner.load(model), str(model)


def _declared(metadata: dict[str, str], name: str, options: ModelOptions) -> dict[str, Any]:
    if (version := metadata.get(METADATA_PREFIX + "format", str(FORMAT))) != str(FORMAT):
        raise InputError(f"{name} has model format {version}. Upgrade tiledroads to read it.")
    keywords = {}
    for key in DECLARED:
        given = getattr(options, f"model_{key}")
        keywords[f"model_{key}"] = metadata.get(METADATA_PREFIX + key) if given is None else given
    if missing := [flag(key) for key, value in keywords.items() if value is None]:
        raise InputError(
            f"{name} does not declare all that is needed to run it. Give {', '.join(missing)}, "
            "or put them in its metadata as docs/model.md shows."
        )
    try:
        parsed = ModelOptions.from_keywords(keywords)
    except InputError as error:
        raise InputError(f"In the metadata of {name}, {error}") from None
    return {key: getattr(parsed, f"model_{key}") for key in DECLARED}
