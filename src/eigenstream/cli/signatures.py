"""Edit function signatures, from which Typer derives options, so that commands can share options."""

import inspect
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import Any, TypeVar

CommandT = TypeVar("CommandT", bound=Callable[..., Any])


def get_parameters(function: Callable[..., Any]) -> list[Parameter]:
    return list(inspect.signature(function).parameters.values())


def set_parameters(command: CommandT, parameters: Iterable[Parameter]) -> CommandT:
    """Replace the signature and annotations of ``command`` with ``parameters``, and return it."""
    signature = inspect.Signature(list(parameters))
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    return command


def inherit_options(function: Callable[..., Any]) -> Callable[[CommandT], CommandT]:
    """Return a decorator that replaces ``**options`` with the keyword-only parameters of ``function``."""
    options = [
        parameter for parameter in get_parameters(function) if parameter.kind is Parameter.KEYWORD_ONLY
    ]
    return lambda command: set_parameters(command, [*get_parameters(command)[:-1], *options])
