"""Convert settings classes to command options, so that each setting is declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_origin

import typer
from pydantic import BaseModel, ValidationError

from eigenstream.cli import signatures
from eigenstream.settings import get_variable_name, is_service_link


def _is_settings_parameter(parameter: inspect.Parameter) -> bool:
    return inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, BaseModel)


def _expand_parameter(parameter: inspect.Parameter) -> list[inspect.Parameter]:
    if not _is_settings_parameter(parameter):
        return [parameter.replace(kind=parameter.KEYWORD_ONLY)]
    options = []
    for name, field in parameter.annotation.model_fields.items():
        variable = get_variable_name(name)
        option = typer.Option(
            _format_flag(name), envvar=None if is_service_link(variable) else variable, help=field.description
        )
        value_type: Any = list[str] if get_origin(field.annotation) is tuple else field.annotation
        annotation = Annotated[value_type, option]
        options.append(
            inspect.Parameter(name, parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)
        )
    return options


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _build_settings(settings_class: type[BaseModel], values: dict[str, Any]) -> BaseModel:
    try:
        return settings_class(**{name: values[name] for name in settings_class.model_fields})
    except ValidationError as error:
        first_error = error.errors()[0]
        hint = _format_flag(str(first_error["loc"][0])) if first_error["loc"] else None
        raise typer.BadParameter(first_error["msg"].removeprefix("Value error, "), param_hint=hint) from None


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter of ``command`` that is a settings class with one option per field."""
    parameters = signatures.get_parameters(command)

    @wraps(command)
    def run_command(**values: Any) -> None:
        arguments = [
            _build_settings(parameter.annotation, values)
            if _is_settings_parameter(parameter)
            else values[parameter.name]
            for parameter in parameters
        ]
        command(*arguments)

    return signatures.set_parameters(
        run_command, (option for parameter in parameters for option in _expand_parameter(parameter))
    )
