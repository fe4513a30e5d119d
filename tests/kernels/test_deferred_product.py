"""A product whose rows are computed as they are read."""

import numpy as np
import pytest

from eigenstream.kernels.deferred_product import DeferredProduct
from eigenstream.kernels.simd_float import LANES
from eigenstream.kernels.svd import truncated_svd
from eigenstream.models.parts import is_deferred, keep_in_memory
from eigenstream.storage import bundle
from tests.support.matrices import generate_sparse, to_scaled_matrix

MATRIX = generate_sparse(50, 30, 0.2)
OPERAND = np.random.default_rng(0).standard_normal((30, LANES))


@pytest.fixture
def product():
    return DeferredProduct(to_scaled_matrix(MATRIX), OPERAND)


def test_scaled_rows_equal_those_of_the_product(product):
    product *= np.arange(LANES)
    np.testing.assert_allclose(product[41:99], (MATRIX @ OPERAND)[41:] * np.arange(LANES), atol=1e-4)


@pytest.mark.parametrize("chunk_bytes", [1, 1000, 1 << 20])
def test_bundle_has_the_product_for_any_chunk_size(product, monkeypatch, chunk_bytes):
    monkeypatch.setattr(bundle, "_WRITE_CHUNK_BYTES", chunk_bytes)
    part = {"vectors": product}
    content = bundle.pack_arrays(part)
    assert len(content) == bundle.count_bytes(part)
    np.testing.assert_allclose(bundle.unpack_arrays(content, "part")["vectors"], MATRIX @ OPERAND, atol=1e-5)


@pytest.mark.parametrize("shape", [(300, 4000), (4000, 300)])
def test_singular_vectors_are_deferred_until_persisted(shape):
    matrix = to_scaled_matrix(generate_sparse(*shape, 0.005))
    expected, deferred = (
        {"vectors": truncated_svd(matrix, 5, 0.03, np.random.default_rng(0), can_defer=can_defer).vectors}
        for can_defer in (False, True)
    )
    assert [is_deferred(part) for part in (expected, deferred, keep_in_memory(deferred))] == [
        False,
        True,
        False,
    ]
    np.testing.assert_array_equal(keep_in_memory(deferred)["vectors"], expected["vectors"])
