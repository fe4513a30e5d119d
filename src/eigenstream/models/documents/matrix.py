"""The weighted term-document matrix of a corpus, as the solvers read it."""

from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from eigenstream.kernels.csr import CsrMatrix, compute_squared_norms, remap_and_scale
from eigenstream.kernels.jit import Float64Array
from eigenstream.kernels.packed_rows import RowBlock, unpack_rows
from eigenstream.kernels.simd_float import LANES
from eigenstream.kernels.sparse import ScaledMatrix
from eigenstream.kernels.thread_pool import parallel_map, run_in_parallel
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.segment import Segment
from eigenstream.models.feature_space import FeatureSpace

_MIN_DOCUMENT_WEIGHT = 1e-12
"""A document whose weight has decayed below this is omitted from the matrix."""
_MAX_CACHED_NONZEROS = 24 << 20
"""At 8 bytes each, a little less than the memory budget of the Krylov basis."""


def build_matrix(corpus: Corpus, space: FeatureSpace) -> ScaledMatrix:
    """Return the learned documents in the coordinates of ``space``. Only Random Indexing copies them."""
    weights_by_id = np.zeros(corpus.vocabulary.size)
    weights_by_id[space.terms] = space.weights

    def compute_row_scales(segment: Segment) -> Float64Array:
        norms = np.sqrt(compute_squared_norms(*segment.rows, weights_by_id))
        weights = corpus.statistics.compute_weights(segment.documents)
        divisor = norms if corpus.settings.normalize else 1.0
        is_included = segment.is_live & (weights > _MIN_DOCUMENT_WEIGHT) & (norms > 0)
        return np.divide(np.sqrt(weights), divisor, np.zeros(segment.size), where=is_included)

    blocks = [segment.packed_rows for segment in corpus.segments]
    scales = run_in_parallel(
        *[partial(compute_row_scales, segment) for segment in corpus.segments],
        work=LANES * corpus.nonzero_count,
    )
    matrix = ScaledMatrix(blocks, scales, space.terms, space.weights, len(weights_by_id))
    if space.codes is None:
        return matrix
    return ScaledMatrix.from_scipy(space.embed_matrix(matrix.to_scipy()))


def cache_blocks(matrix: ScaledMatrix) -> ScaledMatrix:
    """Return ``matrix`` for a solver that makes many passes, each of which then takes half the time.

    The first ``_MAX_CACHED_NONZEROS`` entries are unpacked into memory, without those outside
    ``matrix.columns``. In prose, stop words are a third of the entries.
    """
    column_map, unit_scale = np.full(matrix.stored_width, -1, np.int32), np.ones(matrix.stored_width)
    column_map[matrix.columns] = matrix.columns

    def cache_block(block: RowBlock) -> RowBlock:
        if isinstance(block, CsrMatrix):
            return block
        rows, _ = remap_and_scale(unpack_rows(block), column_map, unit_scale, normalize=False)
        # Its arrays are views of buffers that have the capacity for every entry.
        return CsrMatrix(rows.indptr, rows.columns.copy(), rows.values.copy())

    totals = accumulate(block.nonzero_count for block in matrix.blocks)
    cached_count = sum(total <= _MAX_CACHED_NONZEROS for total in totals)
    cached_blocks = parallel_map(cache_block, matrix.blocks[:cached_count])
    return replace(matrix, blocks=[*cached_blocks, *matrix.blocks[cached_count:]])
