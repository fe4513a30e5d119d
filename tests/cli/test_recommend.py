"""Recommendations and deletions of pairs, through the command line, the client and HTTP."""

import pytest

from eigenstream import Client
from eigenstream.errors import InvalidInputError
from tests.support.markers import sqlite_only

pytestmark = sqlite_only


def list_items(result):
    return [entry.item for entry in result.items]


def test_pairs_are_recommended_and_deleted(service, run_cli, model_name):
    with Client(service.url) as client:
        model = client.model(model_name)
        model.add_pairs([("ann", ["tea", "scones", "jam"]), ("bo", ["tea", "scones"]), (7, "tea")], wait=True)
        assert list_items(model.recommend(7)) == ["scones", "jam"]
        results = model.recommend_many(["bo", ["jam"], "nobody"], exclude="tea", limit=1).results
        assert [list_items(result) for result in results] == [["jam"], ["scones"], ["scones"]]
        assert run_cli("recommend", model_name, "--user", "bo").stdout.split()[-1] == "jam"

        assert model.delete_pairs([("bo", "scones")], wait=True).visible
        assert set(list_items(model.recommend("bo"))) == {"scones", "jam"}
        run_cli("remove", model_name, "--right", "jam")
        assert list_items(model.recommend("bo")) == ["scones"]
        run_cli("remove", model_name, "--left", "ann")
        result = model.recommend("ann")
        assert (list_items(result), result.personalized, result.unknown_terms) == (["tea"], False, ["ann"])
        assert model.convergence(wait_s=30).state == "converged"


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"kind": "ngrams"}, "wrong_kind"),
        ({"kind": "pairs", "store": False, "weighting": "none"}, "not_stored"),
    ],
)
def test_deletion_needs_stored_pairs(service, model_name, settings, code):
    with Client(service.url) as client, pytest.raises(InvalidInputError) as error:
        client.model(model_name).create(**settings).delete_pairs(left="ann")
    assert error.value.code == code
