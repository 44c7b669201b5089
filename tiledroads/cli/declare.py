"""Command-line flags made from the fields of an options class."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any, TypeVar

import typer

from tiledroads.options import Options, flag

Command = TypeVar("Command", bound=Callable[..., None])


def with_options(options: type[Options]) -> Callable[[Command], Command]:
    """Spell a command's `**options` out as flags. They arrive as text, for the class to check."""

    def declare(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        for spec in fields(options):
            is_switch = isinstance(spec.default, bool)
            info = typer.Option(
                flag(spec.name),
                help=spec.metadata["help"],
                metavar=spec.metadata["metavar"] or None,
                rich_help_panel=spec.metadata["group"],
            )
            annotation: Any = Annotated[bool, info] if is_switch else Annotated[str | None, info]
            own.append(
                inspect.Parameter(
                    spec.name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=spec.default,
                    annotation=annotation,
                )
            )
        command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        return command

    return declare
