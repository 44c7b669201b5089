"""Run the code of docs/tutorial.md in an empty folder, and save its figures.

They go to docs/tutorial, or to the folder that is given as an argument.
"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

import matplotlib
from matplotlib import pyplot

DOCS = Path(__file__).absolute().parent


def main() -> None:
    pictures = Path(sys.argv[1] if len(sys.argv) > 1 else DOCS / "tutorial").absolute()
    pictures.mkdir(exist_ok=True)
    matplotlib.use("Agg")
    names: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for code in re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.S):
            exec(code, names)
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(pictures / f"{number}.jpg", dpi=90, bbox_inches="tight")


if __name__ == "__main__":
    main()
