"""Where the benchmarks find real scenes, the independent judge and the peers."""

import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

DATA = Path(os.environ.get("TILEDROADS_DATA", Path(__file__).resolve().parents[2] / "shared"))


def require_data() -> Path:
    if not (DATA / "roads").is_dir():
        print(f"Skipped: no scenes in {DATA}. Set TILEDROADS_DATA to the data folder.")
        sys.exit(0)
    return DATA


def load_judge(name: str = "judge") -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, require_data() / f"tools/{name}.py")
    assert spec is not None and spec.loader is not None
    judge = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(judge)
    return judge
