"""Validate the arrays of one part, or the scalar fields of one object. Failures raise ``ValueError``."""

from functools import cache
from typing import Any, Self, get_type_hints

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import TypeAdapter, ValidationError

from eigenstream.kernels.string_table import StringArray
from eigenstream.models.parts import Part

MAX_MAGNITUDE = 1e130
"""Above the energy of the largest pairs that can be sent, and safe to square."""
MAX_EXACT_INTEGER = 2**53
_ROUNDING_TOLERANCE = 1e-5

Shape = tuple[int | None, ...]
"""None matches any length."""
ANY_LENGTH: Shape = (None,)


def require(condition: Any, message: str) -> None:
    """Raise ``ValueError`` unless ``condition`` is true. ``message`` says what is wrong."""
    if not condition:
        raise ValueError(f"invalid model state: {message}")


def require_equal(name: str, actual: Any, expected: Any) -> None:
    require(actual == expected, f"{name} is {actual}, expected {expected}")


def require_at_most(name: str, actual: float, upper_bound: float) -> None:
    require(actual <= upper_bound, f"{name} is {actual}, expected at most {upper_bound}")


def is_close(actual: Any, expected: Any) -> bool:
    """Return whether ``actual`` has the shape of ``expected``, and its values up to rounding error."""
    return np.shape(actual) == np.shape(expected) and np.allclose(
        actual, expected, _ROUNDING_TOLERANCE, _ROUNDING_TOLERANCE
    )


def is_at_most(value: float, upper_bound: float) -> bool:
    """Return whether ``value <= upper_bound`` up to rounding error, as for sums taken in different orders."""
    return value <= upper_bound * (1 + _ROUNDING_TOLERANCE) + _ROUNDING_TOLERANCE


@cache
def _build_field_adapters(owner_class: type) -> dict[str, TypeAdapter[Any]]:
    scalar_types = (int, float, bool, float | None, list[float])
    hints = get_type_hints(owner_class)
    return {name: TypeAdapter(hint) for name, hint in hints.items() if hint in scalar_types}


def validate_scalar_fields(owner: Any, signed: tuple[str, ...] = ()) -> None:
    """Validate the type and range of each scalar field of ``owner``. Only those in ``signed`` may be < 0."""
    for name, adapter in _build_field_adapters(owner.__class__).items():
        value = getattr(owner, name)
        subject = f"field {name!r} of {owner.__class__.__name__}"
        try:
            value = adapter.validate_python(value, strict=True)
        except ValidationError as error:
            raise ValueError(f"{subject} is {value!r:.60}: {error.errors()[0]['msg']}") from error
        for number in value if isinstance(value, list) else [value or 0]:
            upper_bound = MAX_EXACT_INTEGER if isinstance(number, int) else MAX_MAGNITUDE
            lower_bound = -upper_bound if name in signed else 0
            require(
                lower_bound <= number <= upper_bound,
                f"{subject} is {number!r:.60}, expected {lower_bound} to {upper_bound}",
            )


