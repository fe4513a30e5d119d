"""A documents model under a stream: Hebbian steps, estimated residuals, corrections and bounded state."""

import numpy as np
import pytest

from eigenstream.kernels import gha
from eigenstream.models import documents
from eigenstream.models.documents import DocumentModel, edits
from eigenstream.models.documents.batch import DocumentBatch
from eigenstream.schemas.documents import Deletion
from eigenstream.schemas.queries import NeighborsQuery, ProjectQuery, SearchQuery, SimilarityQuery
from eigenstream.schemas.settings import DocumentSettings
from tests.support import corpora, reference
from tests.support.models import learn_in_batches, measure_state_bytes, round_trip_and_validate

TEXTS = corpora.generate_texts(2400, vocabulary=600, topics=12, length=20)
NEW_TOPIC = corpora.generate_texts(30, vocabulary=8, topics=1, length=12, prefix="x")


def create_model(texts=(), **settings):
    model = DocumentModel.create(DocumentSettings(**{"rank": 12, "language": None} | settings))
    return model.learn(corpora.to_documents(texts)).settled()


def apply_edits(model, records):
    return model.apply_batches([DocumentBatch.from_records(records).to_part()])


def delete_documents(model, ids):
    return apply_edits(model, edits.create_deletion_records(Deletion(ids=ids)))


def get_vectors(model, terms):
    """Return the rows of the basis for ``terms``, with zeros for a term that it does not cover."""
    basis = model.basis
    rows = dict(zip(model.corpus.vocabulary.get_terms(basis.terms), basis.vectors, strict=True))
    return np.array([rows.get(term, 0 * basis.vectors[0]) for term in terms])[:, : basis.effective_rank]


def project_texts(model, texts):
    return np.array(documents.project_inputs(model, ProjectQuery(inputs=texts)).vectors)


def stream_records(model, records, batch_size):
    """Yield the model after each batch, corrected whenever it asks to be."""
    for start in range(0, len(records), batch_size):
        model = model.learn(records[start : start + batch_size])
        if model.needs_correction:
            model = model.apply_refinement(model.compute_correction())
        yield model


@pytest.mark.parametrize("batch_size", [1, 7, 60])
def test_steps_equal_svd_while_data_fits_in_basis(batch_size):
    rng = np.random.default_rng(0)
    matrix = rng.random((360, 8)) @ (rng.random((8, 300)) * (rng.random((8, 300)) < 0.2))
    matrix[300:, :] += np.outer(rng.random(60), rng.random(300))
    records = [{"features": {f"f{j}": x for j, x in enumerate(row.tolist()) if x}} for row in matrix]
    model = create_model(weighting="none", normalize=False).learn(records[:300]).settled()
    model = round_trip_and_validate(learn_in_batches(batch_size, model, records[300:]))
    assert model.basis is not model.index_basis
    np.testing.assert_allclose(model.basis.singular_values, np.linalg.svd(matrix)[1][:9], rtol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"store": False}, {"half_life": 800}, {"random_indexing": 4096}])
def test_new_topic_is_learned_without_refinement(settings):
    before = DocumentModel.create(DocumentSettings(rank=24, **settings)).learn(TEXTS[:1000]).settled()
    assert not project_texts(before, ["x1"]).any()
    after = round_trip_and_validate(learn_in_batches(3, before, NEW_TOPIC))
    assert after.index.fit.seen == before.index.fit.seen
    neighbors = documents.find_neighbors(after, NeighborsQuery(term="x1", limit=5)).neighbors
    assert {neighbor.term[0] for neighbor in neighbors} == {"x"}
    query = SimilarityQuery(a=["x1 x2 x3 x4"], b=["x0 x5 x6 x7", TEXTS[0]])
    [[related, unrelated]] = documents.compute_similarity(after, query).similarities
    assert related > 0.9
    assert abs(unrelated) < 0.3


def test_projections_and_exported_vectors_agree():
    texts = [*TEXTS[:1200], *NEW_TOPIC]
    model = learn_in_batches(9, create_model(texts[:1000], weighting="none"), texts[1000:])
    terms, matrix = reference.build_weighted_matrix(texts, "none")
    vectors = get_vectors(model, terms)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(12), atol=1e-4)
    np.testing.assert_allclose(project_texts(model, texts), matrix @ vectors, atol=1e-5)
    for text in texts[::123] + NEW_TOPIC[:1]:
        [hit] = documents.search(model, SearchQuery(query=text, latent_weight=1, limit=1)).hits
        assert hit.score == pytest.approx(1, abs=1e-4)


