"""The registry of model kinds: restore, validate and query a model of any kind."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from eigenstream.errors import InvalidInputError
from eigenstream.models import documents, embeddings, ngrams, pairs
from eigenstream.models.base import Model
from eigenstream.models.documents import maps, trends
from eigenstream.models.documents.analyzer import Analyzer
from eigenstream.models.parts import ModelState, Part
from eigenstream.models.validation.counts import validate_ngram_model, validate_pair_model
from eigenstream.models.validation.documents import validate_document_model
from eigenstream.models.validation.part_validator import require
from eigenstream.schemas.kinds import KIND_SPECS
from eigenstream.schemas.settings import ModelSettings


class KindImplementation(NamedTuple):
    model_class: type[Model]
    validate: Callable[[Any], None]
    """Raises unless a model that came from an archive is safe for the kernels."""
    operations: Mapping[str, Callable[[Any, Any], Any]]
    """The function of a model and a query that serves each operation which this kind supports."""


KINDS = {
    "documents": KindImplementation(
        documents.DocumentModel,
        validate_document_model,
        {
            "search": documents.search,
            "project": documents.project_inputs,
            "similarity": documents.compute_similarity,
            "neighbors": documents.find_neighbors,
            "components": documents.list_components,
            "term": documents.get_term_statistics,
            "document": documents.get_document,
            "documents": documents.list_documents,
            "trends": trends.find_trends,
            "map": maps.build_document_map,
            "embeddings": embeddings.embed_texts,
            "rerank": embeddings.rerank_documents,
        },
    ),
    "pairs": KindImplementation(
        pairs.PairModel,
        validate_pair_model,
        {
            "project": pairs.project_inputs,
            "similarity": pairs.compute_similarity,
            "neighbors": pairs.find_neighbors,
            "components": pairs.list_components,
            "probability": pairs.compute_probability,
            "next": pairs.next_tokens,
            "recommend": pairs.recommend_items,
            "symbols": pairs.list_symbols,
        },
    ),
    "ngrams": KindImplementation(
        ngrams.NgramModel,
        validate_ngram_model,
        {
            "neighbors": ngrams.find_neighbors,
            "components": ngrams.list_components,
            "probability": ngrams.compute_probability,
            "score": ngrams.score_inputs,
            "next": ngrams.next_tokens,
            "arpa": lambda model, _: ngrams.export_arpa(model),
        },
    ),
}


def validate_kind(name: str, kind: str, operation: str) -> None:
    """Raise ``InvalidInputError`` unless the model ``name``, of ``kind``, supports ``operation``."""
    if operation not in KINDS[kind].operations:
        supported_kinds = [other for other, entry in KINDS.items() if operation in entry.operations]
        raise InvalidInputError(
            f"model {name} is of kind {kind}, and this route is for {' and '.join(supported_kinds)}",
            param="name",
            code="wrong_kind",
        )


def execute_query(name: str, model: Model, operation: str, query: Any) -> Any:
    """Return the result of ``operation`` on ``model``. Errors call the model ``name``."""
    validate_kind(name, model.settings.kind, operation)
    return KINDS[model.settings.kind].operations[operation](model, query)


def parse_settings(settings: Mapping[str, Any]) -> tuple[type[Model], ModelSettings]:
    """Return the class of model that stored ``settings`` describe, and the settings as an object."""
    kind = settings["kind"]
    return KINDS[kind].model_class, KIND_SPECS[kind].settings_class.model_validate(settings)


def restore_model(
    settings: Mapping[str, Any], scalar_state: Mapping[str, Any], parts: Mapping[str, Part]
) -> Model:
    """Return the stored model. With an empty ``scalar_state``, it has learned nothing."""
    model_class, parsed_settings = parse_settings(settings)
    return model_class.from_state(parsed_settings, ModelState(scalar_state, parts))


def restore_and_validate(
    settings: Mapping[str, Any], scalar_state: Mapping[str, Any], parts: Mapping[str, Part]
) -> Model:
    """Return ``restore_model`` of an untrusted state, or raise. It costs a few passes over ``parts``."""
    model = restore_model(settings, scalar_state, parts)
    expected = model.to_state()
    expected_roles = set(expected.parts if scalar_state else ())
    require(
        parts.keys() == expected_roles,
        f"parts {sorted(parts.keys() ^ expected_roles)!r:.200} are missing or unexpected",
    )
    if scalar_state:
        for key in sorted({*scalar_state, *expected.scalar_state}):
            require(
                key in scalar_state
                and key in expected.scalar_state
                and scalar_state[key] == expected.scalar_state[key],
                f"scalar state {key!r:.60} is missing, is unexpected, or has a missing or unexpected field",
            )
        KINDS[model.settings.kind].validate(model)
    return model


def get_analyzer(settings: Mapping[str, Any], scalar_state: Mapping[str, Any]) -> Analyzer | None:
    """Return the analyzer that a manifest records, without its stop words. No part is opened."""
    if settings.get("kind") != "documents":
        return None
    return Analyzer.from_state(settings["language"], settings["store"], scalar_state, None)


def needs_reindex(settings: Mapping[str, Any], scalar_state: Mapping[str, Any]) -> bool:
    """Return ``Model.needs_reindex`` from a manifest alone."""
    analyzer = get_analyzer(settings, scalar_state)
    return analyzer is not None and analyzer.needs_reindex


def validate_analyzer(settings: Mapping[str, Any], scalar_state: Mapping[str, Any]) -> None:
    """Raise ``ConflictError`` if the installed analyzer cannot add text to the model."""
    if analyzer := get_analyzer(settings, scalar_state):
        analyzer.validate()
