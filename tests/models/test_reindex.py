"""Reindexing, compaction, and recovery from corrupt parts."""

import random
from dataclasses import replace

import bm25s.stopwords
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.models import documents, registry
from eigenstream.models.documents import DocumentModel, analyzer, compaction, corpus
from eigenstream.models.documents.edits import create_deletion_records, create_patch_record
from eigenstream.models.parts import CorruptState, keep_in_memory
from eigenstream.schemas.documents import Deletion
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.storage import bundle
from tests.support import corpora
from tests.support.models import learn_in_batches, round_trip

WORDS = ["printers", "printing", "jams", "the", "running", "ink"]
IDS = st.sampled_from("abcdefgh")
WRITES = st.lists(
    st.one_of(
        st.fixed_dictionaries(
            {"id": IDS, "text": st.lists(st.sampled_from(WORDS)).map(" ".join), "learn": st.booleans()}
        ),
        st.tuples(st.sampled_from(["delete", "patch"]), IDS),
    ),
    max_size=12,
)


def apply_writes(model, writes):
    for write in writes:
        if isinstance(write, dict):
            model = model.learn([write])
        else:
            action, document_id = write
            records = create_deletion_records(Deletion(ids=[document_id]))
            records = records if action == "delete" else [create_patch_record(document_id, {"seen": True})]
            model = model.apply_batches([model.encoder_class(model.settings).encode_batch(records)])
    return model


def list_documents(model):
    return [
        segment.get_fields(row)
        for segment in model.corpus.segments
        for row in np.flatnonzero(segment.is_live)
    ]


def get_term_totals(model):
    vocabulary = model.corpus.vocabulary
    totals = zip(vocabulary.get_terms(np.arange(vocabulary.size)), vocabulary.get_all_totals().T, strict=True)
    return {
        (term, index): total for term, column in totals if column.any() for index, total in enumerate(column)
    }


def assert_valid(model):
    registry.restore_and_validate(model.settings.model_dump(), *model.to_state())


@given(WRITES, WRITES, st.sampled_from([None, 3.0]))
def test_reindex_with_concurrent_writes_equals_model_built_with_new_analyzer(earlier, later, half_life):
    settings = DocumentSettings(rank=3, language="english", half_life=half_life)
    unstemmed = apply_writes(DocumentModel.create(settings.model_copy(update={"language": None})), earlier)
    outdated_analyzer = replace(DocumentModel.create(settings).corpus.analyzer, version="0")
    outdated = replace(
        unstemmed, corpus=replace(unstemmed.corpus, settings=settings, analyzer=outdated_analyzer)
    )
    assert outdated.needs_reindex

    actual = apply_writes(outdated, later).apply_refinement(outdated.compute_refinement())
    assert_valid(actual)
    expected = apply_writes(DocumentModel.create(settings), earlier + later)
    assert (actual.needs_reindex, list_documents(actual)) == (False, list_documents(expected))
    assert get_term_totals(actual) == pytest.approx(get_term_totals(expected), abs=1e-9)
    assert actual.settled().basis.singular_values == pytest.approx(
        expected.settled().basis.singular_values, abs=1e-3
    )


def test_stored_stop_words_override_installed_list(monkeypatch):
    settings = DocumentSettings(language="german")
    model = round_trip(DocumentModel.create(settings).learn(["der Drucker"]))
    monkeypatch.setattr(bm25s.stopwords, "STOPWORDS_GERMAN", ("drucker",))
    monkeypatch.setattr(analyzer, "load_default_stop_words", analyzer.load_default_stop_words.__wrapped__)
    assert {term for term, _ in get_term_totals(DocumentModel.create(settings).learn(["der Drucker"]))} == {
        "der",
        "drucker",
    }
    assert {term for term, _ in get_term_totals(model.learn(["der Drucker"]))} == {"der", "druck"}


def test_compaction_pass_ends_under_continual_deletions(monkeypatch):
    for module in (corpus, compaction):
        monkeypatch.setattr(module, "MAX_SEGMENT_BYTES", 100_000)
    records = [
        {"id": f"<{index}>", "text": f"{text} only{index}x"}
        for index, text in enumerate(corpora.generate_texts(600))
    ]
    model = learn_in_batches(100, DocumentModel.create(DocumentSettings(rank=4)), records).settled()
    model = apply_writes(model, [("delete", f"<{index}>") for index in range(0, 600, 100)])
    cursor, step_count = 0, 0
    while cursor is not None:
        model, cursor = model.compact_step(cursor)
        step_count += 1
        model = apply_writes(model, [("delete", f"<{step_count}>")])
    content = b"".join(map(bundle.pack_arrays, model.to_state().parts.values()))
    assert step_count == 6
    assert [
        index for index in range(0, 600, 100) if b"<%d>" % index in content or b"only%dx" % index in content
    ] == []
    assert_valid(model)


@pytest.mark.parametrize("seed", range(3))
def test_flipped_bit_in_a_segment_never_yields_a_wrong_document(seed):
    rng = random.Random(seed)
    records = [
        {"id": f"d{index}", "text": text, "row": index}
        for index, text in enumerate(corpora.generate_texts(20))
    ]
    model = DocumentModel.create(DocumentSettings(rank=2)).learn(records)
    scalar_state, parts = model.to_state()
    frames = parts["data/0"]["bodies_blocks"].tobytes()
    originals, content = list_documents(model), bundle.pack_arrays(parts.pop("data/0"))
    lost_counts = []
    for _ in range(100):
        corrupt = bytearray(content)
        corrupt[offset := rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        state = CorruptState(scalar_state, parts, {"data/0": bundle.view_unverified(bytes(corrupt))})
        recovered = list_documents(DocumentModel.rebuild_derived_state(model.settings, state, keep_in_memory))
        assert all(document in originals for document in recovered)
        lost_count = len(originals) - len(recovered)
        assert bool(DocumentModel.describe_data_loss(model.settings, state)) == bool(lost_count)
        # All the texts share one block. ``test_packing`` bounds the loss from a corrupt block.
        if not 0 <= offset - content.index(frames) < len(frames):
            lost_counts.append(lost_count)
    # An offset bounds two documents, and the header locates them all.
    assert {0, 1} <= set(lost_counts) <= {0, 1, 2, 20}


def test_corrupt_tombstones_do_not_restore_deleted_documents():
    records = [{"id": f"d{index}", "text": text} for index, text in enumerate(corpora.generate_texts(400))]
    model = apply_writes(DocumentModel.create(DocumentSettings(rank=2)).learn(records), [("delete", "d7")])
    scalar_state, parts = model.learn([{"id": "later", "text": "ink"}]).to_state()
    state = CorruptState(scalar_state, parts, {"tombstones/0": parts.pop("tombstones/0")})
    rebuilt = DocumentModel.rebuild_derived_state(model.settings, state, keep_in_memory)
    assert [document["id"] for document in list_documents(rebuilt)] == ["later"]
    assert documents.get_document(rebuilt, "later").text == "ink"
