"""Each job's `Command` as a function that Typer can run, with a flag for each option."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator
from dataclasses import MISSING, Field, asdict, fields
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any

import typer

import tiledroads
from tiledroads import jobs
from tiledroads.cli.terminal import print_result, progress_bar
from tiledroads.errors import InputError, redact
from tiledroads.jobs.commands import Command, outputs_only, size_lines
from tiledroads.options import flag

_SWITCHES = {
    "dry_run": "Read only the headers, and print the size of the job.",
    "json": "Print the result as one JSON object.",
    "quiet": "Print no progress and no summary.",
}


def all_commands() -> Iterator[Command]:
    """Those of the roads, then those of every other folder under `jobs`, then the demo."""
    folders = [module.name for module in pkgutil.iter_modules(jobs.__path__) if module.ispkg]
    folders.sort(key=lambda name: name != "roads")
    for package in (*(f"jobs.{name}" for name in folders), "demo"):
        if find_spec(module := f"tiledroads.{package}.commands"):
            yield from import_module(module).COMMANDS


def as_function(command: Command) -> Callable[..., None]:
    """Values arrive as text, and the options' own parsers check them."""

    def function(*, json: bool, quiet: bool, dry_run: bool = False, **given: Any) -> None:
        parsed = command.options(**given)  # Refuses a bad value before the slow imports.
        given = {name: getattr(parsed, name) for name in given}
        if dry_run:
            size = getattr(tiledroads, command.estimate)(**given)
            print_result(size, size_lines(size), as_json=json)
        else:
            _run(command, given, as_json=json, quiet=quiet)

    specs = [spec for spec in fields(command.options) if spec.metadata["group"]]
    specs.sort(key=lambda spec: spec.kw_only is True)
    parameters = list(map(_parameter, specs))
    for name, text in _SWITCHES.items():
        if name != "dry_run" or command.estimate:
            info = typer.Option(flag(name), help=text, rich_help_panel="Output")
            parameters.append(_keyword(name, False, Annotated[bool, info]))
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def _run(command: Command, given: dict[str, Any], *, as_json: bool, quiet: bool) -> None:
    roles = {spec.name: spec.metadata["role"] for spec in fields(command.options)}
    if "output" in given and given["output"] is None:
        example = re.findall(r"-o \S+", command.example) or ["-o OUT"]
        raise InputError(f"Name the output, as in {example[0]}.")
    function = getattr(tiledroads, command.function or command.name)
    if "progress" in roles:
        with outputs_only(), progress_bar(command.unit, quiet=quiet) as progress:
            result = function(**given, progress=progress)
    else:
        result = function(**given)
    written = {key: name for key, name in given.items() if roles[key] == "output" and name}
    totals = written | (result.summary() if hasattr(result, "summary") else asdict(result))
    lines = [*command.summary(totals), *(f"Wrote {redact(name)}" for name in written.values())]
    print_result(totals, lines, as_json=as_json, quiet=quiet)


def _parameter(spec: Field[Any]) -> inspect.Parameter:
    metadata = spec.metadata
    shown = {"metavar": metadata["metavar"] or None, "help": metadata["help"]}
    default = inspect.Parameter.empty if spec.default is MISSING else spec.default
    kind: Any = bool if isinstance(default, bool) else str | None
    if metadata["metavar"].endswith("..."):
        kind = list[str] | None
    if metadata["role"] == "source" and "flag" not in metadata:
        return _keyword(spec.name, default, Annotated[kind, typer.Argument(**shown)])
    flags = [metadata.get("flag", flag(spec.name)), *["-o"] * (spec.name == "output")]
    info = typer.Option(*flags, rich_help_panel=metadata["group"], **shown)
    return _keyword(spec.name, default, Annotated[kind, info])


def _keyword(name: str, default: Any, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def with_repeated_flags(arguments: list[str]) -> list[str]:
    """Spell `--before a b` as `--before a --before b`, which is all that Typer understands."""
    several = {
        flag(spec.name)
        for command in all_commands()
        if arguments[:1] == [command.name]
        for spec in fields(command.options)
        if spec.metadata["metavar"].endswith("...")
    }
    spelt: list[str] = []
    current = ""
    for word in arguments:
        if word.startswith("-"):
            current = word
        elif current in several and spelt[-1] != current:
            spelt.append(current)
        spelt.append(word)
    return spelt
