"""The cosine of sparse rows under a kernel that adds their sparse product to their latent one."""

import numpy as np

from eigenstream.kernels.integer_table import create_slots, find_slot
from eigenstream.kernels.jit import (
    Float32Array,
    Float64Array,
    Float64Matrix,
    Int32Array,
    Int64Array,
    Out,
    inline_kernel,
    kernel,
)
from eigenstream.kernels.simd_float import dot_rows


@inline_kernel
def _find_sorted(keys: Int32Array, key: int) -> int:
    """Return the index of ``key`` in the sorted ``keys``, or −1."""
    first, count = 0, len(keys)
    while count > 1:
        first += count // 2 * (keys[first + count // 2] <= key)
        count -= count // 2
    return first if count and keys[first] == key else -1


@kernel
def look_up_weights(
    term_ids: Int32Array, basis_rows: Int32Array, basis_weights: Float64Array, stop_term_ids: Int32Array
) -> Float64Array:
    """Return the weight at each of ``basis_rows``. For −1 it is 0 if the term is a stop word, or else NaN."""
    weights = np.empty(len(term_ids))
    for p, row in enumerate(basis_rows):
        if row >= 0:
            weights[p] = basis_weights[row]
        else:
            weights[p] = 0 if _find_sorted(stop_term_ids, term_ids[p]) >= 0 else np.nan
    return weights


@kernel
def normalize_rows(indptr: Int64Array, values: Out[Float64Array], latent: Out[Float64Matrix]) -> Float64Array:
    """Scale each row ``[sparse values, latent]`` to unit length in place, and return its length, or 1."""
    lengths = np.empty(len(latent))
    for row in range(len(latent)):
        vector = latent[row]
        squared_length, row_values = (
            dot_rows(latent, row, latent, row, len(vector)),
            values[indptr[row] : indptr[row + 1]],
        )
        for value in row_values:
            squared_length += value * value
        lengths[row] = np.sqrt(squared_length) if squared_length else 1
        for part in (row_values, vector):
            for j in range(len(part)):
                part[j] /= lengths[row]
    return lengths


@kernel
def multiply_row_pairs(
    indptr: Int64Array,
    columns: Int32Array,
    values: Float64Array,
    latent: Float64Matrix,
    query_rows: Int64Array,
    rows: Int64Array,
) -> Float32Array:
    """Return the product, from 0 to 1, of each pair of the unit rows ``[sparse values, latent]``.

    The cost is O(their size). Consecutive pairs with the same of ``query_rows`` read that row once.
    """
    products, slots = np.empty(len(rows), np.float32), create_slots(0)
    for pair, row in enumerate(rows):
        query = query_rows[pair]
        if pair == 0 or query != query_rows[pair - 1]:
            slots = create_slots(indptr[query + 1] - indptr[query])
            for p in range(indptr[query], indptr[query + 1]):
                slots[find_slot(slots, columns, columns[p])] = p
        product = dot_rows(latent, row, latent, query, latent.shape[1])
        for p in range(indptr[row], indptr[row + 1]):
            match = slots[find_slot(slots, columns, columns[p])]
            if match >= 0:
                product += values[p] * values[match]
        # Rounding to float32 gives equal rows exactly 1.
        products[pair] = min(max(product, 0.0), 1.0)
    return products
