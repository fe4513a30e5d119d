"""Latent semantic analysis of a stream of documents."""

from eigenstream.models.documents.listing import list_documents
from eigenstream.models.documents.model import DocumentModel
from eigenstream.models.documents.queries import (
    compute_similarity,
    find_neighbors,
    get_document,
    get_term_statistics,
    list_components,
    project_inputs,
)
from eigenstream.models.documents.search import search

__all__ = [
    "DocumentModel",
    "compute_similarity",
    "find_neighbors",
    "get_document",
    "get_term_statistics",
    "list_components",
    "list_documents",
    "project_inputs",
    "search",
]
