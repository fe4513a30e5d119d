"""The fields of a documents model, and their stored form."""

from dataclasses import replace
from typing import NamedTuple

from eigenstream.models.basis import Basis
from eigenstream.models.documents.analyzer import Analyzer
from eigenstream.models.documents.corpus import Corpus
from eigenstream.models.documents.learning import FittedBasis, TrainingInput
from eigenstream.models.documents.live import LiveState
from eigenstream.models.fit_statistics import FitStatistics
from eigenstream.models.parts import ModelState, keep_in_memory
from eigenstream.schemas.settings import DocumentSettings


class TrainedCorpus(NamedTuple):
    """A corpus, the basis and fit of its stored vectors, and the basis in use."""

    corpus: Corpus
    index_state: FittedBasis
    live: LiveState

    @classmethod
    def create_untrained(cls, corpus: Corpus) -> "TrainedCorpus":
        """Return ``corpus`` with a basis that has no vectors."""
        rank = corpus.settings.rank
        index = FittedBasis(Basis.create_empty(rank), FitStatistics.create_empty(rank))
        return cls(corpus, index, LiveState.from_fitted(index, 0))

    @classmethod
    def from_state(cls, settings: DocumentSettings, state: ModelState) -> "TrainedCorpus":
        scalar_state, parts = state
        analyzer = Analyzer.from_state(
            settings.language, settings.store, scalar_state, parts.get("stop_words")
        )
        if not scalar_state:
            return cls.create_untrained(Corpus.create_empty(settings, analyzer))
        fit = FitStatistics.from_state(scalar_state["fit"], parts["fit"])
        index = FittedBasis(Basis(parts["basis"], fit.part["eigenvalues"], fit.rank), fit)
        corpus = Corpus.from_state(settings, analyzer, scalar_state["corpus"], parts)
        if settings.store:
            segments = (
                segment.add_projection(index.basis, keep_in_memory) if segment.is_transient else segment
                for segment in corpus.segments
            )
            corpus = replace(corpus, segments=tuple(segments))
        return cls(corpus, index, LiveState.from_state(index, scalar_state["live"], parts))

    def to_state(self) -> ModelState:
        analyzer, (basis, fit) = self.corpus.analyzer, self.index_state
        corpus_state, corpus_parts = self.corpus.to_state()
        live_state, live_parts = self.live.to_state(self.index_state)
        parts = {**corpus_parts, **live_parts, "basis": basis.part, "fit": fit.part}
        if analyzer.stop_words_part:
            parts["stop_words"] = analyzer.stop_words_part
        scalar_state = {"corpus": corpus_state, "fit": fit.to_state(), "live": live_state}
        return ModelState(scalar_state | {"analyzer": analyzer.to_state()}, parts)

    @property
    def training_input(self) -> TrainingInput:
        # Without a store, the pending rows are learned again in larger batches, which lose less.
        start = (self.live.basis, self.live.fit) if self.corpus.settings.store else self.index_state
        return TrainingInput(self.corpus, *start, self.index_state)