def test_step_size_does_not_depend_on_model_size():
    sizes = []
    for vocabulary in (600, 20_000):
        model = create_model(corpora.generate_texts(1500, vocabulary=vocabulary, topics=3))
        written = model.apply_batches([encode_texts(model, TEXTS[:5])])
        sizes.append(measure_state_bytes(written.apply_step(), beyond=written))
    assert sizes[1] < 1.5 * sizes[0] < measure_state_bytes(model) / 100


def encode_texts(model, texts):
    encoder = model.encoder_class(model.settings)
    return encoder.encode_batch(list(map(encoder.parse_fields, corpora.to_documents(texts, "new"))))


def test_stream_stays_accurate_and_reports_estimated_residual():
    drifting = corpora.generate_texts(600, seed=1, vocabulary=600, topics=20, length=20)
    texts, model = TEXTS[:1500] + drifting, create_model(TEXTS[:1500])
    index_parts = set()
    for number, model in enumerate(stream_records(model, drifting, 30), 1):  # noqa: B020
        index_parts.add(model.index.fit.seen)
        report = model.get_progress()
        assert (report.unlearned, report.history[-1].observations) == (0, 1500 + 30 * number)
        if number % 4 == 1:
            terms, matrix = reference.build_weighted_matrix(texts[: model.observations])
            vectors = get_vectors(model, terms)
            assert reference.compute_energy(matrix, vectors) > 0.995
            assert 0.5 < report.residual / reference.compute_residuals(matrix, vectors).max() < 2
            assert report.residual_estimated == (report.state != "converged")
    assert 1 < len(index_parts) < 6


def test_correction_improves_basis_without_projecting_documents_again():
    stepped = learn_in_batches(20, create_model(TEXTS[:2000], tolerance=0.1), TEXTS[2000:2300])
    corrected = round_trip_and_validate(stepped.apply_refinement(stepped.compute_correction()))
    terms, matrix = reference.build_weighted_matrix(TEXTS[:2300])
    before, after = (reference.compute_residuals(matrix, get_vectors(m, terms)) for m in (stepped, corrected))
    assert after.max() < before.max() / 2
    assert corrected.index.fit.seen == stepped.index.fit.seen
    assert (corrected.get_progress().state, corrected.settled().get_progress().state) == (
        "caught_up",
        "converged",
    )


def test_removals_count_towards_correction():
    model = delete_documents(create_model(TEXTS[:1000]), [str(index) for index in range(150)])
    report = model.apply_step().get_progress()
    assert (report.unlearned, report.residual_estimated) == (150, True)
    assert report.residual > 0.1
    assert model.apply_step().needs_correction


def test_patched_document_is_not_learned_again():
    model = create_model(TEXTS[:1000]).learn([{"id": "new", "text": TEXTS[1000]}])
    patched = apply_edits(model, [edits.create_patch_record(key, {"team": "net"}) for key in ("new", "3")])
    assert not patched.needs_step
    assert len(patched.learn(TEXTS[1001:1002]).erase_removed().basis.keys) == 2


def test_compaction_erases_removed_documents_from_steps():
    before = create_model(TEXTS[:1000], rank=24)
    stepped = before.learn(corpora.to_documents(NEW_TOPIC, "secret")).learn(TEXTS[1000:1010])
    deleted = delete_documents(stepped, [f"secret{index}" for index in range(30)])
    erased = round_trip_and_validate(deleted.compact_step(0)[0])
    assert len(erased.basis.keys) == 10
    assert not erased.basis.vectors[len(before.basis.terms) :][:8].any()
    vectors = erased.basis.vectors[:, :24]
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(24), atol=1e-4)
    expected = before.learn(TEXTS[1000:1010]).basis.singular_values
    np.testing.assert_allclose(erased.basis.singular_values, expected, rtol=0.01)


def test_compaction_erases_hashes_of_removed_terms_from_steps():
    records = [{"id": "removed", "text": "secret"}, {"id": "retained", "text": "public"}]
    stepped = create_model(TEXTS[:400], random_indexing=64).learn(records)
    secret_code, public_code = stepped.basis.steps[0]["codes"]
    [step] = round_trip_and_validate(delete_documents(stepped, ["removed"]).erase_removed()).basis.steps
    assert secret_code not in step["codes"]
    assert public_code in step["codes"]


def test_one_more_document_converges_without_rewriting_basis():
    before = create_model(TEXTS, rank=4)
    after = before.learn([TEXTS[0] + " novel"]).settled()
    terms, matrix = reference.build_weighted_matrix([*TEXTS, TEXTS[0] + " novel"])
    report = round_trip_and_validate(after).get_progress()
    assert (report.state, report.residual_estimated) == ("converged", False)
    assert report.residual == pytest.approx(
        reference.compute_residuals(matrix, get_vectors(after, terms)).max(), rel=0.05
    )
    assert after.index.basis.part is before.index.basis.part


