"""Builds the public functions, whose keyword parameters are the fields of an options class."""

import os
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from difflib import get_close_matches
from functools import wraps
from inspect import Signature, formatannotation, getdoc, signature
from typing import Any, Protocol

from salstream.errors import KeywordError, SalstreamError, translate_os_errors
from salstream.jobs.options import list_option_fields


class PublicFunction[Argument, **P, Returned](Protocol):
    __name__: str

    def __call__(self, source: Argument, *args: P.args, **keywords: P.kwargs) -> Returned: ...


class PublicFunctionWithDefault[Argument, **P, Returned](Protocol):
    __name__: str

    def __call__(self, source: Argument = ..., *args: P.args, **keywords: P.kwargs) -> Returned: ...


def accept_options[Argument, **P, Returned](
    options_class: Callable[P, Any],
) -> Callable[[Callable[[Argument, Any], Returned]], PublicFunction[Argument, P, Returned]]:
    """Decorate `function(source, options)` to be called as `function(source, **options)`."""
    return lambda implementation: create_public_function(implementation, options_class)


def accept_options_with_default_source[Argument, **P, Returned](
    options_class: Callable[P, Any],
) -> Callable[
    [Callable[[Argument, Any], Returned]], PublicFunctionWithDefault[Argument, P, Returned]
]:
    """Like `accept_options`, but `source` is optional and defaults to None."""
    return lambda implementation: create_public_function(
        implementation, options_class, is_last_optional=True
    )


def create_public_function(
    implementation: Callable[..., Any],
    options_class: Any,
    entry_point: Callable[..., Any] | None = None,
    *,
    is_last_optional: bool = False,
) -> Any:
    """Return a function with the name and docstring of `implementation`, and a keyword per option.

    It calls `entry_point`, by default `implementation`, with an `options_class` instance as the
    last argument. With `is_last_optional`, the parameter before that one defaults to None.
    """
    entry_point = entry_point or implementation
    entry_signature = signature(entry_point)
    *own_parameters, _ = entry_signature.parameters.values()
    if is_last_optional:
        own_parameters[-1] = own_parameters[-1].replace(default=None)
    leading_signature = Signature(own_parameters)
    option_names = [field.name for field in fields(options_class)]

    @wraps(implementation)
    def call_with_options(*arguments: Any, **keywords: Any) -> Any:
        option_values = {name: keywords.pop(name) for name in option_names if name in keywords}
        leading_arguments = _bind_arguments(
            implementation.__name__, leading_signature, arguments, keywords, option_names
        )
        inputs = leading_arguments[:1] if own_parameters[0].name == "source" else []
        with translate_errors(call_with_options, inputs):
            return entry_point(*leading_arguments, options_class(**option_values))

    parameters = [*own_parameters, *signature(options_class).parameters.values()]
    call_with_options.__doc__ = _build_docstring(implementation, options_class)
    call_with_options.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    call_with_options.__annotations__["return"] = entry_signature.return_annotation
    vars(call_with_options).update(
        __signature__=entry_signature.replace(parameters=parameters), options=options_class
    )
    return call_with_options


@contextmanager
def translate_errors(function: Callable[..., Any], inputs: Sequence[object]) -> Iterator[None]:
    """Convert OSError to SalstreamError, and name options in messages as keywords of `function`.

    An OSError on a path in `inputs` becomes an InputError.
    """
    try:
        with translate_os_errors([path for path in inputs if isinstance(path, str | os.PathLike)]):
            yield
    except SalstreamError as error:
        parameters = signature(function).parameters.values()
        error.set_keyword_names(
            {
                parameter.name: "True" if parameter.annotation in (bool, bool | None) else "..."
                for parameter in parameters
            }
        )
        raise


def _bind_arguments(
    function_name: str,
    leading_signature: Signature,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    option_names: list[str],
) -> list[Any]:
    """Return the arguments that precede the options. Raise KeywordError if they do not bind."""
    for keyword in keywords.keys() - leading_signature.parameters.keys():
        close_matches = get_close_matches(keyword, option_names, 1)
        hint = (
            f"did you mean {close_matches[0]}?"
            if close_matches
            else f"its options are {', '.join(sorted(option_names))}"
        )
        raise KeywordError(f"{function_name}() has no option {keyword}; {hint}")
    try:
        bound = leading_signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise KeywordError(f"{function_name}(): {error}") from None
    bound.apply_defaults()
    return list(bound.args)


def _build_docstring(implementation: Callable[..., Any], options_class: Any) -> str:
    """Return the docstring of `implementation`, with the options appended to its Parameters."""
    head, heading, remainder = (getdoc(implementation) or "").partition("\n\nReturns\n")
    lines = [head] if "\nParameters\n" in head else [head, "", "Parameters", "----------"]
    for field in list_option_fields(options_class):
        type_name = formatannotation(field.type).replace("collections.abc.", "")
        default_text = "optional" if field.default is None else f"default {field.default!r}"
        lines.append(f"{field.name} : {type_name}, {default_text}")
        lines.append(textwrap.indent(textwrap.fill(field.metadata["help"], 84), "    "))
    return "\n".join(lines) + heading + remainder
