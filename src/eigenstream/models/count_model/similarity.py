"""The scaling of components in the vectors that ``neighbors``, ``similarity`` and word2vec files use."""

from dataclasses import replace
from typing import TYPE_CHECKING

from eigenstream.models.basis import Basis

if TYPE_CHECKING:
    from eigenstream.models.count_model.model import CountModel

_RIDGE_FACTOR = 3
"""The ridge, as a multiple of the mean eigenvalue."""
_MIN_FIRST_COMPONENT_FACTOR = 0.25


def _apply_ridge_filter(model: "CountModel", basis: Basis) -> Basis:
    eigenvalues = basis.singular_values**2
    eigenvalue_count = min(symbols.size for symbols in model.symbol_tables)
    scales = eigenvalues / (eigenvalues + _RIDGE_FACTOR * model.live_fit.energy / max(eigenvalue_count, 1))
    # A first component that stands far above the second encodes frequency, and not one group of symbols.
    scales[0] *= max(eigenvalues[:2].min() / eigenvalues[0], _MIN_FIRST_COMPONENT_FACTOR)
    return replace(basis, eigenvalues=scales**2)


def scale_basis(model: "CountModel", side: str | None, exponent: float | None) -> Basis:
    """Return the basis of ``side``, with the scale of each component in place of its singular value.

    The scale is ``σ^exponent``. By default it is ``σ² / (σ² + ridge)``: nearly equal for the components
    far above the mean, as in a large vocabulary, and small for those at the level of noise.
    """
    basis, _ = model.get_term_basis(side)
    if exponent == 1 or not basis.effective_rank or (exponent is None and model.count_power is None):
        return basis
    if exponent is not None:
        return replace(basis, eigenvalues=basis.singular_values ** (2 * exponent))
    if (is_right := side == "right") not in model.scaled_bases:
        model.scaled_bases[is_right] = _apply_ridge_filter(model, basis)
    return model.scaled_bases[is_right]
