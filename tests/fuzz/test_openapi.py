"""Valid and invalid requests generated from the OpenAPI document get no 5xx or undocumented response."""

import itertools
import random

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import checks

from eigenstream.app.server import create_app
from tests.support.examples import VARIANTS, create_handle, create_trained_model, take_snapshot
from tests.support.markers import sqlite_only
from tests.support.mutations import FUZZ_SCALE

checks.load_all_checks()
CHECKS = checks.CHECKS.get_by_names(
    [
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_schema_conformance",
    ]
)
schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
SCHEMA = schemathesis.openapi.from_dict(create_app().openapi())
# An event stream never ends, so its response cannot be validated.
OPERATIONS = [
    result.ok() for result in SCHEMA.get_all_operations() if not result.ok().path.endswith("/events")
]
EXISTING_VALUES = {
    "term": "w1",
    "query": "w1 w2",
    "context": "w1",
    "left": "w1",
    "id": "0-7",
    "snapshot": "jan",
}
"""Values that exist in the trained models, by field. Generated values would almost always get a 404."""

pytestmark = sqlite_only


@pytest.fixture(scope="module")
def models(service):
    variants = ["documents", "pairs", "ngrams"] if FUZZ_SCALE == 1 else VARIANTS
    trained_models = [create_trained_model(service.http, variant) for variant in variants]
    for model in trained_models:
        take_snapshot(model)
    yield trained_models
    for model in trained_models:
        assert model.wait_until_settled()["state"] != "failed"


def set_target_model(case, model, rng):
    """Modify ``case`` to address ``model``, or a new name if the request creates or deletes a model."""
    if (case.method in ("PUT", "DELETE") and case.path.endswith("{name}")) or case.path.endswith("/import"):
        model = create_handle(model.http, "documents")
        if case.method == "DELETE":
            model.create()
    name = model.name + rng.choice(["", "", "", "", "@jan", "@live"])
    for fields in (case.path_parameters, case.body):
        if isinstance(fields, dict):
            fields |= {
                field: EXISTING_VALUES[field]
                for field in sorted(fields.keys() & EXISTING_VALUES)
                if rng.random() < 0.6
            }
    if "{name}" in case.path:
        case.path_parameters["name"] = name
    elif isinstance(case.body, dict) and "model" in case.body:
        case.body["model"] = name


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.label)
def test_responses_conform_to_openapi_document(service, models, operation):
    rng, model_cycle = random.Random(0), itertools.cycle(models)
    strategies = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

    @settings(max_examples=4 * FUZZ_SCALE, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.one_of(strategies))
    def validate_responses(case):
        for model in itertools.islice(model_cycle, 3):
            set_target_model(case, model, rng)
            case.call_and_validate(service.url, session, checks=CHECKS, timeout=150)

    with requests.Session() as session:
        session.trust_env = False
        validate_responses()
