"""Validation of the untrusted factors of a count model, with their steps and pending cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eigenstream.kernels.simd_float import round_up_to_lanes
from eigenstream.models.count_model.factors import SIDES
from eigenstream.models.count_model.model import CountModel
from eigenstream.models.parts import Part
from eigenstream.models.validation.bases import MAX_UNIT_ENTRY, validate_basis, validate_fit
from eigenstream.models.validation.part_validator import ANY_LENGTH, PartValidator, require, require_at_most

_MAX_ROTATION_ENTRY = 1e7
"""A rotation can amplify a direction that the untouched rows barely span."""


def _validate_step(
    step: Part, sizes: Sequence[int], widths: Sequence[int], dtypes: Sequence[type]
) -> list[int]:
    """Validate a step on vectors of these ``widths``, and return the widths that it leaves."""
    new_widths = []
    with PartValidator(step, "steps") as arrays:
        for side, size, width, dtype in zip(SIDES, sizes, widths, dtypes, strict=True):
            ids = arrays.validate_ascending(f"{side}_ids", np.int64, size)
            arrays.require_array(len(ids), f"{side}_ids", "is empty")
            name = f"{side}_rotation"
            new_width = arrays.validate_numbers(
                name, (width, None), dtype, max_value=_MAX_ROTATION_ENTRY
            ).shape[1]
            arrays.require_array(
                new_width == round_up_to_lanes(new_width), name, "is not padded to whole lanes"
            )
            arrays.validate_numbers(f"{side}_vectors", (len(ids), new_width), dtype, max_value=MAX_UNIT_ENTRY)
            arrays.validate_numbers(f"{side}_marginals", (2, len(ids)), min_value=0)
            new_widths.append(new_width)
    return new_widths


def _validate_pending(changes: Part, sizes: Sequence[int], max_count: float) -> None:
    with PartValidator(changes, "pending") as arrays:
        rows = arrays.validate_indices("rows", ANY_LENGTH, np.int32, sizes[0])
        arrays.require_array(len(rows), "rows", "is empty")
        arrays.validate_indices("columns", rows.shape, np.int32, sizes[1])
        for name in ("old_counts", "new_counts"):
            arrays.validate_numbers(name, rows.shape, max_value=max_count)


def _validate_estimated_fit(model: CountModel) -> None:
    fit = model.live.fit
    require(fit.rank == model.fit.rank, f"live_fit.rank is {fit.rank}, expected {model.fit.rank}")
    require_at_most("fit.seen.changes", model.fit.seen.changes, fit.seen.changes)
    part = dict(fit.part)
    with PartValidator({"errors": part.pop("errors")}, "live_fit") as arrays:
        arrays.validate_numbers("errors", (2, len(part["eigenvalues"])), min_value=0)
    validate_fit(replace(model, fit=replace(fit, part=part)), len(SIDES))


def validate_live_factors(model: CountModel, sizes: Sequence[int], max_count: float) -> None:
    """Raise unless ``model.live`` is consistent with vocabularies of these ``sizes``."""
    live, random_indexing = model.live, getattr(model.settings, "random_indexing", None)
    if live.is_estimated:
        _validate_estimated_fit(model)
    require(live.is_estimated or not live.steps, "part 'steps' is present without part 'live_fit'")
    require(live.is_tracking or not live.pending, "part 'pending' is present without part 'marginals'")
    takes_steps = not (random_indexing or model.settings.is_sequential)
    require(
        takes_steps or not (live.is_tracking or live.steps), "parts 'marginals' and 'steps' are unexpected"
    )
    for basis, size in zip(live.base, sizes, strict=True):
        # Under steps, only a one-pass summary still needs the eigenvalues of the base.
        is_superseded = live.steps and model.fit.measured
        validate_basis(
            replace(basis, eigenvalues=np.zeros(0)) if is_superseded else basis, size, random_indexing
        )
    if live.is_tracking:
        with PartValidator(live.marginals, "marginals") as arrays:
            for side, size in zip(SIDES, sizes, strict=True):
                marginals = arrays.validate_numbers(side, (2, None), min_value=0)
                require_at_most(f"the column count of array {side!r}", marginals.shape[1], size)
    widths = [basis.vectors.shape[1] for basis in live.base]
    for step in live.steps:
        widths = _validate_step(step, sizes, widths, [basis.vectors.dtype.type for basis in live.base])
    if live.steps:
        for basis, size in zip(live.factors, sizes, strict=True):
            validate_basis(basis, size, None)
    for changes in live.pending:
        _validate_pending(changes, sizes, max_count)
