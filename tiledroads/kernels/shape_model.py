"""The shape model, shipped or the user's: from imagery to road logits at half its resolution."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import logit, logsumexp

from tiledroads.errors import InputError
from tiledroads.kernels import contrast
from tiledroads.kernels.arrays import Bools, Bytes, Floats, round_up, trim
from tiledroads.kernels.runtime import OnnxRunner, PythonRunner
from tiledroads.model_options import DECLARED, FORMAT, METADATA_PREFIX, ModelOptions, Scaling
from tiledroads.options import flag

SHIPPED = Path(__file__).with_name("shape_model.onnx")
STRIDE = 32
"""A model's input starts and ends on multiples of this, which its deepest stride must divide."""


@dataclass(frozen=True)
class ShapeModel:
    runner: OnnxRunner | PythonRunner
    name: str
    bands: str
    scaling: Scaling
    resolution: float
    halo: int
    output: str

    @classmethod
    def load(cls, options: ModelOptions) -> Self:
        runner, name = _runner(options.model or SHIPPED)
        declared = _declared(runner.metadata, name, options)
        model = cls(runner, name, **declared)
        if runner.window and min(model._steps) < 16:
            raise InputError(
                f"A halo of {model.halo} px leaves nothing of the {runner.window[0]} px that "
                f"{name} takes. Give a smaller --model-halo."
            )
        if options.model:
            model._try_out()
        return model

    def swapped(self) -> Self:
        return replace(self, bands=self.bands[::-1]) if self.bands != "grey" else self

    @property
    def context(self) -> int:
        """What `logits` must be given round the part that is wanted."""
        return round_up(self.halo + 2 + (max(self._steps) if self.runner.window else 0), STRIDE)

    @property
    def preparation_reach(self) -> int:
        return contrast.REACH if self.scaling == "local" else 0

    def prepare(self, image: Bytes, valid: Bools, margin: int = 0) -> Bytes:
        is_local = self.scaling == "local"
        return contrast.normalise(image, valid, margin) if is_local else trim(image, margin)

    def logits(self, prepared: Bytes, corner: tuple[int, int], margin: int = 0) -> Floats:
        """Of a (band, row, column) image at `corner` on the grid. The margin's are not sound."""
        if not (window := self.runner.window):
            return self._predict(prepared)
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
        shape = self.runner.window or (4 * STRIDE, 6 * STRIDE)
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
