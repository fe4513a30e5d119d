"""Convert values, including those of NumPy, pandas and Polars, to the types of JSON."""

import math
import reprlib
import sys
from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

_EXACT_TYPES = frozenset((str, int, bool, type(None)))
"""Types that need no conversion. A float may be NaN."""


def is_missing(value: Any) -> bool:
    """Return whether ``value`` is None, NaN, NaT or ``pandas.NA``."""
    if isinstance(value, float):
        return math.isnan(value)
    if value is None or type(value) in _EXACT_TYPES:
        return value is None
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return True
    # NumPy's NaN and NaT scalars are unequal to themselves.
    return getattr(value, "ndim", None) == 0 and bool(value != value)


def unwrap_array(array: Any) -> Any:
    """Return a NumPy value or a series as a Python scalar or list. Raise ``TypeError`` for anything else."""
    if hasattr(array, "to_list"):
        return array.to_list()
    if not hasattr(array, "tolist"):
        raise TypeError(f"JSON has no type for {type(array).__name__}")
    # ``tolist`` turns nanosecond times into integers.
    dtype_name = str(getattr(array, "dtype", ""))
    return (array.astype(dtype_name.replace("[ns]", "[us]")) if "[ns]" in dtype_name else array).tolist()


def _convert_mapping(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    fields = {}
    for key, value in mapping.items():
        if type(value) in _EXACT_TYPES or (value := _convert_value(value)) is not None:
            fields[key if type(key) is str else str(_convert_value(key))] = value
    return fields


def _convert_value(value: Any) -> Any:
    # The exact types come first, because they are the commonest and the fastest to test.
    if (value_type := type(value)) in _EXACT_TYPES:
        return value
    if value_type is float:
        return None if math.isnan(value) else value
    if value_type is dict or isinstance(value, Mapping):
        return _convert_mapping(value)
    if isinstance(value, list | tuple):
        return list(value if _EXACT_TYPES.issuperset(map(type, value)) else map(_convert_value, value))
    if is_missing(value):
        return None
    if hasattr(value, "tolist") or hasattr(value, "to_list"):
        return _convert_value(unwrap_array(value))
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    return to_jsonable_python(value, fallback=unwrap_array)


def to_json_value(value: Any) -> Any:
    """Return ``value`` in JSON's types, or raise ``ValueError``. Times become ISO 8601.

    NaN, NaT and NA are dropped from a mapping, and are None elsewhere. An explicit None stays.
    """
    try:
        return _convert_value(value)
    except (TypeError, RecursionError, PydanticSerializationError) as error:
        raise ValueError(f"{reprlib.repr(value)} cannot be encoded as JSON: {error}") from error
