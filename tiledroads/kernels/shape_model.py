"""The shape model: a small convolutional network, run by ONNX Runtime."""

import json
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from tiledroads.errors import InputError
from tiledroads.kernels.arrays import Bytes, Floats

# The runtime reads this once, on import, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()  # In case the host program imported it first.

SHIPPED = Path(__file__).with_name("shape_model.onnx")
FORMAT = 1


@dataclass(frozen=True)
class ShapeModel:
    """A model as plain data, which can be sent to a worker."""

    onnx: bytes
    reach: int

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        path = Path(path or SHIPPED)
        try:
            onnx = path.read_bytes()
            declared = json.loads(_session(onnx).get_modelmeta().custom_metadata_map["tiledroads"])
            version, reach = declared["format"], int(declared["reach"])
        except OSError as error:
            raise InputError(f"Cannot open {path}: {error.strerror}. Check --model.") from error
        except Exception as error:  # The runtime's errors have no narrower base class.
            raise InputError(
                f"{path} is not a tiledroads model. Give --model an ONNX file with the input, "
                "output and metadata that docs/model.md describes."
            ) from error
        if version != FORMAT:
            raise InputError(f"{path} has model format {version}. Upgrade tiledroads to read it.")
        return cls(onnx, reach)

    def logits(self, normalised: Bytes) -> Floats:
        """Road logits at half the resolution of a (band, row, column) image."""
        batch = np.ascontiguousarray(normalised)[None]
        return np.asarray(_session(self.onnx).run(None, {"image": batch})[0][0, 0])


@lru_cache(maxsize=2)
def _session(onnx: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask owns the parallelism.
    options.enable_mem_pattern = False  # It would keep a buffer for every shape of tile.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
