"""Who writes checkpoints and where, and what a second run need not do again."""

import logging
import os
import shutil
import time
from pathlib import Path

import pytest
from distributed import Client, get_task_stream
from scenes import assert_same, draw, maze, write
from servers import dask_cluster, wait_until

import tiledroads
from tiledroads.cli import terminal
from tiledroads.engine import checkpoints, store
from tiledroads.kernels.runtime import OnnxRunner

STREETS = [[(0, 100), (400, 100)], [(250, 0), (250, 400)]]
SMALL_TILES = {"evidence": "mask", "tile_size": 64}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_checkpoints_of_format_1_are_left_whole_and_the_run_says_why(tmp_path, caplog):
    work = shutil.copytree(Path(__file__).parent / "data/checkpoints-format-1", tmp_path / "work")
    before, path = contents(work), write(tmp_path / "a.tif", draw(STREETS))
    assert len(before) == 3
    assert len(tiledroads.extract(path, evidence="mask", work_dir=work).edges) == 4
    assert "format 1" in caplog.text
    assert "starts afresh" in caplog.text
    assert before.items() < contents(work).items()


def test_a_new_threshold_does_not_run_the_model_again(town_file, tmp_path, monkeypatch, caplog):
    expected = tiledroads.extract(town_file, threshold=0.9)
    first = tiledroads.extract(town_file, work_dir=tmp_path)
    assert first.summary() != expected.summary()
    monkeypatch.setattr(OnnxRunner, "outputs", lambda *_, **__: 1 / 0)
    assert_same(expected, tiledroads.extract(town_file, work_dir=tmp_path, threshold=0.9))
    tiledroads.extract(town_file, work_dir=tmp_path, max_gap=10, mask=tmp_path / "mask.tif")
    assert "afresh" not in caplog.text
    os.truncate(next(tmp_path.glob("*/tile-*")), 100)
    with pytest.raises(ZeroDivisionError):
        tiledroads.extract(town_file, work_dir=tmp_path, threshold=0.8)


@pytest.mark.parametrize("other", ["a.tif", "b.tif"])
def test_long_runs_at_one_time_keep_their_own_checkpoints(tmp_path, monkeypatch, other):
    monkeypatch.setattr(checkpoints, "LONG_RUN_PIXELS", 1000)
    monkeypatch.setattr(checkpoints, "user_cache_dir", lambda _: str(tmp_path / "cache"))
    path, inner = write(tmp_path / "a.tif", maze(400)), []
    write(tmp_path / "b.tif", maze(400, seed=3))

    def progress(done, total):
        if done and not inner:
            inner.append(tiledroads.extract(tmp_path / other, **SMALL_TILES))

    outer = tiledroads.extract(path, progress=progress, **SMALL_TILES)
    assert_same(tiledroads.extract(path, evidence="mask"), outer)
    assert_same(tiledroads.extract(tmp_path / other, evidence="mask"), inner[0])
    assert not (tmp_path / "cache").exists()


def test_workers_keep_checkpoints_themselves_or_else_send_them(tmp_path, monkeypatch):
    path, written, write_blob = write(tmp_path / "a.tif", maze(400)), [], store.Folder.__setitem__
    expected, totals = tiledroads.extract(path, evidence="mask"), []

    def watched(folder, name, data):
        written.append(name)
        write_blob(folder, name, data)

    def extract(work):
        written.clear()
        options = {"client": client, "work_dir": tmp_path / work, **SMALL_TILES}
        roads = tiledroads.extract(path, progress=lambda _, total: totals.append(total), **options)
        assert_same(expected, roads)
        assert len(list(tmp_path.glob(f"{work}/*/region-*.npz"))) == 4
        return sum(name.startswith("region") for name in written), totals[-1]

    monkeypatch.setattr(store.Folder, "__setitem__", watched)
    with (
        dask_cluster(tmp_path, 1) as (address, *_),
        Client(address, set_as_default=False) as client,
    ):
        with get_task_stream(client) as stream:
            assert [extract("shared"), extract("shared")] == [(0, 49), (0, 0)]
        names = {task["key"].rsplit("-", 5)[0] for task in stream.data}
        assert {"tiledroads-map-region", "tiledroads-read-checkpoints"} <= names
        # The workers find another disk under that name, with the manifest of an earlier run.
        elsewhere = shutil.copytree(next(tmp_path.glob("shared/*")), tmp_path / "their-disk")
        before = contents(elsewhere)
        monkeypatch.setattr(store.Folder, "__reduce__", lambda _: (store.Folder, (str(elsewhere),)))
        assert [extract("own"), extract("own")] == [(4, 49), (0, 0)]
        assert contents(elsewhere) == before


def test_a_log_without_a_terminal_shows_progress_and_time_left(monkeypatch, caplog):
    monkeypatch.setattr(terminal, "_LOG_EVERY_S", (0.01, 0.02))
    caplog.set_level(logging.INFO, "tiledroads")
    with terminal.progress_bar("tiles", quiet=False) as progress:
        progress(0, 4000)
        time.sleep(0.05)
        progress(1000, 4000)
        wait_until(lambda: "1,000 of 4,000 tiles (25%)" in caplog.text)
    assert " left" in caplog.text
