"""Stream term vectors as NumPy and word2vec files."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenstream.errors import InvalidInputError
from eigenstream.models.base import Model
from eigenstream.models.basis import Basis
from eigenstream.models.count_model.model import CountModel
from eigenstream.models.count_model.similarity import scale_basis
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.queries import reject_exponent
from eigenstream.models.ngrams.arpa import escape

_NPZ_FORMAT = 1
_CHUNK_BYTES = 1 << 20
_MAX_TERM_ARRAY_BYTES = 4 << 30
_LINE_BATCH_SIZE = 256


class _ChunkedArray(NamedTuple):
    """An array that is never entirely in memory."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunks: Iterator[NDArray[Any]]


def _get_basis_and_terms(model: Model, side: str | None) -> tuple[Basis, list[str]]:
    """Return the basis of ``side``, and the term of each of its rows."""
    basis, vocabulary = model.get_term_basis(side)
    return basis, vocabulary.get_terms(basis.terms)


def _pad_to_rank(basis: Basis, values: NDArray[Any]) -> NDArray[Any]:
    """Pad the last axis of ``values`` with zeros from the effective rank, as projections are padded."""
    padded = np.zeros((*values.shape[:-1], basis.rank), values.dtype)
    padded[..., : basis.effective_rank] = values[..., : basis.effective_rank]
    return padded


def _iter_chunk_slices(row_count: int, row_bytes: int) -> Iterator[slice]:
    step = max(_CHUNK_BYTES // row_bytes, 1)
    return (slice(start, start + step) for start in range(0, row_count, step))


def _to_single_chunk(array: NDArray[Any]) -> _ChunkedArray:
    return _ChunkedArray(array.dtype, array.shape, iter([array]))


def _build_term_arrays(prefix: str, basis: Basis, terms: list[str]) -> dict[str, _ChunkedArray]:
    max_length = max(map(len, terms), default=0) or 1
    if 4 * max_length * len(terms) > _MAX_TERM_ARRAY_BYTES:
        raise InvalidInputError(
            f"npz pads all {len(terms)} terms to the longest, of {max_length} characters, which is above "
            f"the limit of {_MAX_TERM_ARRAY_BYTES} bytes; use format word2vec",
            param="format",
        )
    term_dtype, vector_dtype = np.dtype(f"<U{max_length}"), basis.vectors.dtype
    term_chunks = (
        np.array(terms[chunk_rows], term_dtype)
        for chunk_rows in _iter_chunk_slices(len(terms), term_dtype.itemsize)
    )
    vector_chunks = (
        _pad_to_rank(basis, basis.term_vectors[chunk_rows])
        for chunk_rows in _iter_chunk_slices(len(terms), 4 * basis.rank)
    )
    return {
        f"{prefix}terms": _ChunkedArray(term_dtype, (len(terms),), term_chunks),
        f"{prefix}vectors": _ChunkedArray(vector_dtype, (len(terms), basis.rank), vector_chunks),
    }


class _StreamBuffer(io.RawIOBase):
    """An unseekable file, so that ``zipfile`` never rewrites bytes that have been sent."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def pop_bytes(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


def _iter_zip_chunks(arrays: Mapping[str, _ChunkedArray]) -> Iterator[bytes]:
    buffer = _StreamBuffer()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, (dtype, shape, chunks) in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            # Terms are mostly padding, and vectors do not compress.
            entry.compress_type = zipfile.ZIP_DEFLATED if dtype.kind == "U" else zipfile.ZIP_STORED
            with archive.open(entry, "w", force_zip64=True) as member:
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for chunk in chunks:
                    member.write(chunk.astype(dtype, copy=False).tobytes())
                    yield buffer.pop_bytes()
    yield buffer.pop_bytes()


def export_npz(model: Model) -> Iterator[bytes]:
    """Stream the rows of U, and for pairs and n-grams of V. Errors are raised before iteration starts."""
    basis, terms = _get_basis_and_terms(model, None)
    if isinstance(model, DocumentModel):
        arrays = _build_term_arrays("", basis, terms) | {"global_weights": _to_single_chunk(basis.weights)}
    else:
        arrays = _build_term_arrays("left_", basis, terms) | _build_term_arrays(
            "right_", *_get_basis_and_terms(model, "right")
        )
    arrays["singular_values"] = _to_single_chunk(_pad_to_rank(basis, basis.singular_values))
    return _iter_zip_chunks(arrays | {"format": _to_single_chunk(np.array(_NPZ_FORMAT))})


def _iter_word2vec_chunks(basis: Basis, terms: list[str]) -> Iterator[bytes]:
    rows = [row for row, term in enumerate(terms) if term]
    yield f"{len(rows)} {basis.rank}\n".encode()
    line_format = "%s" + " %.9g" * basis.rank + "\n"
    scale = _pad_to_rank(basis, basis.singular_values)
    for start in range(0, len(rows), _LINE_BATCH_SIZE):
        chunk_rows = rows[start : start + _LINE_BATCH_SIZE]
        vectors = zip(
            chunk_rows, (_pad_to_rank(basis, basis.term_vectors[chunk_rows]) * scale).tolist(), strict=True
        )
        yield "".join(line_format % (escape(terms[row]), *vector) for row, vector in vectors).encode()


def export_word2vec(model: Model, side: str | None, exponent: float | None = None) -> Iterator[bytes]:
    """Stream the vectors whose cosines ``neighbors`` reports. The sentence boundary is omitted."""
    basis, terms = _get_basis_and_terms(model, side)
    if isinstance(model, CountModel):
        return _iter_word2vec_chunks(scale_basis(model, side, exponent), terms)
    reject_exponent(exponent)
    return _iter_word2vec_chunks(basis, terms)
