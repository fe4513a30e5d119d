"""``StreamingSVD``: ``TruncatedSVD``'s interface to the block Lanczos and block GHA kernels."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from eigenstream.kernels.jit import Matrix
from eigenstream.sklearn.base import SpectralTransformer, draw_seed
from eigenstream.sklearn.solver import IncrementalSolver

_DEFAULT_TOLERANCES = {"randomized": 0.03, "arpack": 1e-6}


class StreamingSVD(SpectralTransformer):
    """A truncated SVD without centring, which replaces ``TruncatedSVD`` and adds ``partial_fit``.

    ``fit`` iterates until every component v has ``‖XᵀX v − σ² v‖ ≤ tol · σ²``. ``tol=0`` selects 0.03, or
    1e-6 with ``algorithm="arpack"``. So ``n_iter``, ``n_oversamples`` and ``power_iteration_normalizer``
    are accepted and have no effect.

    The fitted attributes are those of ``TruncatedSVD``, and ``n_samples_seen_``.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = TruncatedSVD._parameter_constraints

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the components of ``X`` (n_samples, n_features), discarding any earlier fit."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        """Fit to ``X``, and return its projections (n_samples, n_components)."""
        self._validate_params()
        matrix = self._validate_matrix(X, reset=True)
        solver = self._create_solver(matrix)
        projections = solver.solve_matrix(matrix, self.tol or _DEFAULT_TOLERANCES[self.algorithm])
        self._solver = solver
        return projections

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take a block Hebbian step on ``X``, continuing from any earlier ``fit`` or ``partial_fit``.

        No rows are retained. Larger batches lose less to truncation.
        """
        self._validate_params()
        is_fitted = self.__sklearn_is_fitted__()
        matrix = self._validate_matrix(X, reset=not is_fitted)
        if not is_fitted:
            self._solver = self._create_solver(matrix)
        self._validate_unchanged_rank()
        self._solver.learn_batch(matrix)
        return self

    def transform(self, X: Any) -> Matrix:
        """Return the projections (n_samples, n_components) of ``X`` onto the components."""
        return self._get_solver().project_rows(self._validate_matrix(X, reset=False))

    def _validate_matrix(self, X: Any, *, reset: bool) -> Any:
        return validate_data(self, X, accept_sparse="csr", dtype=[np.float64, np.float32], reset=reset)

    def _create_solver(self, matrix: Any) -> IncrementalSolver:
        feature_count = matrix.shape[1]
        if self.n_components > feature_count:
            raise ValueError(
                f"n_components={self.n_components} is above n_features={feature_count}; "
                "choose fewer components"
            )
        seed = draw_seed(self.random_state)
        return IncrementalSolver(int(self.n_components), feature_count, matrix.dtype, seed)

    def _get_solver(self) -> IncrementalSolver:
        check_is_fitted(self)
        return self._solver

    @property
    def components_(self) -> Matrix:
        return self._get_solver().get_components()

    @property
    def singular_values_(self) -> Matrix:
        return self._get_solver().get_basis()[0].astype(self._solver.dtype)

    @property
    def explained_variance_(self) -> Matrix:
        return self._get_solver().get_variances().astype(self._solver.dtype)

    @property
    def explained_variance_ratio_(self) -> Matrix:
        solver = self._get_solver()
        return solver.moments.to_variance_ratios(solver.get_variances()).astype(self._solver.dtype)

    @property
    def n_samples_seen_(self) -> int:
        return self._get_solver().moments.row_count

    @property
    def _n_features_out(self) -> int:
        return self._get_solver().rank

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_solver")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
