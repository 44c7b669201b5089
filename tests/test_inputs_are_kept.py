"""No output replaces a file that a run reads, however deep in VRTs it lies."""

from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from scenes import write


def nested(name, image):
    """NAME.vrt, which reads a VRT, which reads NAME.tif."""
    rasterio.shutil.copy(write(Path(f"{name}.tif"), image), f"{name}-inner.vrt", driver="VRT")
    inner = Path(f"{name}-inner.vrt").read_text()
    Path(f"{name}.vrt").write_text(inner.replace(f"{name}.tif", f"{name}-inner.vrt"))


@pytest.mark.parametrize(
    "command",
    [
        "extract image.vrt -o out.gpkg --mask image.tif",
        "extract image.tif -o out.gpkg --exclude plane.vrt --mask plane.tif",
        "extract image.tif -o out.gpkg --exclude image.tif=plane.vrt --mask plane.tif",
        "landcover image.vrt -o image.tif",
        "landcover image.tif --exclude plane.vrt -o plane.tif",
        "landcover image.tif --training plane.vrt -o plane.tif",
        "landcover image.tif --heights plane.vrt -o plane.tif",
        "landcover image.tif --heights other.tif --terrain plane.vrt -o plane.tif",
        "texture other.tif --training other.tif --training-image plane.vrt -o plane.tif",
    ],
)
def test_a_file_in_a_nested_vrt_is_not_overwritten(run, town, command):
    nested("image", town.image[:, :64, :64])
    nested("plane", np.eye(64, dtype=np.uint8))
    write("other.tif", np.eye(64, dtype=np.uint8) + 1)
    kept = Path(command.split()[-1])
    before = kept.read_bytes()
    code, _, message = run(*command.split(), "--overwrite")
    assert (code, kept.read_bytes()) == (2, before)
    assert "input" in message
