"""The program, and its exit codes: 0 whole output, 2 input refused, 1 run failed."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

import tiledroads
from tiledroads.cli.commands import all_commands, as_function, with_repeated_flags
from tiledroads.cli.terminal import LogToStderr
from tiledroads.errors import InputError, TiledroadsError, redact, speaking_flags

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""At Python's 700, the garbage collector takes a fifth of the time that the imports do."""


@contextmanager
def _redacting_usage_errors() -> Iterator[None]:
    """A usage error quotes the arguments that it is about, and those may be URLs with secrets."""
    try:
        yield
    except Exception as error:
        # Their class is Click's in older releases of Typer, and private in newer ones.
        if isinstance(message := getattr(error, "message", None), str):
            vars(error)["message"] = redact(message)
        raise


class _Program(TyperGroup):
    @_redacting_usage_errors()
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args)

    @_redacting_usage_errors()
    def invoke(self, ctx: Any) -> Any:
        return super().invoke(ctx)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tiledroads {tiledroads.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def program(chosen: str = "") -> typer.Typer:
    """The program with all its commands, or only the `chosen` one, which is quicker to set up."""
    app = typer.Typer(
        cls=_Program,
        help=tiledroads.__doc__,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    app.callback()(_root)
    commands = list(all_commands())
    for command in [one for one in commands if one.name == chosen] or commands:
        example = f"Example: tiledroads {command.name} {command.example}"
        app.command(command.name, help=command.help, epilog=example)(as_function(command))
    return app


@speaking_flags()
def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit code."""
    logging.getLogger("tiledroads").handlers = [LogToStderr()]
    try:
        app = program(*arguments[:1])
        get_command(app).main(with_repeated_flags(arguments), prog_name="tiledroads")
    except TiledroadsError as error:
        typer.echo(f"Error: {error}", err=True)
        return 2 if isinstance(error, InputError) else 1
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _reuse_memory() -> None:
    """Has glibc keep one heap for all threads, and in it the arrays that a tile has freed.

    By default each thread keeps its own, which adds a fifth to the peak, and a tile's arrays go
    back to the system, which then has to zero them again for the next.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask owns the parallelism.
    _reuse_memory()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
    if code := run(sys.argv[1:]):
        atexit._run_exitfuncs()  # They remove temporary files, and `os._exit` would skip them.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)  # Threads may be waiting for a server.
    gc.freeze()  # Spares the last collections.
