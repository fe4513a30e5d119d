"""An n-gram language model that learns from a stream."""

from eigenstream.models.ngrams.arpa import export_arpa
from eigenstream.models.ngrams.model import NgramModel
from eigenstream.models.ngrams.prediction import compute_probability, next_tokens
from eigenstream.models.ngrams.queries import find_neighbors, list_components, score_inputs
from eigenstream.models.ngrams.scoring import score_texts

__all__ = [
    "NgramModel",
    "compute_probability",
    "export_arpa",
    "find_neighbors",
    "list_components",
    "next_tokens",
    "score_inputs",
    "score_texts",
]
