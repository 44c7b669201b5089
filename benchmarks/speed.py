"""Time and peak memory of every command, beside its peers and beside decoding alone.

python benchmarks/speed.py SCRATCH_FOLDER [peers classes inputs commands growth]

The headline figures alone take about five minutes:

python benchmarks/speed.py SCRATCH_FOLDER peers --peers textbook skeleton imports
"""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import grass
import imagery
from data import DATA, require_data
from runs import Run
from timing import Cost, cost_of, median_cost

SIDE = 12_000
IMPORTS = "import rioxarray, dask.array, geopandas"
TABLES = ["peers", "classes", "inputs", "commands", "growth"]
PEERS = ["textbook", "grass", "skeleton", "imports"]
_RACE = "Command", "Seconds", "Peak GB", "Peer", "Seconds", "Its time over ours"


class Tables:
    def __init__(
        self, folder: Path, repeats: int, texture_side: int, chosen_peers: list[str]
    ) -> None:
        self.chosen_peers = chosen_peers
        self.folder, self.repeats, self.texture_side = folder, repeats, texture_side
        self.scene = imagery.big_scene(folder, SIDE)
        self.extract = Run("extract", [self.scene], output=folder / "roads.gpkg")

    def peers(self) -> None:
        """`extract` beside the chosen peers, which run once, and then its other settings."""
        tools, python, scene, mask = DATA / "tools", sys.executable, self.scene, self._mask()
        of_imagery, of_mask, of_crop = {}, {}, {}
        if "textbook" in self.chosen_peers:
            of_imagery["textbook.py"] = self._peer(python, tools / "textbook.py", scene)
        if "grass" in self.chosen_peers and _has_grass():
            of_imagery["grass_chain.sh"] = self._peer("bash", tools / "grass_chain.sh", scene)
        if "skeleton" in self.chosen_peers:
            skeleton = Path(__file__).with_name("skeleton.py")
            of_mask["skeleton.py"] = self._peer(python, skeleton, mask)
        if "imports" in self.chosen_peers:
            of_crop[IMPORTS] = self._cost([python, "-c", IMPORTS])
        _heading(*_RACE)
        one_file = self._race("`extract`", self.extract, of_imagery)
        self._race("`extract --evidence fcm`", self.extract.on(scene, evidence="fcm"), of_imagery)
        self._race("`extract --evidence mask`", self.extract.on(mask, evidence="mask"), of_mask)
        self._race("`extract`, 400 px", self.extract.on(imagery.crop()), of_crop)

        _heading("Command", "Seconds", "Peak GB", "Which is")
        files = self._cost(self.extract.on(imagery.pieces(self.folder, SIDE)).shell)
        ratio = f"{files.seconds / one_file.seconds:.2f}x one file"
        _row("`extract`, as 400 files", *_figures(files), ratio)
        for side in (1500, 3000):
            run = self.extract.on(imagery.big_scene(self.folder, side), quality="best")
            best = cost_of(*run.shell)
            pace = f"{best.seconds / (side / 1000) ** 2:.2f} s a km2"
            _row(f"`extract --quality best`, {side:,} px", *_figures(best), pace)

    def classes(self) -> None:
        """r.texture would take a quarter of an hour at 6,000 px, so it gets a smaller scene."""
        if not _has_grass():
            return
        _heading(*_RACE)
        title, files = "`landcover`, 6,000 px", imagery.land_cover(self.folder, 6000)
        peers = {"i.maxlik": self._peer(*grass.in_grass(grass.MAXLIK, files), suffix=".tif")}
        self._race(title, self._large_runs()[title], peers)
        image, _, labels = files = imagery.land_cover(self.folder, self.texture_side)
        alike = {"method": "glcm", "window": grass.WINDOW, "scales": 1, "bands": 1}
        glcm = Run("texture", [image], alike | {"training": labels}, self.folder / "classes.tif")
        peers = {"r.texture": self._peer(*grass.in_grass(grass.TEXTURE, files), suffix=".tif")}
        self._race(f"`texture --method glcm`, {self.texture_side:,} px", glcm, peers)

    def inputs(self) -> None:
        sources = {
            "400 px crop": imagery.crop(),
            "Suburbs": self.scene,
            "The same as 400 files": imagery.pieces(self.folder, SIDE),
            "The same in 16 bits": imagery.sixteen_bits(self.folder, SIDE),
            "0.3 m, with overviews": imagery.fine_pixels(self.folder, SIDE),
            "Degrees, 0.7 m": imagery.in_degrees(self.folder, SIDE),
            "Dense city": imagery.dense_city(self.folder, SIDE),
            "Desert": imagery.desert(self.folder, SIDE),
        }
        self._beside_decoding({title: self.extract.on(path) for title, path in sources.items()})

    def commands(self) -> None:
        """`train` is left out: it takes the minutes that it is given."""
        crop, land = imagery.crop(), DATA / "landcover"
        truth, network = crop.with_suffix(".truth.geojson"), self.folder / "network.gpkg"
        other = self.folder / "other.gpkg"
        cost_of(*Run("extract", [self.scene], output=network).shell)
        cost_of(*Run("extract", [self._mask()], {"evidence": "mask"}, other).shell)
        large = self._large_runs()
        small = {"training": land / "training.tif"}
        clusters = Run("clusters", [self.scene], output=self.folder / "sheet.png")
        changes = self.folder / "changes.gpkg"
        self._beside_decoding(
            {
                "`extract --evidence fcm`, 400 px": self.extract.on(crop, evidence="fcm"),
                "`extract --report`, 12,000 px": self.extract.on(
                    self.scene, report=self.folder / "report.html"
                ),
                "`clusters`, 400 px": clusters.on(crop),
                "`clusters`, 12,000 px": clusters,
                "`evaluate`, 400 px": Run("evaluate", [crop], {"truth": truth}),
                "`score`, 400 px": Run("score", [truth, truth]),
                "`score`, 12,000 px": Run("score", [network, other]),
                "`compare`, 400 px": Run("compare", [truth, truth], output=changes),
                "`compare`, 12,000 px": Run("compare", [network, other], output=changes),
                "`vehicles`, a frame": large["`vehicles`, 20,000 px"].on(imagery.frame()),
                "`landcover`, small": large["`landcover`, 6,000 px"].on(
                    land / "image.tif", heights=land / "heights.tif", **small
                ),
                "`texture`, small": large["`texture`, 3,000 px"].on(land / "image.tif", **small),
                **large,
            }
        )

    def growth(self) -> None:
        """Each source laid ten times side by side. The labels stay on the first copy."""
        _heading("Ten times the area", "Time", "Memory")
        for title, run in {"`extract`, 12,000 px": self.extract, **self._large_runs()}.items():
            heights = run.options.get("heights")
            more = {"heights": imagery.ten_times(heights)} if heights else {}
            once = self._cost(run.shell)
            tenfold = cost_of(*run.on(imagery.ten_times(run.inputs[0]), **more).shell)
            _row(title, *(f"{big / small:.2f}x" for big, small in zip(tenfold, once, strict=True)))

    def _large_runs(self) -> dict[str, Run]:
        folder, classes = self.folder, self.folder / "classes.tif"
        image, heights, labels = imagery.land_cover(folder, 6000)
        textured, _, its_labels = imagery.land_cover(folder, 3000)
        streets = imagery.orthomosaic(folder, 20_000)
        given = {"heights": heights, "training": labels}
        return {
            "`vehicles`, 20,000 px": Run("vehicles", [streets], output=folder / "vehicles.gpkg"),
            "`landcover`, 6,000 px": Run("landcover", [image], given, classes),
            "`texture`, 3,000 px": Run("texture", [textured], {"training": its_labels}, classes),
        }

    def _mask(self) -> Path:
        if not (mask := self.folder / f"mask-{SIDE}.tif").exists():
            cost_of(*self.extract.on(self.scene, mask=mask).shell)
        return mask

    def _peer(self, *command: object, suffix: str = ".gpkg") -> Cost:
        (output := self.folder / f"peer{suffix}").unlink(missing_ok=True)
        return cost_of(*command, output)

    def _race(self, title: str, run: Run, peers: dict[str, Cost]) -> Cost:
        ours = self._cost(run.shell)
        for name, (seconds, _) in peers.items():
            ratio = f"{seconds / ours.seconds:.2f}x"
            _row(title, *_figures(ours), f"`{name}`", f"{seconds:.2f}", ratio)
        if not peers:
            _row(title, *_figures(ours), "", "", "")
        return ours

    def _beside_decoding(self, runs: dict[str, Run]) -> None:
        _heading("", "Command, s", "Python, s", "Decoding, s", "Times decoding", "Peak GB")
        for title, run in runs.items():
            shell, python, limit = self._cost(run.shell), self._cost(run.python), ["", ""]
            if run.decoding:
                decoding = self._cost(run.decoding).seconds
                limit = [f"{decoding:.2f}", f"{shell.seconds / decoding:.1f}"]
            times = (f"{cost.seconds:.1f}" for cost in (shell, python))
            _row(title, *times, *limit, f"{shell.gigabytes:.2f}")

    def _cost(self, command: Sequence[object]) -> Cost:
        return median_cost(*command, repeats=self.repeats)


def _has_grass() -> bool:
    if not (found := shutil.which("grass")):
        print("Skipped the peers in GRASS GIS: install Debian's grass-core.")
    return bool(found)


def _figures(cost: Cost) -> tuple[str, str]:
    return f"{cost.seconds:.2f}", f"{cost.gigabytes:.2f}"


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _heading(*cells: str) -> None:
    print()
    _row(*cells)
    print("|---" * len(cells) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--texture-side", type=int, default=2000)
    arguments = parser.parse_args()
    require_data()
    tables = Tables(
        arguments.folder.absolute(), arguments.repeats, arguments.texture_side, arguments.peers
    )
    for name in arguments.tables:
        getattr(tables, name)()


if __name__ == "__main__":
    main()
