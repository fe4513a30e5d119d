"""The analyzer: how a model turns text into terms, and which version of those rules it was built with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from eigenstream.errors import ConflictError
from eigenstream.kernels.csr import concatenate_offsets, take_ragged
from eigenstream.kernels.jit import BoolArray, ByteArray, Int32Array, Int64Array
from eigenstream.kernels.string_lines import decode_strings, encode_strings
from eigenstream.kernels.string_table import StringArray, build_hash_table, find_strings, merge_string_tables
from eigenstream.kernels.tokenise import TermCounts
from eigenstream.models.documents.accents import remove_accents
from eigenstream.models.documents.batch import VERBATIM, DocumentBatch, count_body_terms
from eigenstream.models.documents.legacy_terms import LegacyTermExtractor
from eigenstream.models.documents.stop_words import load_default_stop_words
from eigenstream.models.documents.terms import TermExtractor, TermOccurrences
from eigenstream.models.parts import Part
from eigenstream.models.vocabulary import Vocabulary
from eigenstream.schemas.settings import AUTO_LANGUAGE

_TOKENISER_VERSION, _LEGACY_TOKENISER_VERSION = "2", "1"
"""Increment the first whenever the terms of some text change. Stored models are then reindexed."""


@cache
def _format_version(tokeniser_version: str, language: str | None) -> str:
    """Return ``tokeniser_version``, with the version of the installed stemmer if ``language`` uses one."""
    if language is None:
        return tokeniser_version
    # PyStemmer's major and minor numbers are those of the Snowball release, which determines the stems.
    major, minor, *_ = metadata.version("PyStemmer").split(".")
    return f"{tokeniser_version}+pystemmer.{major}.{minor}"


class Detection(NamedTuple):
    """The latest result of language detection, and how many bytes of text have been inserted since."""

    language: str | None
    unsampled_bytes: int = 0

    def add_bytes(self, byte_count: int) -> "Detection":
        return Detection(self.language, self.unsampled_bytes + byte_count)


def count_text_bytes(batch: DocumentBatch) -> int:
    return int(np.diff(batch.bodies.offsets)[batch.flags & VERBATIM == 0].sum())


@dataclass(frozen=True)
class Analyzer:
    """The installed tokeniser and stemmer, with the ``language`` and ``version`` of the stored terms."""

    language_setting: str | None
    stores_text: bool
    language: str | None
    version: str | None
    """None in a model of format 1 with a language, until a reindex has checked its terms."""
    stop_words_part: Part | None = None
    """None without a language, and while ``version`` is None."""
    detection: Detection | None = None
    """None unless ``language_setting`` is auto and has been resolved."""
    verbatim_stop_words: frozenset[str] = frozenset()
    """The stop words that were also sent as tokens or features. They remain in the basis."""
    is_snapshot: bool = False

    @classmethod
    def from_state(
        cls,
        language_setting: str | None,
        stores_text: bool,
        scalar_state: Mapping[str, Any],
        stop_words_part: Part | None,
    ) -> "Analyzer":
        """Return the analyzer that ``scalar_state`` records. If that is empty, return the installed one."""
        if not scalar_state:
            language, detection = (
                (None, Detection(None)) if language_setting == AUTO_LANGUAGE else (language_setting, None)
            )
            version = _format_version(_TOKENISER_VERSION, language)
            return cls(language_setting, stores_text, language, version, detection=detection)
        state = scalar_state["analyzer"]
        return cls(
            language_setting,
            stores_text,
            state["language"],
            state["version"],
            stop_words_part,
            Detection(**state["detection"]) if "detection" in state else None,
            frozenset(state.get("verbatim_stop_words", ())),
        )

    def to_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"language": self.language, "version": self.version}
        if self.detection:
            state["detection"] = self.detection._asdict()
        if self.verbatim_stop_words:
            state["verbatim_stop_words"] = sorted(self.verbatim_stop_words)
        return state

    # Versions

    @property
    def _can_reindex(self) -> bool:
        return self.stores_text and not self.is_snapshot

    @property
    def is_legacy(self) -> bool:
        """Whether the stored terms are those of tokeniser 1."""
        return self.version is None or self.version.partition("+")[0] == _LEGACY_TOKENISER_VERSION

    @property
    def target_language(self) -> str | None:
        """The language that a reindex would use."""
        if self.language_setting != AUTO_LANGUAGE:
            return self.language_setting
        return self.detection.language if self.detection else self.language

    @property
    def needs_detection(self) -> bool:
        """Whether the setting was changed to auto, and the stored text has not been examined since."""
        return self.language_setting == AUTO_LANGUAGE and self.detection is None

    def _get_installed_version(self, language: str | None) -> str:
        retains_legacy = self.is_legacy and not self._can_reindex
        return _format_version(_LEGACY_TOKENISER_VERSION if retains_legacy else _TOKENISER_VERSION, language)

    def to_installed(self) -> "Analyzer":
        """Return the analyzer that a reindex would use. An unchanged language retains its stop words."""
        language = self.target_language
        analyzer = (
            self
            if language == self.language
            else replace(self, stop_words_part=None, verbatim_stop_words=frozenset())
        )
        part = (analyzer.stop_words_part or load_default_stop_words(language)) if language else None
        return replace(
            analyzer, language=language, version=self._get_installed_version(language), stop_words_part=part
        )

    def pin_language(self) -> "Analyzer":
        """Return the analyzer with its current language as the setting, so that no write changes it."""
        return replace(self, language_setting=self.language)

    @property
    def needs_reindex(self) -> bool:
        is_current = (self.language, self.version) == (
            self.target_language,
            self._get_installed_version(self.language),
        )
        return (self.needs_detection or not is_current) and not (self.is_snapshot or self.incompatibility)

    @property
    def incompatibility(self) -> str | None:
        """The reason that text cannot be analyzed, if the rules changed and a reindex is impossible."""
        if self._can_reindex or self.version in (
            None,
            installed_version := self._get_installed_version(self.language),
        ):
            return None
        reason, alternative = (
            ("a snapshot is never reindexed", "export it and import it as a model")
            if self.stores_text
            else ("with store false there is no text to reindex", "load the data into a new model")
        )
        return (
            f"the model was built with analyzer {self.version}, the installed one is {installed_version}, "
            f"and {reason}; install the stemmer version that it was built with, or {alternative}"
        )

    def validate(self) -> None:
        """Raise ``ConflictError`` if there is an ``incompatibility``."""
        if cause := self.incompatibility:
            raise ConflictError(cause, code="analyzer_changed")

    # Terms

    @cached_property
    def _stop_list(self) -> frozenset[str]:
        if not self.language:
            return frozenset()
        words = StringArray.from_arrays(
            "words", self.stop_words_part or load_default_stop_words(self.language)
        )
        return frozenset(decode_strings(words, np.arange(words.size)))

    @cached_property
    def extractor(self) -> TermExtractor:
        """The current rules for ``language``. They give a superset of the words of tokeniser 1."""
        return TermExtractor(
            self.language, self._stop_list.union(remove_accents("\n".join(self._stop_list)).split())
        )

    @cached_property
    def stop_terms(self) -> frozenset[str]:
        """The terms that are indexed, but that no basis covers."""
        return frozenset() if self.is_legacy else self.extractor.stop_words - self.verbatim_stop_words

    def find_stop_term_ids(self, vocabulary: Vocabulary) -> Int32Array:
        """Return the ids of the ``stop_terms`` that ``vocabulary`` has."""
        term_ids = vocabulary.find_ids(encode_strings(list(self.stop_terms)))
        return np.sort(term_ids[term_ids >= 0])

    def mark_stop_terms(self, terms: StringArray) -> BoolArray:
        """Return a mask of the ``stop_terms`` among ``terms``."""
        indices = np.full(terms.size, -1, np.int32)
        find_strings(*self._stop_table, *terms, 0, indices)
        return indices >= 0

    @cached_property
    def _stop_table(self) -> tuple[Int64Array, Int64Array, ByteArray]:
        stop_terms = encode_strings(list(self.stop_terms))
        return build_hash_table(stop_terms)[0], *stop_terms

    def locate_terms(self, text: str, terms: StringArray | None = None) -> TermOccurrences:
        """Return every occurrence in ``text`` of ``terms``, or of any term, with its character offsets."""
        return self.extractor.locate_terms(text, terms)

    def _count_texts(self, texts: StringArray) -> TermCounts:
        self.validate()
        extractor = LegacyTermExtractor(self.language, self._stop_list) if self.is_legacy else self.extractor
        return extractor.count_terms(texts)

    def count_terms(self, bodies: StringArray, flags: ByteArray) -> TermCounts:
        """Return the term counts of each of ``bodies``. Verbatim bodies are not analyzed."""
        [verbatim_rows] = (flags & VERBATIM).nonzero()
        if len(verbatim_rows) == len(flags):
            return count_body_terms(bodies, flags)
        if not len(verbatim_rows):
            return self._count_texts(bodies)
        text_rows = np.flatnonzero(flags & VERBATIM == 0)
        texts = self._count_texts(bodies.take(text_rows))
        verbatim = count_body_terms(bodies.take(verbatim_rows), flags[verbatim_rows])
        terms, columns = merge_string_tables([texts.terms, verbatim.terms], [texts.columns, verbatim.columns])
        indptr = concatenate_offsets([texts.indptr, verbatim.indptr])
        order = np.argsort(np.concatenate([text_rows, verbatim_rows]))
        counts = np.concatenate([texts.counts, verbatim.counts])
        return TermCounts(terms, *take_ragged(indptr, order, columns, counts))

    def _find_verbatim_stop_words(self, term_counts: TermCounts, flags: ByteArray) -> frozenset[str]:
        if not (self.stop_terms and len(verbatim_rows := np.flatnonzero(flags & VERBATIM))):
            return frozenset()
        columns = take_ragged(term_counts.indptr, verbatim_rows, term_counts.columns)[1]
        stop_columns = np.unique(columns[self.mark_stop_terms(term_counts.terms)[columns]])
        return frozenset(map(term_counts.terms.text, stop_columns.tolist()))

    def record_documents(self, batch: DocumentBatch, term_counts: TermCounts) -> "Analyzer":
        """Return the analyzer after ``batch``, which has ``term_counts``, has been inserted."""
        detection = self.detection and self.detection.add_bytes(count_text_bytes(batch))
        words = self._find_verbatim_stop_words(term_counts, batch.flags)
        return replace(self, detection=detection, verbatim_stop_words=self.verbatim_stop_words | words)