class PartValidator:
    """A context manager that validates the arrays of ``part``. On exit it rejects any unvalidated array."""

    def __init__(self, part: Part | None, role: str) -> None:
        require(part is not None, f"part {role!r} is missing")
        self._part, self._role = part or {}, role
        self._unvalidated_names = set(self._part)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if not exception_type and self._unvalidated_names:
            self.require_array(False, min(self._unvalidated_names), "is unexpected")

    def require_array(self, condition: Any, name: str, predicate: str) -> None:
        """Raise ``ValueError`` unless ``condition`` is true. ``predicate`` describes the array ``name``."""
        if not condition:
            raise ValueError(f"array {name!r:.100} in part {self._role!r} {predicate}")

    def validate_array(self, name: str, shape: Shape, *dtypes: DTypeLike) -> NDArray[Any]:
        """Return the array ``name``, which must have ``shape`` and one of ``dtypes``."""
        self.require_array(name in self._part, name, "is missing")
        values = self._part[name]
        self._unvalidated_names.discard(name)
        expected_dtypes = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        self.require_array(
            values.dtype in dtypes, name, f"has dtype {values.dtype}, expected {expected_dtypes}"
        )
        has_shape = values.ndim == len(shape) and all(
            expected in (None, actual) for expected, actual in zip(shape, values.shape, strict=True)
        )
        expected_shape = str(shape).replace("None", "any")
        self.require_array(has_shape, name, f"has shape {values.shape}, expected {expected_shape}")
        return values

    def validate_numbers(
        self,
        name: str,
        shape: Shape,
        *dtypes: DTypeLike,
        min_value: float | None = None,
        max_value: float = MAX_MAGNITUDE,
        allow_nan: bool = False,
    ) -> NDArray[Any]:
        """Return the array ``name``, whose values must lie between ``min_value`` and ``max_value`` inclusive.

        The defaults are float64 and a range that is symmetric about 0. With ``allow_nan``, NaN means unknown.
        """
        values = self.validate_array(name, shape, *dtypes or [np.float64])
        known_values = values[~np.isnan(values)] if allow_nan else values
        if known_values.size:
            lower_bound = -max_value if min_value is None else min_value
            actual_min, actual_max = known_values.min().item(), known_values.max().item()
            self.require_array(
                lower_bound <= actual_min and actual_max <= max_value,
                name,
                f"has values from {actual_min} to {actual_max}, expected {lower_bound} to {max_value}",
            )
        return values

    def validate_indices(
        self, name: str, shape: Shape, dtype: DTypeLike, stop: int, first: int = 0
    ) -> NDArray[Any]:
        """Return the array ``name``, whose values must be in ``range(first, stop)``."""
        return self.validate_numbers(name, shape, dtype, min_value=first, max_value=stop - 1)

    def validate_ascending(
        self, name: str, dtype: DTypeLike, stop: int, shape: Shape = ANY_LENGTH
    ) -> NDArray[Any]:
        """Return the array ``name``, which must have strictly increasing values in ``range(stop)``."""
        values = self.validate_indices(name, shape, dtype, stop)
        self.require_array((values[1:] > values[:-1]).all(), name, "is not strictly increasing")
        return values

    def validate_offsets(self, name: str, row_count: int | None, item_count: int) -> NDArray[Any]:
        """Return the array ``name``, which must split ``item_count`` items into ``row_count`` rows."""
        values = self.validate_indices(
            name, ANY_LENGTH if row_count is None else (row_count + 1,), np.int64, item_count + 1
        )
        self.require_array(len(values), name, "is empty, expected at least one offset")
        self.require_array(
            (values[0], values[-1]) == (0, item_count),
            name,
            f"runs from {values[0]} to {values[-1]}, expected 0 to {item_count}",
        )
        self.require_array((values[1:] >= values[:-1]).all(), name, "is not sorted")
        return values

    def validate_strings(self, name: str, count: int | None) -> StringArray:
        """Return the ``count`` strings ``name``. Each must be valid UTF-8, which the tokeniser assumes."""
        data = self.validate_array(name, ANY_LENGTH, np.uint8)
        offsets = self.validate_offsets(f"{name}_offsets", count, len(data))
        try:
            str(data.data, "utf-8")
        except UnicodeDecodeError as error:
            self.require_array(False, name, f"is not valid UTF-8 at byte {error.start}")
        is_continuation_byte = data[offsets[offsets < len(data)]] >> 6 == 0b10
        self.require_array(not is_continuation_byte.any(), f"{name}_offsets", "splits a UTF-8 character")
        return StringArray(offsets, data)

    def validate_equal(self, name: str, expected: NDArray[Any]) -> None:
        """Require the array ``name`` to equal ``expected``. Floats may differ by CPU-specific rounding."""
        actual = self.validate_array(name, expected.shape, expected.dtype)
        if actual.dtype.kind == "f":
            is_equal = np.allclose(actual, expected, _ROUNDING_TOLERANCE, 0)
        else:
            is_equal = np.array_equal(actual, expected)
        self.require_array(is_equal, name, "differs from the values recomputed from the other arrays")
