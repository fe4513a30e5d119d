"""A packed segment reads back as the plain one, and its compressed blocks are not trusted."""

import numpy as np
import pytest
import zstandard

from eigenstream.kernels.csr import CsrMatrix
from eigenstream.kernels.packed_rows import MAX_TABLE_SIZE, unpack_rows
from eigenstream.kernels.simd_float import LANES
from eigenstream.kernels.string_table import StringArray
from eigenstream.models import registry
from eigenstream.models.documents import DocumentModel, matrix, packing
from eigenstream.models.documents.checksums import read_unverified
from eigenstream.models.documents.compressed_strings import BLOCK_BYTES, CompressedStrings, read_substring
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.storage import bundle
from harness.stored_text import contains_text, find_files_containing
from tests.support import corpora


@pytest.fixture(scope="module")
def model():
    return DocumentModel.create(DocumentSettings(rank=2, language=None)).learn(corpora.generate_texts(600))


def validate_with_arrays(model, **arrays):
    scalar_state, parts = model.to_state()
    parts = parts | {"data/0": parts["data/0"] | arrays}
    registry.restore_and_validate(model.settings.model_dump(), scalar_state, parts)


@pytest.mark.parametrize("seed", range(20))
def test_compressed_strings_equal_plain_strings(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([0, 0, 1, 700, BLOCK_BYTES - 1, BLOCK_BYTES, 3 * BLOCK_BYTES], seed)
    strings = [rng.integers(97, 123, length, np.uint8).tobytes() for length in lengths]
    compressed = CompressedStrings.from_strings(StringArray.from_bytes(strings))
    indices = rng.integers(max(seed, 1), size=seed // 2)
    selected = compressed.take(indices)
    assert list(map(selected.get_bytes, range(selected.size))) == [strings[index] for index in indices]
    assert compressed.decompress_all().data.tobytes() == b"".join(strings)
    for index, string in enumerate(strings):
        offset, max_bytes = rng.integers(2 * BLOCK_BYTES, size=2).tolist()
        assert compressed.get_bytes(index) == string
        assert read_substring(compressed, index, offset, max_bytes) == string[offset : offset + max_bytes]


@pytest.mark.parametrize("term_count", [1, MAX_TABLE_SIZE, MAX_TABLE_SIZE + 1])
@pytest.mark.parametrize("max_count", [np.uint8(255), np.uint16(65535), np.uint32(70000), np.float64(2.5)])
def test_packed_rows_equal_plain_rows(term_count, max_count):
    rng = np.random.default_rng(0)
    columns = 3 * rng.permutation(term_count).astype(np.int32)
    counts = rng.choice(np.array([1, 2, max_count], max_count.dtype), term_count)
    indptr = np.array([0, 0, term_count // 3, term_count])
    cells = np.log1p(counts.astype(np.float32))
    plain = {"indptr": indptr, "columns": columns, "counts": counts, "cells": cells}
    rows = packing.open_rows(packing.pack_rows(plain, "log_entropy"))
    np.testing.assert_equal(tuple(unpack_rows(rows)), (indptr, columns, cells))
    last_row = ([0, term_count - indptr[2]], columns[indptr[2] :], cells[indptr[2] :])
    np.testing.assert_equal(tuple(unpack_rows(rows.slice_rows(2, 3))), last_row)
    np.testing.assert_equal(rows.take_rows(np.array([2, 0, 1])).columns, np.roll(columns, -indptr[2]))


def test_corrupt_block_loses_only_its_documents(model):
    data = model.corpus.segments[0].data
    frames, offsets = data["bodies_blocks"].copy(), data["bodies_offsets"]
    frames[data["bodies_blocks_offsets"][1]] ^= 1
    _, is_intact = read_unverified(data | {"bodies_blocks": frames})
    is_in_block = (offsets[1:] > BLOCK_BYTES) & (offsets[:-1] < 2 * BLOCK_BYTES)
    assert 0 < is_in_block.mean() < 0.5
    np.testing.assert_equal(is_intact, ~is_in_block)


@pytest.mark.parametrize(
    "frame",
    [
        pytest.param(zstandard.compress(bytes(100 * BLOCK_BYTES)), id="too long"),
        pytest.param(zstandard.compress(b"short"), id="too short"),
        pytest.param(zstandard.compress(b"\xff" * BLOCK_BYTES), id="not UTF-8"),
        pytest.param(zstandard.compress(b"a" * BLOCK_BYTES)[:-1], id="truncated"),
        pytest.param(zstandard.compress(b"a" * BLOCK_BYTES) + b"hidden", id="trailing bytes"),
        pytest.param(
            zstandard.ZstdCompressor(write_content_size=False).compress(bytes(BLOCK_BYTES)), id="no size"
        ),
        pytest.param(b"", id="empty"),
    ],
)
def test_invalid_block_is_rejected(model, frame):
    blocks = model.corpus.segments[0].documents.batch.bodies.blocks
    frames = StringArray.from_bytes([frame, *map(blocks.get_bytes, range(1, blocks.size))])
    with pytest.raises(ValueError, match=r"array 'bodies(_blocks)?' in part 'data/0'"):
        validate_with_arrays(model, **frames.to_arrays("bodies_blocks"))


def test_excessive_uncompressed_size_is_rejected(model):
    offsets = model.corpus.segments[0].data["bodies_offsets"].copy()
    offsets[-1] = packing.MAX_COMPRESSED_BODY_BYTES + 1
    with pytest.raises(ValueError, match="array 'bodies_offsets'"):
        validate_with_arrays(model, bodies_offsets=offsets)


def test_file_search_finds_compressed_text(model, tmp_path):
    segment = model.corpus.segments[0]
    text, content = segment.get_fields(300)["text"], bundle.pack_arrays(segment.data)
    (tmp_path / "part").write_bytes(content)
    assert text.encode() not in content
    assert find_files_containing(tmp_path, text) == ["part"]
    assert contains_text(b"an archive's header" + content + content, text)


@pytest.mark.parametrize("cached_segment_count", [0, 1, 2])
def test_cached_blocks_give_the_same_product(model, monkeypatch, cached_segment_count):
    corpus = model.learn(["w1 w2"]).corpus
    space = corpus.build_space()
    streamed = matrix.build_matrix(corpus, space.take(space.terms % 3 > 0))
    limit = sum(block.nonzero_count for block in streamed.blocks[:cached_segment_count])
    monkeypatch.setattr(matrix, "_MAX_CACHED_NONZEROS", limit)
    cached = matrix.cache_blocks(streamed)
    assert sum(isinstance(block, CsrMatrix) for block in cached.blocks) == cached_segment_count
    x = np.random.default_rng(0).standard_normal((streamed.column_count, LANES))
    np.testing.assert_allclose(cached.multiply_gram(x), streamed.multiply_gram(x), atol=1e-9)
