"""The generated town that the examples work on. Each takes a folder to write in."""

import sys
from pathlib import Path

import tiledroads

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output").absolute()
imagery, truth = folder / "town.tif", folder / "truth.gpkg"
if not imagery.exists():
    tiledroads.run_demo(folder)
