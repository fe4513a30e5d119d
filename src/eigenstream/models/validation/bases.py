"""Validate the state that every kind of model has: vocabularies, bases and fit statistics."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eigenstream.kernels import string_table
from eigenstream.kernels.csr import invert_indices
from eigenstream.kernels.gha import get_factor_width
from eigenstream.kernels.simd_float import round_up_to_lanes
from eigenstream.models.base import Model
from eigenstream.models.basis import Basis
from eigenstream.models.fit_statistics import FitStatistics
from eigenstream.models.live_basis import LiveBasis
from eigenstream.models.sequential.training_state import TrainingState
from eigenstream.models.validation.part_validator import (
    ANY_LENGTH,
    MAX_EXACT_INTEGER,
    MAX_MAGNITUDE,
    PartValidator,
    is_at_most,
    require,
    require_at_most,
    require_equal,
    validate_scalar_fields,
)
from eigenstream.models.vocabulary import Vocabulary
from eigenstream.schemas.fields import MAX_RANK

MAX_UNIT_ENTRY = 2
"""A loose bound on the entries of a unit vector."""
_MAX_TERM_WEIGHT = 100
_MAX_VECTOR_COUNT = 2 * MAX_RANK


def validate_vocabulary(vocabulary: Vocabulary, min_total: float = -MAX_MAGNITUDE) -> None:
    term_count = 0
    for index, layer in enumerate(vocabulary.layers):
        with PartValidator(layer, f"terms/{index}") as validator:
            terms = validator.validate_strings("terms", None)
            validator.validate_equal("slots", string_table.build_hash_table(terms)[0])
            term_count += terms.size
            ids = validator.validate_ascending("ids", np.int64, term_count)
            validator.validate_numbers("totals", (vocabulary.statistic_count, len(ids)), min_value=min_total)
            [clock] = validator.validate_numbers("clock", (1,), min_value=0)
            validator.require_array(
                is_at_most(clock, vocabulary.clock),
                "clock",
                f"is {clock}, expected at most {vocabulary.clock}",
            )


def validate_basis(basis: Basis, vocabulary_size: int, random_indexing: int | None) -> None:
    with PartValidator(basis.part, "basis") as validator:
        terms = validator.validate_ascending("terms", np.int64, vocabulary_size)
        validator.validate_equal("rows", invert_indices(terms, int(terms.max(initial=-1)) + 1))
        validator.validate_numbers("weights", terms.shape, max_value=_MAX_TERM_WEIGHT)
        row_count = len(terms)
        if random_indexing and (row_count or "codes" in basis.part):
            validator.validate_indices("codes", terms.shape, np.int64, 2**63)
            row_count = random_indexing
        vectors = validator.validate_numbers(
            "vectors", (row_count, None), np.float32, np.float64, max_value=MAX_UNIT_ENTRY
        )
        vector_count, column_count = len(basis.eigenvalues), vectors.shape[1]
        # Kernels read whole SIMD lanes of each row.
        validator.require_array(
            vector_count <= column_count == round_up_to_lanes(column_count) <= _MAX_VECTOR_COUNT,
            "vectors",
            f"has {column_count} columns, expected a multiple of {round_up_to_lanes(1)} "
            f"from {vector_count} to {_MAX_VECTOR_COUNT}",
        )
        squared_norms = np.einsum("ij,ij->j", vectors[:, :vector_count], vectors[:, :vector_count])
        validator.require_array(
            ((squared_norms > 0.5) & (squared_norms < 2)).all(),
            "vectors",
            "has a column whose squared norm is not between 0.5 and 2",
        )


def validate_steps(basis: LiveBasis, vocabulary_size: int, max_key: int) -> None:
    """Validate the steps of ``basis``, whose base is valid."""
    width, previous_width = get_factor_width(basis.rank), basis.base.vectors.shape[1]
    has_codes, coordinate_count = "codes" in basis.base.part, basis.base.coordinate_count
    for index, step in enumerate(basis.steps):
        with PartValidator(step, f"steps/{index}") as validator:
            terms = validator.validate_indices("terms", ANY_LENGTH, np.int64, vocabulary_size)
            validator.validate_numbers("weights", terms.shape, max_value=_MAX_TERM_WEIGHT)
            if has_codes:
                validator.validate_indices("codes", terms.shape, np.int64, 2**63)
            coordinate_count += 0 if has_codes else len(terms)
            rotation = validator.validate_numbers("rotation", (previous_width, width), np.float32, np.float64)
            eigenvalues = validator.validate_numbers("previous_eigenvalues", ANY_LENGTH, min_value=0)
            require_at_most("the number of eigenvalues before a step", len(eigenvalues), previous_width)
            keys = validator.validate_indices("keys", ANY_LENGTH, np.int64, max_key + 1)
            validator.validate_numbers("coefficients", (len(keys), width), rotation.dtype)
            columns = validator.validate_indices("columns", ANY_LENGTH, np.int32, coordinate_count)
            validator.validate_offsets("indptr", len(keys), len(columns))
            validator.validate_numbers("values", columns.shape, np.float32)
        previous_width = width
    require_at_most("the number of eigenvalues after the steps", len(basis.eigenvalues), width)
    require_at_most("the width of the vectors before the steps", basis.base.vectors.shape[1], width)
    require_equal("the number of distinct terms in the steps", len(np.unique(basis.terms)), len(basis.terms))
    squared_norms = np.square(basis.compute_vectors()[:, : len(basis.eigenvalues)]).sum(axis=0)
    require(((squared_norms > 0.5) & (squared_norms < 2)).all(), "the steps give a vector of norm far from 1")


def validate_fit(
    model: Model, side_count: int, max_eigenvalue: float = MAX_MAGNITUDE, fit: FitStatistics | None = None
) -> None:
    """Validate ``fit``, by default ``model.fit``. ``side_count`` is the number of bases of ``model``."""
    fit, settings = fit or model.fit, model.settings
    for owner in (fit, fit.seen, model.seen):
        validate_scalar_fields(owner)
    require(1 <= fit.rank <= MAX_RANK, f"fit.rank is {fit.rank}, expected 1 to {MAX_RANK}")
    if not settings.stores_data:
        require_equal("fit.rank", fit.rank, settings.rank)
    require_at_most("fit.seen.sequence", fit.seen.sequence, model.seen.sequence)
    require_at_most("fit.seen.changes", fit.seen.changes, model.seen.changes)
    with PartValidator(fit.part, "fit") as validator:
        min_eigenvalue = 0 if getattr(settings, "half_life", None) else 1 / MAX_MAGNITUDE**2
        eigenvalues = validator.validate_numbers(
            "eigenvalues", ANY_LENGTH, min_value=min_eigenvalue, max_value=max_eigenvalue
        )
        validator.require_array(
            (eigenvalues[1:] <= 2 * eigenvalues[:-1]).all(), "eigenvalues", "is not in descending order"
        )
        rank = min(fit.rank, len(eigenvalues))
        validator.validate_numbers("residuals", (rank,), min_value=0, allow_nan=True)
        validator.validate_numbers("movement", (rank,), min_value=0, max_value=1)
        sides = validator.validate_numbers("sides", ANY_LENGTH, min_value=0)
        validator.require_array(
            len(sides) in (0, side_count), "sides", f"has length {len(sides)}, expected 0 or {side_count}"
        )
        history = validator.validate_numbers("history", (None, 4), min_value=0, allow_nan=True)
        validator.require_array(
            not np.isnan(history[:, [0, 2, 3]]).any(), "history", "has NaN outside the column of residuals"
        )
        validator.require_array(
            np.isin(history[:, 2], np.arange(MAX_RANK + 1)).all(),
            "history",
            f"has a rank that is not an integer from 0 to {MAX_RANK}",
        )
        if fit.training != {}:
            require(settings.is_sequential, "fit.training is set, but the learner is not sequential")
            _validate_training_state(fit.training)
            _validate_training_arrays(validator, side_count, fit.rank)


def _validate_training_state(scalar_state: Mapping[str, Any]) -> None:
    state = TrainingState.from_state(scalar_state)
    validate_scalar_fields(state, signed=("captured",))
    require(
        scalar_state == state.to_state(),
        f"fit.training has the keys {sorted(scalar_state)!r:.500}, expected {sorted(state.to_state())}",
    )
    require_at_most("fit.training.stage", state.stage, state.count)
    require_at_most("fit.training.count", state.count, _MAX_VECTOR_COUNT)
    require(state.threshold > 0, f"fit.training.threshold is {state.threshold}, expected a positive number")
    for gain in state.gains:
        require(
            1 / MAX_EXACT_INTEGER < gain < MAX_EXACT_INTEGER,
            f"fit.training.gains contains {gain}, expected values between 2**-53 and 2**53",
        )


def _validate_training_arrays(validator: PartValidator, side_count: int, rank: int) -> None:
    validator.validate_numbers("moments", (rank, 3))
    for side in range(side_count):
        row_count = len(validator.validate_ascending(f"coordinates{side}", np.int64, 2**31))
        validator.validate_numbers(f"training{side}", (row_count, rank))
        column_count = validator.validate_numbers(
            f"anchor{side}", (row_count, None), max_value=MAX_UNIT_ENTRY
        ).shape[1]
        validator.require_array(
            column_count in (1, rank), f"anchor{side}", f"has {column_count} columns, expected 1 or {rank}"
        )
