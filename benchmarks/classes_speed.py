"""Time and peak memory of `landcover` and `texture`, beside GRASS GIS with its import and export.

python benchmarks/classes_speed.py SCRATCH_FOLDER [--side 6000] [--texture-side 6000] [--no-peers]

r.texture takes a quarter of an hour at 6,000 px. --texture-side gives both a smaller scene.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import rasterio
from data import require_data
from timing import cost_of, median_of_three

MAXLIK = """
r.in.gdal -k "$1" output=b; r.in.gdal -k "$2" output=h; r.in.gdal "$3" output=t
g.region raster=b.1
i.group group=g subgroup=s input=b.1,b.2,b.3,b.4,h.1,h.2
i.gensig trainingmap=t group=g subgroup=s signaturefile=sig
i.maxlik group=g subgroup=s signaturefile=sig output=c
r.out.gdal -c input=c output="$4" createopt=COMPRESS=DEFLATE
"""
WINDOW = 9
TEXTURE = f"""
r.in.gdal "$1" band=1 output=b
g.region raster=b
r.texture input=b output=x size={WINDOW} method=contrast,asm,entr
i.group group=g input=x_Contr,x_ASM,x_Entr
r.out.gdal -c -f input=g output="$4" type=Float32
"""


def scene(folder: Path, side: int) -> list[Path]:
    """The land-cover scene with its heights and labels, mirrored until it has this side."""
    paths = [folder / f"{name}-{side}.tif" for name in ("image", "heights", "training")]
    for path in (path for path in paths if not path.exists()):
        with rasterio.open(require_data() / f"landcover/{path.stem.split('-')[0]}.tif") as source:
            more = [(0, 0), *((0, side - have) for have in source.shape)]
            profile = source.profile | {"width": side, "height": side, "photometric": "minisblack"}
            profile |= {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate"}
            with rasterio.open(path, "w", **profile) as target:
                target.write(np.pad(source.read(), more, "symmetric"))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=6000)
    parser.add_argument("--texture-side", type=int)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if not (has_grass := shutil.which("grass")):
        print("Skipped the peers: install Debian's grass-core.")
    output = arguments.folder / "classes.tif"
    glcm = f"texture --method glcm --window {WINDOW} --scales 1 --bands 1"
    jobs = [
        ("landcover", arguments.side, "i.maxlik", MAXLIK),
        (glcm, arguments.texture_side or arguments.side, "r.texture", TEXTURE),
    ]
    print("| Command | Side | Seconds | Peak GB | GRASS | Seconds | Ratio |\n" + "|---" * 7 + "|")
    for job, side, peer, script in jobs:
        image, heights, labels = files = scene(arguments.folder, side)
        given = ["--training", labels, *["--heights", heights] * (job == "landcover")]
        command = sys.executable, "-m", "tiledroads", *job.split(), image, *given
        ours = median_of_three(*command, "-o", output, "--overwrite", "--quiet")
        theirs = "| |"
        if has_grass and not arguments.no_peers:
            script = "export GRASS_VERBOSE=0 GRASS_OVERWRITE=1" + script
            grass = "grass", "--tmp-location", image, "--exec", "bash", "-ec", script, "-"
            seconds = cost_of(*grass, *files, arguments.folder / "grass.tif").seconds
            theirs = f"`{peer}` | {seconds:.1f} | {seconds / ours.seconds:.1f}x"
        print(
            f"| `{job}` | {side:,} | {ours.seconds:.1f} | {ours.gigabytes:.2f} | {theirs} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
