"""The n-gram model, which converts sentences to the events that a count model learns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, cast

import numpy as np

from eigenstream.kernels.count_aggregation import Events
from eigenstream.kernels.count_table import hash_histories
from eigenstream.kernels.csr import map_indices, sum_by_group
from eigenstream.kernels.jit import Float64Array, Int32Array, Int64Array
from eigenstream.kernels.sentences import build_histories
from eigenstream.kernels.string_table import StringArray, deduplicate_strings
from eigenstream.kernels.svd import (
    CancellationCheck,
    GramOperatorFactory,
    create_local_operator,
    never_cancel,
)
from eigenstream.models.base import Model
from eigenstream.models.count_model.batch_splitting import WriteChunk, split_write
from eigenstream.models.count_model.counts import omit_defaults
from eigenstream.models.count_model.decay import CountDecay
from eigenstream.models.count_model.gate import Gate
from eigenstream.models.count_model.mixture import Mixture
from eigenstream.models.count_model.model import CountModel
from eigenstream.models.count_model.renumbering import Renumbering
from eigenstream.models.count_model.svd_smoothing import SvdSmoother
from eigenstream.models.count_model.symbols import SymbolTable
from eigenstream.models.count_model.training import CountRefinement, TrainingStrategy, select_stored_strategy
from eigenstream.models.count_model.tuning import GatePolicy
from eigenstream.models.ngrams import text
from eigenstream.models.ngrams.adaptation import GATE_PREFIX, Adapter, fit_adaptation_gate
from eigenstream.models.ngrams.deletion import delete_sentences, is_deletion, validate_deletion
from eigenstream.models.ngrams.raw_counts import compute_count_vectors, create_svd_smoother
from eigenstream.models.ngrams.sample import (
    count_folds,
    generate_folds,
    renumber_sample,
    restrict_sample,
    update_recent_sample,
    update_sample,
)
from eigenstream.models.ngrams.sentence_index import SentenceIndex, compute_sentence_keys
from eigenstream.models.ngrams.spellings import SpellingTable
from eigenstream.models.ngrams.tokenizer import BOUNDARY_ID, TokenizedText, Tokenizer
from eigenstream.models.parts import (
    CorruptState,
    ModelState,
    Part,
    PersistPart,
    keep_in_memory,
    list_numbered_parts,
)
from eigenstream.schemas.predictions import PredictionQuery
from eigenstream.schemas.settings import NgramSettings

_RAW_COUNT_POWER = 0.25
_CONTINUATION_COUNT_POWER = 0.4

NgramStrategy = TrainingStrategy["NgramModel", Int32Array, CountRefinement]
"""Its batch is the token ids of a write, with ``BOUNDARY_ID`` after each sentence."""


@dataclass(frozen=True)
class NgramModel(CountModel):
    settings: NgramSettings
    strategy: NgramStrategy
    vocabulary: SymbolTable
    """Its only statistic is the frequency of each token."""
    sample: Part | None
    """The events to hold out for tuning. None before the first write, or after recovery discarded it."""
    count_vectors: Part | None
    """With ``count_rank``, the right singular vectors of the raw counts, with a row for each id."""
    tokenizer: Tokenizer
    spellings: SpellingTable
    sentence_index: SentenceIndex | None
    """None if the model has sentences from format 1, or if recovery discarded it."""
    deletion_count: int = 0
    """The number of deletion batches applied since the model was restored."""

    encoder_class = text.SentenceEncoder
    MAX_COVERED_WORDS = 12_288
    GATE_POLICY = GatePolicy(min_gain=0.7, protects_known_words=True)

    @classmethod
    def from_state(cls, settings: NgramSettings, state: ModelState) -> "NgramModel":
        fields = cls._restore_fields(settings.order, settings.rank, state)
        layers = tuple(list_numbered_parts(state.parts, "terms"))
        vocabulary = SymbolTable(
            statistic_count=1,
            layers=layers,
            half_life=settings.half_life,
            decaying_statistic_count=1,
            clock=fields["seen"].observations if settings.half_life else 0,
            hides_unused=fields["counts"].has_tombstones,
        )
        by_character, is_new = settings.unit == "character", not state.scalar_state
        has_written_rules = state.scalar_state.get("written_rules", is_new and not by_character)
        sentence_layers = tuple(list_numbered_parts(state.parts, "sentences"))
        sentence_index = SentenceIndex(sentence_layers, CountDecay(settings.half_life), vocabulary.clock)
        if is_new:
            vocabulary, _ = vocabulary.add_symbols(StringArray.from_bytes([b""]), np.zeros(1))
            fields["counts"] = replace(fields["counts"], word_count=1)
        return cls(
            settings=settings,
            strategy=select_stored_strategy(settings),
            vocabulary=vocabulary,
            sample=state.parts.get("sample"),
            count_vectors=state.parts.get("count_vectors"),
            tokenizer=Tokenizer(by_character, has_written_rules, state.parts.get("abbreviations")),
            spellings=SpellingTable.from_parts(state.parts, vocabulary),
            sentence_index=sentence_index if state.scalar_state.get("indexed", is_new) else None,
            **fields,
        )

    def to_state(self) -> ModelState:
        index_layers = self.sentence_index.layers if self.sentence_index else ()
        parts = {
            "sample": self.sample,
            "count_vectors": self.count_vectors,
            "abbreviations": self.tokenizer.abbreviations_part,
            **self.vocabulary.to_parts("terms"),
            **self.spellings.vocabulary.to_parts("spellings"),
            **{f"sentences/{index}": layer for index, layer in enumerate(index_layers)},
        }
        flags = omit_defaults(
            written_rules=self.tokenizer.has_written_rules, indexed=bool(self.sentence_index)
        )
        return self._build_state(flags, parts)

    @classmethod
    def rebuild_derived_state(
        cls,
        settings: NgramSettings,
        state: CorruptState,
        persist_part: PersistPart,
        check_cancelled: CancellationCheck = never_cancel,
    ) -> "NgramModel":
        """Also discard every layer of the spellings, or of the sentence index, if one is corrupt."""
        lost_roles = {role.partition("/")[0] for role in state.corrupt_parts}
        parts = {
            role: part
            for role, part in state.intact_parts.items()
            if role.partition("/")[0] not in lost_roles
        }
        scalar_state = {**state.scalar_state, **({"indexed": False} if "sentences" in lost_roles else {})}
        state = CorruptState(scalar_state, parts, state.corrupt_parts)
        return super().rebuild_derived_state(settings, state, persist_part, check_cancelled)

    @property
    def symbol_tables(self) -> tuple[SymbolTable, SymbolTable]:
        return self.vocabulary, self.vocabulary

    @property
    def vocabulary_size(self) -> int:
        return max(self.vocabulary.used_count - 1, 0)

    @cached_property
    def word_frequencies(self) -> Float64Array:
        return self.vocabulary.get_all_totals()[0]

    @property
    def count_power(self) -> float:
        # Below the highest order the table has continuation counts, whose range is already compressed.
        return _RAW_COUNT_POWER if self.settings.order == 2 else _CONTINUATION_COUNT_POWER

    def find_written_forms(self, term_ids: Int64Array) -> list[str]:
        return self.spellings.find_written_forms(self.vocabulary, term_ids)

    def apply_batches(
        self, batches: Sequence[Part], persist_part: PersistPart = keep_in_memory
    ) -> "NgramModel":
        model = self
        for are_deletions, parts in groupby(batches, is_deletion):
            if not are_deletions:
                sentences = model.tokenizer.split_encoded(text.decode_batches(list(parts)))
                model = model._learn_text(sentences, persist_part)
                continue
            for part in parts:
                model = delete_sentences(model, text.decode_batches([part], text.DELETED_BODIES))
        return model

    def delete(self, records: Iterable[Any]) -> "NgramModel":
        """Return the model without the sentences of ``records``. Raise if it lacks one of them."""
        passages = text.encode_passages(self.encoder_class(self.settings).parse_records(records))
        validate_deletion(self, passages)
        return delete_sentences(self, passages)

    def has_discarded_text(self, previous: Model, record_count: int) -> bool:
        assert isinstance(previous, NgramModel)
        return self.deletion_count != previous.deletion_count

    def _learn_text(self, sentences: TokenizedText, persist_part: PersistPart) -> "NgramModel":
        offsets = sentences.sentence_offsets
        lengths = np.diff(offsets)
        weights = self.decay.discount_counts(np.ones(len(lengths)))
        elapsed, token_weights = (
            (len(lengths), weights.repeat(lengths)) if self.decay.is_enabled else (0, None)
        )
        terms, term_indices = deduplicate_strings(sentences.terms)
        spelling_totals = np.bincount(sentences.tokens, token_weights, sentences.terms.size)
        totals = sum_by_group(term_indices, spelling_totals, terms.size)
        vocabulary, ids = self.vocabulary.add_symbols(terms, totals, elapsed)
        tokens, index = map_indices(ids[term_indices], sentences.tokens), self.sentence_index
        model = replace(
            self,
            vocabulary=vocabulary,
            spellings=self.spellings.add_text(sentences, ids[term_indices], weights, elapsed),
            sentence_index=index and index.add_sentences(compute_sentence_keys(sentences), weights, elapsed),
        )
        for chunk in split_write(len(lengths), self.seen.changes):
            words = tokens[offsets[chunk.start] : offsets[chunk.stop]]
            model = model._learn_sentences(words, lengths[chunk.start : chunk.stop], chunk, persist_part)
        return self.strategy.partial_fit(model, tokens, persist_part)._finish_write(self)

    def _learn_sentences(
        self, words: Int32Array, lengths: Int64Array, chunk: WriteChunk, persist_part: PersistPart
    ) -> "NgramModel":
        """Learn the sentences of ``chunk``, which have these ``lengths`` and make up ``words``."""
        model, weights = self._weigh_observations(np.ones(len(lengths)))
        events = Events(
            build_histories(words, self.counts.depth, lengths[:0]), words, weights.repeat(lengths)
        )
        start, seed = int(self.event_count), self.settings.seed
        if half_life := self.decay.half_life:
            times = (self.observations + np.arange(1.0, len(lengths) + 1)).repeat(lengths)
            sample = update_recent_sample(
                self.sample, events, start, seed, times, model.reference_time, half_life
            )
        else:
            sample = update_sample(self.sample, events, start, seed)
        return replace(model, sample=sample)._learn_chunk(events, chunk, chunk.record_count, persist_part)

    def _subtract_symbols(self, removed: Events) -> "NgramModel":
        ids, indices = np.unique(removed.words, return_inverse=True)
        vocabulary = self.vocabulary.subtract_totals(
            ids,
            sum_by_group(indices, removed.weights, len(ids)),
            self.counts.read_continuation_counts(ids) > 0,
        )
        return replace(self, vocabulary=vocabulary, sample=restrict_sample(self.sample, self.counts))

    def _find_used_symbols(self, events: Events) -> Renumbering:
        is_used = np.zeros(self.vocabulary.size, np.bool_)
        is_used[BOUNDARY_ID] = is_used[events.words] = True
        return Renumbering(is_used, is_used)

    def _select_unexpired(self, events: Events) -> Events:
        """Also drop each event whose context has expired, since ``list_events`` could not reach it."""
        events = super()._select_unexpired(events)
        # Adding 1 makes the padding of a short history an ordinary symbol.
        contexts = hash_histories(events.history + 1)
        successors = hash_histories(np.vstack([events.words, events.history[:-1]]) + 1)
        keys, indices = np.unique(np.r_[contexts, successors], return_inverse=True)
        (contexts, successors), is_retained = indices.reshape(2, -1), np.ones(len(contexts), np.bool_)
        while True:
            is_reached = sum_by_group(successors, is_retained, len(keys)) > 0
            is_orphan = is_retained & ~is_reached[contexts] & (events.history[0] != BOUNDARY_ID)
            if not is_orphan.any():
                return events.take(is_retained)
            is_retained &= ~is_orphan

    def _renumber_symbols(self, renumbering: Renumbering) -> "NgramModel":
        count_vectors = self.count_vectors
        if count_vectors is not None:
            vectors = count_vectors["vectors"]
            count_vectors = {"vectors": vectors[renumbering.words[: len(vectors)]]}
        return replace(
            self,
            vocabulary=self.vocabulary.select_symbols(renumbering.words),
            sample=renumber_sample(self.sample, renumbering),
            spellings=self.spellings.select_terms(renumbering.words),
            sentence_index=self.sentence_index and self.sentence_index.erase_unused(),
            count_vectors=count_vectors,
        )

    @property
    def has_tuning_data(self) -> bool:
        return count_folds(self.sample, self.live_event_count) > 0

    def generate_folds(self, rng: np.random.Generator) -> Iterator[Events]:
        assert self.sample is not None
        weights = np.ones(len(self.sample["words"]))
        if self.decay.is_enabled:
            weights = self.decay.compute_factor(self.reference_time - self.sample["times"])
        return generate_folds(self.sample, weights, self.live_event_count)

    def fit_adaptation(self, folds: Sequence[tuple[Mixture, Events]]) -> Part:
        return fit_adaptation_gate(folds)

    @cached_property
    def adapter(self) -> Adapter:
        arrays = self.tuning.part.items()
        part = {
            name.removeprefix(GATE_PREFIX): array for name, array in arrays if name.startswith(GATE_PREFIX)
        }
        return Adapter(self._mixture, Gate(part) if part else None)

    def compute_refinement(
        self,
        persist_part: PersistPart = keep_in_memory,
        check_cancelled: CancellationCheck = never_cancel,
        create_operator: GramOperatorFactory = create_local_operator,
    ) -> CountRefinement:
        refinement = self.strategy.compute_refinement(self, persist_part, check_cancelled, create_operator)
        if not self.settings.count_rank:
            return refinement
        vectors = compute_count_vectors(cast(NgramModel, refinement.source), check_cancelled, create_operator)
        return refinement._replace(count_vectors=persist_part({"vectors": vectors}))

    def _install_refinement(self, refinement: CountRefinement) -> "NgramModel":
        model = super()._install_refinement(refinement)
        if model is self:
            return self
        vocabulary = replace(self.vocabulary, layers=self.vocabulary.merge_layers().layers)
        return replace(model, count_vectors=refinement.count_vectors, vocabulary=vocabulary)

    def _create_svd_smoother(self, query: PredictionQuery) -> SvdSmoother:
        return create_svd_smoother(self, query)
