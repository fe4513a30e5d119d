"""Score search and similarity against public relevance judgements, through HTTP."""

import csv
import json
import re
from collections import defaultdict

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.server import load_model, start_service
from harness.api import encode_ndjson

_COLLECTIONS = {"med": "MED", "cranfield": "Cranfield", "cacm": "CACM"}
_LATENT_WEIGHTS = {
    "Default": None,
    "`latent_weight` 0 (BM25)": 0,
    "`latent_weight` 0.5": 0.5,
    "`latent_weight` 1 (LSA)": 1,
}
_FIRST_QUERY_INDEX = 200
"""Earlier bug reports have too few predecessors to compare with."""
_THRESHOLDS = (0.2, 0.3, 0.5, 0.6, 0.8)
_CONFIGURATION_KEY = re.compile(r"(?<![\w.-])fs(?:\.[a-z0-9]+(?:[-_][a-z0-9]+)*){2,}(?!\.?[\w-])")


def _read_records(path):
    return list(map(json.loads, path.read_text().splitlines()))


def _compute_average_precision(hits, relevant_ids):
    ranks = np.flatnonzero([hit["id"] in relevant_ids for hit in hits]) + 1
    return (np.arange(1, len(ranks) + 1) / ranks).sum() / len(relevant_ids)


def _evaluate_collection(service, directory):
    """Yield the mean average precision for each of ``_LATENT_WEIGHTS``."""
    relevant_ids = defaultdict(set)
    judgements = (directory / "qrels.tsv").read_text().splitlines()[1:]
    for query_id, document_id, _ in csv.reader(judgements, delimiter="\t"):
        relevant_ids[query_id].add(document_id)
    all_queries = _read_records(directory / "queries.jsonl")
    queries = [query for query in all_queries if query["id"] in relevant_ids]
    api, _ = load_model(service, (directory / "corpus.jsonl").read_bytes())
    for latent_weight in _LATENT_WEIGHTS.values():
        precisions = []
        for query in queries:
            response = api.post_query(
                "search",
                query=query["text"],
                limit=1000,
                latent_weight=latent_weight,
                snippet_length=0,
                max_text_length=0,
            )
            precisions.append(_compute_average_precision(response["hits"], relevant_ids[query["id"]]))
        yield np.mean(precisions)


def measure_precision(data_directory):
    yield ["Ranking", *_COLLECTIONS.values(), "Mean"]
    with start_service() as (service, _):
        columns = [list(_evaluate_collection(service, data_directory / "ir" / name)) for name in _COLLECTIONS]
    for label, row in zip(_LATENT_WEIGHTS, np.transpose(columns), strict=True):
        yield [label, *(f"{precision:.3f}" for precision in [*row, row.mean()])]


def measure_similarity_correlation(data_directory):
    yield ["Settings", "Pearson r"]
    training_texts = (data_directory / "lee/lee_background.cor").read_text("latin-1").splitlines()
    rated_texts = (data_directory / "lee/lee.cor").read_text("latin-1").splitlines()
    ratings = np.loadtxt(data_directory / "lee/similarities0-1.txt")
    pair_indices = np.triu_indices(len(rated_texts), 1)
    with start_service() as (service, _):
        for label, settings in [("Default", {}), ("`language: null`", {"language": None})]:
            api, _ = load_model(service, encode_ndjson({"text": text} for text in training_texts), **settings)
            cosines = np.array(api.post_query("similarity", a=rated_texts)["similarities"])
            yield [label, f"{np.corrcoef(cosines[pair_indices], ratings[pair_indices])[0, 1]:.3f}"]


def _load_reports(service, data_directory):
    """Return the API of a model of the bug reports, and the reports in order of creation."""
    reports = _read_records(data_directory / "bugs/hadoop.jsonl")
    records = (
        {"id": report["id"], "text": report["text"], "order": index} for index, report in enumerate(reports)
    )
    return load_model(service, encode_ndjson(records))[0], reports


def _search_earlier_reports(api, query, index, **options):
    return api.post_query("search", query=query, limit=5, filter={"order": {"$lt": index}}, **options)["hits"]


def _get_top_similarity(hits):
    return max((hit["similarity"] for hit in hits), default=0)


def measure_duplicate_detection(data_directory):
    """Compare each bug report with the earlier ones, and count the queries that reach each similarity."""
    yield ["Measure", "Queries", "Value"]
    with start_service() as (service, _):
        api, reports = _load_reports(service, data_directory)
        duplicates, others, titles, is_found = [], [], [], []
        for index, report in list(enumerate(reports))[_FIRST_QUERY_INDEX:]:
            hits = _search_earlier_reports(api, {"id": report["id"]}, index, snippet_length=0)
            (duplicates if report["duplicate_of"] else others).append(_get_top_similarity(hits))
            if report["duplicate_of"]:
                is_found.append(any(hit["id"] in report["duplicate_of"] for hit in hits))
                titles.append(
                    _get_top_similarity(_search_earlier_reports(api, report["text"].splitlines()[0], index))
                )
        unrelated = [
            _get_top_similarity(_search_earlier_reports(api, query["text"], len(reports)))
            for name in ("med", "cranfield")
            for query in _read_records(data_directory / "ir" / name / "queries.jsonl")
        ]
    auc = roc_auc_score([True] * len(duplicates) + [False] * len(others), duplicates + others)
    yield ["Recall@5", str(len(duplicates)), f"{np.mean(is_found):.3f}"]
    yield ["AUC of the top similarity", str(len(duplicates) + len(others)), f"{auc:.3f}"]
    for label, similarities in [
        ("Duplicates", duplicates),
        ("Other reports", others),
        ("Titles of duplicates", titles),
        ("Questions on other subjects", unrelated),
    ]:
        fractions = (f"{np.mean(np.array(similarities) >= value):.1%} at {value}" for value in _THRESHOLDS)
        yield [label, str(len(similarities)), ", ".join(fractions)]


def measure_identifier_search(data_directory):
    """Search for each ``fs.*`` configuration key in the bug reports."""
    yield ["Keys", "First hit contains the key"]
    with start_service() as (service, _):
        api, reports = _load_reports(service, data_directory)
        keys = {key for report in reports for key in _CONFIGURATION_KEY.findall(report["text"])}
        found_count = sum(
            key in api.post_query("search", query=key, limit=1)["hits"][0]["text"].lower() for key in keys
        )
    yield [str(len(keys)), str(found_count)]


JOBS = {
    "precision": measure_precision,
    "similarity": measure_similarity_correlation,
    "duplicates": measure_duplicate_detection,
    "identifiers": measure_identifier_search,
}
