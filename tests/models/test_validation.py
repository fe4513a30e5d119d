"""Import validation accepts every state that a model can publish, and explains what it rejects."""

import re

import numpy as np
import pytest

from eigenstream.models import registry
from eigenstream.models.documents import edits
from eigenstream.schemas.documents import Deletion
from tests.support.models import round_trip_and_validate
from tests.support.mutations import FUZZ_SCALE, choose_random
from tests.support.states import SETTINGS, generate_records


@pytest.mark.parametrize("variant", SETTINGS)
def test_every_intermediate_state_is_valid(variant):
    rng, settings = np.random.default_rng(0), SETTINGS[variant]
    model = registry.restore_model(settings | {"rank": 5}, {}, {})
    for count in (1, 2, 30, 600, 1, 200):
        model = round_trip_and_validate(model.learn(generate_records(rng, variant, count)))
        if count != 600:
            model = round_trip_and_validate(model.settled())
    if model.settings.stores_data:
        higher_rank = round_trip_and_validate(model, rank=17)
        higher_rank = round_trip_and_validate(higher_rank.learn(generate_records(rng, variant, 3)))
        round_trip_and_validate(higher_rank.settled())


@pytest.mark.parametrize(
    ("name", "replacement", "expected_message"),
    [
        ("born", np.ones(3, np.int64), "array 'born' in part 'data/0' has shape (3,), expected (2,)"),
        ("born", np.ones(2, np.int32), "array 'born' in part 'data/0' has dtype int32, expected int64"),
        ("born", np.array([1, 9]), "array 'born' in part 'data/0' has values from 1 to 9, expected 0 to 2"),
        ("born", None, "array 'born' in part 'data/0' is missing"),
        ("extra", np.ones(2), "array 'extra' in part 'data/0' is unexpected"),
    ],
)
def test_error_names_array_role_and_expected_value(name, replacement, expected_message):
    model = registry.restore_model({"kind": "documents"}, {}, {}).learn(["ink jam", "ink tray"])
    scalar_state, parts = model.to_state()
    data = {key: array for key, array in (parts["data/0"] | {name: replacement}).items() if array is not None}
    with pytest.raises(ValueError, match=re.escape(expected_message)):
        registry.restore_and_validate(model.settings.model_dump(), scalar_state, parts | {"data/0": data})


def generate_extreme_settings(rng, variant):
    settings = SETTINGS[variant] | {
        "rank": choose_random(rng, [1, 3, 2 if "learner" in SETTINGS[variant] else 40])
    }
    if "half_life" in settings:
        settings["half_life"] = choose_random(rng, [1, 30, 1e15])
    return settings if "learner" in settings else settings | {"tolerance": choose_random(rng, [1e-4, 1])}


def apply_extreme_values(rng, record):
    scale = choose_random(rng, [0, 1e-20, 0.3, 1, 1, 1e6, 1e14])
    if "features" in record:
        return record | {"features": {term: value * scale for term, value in record["features"].items()}}
    if "id" in record:
        return record | choose_random(rng, [{}, {}, {"learn": False}, {"text": ""}])
    return record | {"count": scale} if "left" in record else record


def apply_random_edits(rng, model):
    records = edits.create_deletion_records(Deletion(filter={"team": {"$gte": int(rng.integers(3))}}))
    records += [edits.create_patch_record(str(index), {"seen": True}) for index in rng.integers(900, size=50)]
    return model.apply_batches([model.encoder_class(model.settings).encode_batch(records)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(6 * FUZZ_SCALE))
def test_states_after_extreme_values_and_edits_are_valid(seed):
    rng = np.random.default_rng(seed)
    variant = choose_random(rng, SETTINGS)
    model = registry.restore_model(generate_extreme_settings(rng, variant), {}, {})
    for _ in range(4):
        records = generate_records(rng, variant, choose_random(rng, [1, 2, 20, 300]))
        model = round_trip_and_validate(
            model.learn([apply_extreme_values(rng, record) for record in records])
        )
        if model.settings.kind == "documents" and model.settings.store and rng.random() < 0.5:
            model = round_trip_and_validate(apply_random_edits(rng, model))
        if model.staleness and rng.random() < 0.5:
            model = round_trip_and_validate(model.apply_refinement(model.compute_refinement()))
