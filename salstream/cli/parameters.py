"""Converts the fields of an options class to Typer parameters."""

from collections.abc import Callable
from dataclasses import Field
from inspect import Parameter, signature
from typing import Annotated, Any, get_args

import typer

from salstream.jobs.options import list_option_fields


def add_option_parameters(function: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that replaces a command's `**options` with the options of `function`."""

    def add_parameters(command: Callable[..., None]) -> Callable[..., None]:
        command_signature = signature(command)
        explicit_parameters = [
            parameter
            for parameter in command_signature.parameters.values()
            if parameter.kind is not Parameter.VAR_KEYWORD
        ]
        option_fields = [
            field for field in list_option_fields(function.options) if field.name != "progress"
        ]
        parameters = [*explicit_parameters, *map(_create_parameter, option_fields)]
        command.__signature__ = command_signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return add_parameters


def _create_parameter(field: Field[Any]) -> Parameter:
    field_types = get_args(field.type) or (field.type,)
    value_type = next(
        candidate for candidate in (list[str], str, float, int, bool) if candidate in field_types
    )
    flag = "--" + field.name.replace("_", "-")
    is_negatable = value_type is bool and field.default is not False
    names = f"{flag}/--no-{flag[2:]}" if is_negatable else flag
    option = typer.Option(
        names,
        *(["-q"] if field.name == "quiet" else []),
        description=field.metadata["help"],
        metavar=field.metadata["metavar"],
        show_default=bool(field.default),
    )
    annotation: Any = Annotated[value_type | None if field.default is None else value_type, option]
    return Parameter(
        field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation
    )
