"""Finding documents by id in a corpus of many segments."""

import numpy as np
import pytest

from eigenstream.kernels.string_table import StringArray
from eigenstream.models import documents
from eigenstream.models.documents import DocumentModel, corpus, edits, id_index
from eigenstream.models.documents.batch import DocumentBatch
from eigenstream.models.documents.segment import Segment
from eigenstream.schemas.documents import Deletion
from eigenstream.schemas.settings import DocumentSettings
from tests.support.models import round_trip_and_validate


@pytest.fixture(autouse=True)
def limit_segments(monkeypatch):
    monkeypatch.setattr(corpus, "MAX_SEGMENT_BYTES", 12_000)
    monkeypatch.setattr(id_index, "MAX_UNINDEXED_SEGMENTS", 3)


def create_model():
    return DocumentModel.create(DocumentSettings(rank=2, language=None))


@pytest.mark.parametrize("seed", range(3))
def test_ids_resolve_after_any_writes_patches_and_deletions(seed):
    rng, model, texts = np.random.default_rng(seed), create_model(), {}
    for number in range(60):
        keys = list(map(str, rng.choice(150, rng.choice([1, 3, 12]), replace=False)))
        if (action := rng.random()) < 0.7:
            texts |= dict.fromkeys(keys, f"ink w{number % 5}")
            model = model.learn({"id": key, "text": texts[key]} for key in keys)
            continue
        records = [edits.create_patch_record(key, {"number": number}) for key in keys]
        if action < 0.85:
            records = edits.create_deletion_records(Deletion(ids=keys))
            texts = {key: text for key, text in texts.items() if key not in keys}
        model = model.apply_batches([DocumentBatch.from_records(records).to_part()])
    model = round_trip_and_validate(model)
    assert model.corpus.id_index.levels
    assert model.observations == len(texts)
    assert {key: documents.get_document(model, key).text for key in texts} == texts


def test_lookup_probes_few_segments_and_removed_ids_are_erased(monkeypatch):
    model = create_model()
    for start in range(0, 800, 20):
        model = model.learn({"id": key, "text": "ink"} for key in range(start, start + 20))
    probes, find_rows = [], Segment.find_rows
    monkeypatch.setattr(Segment, "find_rows", lambda *arguments: probes.append(1) or find_rows(*arguments))
    locations = model.corpus.find_locations(StringArray.from_texts(["25", "new"]))
    assert (len(model.corpus.segments), locations.tolist()) == (40, [[1, 5], [-1, -1]])
    assert len(probes) <= 4
    deletion = DocumentBatch.from_records(edits.create_deletion_records(Deletion(ids=["25"])))
    levels = model.apply_batches([deletion.to_part()]).erase_removed().corpus.id_index.levels
    assert sum(len(level["hashes"]) for level in levels) == 799
