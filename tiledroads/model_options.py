"""What a model must declare, in options or in its metadata."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tiledroads.errors import InputError
from tiledroads.options import ImageryOptions, Parsed, choice, number, option

DECLARED = ("bands", "scaling", "resolution", "halo", "output")
METADATA_PREFIX = "tiledroads."
FORMAT = 1

Scaling = tuple[float, ...] | str
"""The means of the bands and then their deviations, on a scale of 0 to 255; or "local"."""

_SCALINGS: dict[str, Scaling] = {
    "local": "local",
    "byte": (0, 1),
    "unit": (0, 255),
    "imagenet": (123.675, 116.28, 103.53, 58.395, 57.12, 57.375),
}


def _model(value: Any) -> Any:
    if not (isinstance(value, str) or callable(value)):
        raise ValueError("the path of an ONNX file, or a callable")
    return value


def _scaling(value: Any) -> Scaling:
    if isinstance(value, str) and value.lower() in _SCALINGS:
        return _SCALINGS[value.lower()]
    try:
        items = value.replace(",", " ").split() if isinstance(value, str) else value
        figures = tuple(map(number(-1e6, 1e6), items))
    except (TypeError, ValueError):
        figures = ()
    if len(figures) not in (2, 6) or min(figures[len(figures) // 2 :]) <= 0:
        raise ValueError(f"one of {', '.join(_SCALINGS)}, or means then deviations: 127.5,127.5")
    return figures


def _output(value: Any) -> str:
    if not re.fullmatch(r"(logit|probability)(:[0-9]{1,3})?", text := str(value).lower()):
        raise ValueError("logit or probability, with the road's class if there are many: logit:3")
    return text


# fmt: off
@dataclass(kw_only=True)
class ModelOptions(ImageryOptions):
    """Which road model to use. Each `model_` option overrides what its metadata says."""

    quality: str = option(
        "fast", choice("fast", "best"), "fast|best", "Evidence",
        "Which shipped model to use. best finds more, above all in unfamiliar regions, and "
        "takes some tens of times as long.")
    model: Parsed[str | os.PathLike[str] | Callable[..., Any] | None, Any] = option(
        None, _model, "FILE.onnx", "Your own model",
        "A shape model to use in place of the shipped one, such as `tiledroads train` writes.",
        "input")
    model_bands: str | None = option(
        None, choice("rgb", "bgr", "grey"), "ORDER", "Your own model",
        "What the model takes: rgb, bgr or grey.")
    model_scaling: Parsed[Iterable[float] | str | None, Scaling | None] = option(
        None, _scaling, "KIND", "Your own model",
        "unit (0 to 1), byte (0 to 255), imagenet, local, or means then deviations out of 255.")
    model_resolution: float | None = option(
        None, number(0.2, 4), "METRES", "Your own model",
        "The pixel size that the model was trained at.")
    model_halo: int | None = option(
        None, number(0, 1024, whole=True), "PX", "Your own model",
        "How far the model looks round a pixel.")
    model_output: str | None = option(
        None, _output, "KIND", "Your own model",
        "logit or probability. Of more than two classes, add the road's, from 0: logit:3.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is not None and self.quality != "fast":
            raise InputError("--quality picks a shipped model, and --model another. Drop one.")
# fmt: on