def test_one_pass_basis_omits_eigenvalues_of_rounding_error(monkeypatch):
    model = create_model(TEXTS[:400], rank=4, store=False, weighting="none", max_terms=300, half_life=20)
    # Whether rounding error exceeds the threshold depends on the CPU, so the threshold is set to 0.
    monkeypatch.setattr(gha, "count_above_rounding", lambda values, _: np.count_nonzero(values > 0))
    model = model.learn([" ".join(f"new{index}" for index in range(300))] * 20).settled()
    vectors = model.basis.vectors[:, : len(model.basis.eigenvalues)]
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), 1, atol=1e-3)


def test_basis_that_has_learned_nothing_has_no_residual():
    assert create_model().get_progress().residual is None
    assert create_model().learn([{"text": "ink jam", "learn": False}]).get_progress().residual is None


@pytest.mark.parametrize("seed", range(6))
def test_converged_model_equals_fresh_model_of_surviving_records(seed):
    rng = np.random.default_rng(seed)
    model, surviving = create_model(TEXTS[:500], rank=6, tolerance=0.01), dict(enumerate(TEXTS[:500]))
    refinement = None
    for action in rng.choice(
        ["write", "write", "write", "delete", "restart", "erase", "refine", "refine"], 30
    ):
        keys = rng.integers(800, size=rng.choice([1, 10, 60])).tolist()
        if action == "write":
            texts = {key: f"{TEXTS[rng.integers(len(TEXTS))]} u{rng.integers(10**6)}" for key in keys}
            model, surviving = (
                model.learn({"id": key, "text": texts[key]} for key in texts),
                surviving | texts,
            )
        elif action == "delete":
            model = delete_documents(model, list(map(str, keys)))
            surviving = {key: text for key, text in surviving.items() if key not in keys}
        elif action == "restart":
            model, refinement = round_trip_and_validate(model), None
        elif action == "erase":
            model = model.erase_removed()
        elif refinement:
            model, refinement = model.apply_refinement(refinement), None
        else:
            refinement = model.compute_correction()
    model = round_trip_and_validate(model.settled())
    fresh = create_model(list(surviving.values()), rank=6, tolerance=0.01)
    assert (model.get_progress().state, model.vocabulary_size) == ("converged", fresh.vocabulary_size)
    np.testing.assert_allclose(model.basis.singular_values, fresh.basis.singular_values, rtol=2e-3)
    terms, matrix = reference.build_weighted_matrix(list(surviving.values()))
    assert reference.compute_residuals(matrix, get_vectors(model, terms)).max() <= 0.0101


def generate_unique_texts(round_number, count):
    return [
        " ".join([TEXTS[index], *(f"r{round_number}d{index}t{token}" for token in range(10))])
        for index in range(count)
    ]


@pytest.mark.parametrize("settings", [{}, {"learner": {"type": "sequential"}, "tolerance": 0.5, "rank": 2}])
@pytest.mark.parametrize("document_count", [100, 300])
def test_replacing_documents_reclaims_term_ids(document_count, settings):
    model, id_counts = create_model(**settings), []
    for round_number in range(3000 // document_count // 2):
        texts = generate_unique_texts(round_number, document_count)
        model = model.learn(corpora.to_documents(texts)).settled()
        id_counts.append(model.corpus.vocabulary.size)
    assert max(id_counts) < model.vocabulary_size + 4500
    model = round_trip_and_validate(model)
    [hit] = documents.search(model, SearchQuery(query=f"r{round_number}d7t3", limit=1)).hits
    assert hit.id == "7"


def test_replacing_unlearned_document_reclaims_term_ids():
    model = create_model(TEXTS[:400])
    for round_number in range(5):
        text = " ".join(f"r{round_number}t{token}" for token in range(2000))
        model = model.learn([{"id": "indexed", "learn": False, "text": text}]).settled()
    assert model.corpus.vocabulary.size < model.vocabulary_size + 4500


def test_refinement_over_previous_term_ids_is_discarded():
    model = create_model(generate_unique_texts(0, 500))
    model = model.learn(corpora.to_documents(generate_unique_texts(1, 500)))
    late_refinement = model.compute_refinement()
    renumbered = model.settled().learn(corpora.to_documents(TEXTS[:2000], "more"))
    assert renumbered.corpus.totals.numbering == 1
    assert renumbered.apply_refinement(late_refinement) is renumbered


@pytest.mark.parametrize("store", [False, True])
def test_decayed_terms_are_dropped(store):
    model, sizes = DocumentModel.create(DocumentSettings(rank=4, half_life=20, store=store)), []
    for round_number in range(16):
        model = model.learn(generate_unique_texts(round_number, 200)).settled()
        sizes.append(len(model.basis.terms) if store else measure_state_bytes(model))
    assert max(sizes[10:]) < 1.1 * max(sizes[:8])
    round_trip_and_validate(model)
