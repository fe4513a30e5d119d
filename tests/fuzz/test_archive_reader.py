"""A mutated archive is rejected, or else its model can be queried, written to and refined."""

import io
import json
import traceback
from contextlib import suppress

import numpy as np
import pytest

from eigenstream.app.catalog.imports import read_archive
from eigenstream.errors import InvalidInputError, NotFoundError, TooLargeError
from eigenstream.models import ngrams, registry, vector_files
from eigenstream.models.documents import edits
from eigenstream.schemas import predictions, queries
from eigenstream.schemas.documents import Deletion
from eigenstream.storage import bundle
from eigenstream.storage.migrations import CURRENT_FORMAT
from tests.support.archives import pack_archive
from tests.support.mutations import FUZZ_SCALE, choose_random, mutate_state
from tests.support.states import SETTINGS, generate_records

METHODS = ["low_rank", "low_rank_deep", "kneser_ney", "svd", "svd_max"]
DEFAULT_VARIANTS = ["documents", "documents-one-pass", "pairs-unstored", "ngrams"]


def build_archive(settings, scalar_state, parts):
    index = {"format": CURRENT_FORMAT, "settings": settings, "facts": scalar_state, "roles": list(parts)}
    index |= {"lineage": None, "source_positions": {}}
    files = {f"parts/{position}": bundle.pack_arrays(part) for position, part in enumerate(parts.values())}
    return pack_archive({"model.json": json.dumps(index).encode()} | files)


def read_unless_rejected(content, scratch_directory):
    with suppress(InvalidInputError, TooLargeError):
        return read_archive("mutated", io.BytesIO(content), scratch_directory)[0].model
    return None


def build_models(variant):
    """Return a model small enough for an exact SVD, a settled one, and one with later layers."""
    rng = np.random.default_rng(0)
    small = registry.restore_model(SETTINGS[variant] | {"rank": 3}, {}, {}).learn(
        generate_records(rng, variant, 12)
    )
    settled = small.learn(generate_records(rng, variant, 350)).settled()
    return (
        small,
        settled,
        settled.learn(generate_records(rng, variant, 20)).learn(generate_records(rng, variant, 2)),
    )


def copy_state(model):
    """Return the settings, scalar state and parts of ``model``, in containers that are safe to mutate."""
    scalar_state, parts = model.to_state()
    copied_parts = {role: dict(part) for role, part in parts.items()}
    return model.settings.model_dump(), json.loads(json.dumps(scalar_state)), copied_parts


def iter_queries(kind):
    inputs = ["w1 w2 é9 new", "w1", {"tokens": ["w3"]}]
    yield "components", queries.ComponentsQuery()
    yield "neighbors", queries.NeighborsQuery(term="w1")
    if kind != "ngrams":
        yield "project", queries.ProjectQuery(inputs=inputs)
        yield "similarity", queries.SimilarityQuery(a=inputs)
    if kind == "documents":
        yield "term", "w1"
        yield "search", queries.SearchQuery(queries=inputs, limit=400, min_score=-1)
        yield "search", queries.SearchQuery(query="w1 w2", explain=True, filter={"team": {"$lt": 2}})
        return
    for method in METHODS:
        yield (
            "next",
            predictions.NextQuery(context="w1", method=method, rank_by="lift", limit=4000),
        )
        query_pairs = [{"left": left, "right": "w2"} for left in inputs]
        yield "probability", predictions.ProbabilityQuery(pairs=query_pairs, method=method)


def run_all_queries(model):
    responses = [model.to_state().scalar_state, model.get_progress().model_dump()]
    for operation, query in iter_queries(model.settings.kind):
        with suppress(InvalidInputError, NotFoundError):
            responses.append(
                registry.KINDS[model.settings.kind].operations[operation](model, query).model_dump()
            )
    json.dumps(responses, allow_nan=False)


def exercise_model(model, variant, rng):
    run_all_queries(model)
    list(vector_files.export_npz(model))
    if model.settings.kind == "ngrams":
        list(ngrams.export_arpa(model))
    if model.settings.kind == "documents" and model.settings.store:
        deletion_records = edits.create_deletion_records(Deletion(filter={"team": 1}))
        model = model.apply_batches([model.encoder_class(model.settings).encode_batch(deletion_records)])
    if model.staleness and rng.random() < 0.5:
        model = model.apply_refinement(model.compute_refinement())
    with suppress(InvalidInputError):
        model = model.learn(generate_records(rng, variant, choose_random(rng, [1, 80])))
    run_all_queries(model)
    if model.staleness:
        run_all_queries(model.apply_refinement(model.compute_refinement()))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("variant", DEFAULT_VARIANTS if FUZZ_SCALE == 1 else SETTINGS)
def test_mutated_archive_is_rejected_or_usable(variant, tmp_path):
    models = build_models(variant)
    accepted_count, failures = 0, []
    for seed in range(run_count := 40 * FUZZ_SCALE):
        rng = np.random.default_rng([seed, *variant.encode()])
        state = copy_state(choose_random(rng, models))
        changes = [
            mutate_state(rng, *state, choose_random(rng, models).to_state().parts)
            for _ in range(choose_random(rng, [1, 1, 1, 2]))
        ]
        try:
            if imported := read_unless_rejected(build_archive(*state), tmp_path):
                accepted_count += 1
                exercise_model(imported, variant, rng)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            failures.append(f"seed {seed}, {changes}: {error!r:.120} in {frame.name}")
    print(f"{variant}: {accepted_count} of {run_count} accepted")
    assert not failures, "\n".join(failures)
    assert 0 < accepted_count < run_count


def test_corrupt_archive_is_rejected_or_equivalent(tmp_path):
    model = registry.restore_model({"kind": "documents"}, {}, {}).learn(["ink jam", "ink tray"])
    original = build_archive(model.settings.model_dump(), *model.to_state())
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(run_count := 200 * FUZZ_SCALE):
        offset, cut_length = rng.integers(len(original)), choose_random(rng, [0, 1, 1, 1, 512])
        content = (
            original[:offset]
            + rng.bytes(choose_random(rng, [cut_length, cut_length, 1]))
            + original[offset + cut_length :]
        )
        imported = read_unless_rejected(content, tmp_path)
        assert imported is None or imported.get_progress() == model.get_progress()
        rejected_count += imported is None
    assert rejected_count > run_count / 4
