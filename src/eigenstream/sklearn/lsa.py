"""``StreamingLSA``: a scikit-learn transformer around the service's documents model."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import ValidationError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from eigenstream.conversion.records import convert_inputs
from eigenstream.conversion.values import to_json_value
from eigenstream.errors import InvalidInputError
from eigenstream.kernels import dense
from eigenstream.kernels.jit import Float64Array, Matrix
from eigenstream.kernels.thread_pool import limit_blas_threads
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.inputs import resolve_inputs
from eigenstream.models.documents.matrix import build_matrix
from eigenstream.schemas.fields import explain_validation_error
from eigenstream.schemas.queries import Input
from eigenstream.schemas.settings import DocumentSettings, Weighting
from eigenstream.sklearn.base import SpectralTransformer, draw_seed
from eigenstream.sklearn.moments import ColumnMoments

_PARAMETERS_BY_SETTING = {"rank": "n_components", "tolerance": "tol"}


def _parse_documents(documents: Any) -> list[Input]:
    """Return one input for each text, list of tokens or mapping in ``documents``, or raise ``ValueError``."""
    if isinstance(documents, str | bytes) or not isinstance(documents, Iterable):
        raise ValueError(f"X is a {type(documents).__name__}; pass an iterable of texts")
    try:
        values = convert_inputs(documents, "X")
    except InvalidInputError as error:
        raise ValueError(str(error)) from error
    return [Input(**value) if isinstance(value, dict) else Input(text=str(value)) for value in values]


def _learn_inputs(model: DocumentModel, inputs: list[Input]) -> DocumentModel:
    return model.learn(item.model_dump(exclude_none=True) for item in inputs)


class _FittedModel:
    """A documents model that can be pickled, with the arrays that are derived from it on first use."""

    def __init__(self, model: DocumentModel) -> None:
        self.model = model

    def __getstate__(self) -> tuple[Any, ...]:
        return self.model.settings, self.model.to_state()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.model = DocumentModel.from_state(*state)

    def pad_components(self, values: Matrix) -> Matrix:
        """Return ``values`` with ``rank`` entries on the last axis, which are 0 past the effective rank."""
        padded = np.zeros((*values.shape[:-1], self.model.settings.rank), values.dtype)
        effective_rank = self.model.basis.effective_rank
        padded[..., :effective_rank] = values[..., :effective_rank]
        return padded

    @cached_property
    def vectors(self) -> Matrix:
        return self.pad_components(self.model.basis.term_vectors).astype(np.float32, copy=False)

    @cached_property
    def variances_and_ratios(self) -> tuple[Float64Array, Float64Array]:
        corpus, basis = self.model.corpus, self.model.basis
        if not corpus.settings.store:
            raise AttributeError("explained variance is measured on the stored documents, and store is False")
        matrix = build_matrix(corpus, basis.space)
        is_active = np.concatenate(matrix.row_scales) != 0
        projections = matrix.multiply_dense(dense.pad_columns(self.vectors, np.float32))[is_active]
        variances = self.pad_components(projections.var(axis=0, dtype=np.float64))
        return variances, ColumnMoments.from_matrix(matrix.to_scipy().tocsr()).to_variance_ratios(variances)


class StreamingLSA(SpectralTransformer):
    """Latent semantic analysis from texts to float32 vectors, with a vocabulary that grows.

    A sample is a text, a list of tokens, or ``{"features": counts}``. A missing value is an empty text.
    The parameters are the settings of a documents model, with ``n_components`` for ``rank`` and ``tol`` for
    ``tolerance``. With ``store``, the estimator and its pickles contain the training texts. Without it,
    memory does not grow with the number of texts, and each is learned in one approximate pass.

    The fitted attributes are those of ``TruncatedSVD``; ``terms_``, which names the columns of
    ``components_``; ``n_samples_seen_``; and ``model_``, the ``DocumentModel``.
    """

    def __init__(
        self,
        n_components: int = 200,
        *,
        language: str | None = "auto",
        weighting: Weighting = "log_entropy",
        normalize: bool = True,
        max_terms: int = 500_000,
        half_life: float | None = None,
        store: bool = True,
        tol: float = 0.03,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_components = n_components
        self.language = language
        self.weighting = weighting
        self.normalize = normalize
        self.max_terms = max_terms
        self.half_life = half_life
        self.store = store
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the vocabulary, weights and components of the texts ``X``, discarding any earlier fit."""
        self._fit_inputs(_parse_documents(X))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        """Fit to ``X``, which is iterated once, and return its projections."""
        inputs = _parse_documents(X)
        self._fit_inputs(inputs)
        return self._project_inputs(inputs)

    @limit_blas_threads()
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take a Hebbian step on the texts ``X``, and refine the basis when the service's worker would."""
        if not self.__sklearn_is_fitted__():
            self._fitted = _FittedModel(self._create_model())
        self._validate_unchanged_rank()
        model = _learn_inputs(self.model_, _parse_documents(X))
        if model.needs_correction:
            model = model.apply_refinement(model.compute_correction())
        self._fitted = _FittedModel(model)
        return self

    def transform(self, X: Any) -> Matrix:
        """Return the projections (n_samples, n_components) of the texts ``X``. Unknown terms are ignored."""
        return self._project_inputs(_parse_documents(X))

    def _fit_inputs(self, inputs: list[Input]) -> None:
        model = _learn_inputs(self._create_model(), inputs).settled()
        if not model.basis.effective_rank:
            raise ValueError(f"the {len(inputs)} texts of X have no term with a nonzero weight")
        self._fitted = _FittedModel(model)

    def _project_inputs(self, inputs: list[Input]) -> Matrix:
        model = self.model_
        projections, norms = model.basis.project_rows(resolve_inputs(model.corpus, inputs).rows)
        vectors = projections if model.settings.normalize else projections * norms[:, None]
        return self._fitted.pad_components(vectors).astype(np.float32, copy=False)

    def _create_model(self) -> DocumentModel:
        parameters = self.get_params()
        seed = draw_seed(parameters.pop("random_state"))
        # A parameter grid gives NumPy scalars, which the strict fields of the settings reject.
        fields = to_json_value(parameters)
        for setting, parameter in _PARAMETERS_BY_SETTING.items():
            fields[setting] = fields.pop(parameter)
        # The model's own default is automatic wherever its other settings allow that.
        if self.language == "auto":
            del fields["language"]
        try:
            return DocumentModel.create(DocumentSettings(**fields, seed=seed))
        except ValidationError as error:
            first_error = error.errors()[0]
            first_error["loc"] = tuple(
                _PARAMETERS_BY_SETTING.get(str(key), key) for key in first_error["loc"]
            )
            raise ValueError(explain_validation_error(first_error)[1]) from None

    def _get_fitted(self) -> _FittedModel:
        check_is_fitted(self)
        return self._fitted

    @property
    def model_(self) -> DocumentModel:
        return self._get_fitted().model

    @property
    def terms_(self) -> list[str]:
        return self.model_.corpus.vocabulary.get_terms(self.model_.basis.terms)

    @property
    def components_(self) -> Matrix:
        return self._get_fitted().vectors.T

    @property
    def singular_values_(self) -> Float64Array:
        return self._get_fitted().pad_components(self.model_.basis.singular_values)

    @property
    def explained_variance_(self) -> Float64Array:
        return self._get_fitted().variances_and_ratios[0]

    @property
    def explained_variance_ratio_(self) -> Float64Array:
        return self._get_fitted().variances_and_ratios[1]

    @property
    def n_samples_seen_(self) -> int:
        return self.model_.observations

    @property
    def _n_features_out(self) -> int:
        return self.model_.settings.rank

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags
