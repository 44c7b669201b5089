"""Real servers for the tests, all on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import pytest

TOOLS = Path(__file__).parents[1] / ".tools" / "bin"


@contextmanager
def process(*command, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(list(map(str, command)), **options) as running:
        try:
            yield running
        finally:
            running.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass
class RangeServer:
    folder: Path
    url: str

    def set(self, **settings):
        """Change how it behaves. Returns the requests since the last call."""
        with urlopen(self.url, json.dumps(settings).encode()) as reply:
            return json.load(reply)


@contextmanager
def serving(folder, *certificate_and_key):
    """The URL of a folder, under HTTPS if there is a certificate."""
    command = sys.executable, Path(__file__).with_name("range_server.py"), folder
    with process(*command, *certificate_and_key, stdout=subprocess.PIPE) as server:
        scheme = "https" if certificate_and_key else "http"
        yield f"{scheme}://127.0.0.1:{int(server.stdout.readline())}"


@contextmanager
def range_server(folder):
    with serving(folder) as url:
        yield RangeServer(folder, url)


@contextmanager
def answering(answer):
    """The URL of a server that replies with the status and body of `answer(path)`. Not for GDAL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def minio(folder):
    """Its host and port. It takes the dummy keys of `conftest`."""
    if not (program := shutil.which("minio", path=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")):
        stop = pytest.fail if os.environ.get("TILEDROADS_CI") == "1" else pytest.skip
        stop("MinIO is not installed; .ci/tools installs it")
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CI_CD": "on",
        "HOME": str(folder),
    }

    def is_ready():
        try:
            return urlopen(f"http://{address}/minio/health/cluster").status == 200
        except OSError:
            return False

    with process(program, "server", "--quiet", "--address", address, folder / "data", env=settings):
        wait_until(is_ready)
        yield address


@contextmanager
def dask_cluster(folder, workers, threads=1):
    """The scheduler's address, a function that starts one more worker, and the workers."""
    folder.mkdir(exist_ok=True)
    dask, card = (sys.executable, "-m", "dask"), folder / "scheduler.json"
    loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with ExitStack() as stack:
        stack.enter_context(
            process(*dask, "scheduler", *loopback, "--port", 0, "--scheduler-file", card)
        )
        address = json.loads(wait_until(lambda: card.exists() and card.read_text()))["address"]

        def add_worker(**options):
            command = *dask, "worker", address, *loopback, "--nthreads", threads, "--no-nanny"
            return stack.enter_context(process(*command, cwd=folder, **options))

        yield address, add_worker, [add_worker() for _ in range(workers)]
