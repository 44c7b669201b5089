"""Time and peak memory of whole commands, beside the peers and beside decoding alone.

python benchmarks/speed.py SCRATCH_FOLDER [--side 12000] [--no-peers]
"""

import argparse
import shutil
import sys
from pathlib import Path

from data import require_data
from timing import big_scene, cost_of, extract_command, median_of_three

DECODE = """
import sys, rasterio
with rasterio.open(sys.argv[1], num_threads="all_cpus") as scene:
    for top in range(0, scene.height, 512):
        scene.read(window=((top, min(top + 512, scene.height)), (0, scene.width)))
"""
API = "import sys, tiledroads; tiledroads.extract(sys.argv[1]).edges"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=12_000)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    tools, scene = require_data() / "tools", big_scene(arguments.folder, arguments.side)
    output = arguments.folder / "roads.gpkg"

    costs = {
        "`extract`": median_of_three(*extract_command(scene, output)),
        "`tiledroads.extract(...).edges`": median_of_three(sys.executable, "-c", API, scene),
        "`extract --evidence fcm`": median_of_three(
            *extract_command(scene, output, "--evidence=fcm")
        ),
        "Decoding alone": median_of_three(sys.executable, "-c", DECODE, scene),
    }
    peers = {"textbook.py": sys.executable, "grass_chain.sh": "bash"}
    if not shutil.which("grass"):
        print("Skipped grass_chain.sh: install Debian's grass-core.")
        del peers["grass_chain.sh"]
    for name, runner in {} if arguments.no_peers else peers.items():
        output.unlink(missing_ok=True)
        costs[f"`{name}`"] = cost_of(runner, tools / name, scene, output)

    print(f"| {arguments.side:,} px | Seconds | Against `extract` | Peak GB |\n|---|---|---|---|")
    for name, (seconds, gigabytes) in costs.items():
        ratio = seconds / costs["`extract`"].seconds
        print(f"| {name} | {seconds:.1f} | {ratio:.2f}x | {gigabytes:.2f} |")


if __name__ == "__main__":
    main()
