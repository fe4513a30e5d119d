"""The documents model as a library."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.errors import InvalidInputError, NotFoundError
from eigenstream.models import documents
from eigenstream.models.documents import DocumentModel, strategies
from eigenstream.schemas.queries import NeighborsQuery, ProjectQuery, SearchQuery
from eigenstream.schemas.settings import DocumentSettings
from tests.support import corpora, reference
from tests.support.models import learn_in_batches, measure_state_bytes, round_trip

short_texts = st.lists(st.sampled_from("abcdefg"), max_size=6).map(" ".join)
weightings = st.sampled_from(["log_entropy", "tfidf", "none"])


def create_model(**settings):
    return DocumentModel.create(DocumentSettings(**settings))


def project_texts(model, texts):
    return np.array(documents.project_inputs(model, ProjectQuery(inputs=texts)).vectors)


def search_scores(model, query, **options):
    return {hit.id: hit.score for hit in documents.search(model, SearchQuery(query=query, **options)).hits}


def get_basis_rows(model, terms):
    row_by_term = {
        term: index for index, term in enumerate(model.corpus.vocabulary.get_terms(model.basis.terms))
    }
    return model.basis.vectors[[row_by_term[term] for term in terms], : model.basis.effective_rank]


@given(
    st.lists(short_texts, min_size=1, max_size=9), weightings, st.booleans(), st.booleans(), st.integers(1, 4)
)
def test_small_corpus_matches_exact_svd(texts, weighting, normalize, store, batch_size):
    model = learn_in_batches(
        batch_size, create_model(rank=10, weighting=weighting, normalize=normalize, store=store), texts
    )
    matrix = reference.build_weighted_matrix(texts, weighting, normalize)[1]
    vectors = project_texts(model, texts)
    np.testing.assert_allclose(
        model.basis.singular_values, reference.compute_singular_values(matrix, 10), rtol=1e-4
    )
    np.testing.assert_allclose(vectors @ vectors.T, matrix @ matrix.T, atol=1e-4)
    assert model.get_progress().state == ("converged" if store else "caught_up")


@pytest.mark.parametrize("weighting", ["log_entropy", "tfidf"])
@pytest.mark.parametrize("first_texts", [["ink"] * 300, ["ink"] * 299 + ["ink ink"], ["ink", "jam"] * 150])
def test_one_pass_with_few_terms_matches_exact_svd(weighting, first_texts):
    texts = first_texts + ["tray"] * 300
    model = learn_in_batches(300, create_model(rank=10, weighting=weighting, store=False), texts).settled()
    expected = reference.compute_singular_values(reference.build_weighted_matrix(texts, weighting)[1], 10)
    np.testing.assert_allclose(model.basis.singular_values, expected, rtol=1e-4)


def test_one_pass_tolerates_thousandfold_term_weight_increase():
    long_text = " ".join(["ink", *(f"rare{index}" for index in range(300))])
    texts = ["ink"] * 298 + ["ink ink", long_text] + corpora.generate_texts(900)
    model = learn_in_batches(300, create_model(rank=10, store=False), texts).settled()
    expected = reference.compute_singular_values(reference.build_weighted_matrix(texts)[1], 10)
    np.testing.assert_allclose(model.basis.singular_values, expected, rtol=0.1)


def test_sampled_basis_reports_energy_share_of_whole_corpus():
    texts = corpora.generate_texts(8000, vocabulary=20_000)
    model = create_model(rank=100).learn(texts)
    captured = 1 - np.array(documents.project_inputs(model, ProjectQuery(inputs=texts)).novelty)
    assert model.get_progress().state == "caught_up"
    assert model.get_progress().energy_share == pytest.approx(captured.mean(), rel=0.1)


def test_term_of_one_document_is_searchable_before_it_joins_the_basis():
    model = create_model(rank=4).learn(
        {"id": str(index), "tokens": [f"unique{index}", f"topic{index % 9}"]} for index in range(1100)
    )
    assert set(model.corpus.vocabulary.get_terms(model.basis.terms)) == {
        f"topic{index}" for index in range(9)
    }
    assert next(iter(search_scores(model, {"tokens": ["unique7"]}))) == "7"
    assert len(model.settled().basis.terms) == 1109


def test_sample_without_shared_terms_is_refined():
    model = create_model(rank=4).learn(f"unique{index}" for index in range(1100))
    assert model.get_progress().effective_rank == 0
    assert len(search_scores(model, "unique7")) == 1
    assert model.settled().get_progress().state == "converged"


@pytest.mark.parametrize("huge_value", [1e9, 1e15])
def test_replacing_huge_feature_leaves_no_rounding_error(huge_value):
    model = (
        create_model()
        .learn(corpora.PRINTER_DOCUMENTS)
        .learn([{"id": "d3", "features": {"ink": huge_value}}])
        .learn(corpora.PRINTER_DOCUMENTS[2:])
    )
    expected_model = create_model().learn(corpora.PRINTER_DOCUMENTS)
    actual, expected = (
        documents.get_term_statistics(candidate, "ink").model_dump() for candidate in (model, expected_model)
    )
    assert actual == pytest.approx(expected, abs=1e-9)
    assert search_scores(model, "jam tray") == pytest.approx(
        search_scores(expected_model, "jam tray"), abs=1e-6
    )


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 7), short_texts, st.booleans(), st.booleans()), min_size=1),
        max_size=8,
    )
)
def test_model_after_replacements_equals_model_of_live_documents(writes):
    model, live_records = create_model(rank=10), {}
    for write in writes:
        records = [
            {"id": document_id, "text": text, "learn": learn, "index": index}
            for document_id, text, learn, index in write
        ]
        model = round_trip(model.learn(records))
        live_records |= {record["id"]: record for record in records}
    expected_model = create_model(rank=10).learn(live_records.values())

    assert (model.observations, model.vocabulary_size) == (len(live_records), expected_model.vocabulary_size)
    np.testing.assert_allclose(model.basis.singular_values, expected_model.basis.singular_values, rtol=1e-5)
    for record in live_records.values():
        assert documents.get_document(model, str(record["id"])).text == record["text"]
        actual, expected = (
            search_scores(candidate, record["text"], latent_weight=0) for candidate in (model, expected_model)
        )
        assert actual == pytest.approx(expected, abs=1e-5)
        for term in record["text"].split() if record["learn"] else ():
            actual, expected = (
                documents.get_term_statistics(candidate, term).model_dump()
                for candidate in (model, expected_model)
            )
            assert actual == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("weighting", ["log_entropy", "tfidf", "none"])
def test_stream_converges_to_svd_of_all_documents(weighting):
    texts = corpora.generate_texts(1500)
    model = learn_in_batches(170, create_model(rank=30, weighting=weighting), texts)
    assert model.get_progress().state == "caught_up"

    model = model.settled()
    terms, matrix = reference.build_weighted_matrix(texts, weighting)
    basis = get_basis_rows(model, terms)
    assert model.get_progress().state == "converged"
    assert reference.compute_energy(matrix, basis) > 0.999
    assert model.get_progress().residual == pytest.approx(
        reference.compute_residuals(matrix, basis).max(), rel=0.05
    )
    assert model.get_progress().energy_share == pytest.approx(
        np.square(matrix @ basis).sum() / len(texts), rel=1e-3
    )
    np.testing.assert_allclose(project_texts(model, texts), matrix @ basis, atol=1e-5)


def test_refinement_applies_after_later_writes():
    records = corpora.to_documents(corpora.generate_texts(900))
    earlier = learn_in_batches(100, create_model(rank=20), records[:600])
    model = learn_in_batches(100, earlier, records[600:]).apply_refinement(earlier.compute_refinement())
    assert (model.get_progress().state, model.get_progress().unlearned) == ("caught_up", 0)
    assert model.index.fit.seen.observations == 600
    for record in records[::100]:
        assert search_scores(model, record["text"], latent_weight=1)[record["id"]] == pytest.approx(
            1, abs=1e-5
        )


def test_one_pass_learns_each_row_once_with_concurrent_writes():
    texts = corpora.generate_texts(330, vocabulary=40_000, topics=3)
    earlier = create_model(rank=400, store=False, weighting="none").learn(texts * 2).learn(texts[:10])
    model = earlier.learn(texts[10:20]).apply_refinement(earlier.compute_refinement()).settled()
    matrix = reference.build_weighted_matrix(texts * 2 + texts[:20], "none")[1]
    np.testing.assert_allclose(
        model.basis.singular_values, reference.compute_singular_values(matrix, 400), rtol=1e-3
    )


@pytest.mark.parametrize(
    ("store", "learner", "expected_class", "expected_is_small"),
    [
        (True, "block", strategies.StoredBlockStrategy, True),
        (True, "sequential", strategies.StoredSequentialStrategy, False),
        (False, "block", strategies.OnePassBlockStrategy, True),
        (False, "sequential", strategies.OnePassSequentialStrategy, False),
    ],
)
def test_settings_select_training_strategy(store, learner, expected_class, expected_is_small):
    model = create_model(rank=2, store=store, learner={"type": learner})
    assert (type(model.strategy), model.is_small) == (expected_class, expected_is_small)


def test_signs_do_not_flip_between_bases():
    texts = corpora.generate_texts(1200, topics=5)
    before = create_model(rank=5).learn(texts[:1100]).settled()
    after = before.learn(texts[1100:]).settled()
    agreement = (project_texts(before, texts) * project_texts(after, texts)).sum(axis=0)
    assert (agreement > 0).all()
    assert after.get_progress().components[0].movement < 0.05


def test_basis_within_tolerance_is_reused_and_remeasured():
    texts = corpora.generate_texts(3000, vocabulary=400, topics=5)
    before = create_model(rank=5).learn(texts).settled()
    after = before.learn(texts[:1]).settled()
    terms, matrix = reference.build_weighted_matrix(texts + texts[:1])
    assert after.index_basis.vectors is before.basis.vectors
    assert after.get_progress().state == "converged"
    assert after.get_progress().residual == pytest.approx(
        reference.compute_residuals(matrix, get_basis_rows(after, terms)).max(), rel=0.05
    )


def test_old_basis_serves_until_new_rank_or_tolerance_is_refined():
    texts = corpora.generate_texts(600)
    model = create_model(rank=40).learn(texts).settled()
    higher_rank, tighter = round_trip(model, rank=50), round_trip(model, tolerance=1e-5)
    assert higher_rank.get_progress().state == tighter.get_progress().state == "caught_up"
    assert round_trip(model, tolerance=0.5).get_progress().state == "converged"
    assert [
        project_texts(candidate, texts[:1]).shape[1] for candidate in (higher_rank, higher_rank.settled())
    ] == [40, 50]
    assert tighter.settled().get_progress().residual <= 1e-5


def test_terms_beyond_max_terms_remain_searchable():
    texts = [
        f"{text} unique{index}" for index, text in enumerate(corpora.generate_texts(400, vocabulary=100))
    ]
    model = create_model(rank=10, max_terms=100).learn(corpora.to_documents(texts)).settled()
    assert all(term.startswith("w") for term in model.corpus.vocabulary.get_terms(model.basis.terms))
    assert list(search_scores(model, "unique7", latent_weight=0.5)) == ["7"]
    assert next(iter(search_scores(model, "unique7"))) == "7"
    assert documents.find_neighbors(model, NeighborsQuery(term="unique7")).neighbors == []


def test_search_blends_the_latent_cosine_with_bm25():
    texts, query = corpora.generate_texts(400), "w5 w17 w17 w300"
    model = learn_in_batches(70, create_model(rank=20), corpora.to_documents(texts)).settled()
    vectors, lexical = project_texts(model, [query, *texts]), reference.compute_bm25(texts, query)
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for weight in (0, 0.3, 1):
        expected = weight * (unit_vectors[1:] @ unit_vectors[0]) + (1 - weight) * lexical / lexical.max()
        results = search_scores(model, query, latent_weight=weight, limit=20)
        np.testing.assert_allclose(list(results.values()), np.sort(expected)[:-21:-1], atol=1e-5)
        np.testing.assert_allclose(list(results.values()), expected[list(map(int, results))], atol=1e-5)


def test_neighbors_are_cosines_between_rows_of_the_scaled_basis():
    texts = corpora.generate_texts(200, vocabulary=150)
    model = create_model(rank=8).learn(texts)
    terms, matrix = reference.build_weighted_matrix(texts)
    _, values, vectors = np.linalg.svd(matrix, full_matrices=False)
    rows = vectors[:8].T * values[:8]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    expected = sorted(zip(terms, rows @ rows[terms.index("w9")], strict=True), key=lambda item: -item[1])[1:6]
    results = documents.find_neighbors(model, NeighborsQuery(term="w9", limit=5)).neighbors
    assert {neighbor.term: neighbor.score for neighbor in results} == pytest.approx(dict(expected), abs=1e-5)


def test_term_of_replaced_document_becomes_unknown():
    model = create_model().learn(corpora.PRINTER_DOCUMENTS).learn([{"id": "d3", "text": "ink"}])
    with pytest.raises(NotFoundError):
        documents.get_term_statistics(model, "fee")
    assert documents.search(model, SearchQuery(query="fee")).unknown_terms == ["fee"]


@pytest.mark.parametrize(("document_count", "expected_state"), [(1000, "converged"), (1100, "caught_up")])
def test_first_write_is_solved_exactly_unless_it_exceeds_a_sample(document_count, expected_state):
    model = create_model(rank=4).learn(corpora.generate_texts(document_count))
    assert model.get_progress().state == expected_state


def test_many_small_writes_leave_few_segments():
    model = learn_in_batches(1, create_model(rank=4), corpora.generate_texts(400, length=4))
    assert len(model.corpus.segments) <= 15
    assert len(model.corpus.vocabulary.layers) <= 15


@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize("text", ["", "ink ink jam"])
def test_thousands_of_equal_documents_stay_finite(store, text):
    model = learn_in_batches(60_000, create_model(rank=10, store=store), [text] * 120_000).settled()
    assert model.get_progress().effective_rank == 0
    assert not project_texts(model, ["ink"]).any()


def test_one_pass_state_size_is_bounded_on_fixed_vocabulary():
    texts = corpora.generate_texts(20_000, vocabulary=500, length=10)
    model, sizes = create_model(rank=20, store=False), []
    for start in range(0, len(texts), 500):
        model = model.learn(texts[start : start + 500])
        sizes.append(measure_state_bytes(model))
    assert model.observations == 20_000
    # The size oscillates, as pending rows and their steps accumulate and are learned.
    assert max(sizes[8:]) < 1.5 * max(sizes[:8])


def test_invalid_record_is_rejected_with_cause():
    with pytest.raises(InvalidInputError, match="weighting none"):
        create_model().learn([{"features": {"ink": -1}}])


def test_refinement_merges_vocabulary_layers_and_preserves_totals():
    model = create_model(rank=2).learn([f"w{index} w{index + 1} shared" for index in range(400)])
    before = model.learn(["w1 new"] * 10)
    after = before.settled()
    assert len(before.corpus.vocabulary.layers) > len(after.corpus.vocabulary.layers) == 1
    assert np.array_equal(before.corpus.vocabulary.get_all_totals(), after.corpus.vocabulary.get_all_totals())
    assert documents.get_term_statistics(after, "new").count == 10
