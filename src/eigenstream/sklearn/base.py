"""The base class of the estimators."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state

from eigenstream.kernels.jit import Matrix


def draw_seed(random_state: Any) -> int:
    """Return a seed from scikit-learn's ``random_state``: None, an integer or a ``RandomState``."""
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))


class SpectralTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A transformer that projects rows onto ``components_``.

    Fitted attributes are properties, so that ``partial_fit`` need not form them after every batch.
    """

    n_components: int

    @property
    @abstractmethod
    def components_(self) -> Matrix:
        """The right singular vectors (n_components, n_features)."""

    @property
    @abstractmethod
    def _n_features_out(self) -> int:
        """The ``n_components`` of the fit."""

    def inverse_transform(self, X: ArrayLike) -> Matrix:
        """Return the dense rows (n_samples, n_features) whose projections are ``X``."""
        return check_array(X) @ self.components_

    def _validate_unchanged_rank(self) -> None:
        if self.n_components != self._n_features_out:
            raise ValueError(
                f"n_components is {self.n_components}, but earlier batches were learned with "
                f"{self._n_features_out}; restore it, or call fit to start again"
            )
