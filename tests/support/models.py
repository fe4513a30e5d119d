"""Helpers that use a model of any kind as a library."""

import json

from eigenstream.models import registry
from eigenstream.models.parts import ModelState
from eigenstream.storage import bundle


def learn_in_batches(batch_size, model, records):
    for start in range(0, len(records), batch_size):
        model = model.learn(records[start : start + batch_size])
    return model


def _serialize_state(model):
    scalar_state, parts = model.to_state()
    parts = {role: bundle.unpack_arrays(bundle.pack_arrays(part), role) for role, part in parts.items()}
    return ModelState(json.loads(json.dumps(scalar_state)), parts)


def round_trip(model, **changes):
    """Serialize and restore ``model`` as the store would, with ``changes`` to its settings."""
    return model.from_state(model.settings.model_copy(update=changes), _serialize_state(model))


def round_trip_and_validate(model, **changes):
    """Restore ``model`` as an import would, with ``changes`` to its settings. Raise if it is invalid."""
    return registry.restore_and_validate(model.settings.model_dump() | changes, *_serialize_state(model))


def measure_state_bytes(model, beyond=None):
    """Return the size of the parts of ``model``, excluding those that it shares with ``beyond``."""
    shared_ids = {id(part) for part in beyond.to_state().parts.values()} if beyond else set()
    return sum(
        array.nbytes
        for part in model.to_state().parts.values()
        if id(part) not in shared_ids
        for array in part.values()
    )
