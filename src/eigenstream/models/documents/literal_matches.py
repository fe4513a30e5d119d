"""Promote the documents that contain an identifier of the query literally.

Terms alone cannot ensure that: a short document that repeats the parts outscores a long one that has the
whole once, and a key inside a longer name, as in ``spark.hadoop.fs.s3.impl``, is not a term at all.
"""

import numpy as np
import regex

from eigenstream.kernels.jit import BoolArray, Float32Array
from eigenstream.kernels.string_lines import decode_strings
from eigenstream.kernels.string_table import StringArray
from eigenstream.kernels.term_statistics import INDEXED
from eigenstream.kernels.token_stream import split_documents
from eigenstream.models.documents.compressed_strings import read_substring
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.inputs import MAX_TYPED_LENGTH, resolve_inputs
from eigenstream.models.documents.scan import CorpusScanner, WeightedTerms
from eigenstream.schemas.queries import Input

_IDENTIFIER_EVIDENCE = regex.compile(r"[\p{L}\p{N}][_./\\:@+#]|\p{Ll}\p{Lu}|\d-|-\d")
_MIN_CANDIDATES, _MAX_CANDIDATES = 100, 1000
"""Candidates beyond the minimum are read only until one matches."""
_MAX_SCANNED_BYTES = 8 << 20


def _find_identifiers(text: str) -> list[str]:
    """Return the tokens of ``text`` that are more than a word or hyphenated words."""
    if len(text) > MAX_TYPED_LENGTH or not _IDENTIFIER_EVIDENCE.search(text):
        return []
    tokens = split_documents(StringArray.from_texts([text])).tokens
    return list(filter(_IDENTIFIER_EVIDENCE.search, decode_strings(tokens, np.arange(tokens.size))))


def _continues_word(inner: bytes, outer: bytes) -> bool:
    """Return whether the byte ``outer`` extends the number or word that has ``inner`` at its edge."""
    return outer.isdigit() if inner.isdigit() else inner.isalpha() and outer.islower()


def _contains_identifier(body: bytes, lower_body: bytes, identifier: bytes) -> bool:
    start = -1
    while (start := lower_body.find(identifier, start + 1)) >= 0:
        stop = start + len(identifier)
        if not (
            _continues_word(identifier[:1], body[start - 1 : start])
            or _continues_word(identifier[-1:], body[stop : stop + 1])
        ):
            return True
    return False


def _mark_term_matches(corpus: Corpus, scanner: CorpusScanner, text: str) -> BoolArray:
    """Return by position which documents have a term of ``text``, other than a stop word."""
    inputs, scores = resolve_inputs(corpus, [Input(text=text)]), np.zeros(scanner.padded_size, np.float32)
    weights = np.where(inputs.is_stop_word, 0.0, 1.0)
    posting_count = int(corpus.vocabulary.get_totals(inputs.term_ids)[INDEXED].dot(weights))
    scanner.add_bm25_scores(
        WeightedTerms(inputs.term_ids, weights, inputs.is_stop_word), posting_count, scores
    )
    return scores > 0


def promote_literal_matches(
    corpus: Corpus, scanner: CorpusScanner, text: str, lexical_scores: Float32Array
) -> None:
    """Add to the best ``lexical_scores`` their maximum, times the fraction of ``text`` in the document."""
    if not (identifiers := _find_identifiers(text)):
        return
    [positions] = scanner.find_best_matches(lexical_scores[None], _MAX_CANDIDATES).best.positions
    bonus_per_byte = lexical_scores[positions[0]] / len("".join(text.split()).encode())
    # Reading a text is the main cost, and most matches of the query's other words need not be read.
    ranks = np.flatnonzero(_mark_term_matches(corpus, scanner, " ".join(identifiers))[positions])
    lower_identifiers = [identifier.encode().lower() for identifier in identifiers]
    remaining_bytes, has_match = _MAX_SCANNED_BYTES, False
    locations = scanner.index.locate_positions(positions[ranks])
    for rank, (segment, row) in zip(ranks.tolist(), locations, strict=True):
        if has_match and rank >= _MIN_CANDIDATES:
            break
        body = read_substring(segment.documents.batch.bodies, row, 0, remaining_bytes)
        remaining_bytes -= len(body)
        lower_body = body.lower()
        for identifier in lower_identifiers:
            if _contains_identifier(body, lower_body, identifier):
                lexical_scores[positions[rank]] += bonus_per_byte * len(identifier)
                has_match = True
