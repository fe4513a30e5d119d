"""Deleting documents and patching their metadata through HTTP."""

import pytest

from harness.api import ModelApi, assert_problem, assert_success
from tests.support import reference
from tests.support.corpora import PRINTER_DOCUMENTS

WAIT_PARAMETERS = {"wait": True}


def test_repeated_deletion_is_applied_once_and_survives_restart(forked_service):
    processes = [forked_service.start("api"), forked_service.start("worker")]
    model_api = ModelApi(forked_service.http)
    model_api.write(PRINTER_DOCUMENTS)
    for _ in range(2):
        assert (
            model_api.http.delete(f"{model_api.path}/documents/d3", params=WAIT_PARAMETERS).status_code == 200
        )
    for process in processes:
        forked_service.kill(process)
    forked_service.start("api")
    forked_service.start("worker")
    assert model_api.wait_until_settled()["observations"] == 2
    assert model_api.get("terms/ink")["global_weight"] == pytest.approx(0.081704, abs=1e-6)
    assert model_api.search_scores("fee") == {}
    assert_problem(model_api.http.get(f"{model_api.path}/documents/d3"), 404)
    expected_values = reference.compute_singular_values(
        reference.build_weighted_matrix([document["text"] for document in PRINTER_DOCUMENTS[:2]])[1], 2
    )
    assert model_api.get_singular_values() == pytest.approx(expected_values, rel=1e-5)


def test_edits_apply_in_log_order_and_retries_are_deduplicated(model_api):
    def delete_closed_documents():
        body, headers = {"filter": {"state": "closed"}}, {"Idempotency-Key": "k"}
        return assert_success(
            model_api.http.post(f"{model_api.path}/documents/delete", json=body, headers=headers)
        )

    model_api.write(
        [{"id": "a/1", "text": "ink", "state": "open"}, {"id": "b", "text": "ink", "state": "open"}],
        wait=False,
    )
    assert_success(
        model_api.http.patch(f"{model_api.path}/documents/a/1", json={"metadata": {"state": "closed"}})
    )
    first_response = delete_closed_documents()
    model_api.write([{"id": "c", "text": "ink", "state": "closed"}], wait=False)
    assert delete_closed_documents() == first_response
    model_api.wait_until_settled()
    assert list(model_api.search_scores("ink")) == ["b", "c"]
    assert list(model_api.search_scores("ink", filter={"state": "open"})) == ["b"]
    assert_problem(
        model_api.http.patch(f"{model_api.path}/documents/a/1", json={"metadata": {}}),
        404,
        "document_not_found",
    )


@pytest.mark.parametrize(
    ("body", "expected_detail"),
    [
        ({}, "ids or a filter"),
        ({"filter": {}}, "not empty"),
        ({"filter": {"$and": []}}, "at least one"),
        ({"filter": {"$and": [{}]}}, "at least one"),
        ({"filter": {"year": {}}}, "at least one"),
        ({"filter": {"year": {"$gteq": 1}}}, "not an operator"),
        ({"filter": {"team": ["a", "b"]}}, "$in"),
        ({"filter": {"$gt": 1}}, "under a field"),
    ],
)
def test_deletion_without_valid_ids_or_filter_is_rejected(model_api, body, expected_detail):
    model_api.write(PRINTER_DOCUMENTS)
    assert expected_detail in assert_problem(model_api.post("documents/delete", **body), 422)["detail"]


def test_deletion_is_rejected_with_store_false(model_api):
    assert_problem(model_api.create(store=False).post("documents/delete", ids=["d1"]), 422, "not_stored")


TEAM_DOCUMENTS = [
    {"id": "a", "text": "ink", "team": "net", "by": {"name": "x"}},
    {"id": "b", "text": "jam", "team": "desk"},
]


@pytest.mark.parametrize(
    "condition",
    [
        {"tema": {"$ne": "net"}},
        {"tema": {"$nin": ["net"]}},
        {"tema": {"$exists": False}},
        {"$not": {"tema": "net"}},
        {"tema": {"$not": {"$gt": 1}}},
        {"team": "net", "by.tema": {"$ne": "x"}},
        {"$or": [{"team": "net"}, {"by": {"tema": {"$ne": "x"}}}]},
        {"$not": {"$and": [{"team": "net"}, {"tema": "x"}]}},
    ],
)
def test_deletion_that_matches_by_negating_an_unknown_field_is_rejected(model_api, condition):
    model_api.write(TEAM_DOCUMENTS, wait=False)
    for dry_run in (False, True):
        problem = assert_problem(
            model_api.post("documents/delete", filter=condition, dry_run=dry_run), 422, "unknown_field"
        )
        assert (problem["param"], "tema" in problem["detail"]) == ("filter", True)
    assert model_api.wait_until_settled()["observations"] == 2


@pytest.mark.parametrize(
    ("condition", "expected_count"),
    [
        ({"team": {"$ne": "net"}}, 1),
        ({"by.name": {"$exists": False}}, 1),
        ({"tema": "net"}, 0),
        ({"$or": [{"team": "net"}, {"tema": "net"}]}, 1),
        ({"$not": {"tema": {"$ne": "net"}}}, 0),
        ({"team": "none", "tema": {"$ne": "net"}}, 0),
    ],
)
def test_dry_run_counts_what_the_deletion_then_removes(model_api, condition, expected_count):
    model_api.write(TEAM_DOCUMENTS)
    assert (
        model_api.post_query("documents/delete", filter=condition, dry_run=True)["matched"] == expected_count
    )
    assert model_api.wait_until_settled()["observations"] == 2
    model_api.post_query("documents/delete", filter=condition)
    assert model_api.wait_until_settled()["observations"] == 2 - expected_count


def test_dry_run_lists_missing_ids(model_api):
    model_api.write(TEAM_DOCUMENTS)
    preview = model_api.post_query("documents/delete", ids=["a", "a", "z"], dry_run=True)
    assert (preview["matched"], preview["missing_ids"]) == (1, ["z"])


def test_retried_deletion_is_acknowledged_although_it_removed_the_last_use_of_its_field(model_api):
    model_api.write([{"text": "ink", "state": "closed"}])
    request = {"json": {"filter": {"state": {"$ne": "open"}}}, "headers": {"Idempotency-Key": "once"}}
    for _ in range(2):
        assert_success(
            model_api.http.post(f"{model_api.path}/documents/delete", params={"wait": True}, **request)
        )
        model_api.write(["no metadata"])
    assert model_api.wait_until_settled()["observations"] == 2
