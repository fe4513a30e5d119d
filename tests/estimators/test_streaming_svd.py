"""``StreamingSVD`` against scikit-learn's own checks and LAPACK's SVD."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_estimator

from eigenstream.sklearn import StreamingSVD

LAYOUTS = {
    "dense": np.asarray,
    "fortran": np.asfortranarray,
    "csr": scipy.sparse.csr_matrix,
    "coo": scipy.sparse.coo_array,
}
ATTRIBUTES = ("components_", "singular_values_", "explained_variance_", "explained_variance_ratio_")


def create_matrix(row_count, column_count, rank=12, decay=0.7):
    rng = np.random.default_rng(0)
    left = rng.normal(0.5, size=(row_count, rank)) * decay ** np.arange(rank)
    return left @ np.linalg.qr(rng.normal(size=(column_count, rank))).Q.T


def assert_matches_arpack(estimator, matrix, tolerance):
    expected = TruncatedSVD(estimator.n_components, algorithm="arpack", random_state=0).fit(matrix)
    for name in ATTRIBUTES:
        np.testing.assert_allclose(
            getattr(estimator, name), getattr(expected, name), tolerance, tolerance, err_msg=name
        )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_every_estimator_check():
    check_estimator(StreamingSVD())


def test_parameters_are_those_of_truncated_svd():
    assert StreamingSVD().get_params() == TruncatedSVD().get_params()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        ("dense", (60, 20)),
        ("dense", (300, 260)),
        ("dense", (720, 700)),
        ("fortran", (30, 400)),
        ("csr", (60, 20)),
        ("coo", (30, 400)),
    ],
)
def test_fit_matches_arpack_and_preserves_dtype(layout, shape, dtype):
    matrix = create_matrix(*shape)
    data = LAYOUTS[layout](matrix.astype(dtype))
    estimator = StreamingSVD(4, random_state=0)
    projections = estimator.fit_transform(data)
    assert_matches_arpack(estimator, matrix, 1e-3)
    assert {projections.dtype, *(getattr(estimator, name).dtype for name in ATTRIBUTES)} == {np.dtype(dtype)}
    np.testing.assert_allclose(projections, data @ estimator.components_.T, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize("batch_rows", [1, 70, 200])
def test_partial_fit_matches_arpack_on_low_rank_data(layout, batch_rows):
    matrix, estimator = create_matrix(200, 30), StreamingSVD(4, random_state=0)
    for start in range(0, len(matrix), batch_rows):
        estimator.partial_fit(LAYOUTS[layout](matrix[start : start + batch_rows]))
    assert_matches_arpack(estimator, matrix, 1e-3)
    assert estimator.n_samples_seen_ == 200


def test_partial_fit_continues_after_fit_transform_and_pickling():
    matrix = create_matrix(150, 30, rank=4)
    estimator = StreamingSVD(4, random_state=0).fit(matrix[:50]).partial_fit(matrix[50:100])
    restored = pickle.loads(pickle.dumps(estimator))
    estimator.transform(matrix)
    for copy in (estimator, restored):
        assert_matches_arpack(copy.partial_fit(matrix[100:]), matrix, 1e-4)
    np.testing.assert_array_equal(estimator.components_, restored.components_)


def test_partial_fit_rescales_for_larger_batch():
    matrix = create_matrix(40, 10, rank=3)
    estimator = StreamingSVD(3, random_state=0)
    for scale in (0, 1e-60, 1e60):
        estimator.partial_fit(scale * matrix)
    np.testing.assert_allclose(estimator.singular_values_, 1e60 * np.linalg.svdvals(matrix)[:3], 1e-5)


@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("rank", [0, 2])
def test_components_beyond_data_rank_are_orthonormal(layout, method, rank):
    matrix = create_matrix(3, 8, rank)
    estimator = getattr(StreamingSVD(5, random_state=0), method)(LAYOUTS[layout](matrix))
    np.testing.assert_allclose(estimator.components_ @ estimator.components_.T, np.eye(5), atol=1e-6)
    np.testing.assert_allclose(estimator.singular_values_[rank:], 0, atol=1e-6)
    np.testing.assert_allclose(estimator.inverse_transform(estimator.transform(matrix)), matrix, atol=1e-6)


@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize("column_count", [5, 400])
def test_fit_resolves_columns_of_very_different_scale(layout, column_count):
    matrix = np.random.default_rng(0).normal(size=(100, column_count)) / np.arange(1, column_count + 1)
    matrix[:, 0] *= 1e9
    estimator = StreamingSVD(4, random_state=0).fit(LAYOUTS[layout](matrix))
    np.testing.assert_allclose(estimator.singular_values_, np.linalg.svdvals(matrix)[:4], 1e-5)


def test_changed_n_components_is_rejected_between_batches():
    estimator = StreamingSVD(2).partial_fit(np.eye(4)).set_params(n_components=3)
    with pytest.raises(ValueError, match="n_components is 3"):
        estimator.partial_fit(np.eye(4))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_pipeline_outputs_named_columns(library):
    pipeline = make_pipeline(Normalizer(), StreamingSVD(2)).set_output(transform=library)
    assert list(pipeline.fit_transform(create_matrix(20, 12)).columns) == ["streamingsvd0", "streamingsvd1"]
