"""The program, and its exit codes: 0 whole output, 2 input refused, 1 run failed."""

import ctypes
import gc
import logging
import os
import platform
import signal
import sys
from typing import Annotated

import typer
from typer.main import get_command

import tiledroads
from tiledroads.cli.commands import all_commands, as_function, with_repeated_flags
from tiledroads.cli.terminal import LogToStderr
from tiledroads.errors import InputError, TiledroadsError, speaking_flags

_M_ARENA_MAX = -8
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""At Python's 700, the garbage collector takes a fifth of the time that the imports do."""

app = typer.Typer(
    help=tiledroads.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in all_commands():
    example = f"Example: tiledroads {command.name} {command.example}"
    app.command(command.name, help=command.help, epilog=example)(as_function(command))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tiledroads {tiledroads.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@speaking_flags()
def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit code."""
    logging.getLogger("tiledroads").handlers = [LogToStderr()]
    try:
        get_command(app).main(with_repeated_flags(arguments), prog_name="tiledroads")
    except TiledroadsError as error:
        typer.echo(f"Error: {error}", err=True)
        return 2 if isinstance(error, InputError) else 1
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _share_one_heap() -> None:
    """glibc keeps what a thread frees for that thread alone, which adds a fifth to the peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask owns the parallelism.
    _share_one_heap()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
    if code := run(sys.argv[1:]):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)  # Threads may be waiting for a server.
    gc.freeze()  # Spares the last collections.
