"""Deletion, metadata patches, filters and decay, with the model as a library."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from eigenstream.models import documents, pairs, registry
from eigenstream.models.documents import edits
from eigenstream.models.documents.batch import DocumentBatch
from eigenstream.schemas.documents import Deletion
from eigenstream.schemas.predictions import ProbabilityQuery
from eigenstream.schemas.queries import SearchQuery, SimilarityQuery
from harness.stored_text import decompress_bodies
from tests.support import corpora
from tests.support.models import learn_in_batches, round_trip

ids = st.sampled_from("012345")
teams = st.sampled_from(["net", "desk"])
texts = st.lists(st.sampled_from("abcdefg"), max_size=6).map(" ".join)


def create_model(kind="documents", **settings):
    return registry.restore_model({"kind": kind, **settings}, {}, {})


def apply_edits(model, records):
    return model.apply_batches([DocumentBatch.from_records(records).to_part()])


def encode_patch(document_id, metadata):
    return DocumentBatch.from_records([edits.create_patch_record(document_id, metadata)]).to_part()


def delete_documents(model, **selector):
    return apply_edits(model, edits.create_deletion_records(Deletion(**selector)))


def search_scores(model, query, **options):
    results = documents.search(model, SearchQuery(query=query, limit=999, **options))
    return {hit.id: hit.score for hit in results.hits}


class EditStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.model, self.live_records = create_model(rank=10, tolerance=1e-6), {}

    @rule(
        records=st.lists(
            st.fixed_dictionaries({"id": ids, "text": texts, "team": teams}), min_size=1, max_size=4
        )
    )
    def write_documents(self, records):
        self.model = self.model.learn(records)
        self.live_records |= {record["id"]: record for record in records}

    @rule(document_ids=st.lists(ids, min_size=1, max_size=3))
    def delete_by_id(self, document_ids):
        self.model = delete_documents(self.model, ids=document_ids)
        self.live_records = {
            document_id: record
            for document_id, record in self.live_records.items()
            if document_id not in document_ids
        }

    @rule(team=teams)
    def delete_by_filter(self, team):
        self.model = delete_documents(self.model, filter={"team": team})
        self.live_records = {
            document_id: record for document_id, record in self.live_records.items() if record["team"] != team
        }

    @rule(patches=st.lists(st.tuples(ids, teams), min_size=1, max_size=3))
    def patch_metadata(self, patches):
        self.model = apply_edits(
            self.model,
            [edits.create_patch_record(document_id, {"team": team}) for document_id, team in patches],
        )
        self.live_records |= {
            document_id: self.live_records[document_id] | {"team": team}
            for document_id, team in patches
            if document_id in self.live_records
        }

    @rule()
    def restore_model_state(self):
        self.model = round_trip(self.model)

    @invariant()
    def assert_equals_model_of_live_records(self):
        model = self.model.settled()
        expected_model = create_model(rank=10, tolerance=1e-6).learn(self.live_records.values()).settled()
        assert (model.observations, model.vocabulary_size) == (
            len(self.live_records),
            expected_model.vocabulary_size,
        )
        for term in {term for record in self.live_records.values() for term in record["text"].split()}:
            actual, expected = (
                documents.get_term_statistics(candidate, term).model_dump()
                for candidate in (model, expected_model)
            )
            assert actual == pytest.approx(expected, abs=1e-9)
        np.testing.assert_allclose(
            model.basis.singular_values, expected_model.basis.singular_values, rtol=1e-5
        )
        query = SimilarityQuery(a=[{"id": document_id} for document_id in self.live_records])
        np.testing.assert_allclose(
            *(
                documents.compute_similarity(candidate, query).similarities
                for candidate in (model, expected_model)
            ),
            atol=1e-4,
        )
        results = search_scores(model, "a b c d e f g", filter={"team": "net"}, latent_weight=0)
        assert set(results) == {
            document_id
            for document_id, record in self.live_records.items()
            if record["team"] == "net" and record["text"]
        }


TestEditStateMachine = EditStateMachine.TestCase
TestEditStateMachine.settings = settings(max_examples=25, stateful_step_count=15)


def test_refinement_erases_deleted_documents_from_large_model():
    records = corpora.to_documents(corpora.generate_texts(900))
    model = learn_in_batches(
        200,
        create_model(rank=10, tolerance=1e-3),
        [*records, {"id": "x", "text": "w1 hush123", "note": "hush"}],
    )
    model = delete_documents(model.settled(), ids=["x", *map(str, range(100))])
    assert model.get_progress().state == "caught_up"
    model = model.settled()
    expected_model = create_model(rank=10, tolerance=1e-3).learn(records[100:]).settled()
    np.testing.assert_allclose(model.basis.singular_values, expected_model.basis.singular_values, rtol=1e-5)
    assert not any(
        b"hush" in bytes(content)
        for part in model.to_state().parts.values()
        for content in (decompress_bodies(part), *part.values())
    )
    assert search_scores(model, records[500]["text"], latent_weight=1)["500"] == pytest.approx(1, abs=1e-5)


def test_unchanged_document_or_metadata_patch_preserves_convergence():
    records = corpora.to_documents(corpora.generate_texts(600))
    model = create_model(rank=5, half_life=300).learn(records).settled()
    assert model.learn(records[:50]).to_state().scalar_state == model.to_state().scalar_state
    patched = apply_edits(
        model.learn([records[3] | {"a": {"b": 1, "c": 2}}]),
        [edits.create_patch_record("3", {"a": {"b": None}, "d": 4})],
    )
    assert patched.get_progress() == model.get_progress()
    assert documents.get_document(patched, "3").metadata == {"a": {"c": 2}, "d": 4}


@pytest.mark.parametrize(
    ("unapplied_patch", "later_patch", "expected_metadata"),
    [
        ({"ssn": "secret", "team": "net"}, {"ssn": None}, {"team": "net", "open": True}),
        ({"ssn": "secret", "open": None}, {"ssn": "redacted"}, {"ssn": "redacted"}),
        ({"ssn": "secret", "open": None}, {"ssn": None, "open": False}, {"open": False}),
        ({"by": {"ssn": "secret", "age": 3}}, {"by": {"ssn": None}}, {"by": {"age": 3}, "open": True}),
        ({"by": {"ssn": "secret"}}, {"by": None}, {"open": True}),
        ({"by": "secret"}, {"by": {"age": 3}}, {"by": {"age": 3}, "open": True}),
    ],
)
def test_later_patch_overrides_unapplied_patch(unapplied_patch, later_patch, expected_metadata):
    model = create_model().learn([{"id": "d", "text": "ink", "open": True}])
    unapplied, later = encode_patch("d", unapplied_patch), encode_patch("d", later_patch)
    superseded = model.supersede_batch(unapplied, [later])
    assert b"secret" not in superseded["metadata"].tobytes()
    model = model.apply_batches([later]).apply_batches([superseded])
    assert documents.get_document(model, "d").metadata == expected_metadata


def test_unrelated_later_patch_leaves_unapplied_patch_unchanged():
    later_batches = [encode_patch("d", {"team": "net"}), encode_patch("other", {"ssn": None})]
    assert create_model().supersede_batch(encode_patch("d", {"ssn": "secret"}), later_batches) is None


METADATA = [
    {"team": "net", "year": 1999, "tags": ["vpn", "wifi"], "by": {"name": "Ann"}},
    {"team": "net", "year": 2005.0, "open": True, "date": "2024-03-01"},
    {"team": "desk", "year": "2005", "open": 1, "tags": [], "date": "2023-12-31"},
    {"team": None, "year": 2**63 + 1, "serial.no.": 7},
    {},
]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ({}, "01234"),
        ({"team": "net", "year": {"$gte": 2000}}, "1"),
        ({"year": 2005}, "1"),
        ({"year": {"$gt": 2**63}}, "3"),
        ({"year": {"$gt": 1999, "$lte": 2005}}, "1"),
        ({"date": {"$lt": "2024"}}, "2"),
        ({"open": True}, "1"),
        ({"team": None}, "3"),
        ({"team": {"$ne": "net"}}, "234"),
        ({"serial.no.": 7}, "3"),
        ({"tags": "vpn"}, "0"),
        ({"tags": {"$exists": True}}, "02"),
        ({"team": {"$in": ["desk", None]}, "missing": {"$exists": False}}, "23"),
        ({"tags": {"$nin": ["wifi"]}, "year": {"$not": {"$gt": 0}}}, "24"),
        ({"$or": [{"by.name": "Ann"}, {"$not": {"team": {"$exists": True}}}]}, "04"),
        ({"$and": [{"by": {"name": "Ann"}}, {"team": {"$eq": "net"}}]}, "0"),
    ],
)
def test_filter_selects_documents_by_metadata(condition, expected):
    model = create_model().learn(
        {"id": document_id, "text": "ink", "metadata": metadata}
        for document_id, metadata in enumerate(METADATA)
    )
    assert "".join(search_scores(model, "ink", filter=condition)) == expected


@pytest.mark.parametrize("interval", [2, 50])
def test_filter_returns_all_matches_with_unchanged_scores(interval):
    records = [
        record | {"selected": int(record["id"]) % interval == 0}
        for record in corpora.to_documents(corpora.generate_texts(900))
    ]
    model = learn_in_batches(250, create_model(rank=10), records).settled()
    unfiltered = search_scores(model, "w3 w40", min_score=-1)
    assert search_scores(model, "w3 w40", min_score=-1, filter={"selected": True}) == pytest.approx(
        {document_id: score for document_id, score in unfiltered.items() if int(document_id) % interval == 0},
        abs=1e-6,
    )


@pytest.mark.parametrize("weight", [None, 0, 0.3, 1])
def test_explanation_sums_to_score(weight):
    model = create_model(rank=10).learn(corpora.to_documents(corpora.generate_texts(400, length=4))).settled()
    for hit in documents.search(model, SearchQuery(query="w3 w40", explain=True, latent_weight=weight)).hits:
        assert hit.explanation.latent + hit.explanation.lexical == pytest.approx(hit.score, abs=1e-5)
        assert sum(term.score for term in hit.explanation.terms) == pytest.approx(hit.score, abs=1e-5)
        assert {term.term for term in hit.explanation.terms} == set(hit.text.split())


def test_exact_match_on_new_term_ranks_first_before_refinement():
    model = create_model(rank=10).learn(corpora.to_documents(corpora.generate_texts(600))).settled()
    model = model.learn(
        [
            {"id": "a", "text": "fan melted ERR5"},
            {"id": "b", "text": "ERR6 w1 w2 w3"},
            {"id": "c", "text": "psu ERR6"},
        ]
    )
    assert next(iter(search_scores(model, "ERR5 w1"))) == "a"
    assert set(list(search_scores(model, "ERR6"))[:2]) == {"b", "c"}
    [hit] = documents.search(model, SearchQuery(query="ERR5", limit=1, explain=True)).hits
    top_term = hit.explanation.terms[0]
    assert (top_term.term, top_term.score) == ("err5", pytest.approx(hit.score))


def test_language_applies_to_text_but_not_to_tokens():
    model = create_model(language="English").learn(
        [
            {"id": "a", "text": "The printers are printing, the printer"},
            {"id": "b", "tokens": ["the", "printers"]},
        ]
    )
    assert list(search_scores(model, "printer", latent_weight=0)) == ["a"]
    terms = ("printer", "Printing", "printers", "the")
    assert [documents.get_term_statistics(model, term).count for term in terms] == [2, 1, 1, 3]


@pytest.mark.parametrize("store", [True, False])
def test_document_decay_is_independent_of_batching(store):
    stream = corpora.generate_texts(1000, vocabulary=1000, topics=4)
    stream[499] += " marker"
    empty_model = create_model(
        rank=4, half_life=500, store=store, weighting="log_entropy" if store else "none"
    )
    single_batch, many_batches = (
        learn_in_batches(batch_size, empty_model, stream).settled() for batch_size in (1000, 10)
    )
    assert documents.get_term_statistics(many_batches, "marker").count == pytest.approx(0.5)
    for term in ("w0", "w30", "marker"):
        actual, expected = (
            documents.get_term_statistics(candidate, term).model_dump()
            for candidate in (single_batch, many_batches)
        )
        assert actual == pytest.approx(expected, abs=1e-9)
    np.testing.assert_allclose(
        single_batch.basis.singular_values, many_batches.basis.singular_values, rtol=1e-3 if store else 0.01
    )


def test_decayed_documents_remain_searchable():
    model = create_model(weighting="none", half_life=1).learn(corpora.to_documents(["ink", "jam", "tray"]))
    np.testing.assert_allclose(np.square(model.basis.singular_values), [1, 0.5, 0.25], rtol=1e-5)
    assert list(search_scores(model.learn(["fee"] * 3000).settled(), "ink")) == ["0"]
    assert documents.get_term_statistics(delete_documents(model, ids=["2"]), "jam").count == pytest.approx(
        0.5
    )


@given(
    st.lists(st.tuples(ids, ids, st.integers(1, 4)), min_size=1, max_size=12),
    st.integers(1, 12),
    st.booleans(),
)
def test_pair_decay_is_independent_of_batching(records, batch_size, store):
    pair_records = [{"left": left, "right": right, "count": count} for left, right, count in records]
    model = learn_in_batches(
        batch_size, create_model("pairs", weighting="none", half_life=3, store=store), pair_records
    ).settled()
    table = np.zeros((6, 6))
    for left, right, count in records:
        for _ in range(count):
            table *= 2 ** (-1 / 3)
            table[int(left), int(right)] += 1
    values = model.factors.left.singular_values
    np.testing.assert_allclose(values, np.linalg.svd(table, compute_uv=False)[: len(values)], atol=1e-5)


def test_large_decayed_pair_table_is_normalized_and_independent_of_batching():
    pair_records = corpora.to_bigrams(corpora.generate_sentences(4000, words=3000))
    single_batch, many_batches = (
        learn_in_batches(batch_size, create_model("pairs", rank=5, half_life=9000), pair_records)
        for batch_size in (len(pair_records), 2500)
    )
    query = ProbabilityQuery(
        pairs=[
            {"left": "c1w0", "right": right}
            for right in {"never", *(record["right"] for record in pair_records)}
        ]
    )
    assert sum(pairs.compute_probability(many_batches, query).probabilities) == pytest.approx(1, abs=1e-5)
    kneser_ney_query = query.model_copy(update={"method": "kneser_ney"})
    actual, expected = (
        pairs.compute_probability(model.settled(), kneser_ney_query).probabilities
        for model in (single_batch, many_batches)
    )
    assert actual == pytest.approx(expected, rel=1e-6)


def test_newly_frequent_term_enters_full_basis():
    unique_texts = [
        f"{text} id{index}" for index, text in enumerate(corpora.generate_texts(900, vocabulary=150))
    ]
    full_model = learn_in_batches(300, create_model(rank=5, max_terms=200), unique_texts).settled()
    model = full_model.learn(f"late {text}" for text in unique_texts[:50]).settled()
    assert len(model.basis.terms) == 200
    assert "late" in model.corpus.vocabulary.get_terms(model.basis.terms)
