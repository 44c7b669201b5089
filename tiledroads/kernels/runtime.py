"""What runs a model: ONNX Runtime, or a Python callable. Both are loaded once in a process."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tiledroads.errors import InputError

# The runtime reads this once, on import, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()  # In case the host program imported it first.

_TYPES = {"tensor(uint8)": np.uint8, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_LOADING = threading.Lock()
_GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider")
_LARGE_BYTES = 10_000_000


@dataclass(frozen=True)
class OnnxRunner:
    """A model file as plain data, which can be sent to a worker."""

    onnx: bytes

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            runner = cls(Path(path).expanduser().read_bytes())
            runner.window  # noqa: B018 (loads it)
        except OSError as error:
            raise InputError(f"Cannot open {path}: {error.strerror}. Check --model.") from error
        except Exception as error:  # The runtime's errors have no narrower base class.
            raise InputError(
                f"{path} is not an ONNX model of images. Export it with its weights in the one "
                "file, and one input of shape (1, band, row, column)."
            ) from error
        return runner

    @property
    def metadata(self) -> dict[str, str]:
        return dict(_session(self.onnx).get_modelmeta().custom_metadata_map)

    @property
    def window(self) -> tuple[int, int] | None:
        """The only size of image that the model takes, if it is fixed."""
        shape = self._input.shape
        rows, columns = shape[1:3] if self._bands_last else shape[2:]
        return (rows, columns) if isinstance(rows, int) and isinstance(columns, int) else None

    def __call__(self, image: NDArray[Any]) -> NDArray[Any]:
        """The first output for a (band, row, column) image, with its planes first."""
        output = np.asarray(next(iter(self.outputs(image).values()))[0])
        return output.transpose(2, 0, 1) if self._bands_last and output.ndim == 3 else output

    def outputs(self, image: NDArray[Any], **other_inputs: Any) -> dict[str, Any]:
        """All outputs for a (band, row, column) image, by name and as the model gives them."""
        batch = (image.transpose(1, 2, 0) if self._bands_last else image)[None]
        batch = np.ascontiguousarray(batch, _TYPES.get(self._input.type, np.float32))
        session = _session(self.onnx)
        arrays = session.run(None, {self._input.name: batch, **other_inputs})
        return {spec.name: array for spec, array in zip(session.get_outputs(), arrays, strict=True)}

    @property
    def _input(self) -> Any:
        return _session(self.onnx).get_inputs()[0]

    @property
    def _bands_last(self) -> bool:
        return self._input.shape[-1] in (1, 3)


@dataclass(frozen=True)
class PythonRunner:
    """A function of an image, or a class whose instances are such functions."""

    model: Callable[..., Any]
    window = None

    @property
    def metadata(self) -> dict[str, str]:
        return {}

    def __call__(self, image: NDArray[Any]) -> NDArray[Any]:
        with _LOADING:
            function = _instance(self.model) if isinstance(self.model, type) else self.model
        return np.asarray(function(np.ascontiguousarray(image, np.float32)))


@lru_cache(maxsize=2)
def _instance(kind: type) -> Any:
    return kind()


@lru_cache(maxsize=4)
def _session(onnx: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask owns the parallelism.
    options.enable_mem_pattern = False  # It would keep a buffer for every shape of tile.
    options.log_severity_level = 4
    # A small model spends longer on the way to a GPU and back than on a CPU.
    installed = onnxruntime.get_available_providers() if len(onnx) > _LARGE_BYTES else []
    providers = [*(name for name in _GPU_PROVIDERS if name in installed), "CPUExecutionProvider"]
    return onnxruntime.InferenceSession(onnx, options, providers=providers)
