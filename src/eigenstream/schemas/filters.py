"""Conditions on metadata, such as ``{"team": "net", "year": {"$gte": 2000}}``."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator

_OPERATORS = "$eq $ne $in $nin $gt $gte $lt $lte $exists $and $or $not"
MAX_DEPTH, MAX_CONDITIONS, MAX_LISTED_VALUES = 32, 1000, 200_000
MAX_NAME_CHARACTERS = 1 << 20
"""The maximum total length of the dotted field names of all conditions."""


def _validate_scalar(name: str, value: Any) -> None:
    if isinstance(value, list | dict):
        raise ValueError(f"{name!r:.60} takes one value; for any of several, use $in")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{name!r:.60} is {value}, but metadata values are finite")


def _validate_operation(operator: str, operand: Any) -> None:
    if operator not in _OPERATORS.split():
        raise ValueError(f"{operator!r:.60} is not an operator; use one of {_OPERATORS}")
    if operator in ("$in", "$nin") and not isinstance(operand, list):
        raise ValueError(f"{operator} takes a list of values")
    if operator == "$exists" and not isinstance(operand, bool):
        raise ValueError("$exists takes true or false")
    if operator[:3] in ("$gt", "$lt") and type(operand) not in (int, float, str):
        raise ValueError(f"{operator} takes a number or a string")
    if operator not in ("$in", "$nin"):
        _validate_scalar(operator, operand)


def _iter_conditions(
    condition: Any, path: tuple[str, ...], depth: int
) -> Iterator[tuple[tuple[str, ...], str, Any]]:
    """Yield each field name or operator with its path and operand. Raise ``ValueError`` for invalid syntax.

    ``path`` is the field names that ``condition`` is nested under. A comparison operator needs one.
    """
    if not isinstance(condition, dict) or (depth and not condition):
        raise ValueError("each part of a filter is an object with at least one condition")
    if depth > MAX_DEPTH:
        raise ValueError(f"the filter is nested deeper than the limit of {MAX_DEPTH}")
    for name, operand in condition.items():
        if name in ("$and", "$or"):
            if not isinstance(operand, list) or not operand:
                raise ValueError(f"{name} takes a list of at least one filter")
            for subfilter in operand:
                yield from _iter_conditions(subfilter, path, depth + 1)
        elif name == "$not" or (isinstance(operand, dict) and not name.startswith("$")):
            yield from _iter_conditions(operand, path if name == "$not" else (*path, name), depth + 1)
        elif not name.startswith("$"):
            _validate_scalar(name, operand)
        else:
            _validate_operation(name, operand)
            if not path:
                raise ValueError(f'{name} goes under a field, as in {{"year": {{"{name}": …}}}}')
        yield path, name, operand


def _validate_filter(condition: dict[str, Any]) -> dict[str, Any]:
    value_count = name_length = 0
    for condition_count, (path, name, operand) in enumerate(_iter_conditions(condition, (), 0), 1):
        if (name_length := name_length + sum(map(len, (*path, name)))) > MAX_NAME_CHARACTERS:
            raise ValueError(
                f"the filter's field names are above the limit of {MAX_NAME_CHARACTERS} characters in total"
            )
        if condition_count > MAX_CONDITIONS:
            raise ValueError(
                f"the filter is above the limit of {MAX_CONDITIONS} conditions; list values under $in"
            )
        if name in ("$in", "$nin"):
            if (value_count := value_count + len(operand)) > MAX_LISTED_VALUES:
                raise ValueError(
                    f"{value_count} values under $in and $nin is above the limit of {MAX_LISTED_VALUES}; "
                    "give those documents a field in common"
                )
            for value in operand:
                _validate_scalar(name, value)
    return condition


Filter = Annotated[dict[str, Any], AfterValidator(_validate_filter)]
