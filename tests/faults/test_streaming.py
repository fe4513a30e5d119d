"""Hebbian steps in a running service, and their recovery."""

import numpy as np

from harness.api import ModelApi, assert_success
from harness.processes import wait_until
from tests.support import streams


def test_steps_learn_new_topic_and_survive_kill_and_export(forked_service):
    forked_service.start("api")
    worker = forked_service.start("worker")
    model = streams.create_converged_model(ModelApi(forked_service.http))
    assert not streams.has_learned_new_topic(model)
    report = streams.learn_new_topic(model)
    forked_service.kill(worker)
    assert report["residual_estimated"]
    assert report["history"][-1]["observations"] >= 2030

    copy = ModelApi(forked_service.http)
    archive = forked_service.http.get(f"{model.path}/export", params={"format": "archive"}).content
    assert_success(forked_service.http.post(f"{copy.path}/import", content=archive))
    vectors = [api.post_query("project", inputs=streams.NEW_TOPIC)["vectors"] for api in (model, copy)]
    np.testing.assert_allclose(*vectors, atol=1e-6)

    forked_service.start("worker")
    report = model.wait_until_settled()
    assert (report["state"], report["residual_estimated"]) == ("converged", False)
    assert streams.has_learned_new_topic(model)


def test_new_user_gets_personal_recommendations_during_trickle(service):
    model = ModelApi(service.http, "pairs").create(kind="pairs", rank=8)
    model.write(
        {"left": f"u{user}", "right": [f"g{user % 8}i{(user * 7 + step * 13) % 200}" for step in range(8)]}
        for user in range(2000)
    )
    model.wait_until_settled()
    with streams.trickle_records(model, [{"left": f"u{user}", "right": "g0i0"} for user in range(1000)]):
        wait_until(lambda: model.get("convergence")["state"] != "converged")
        history = [f"g3i{item}" for item in (21, 34, 47)]
        model.write([{"left": "new", "right": history}])
        recommended = model.post_query("recommend", user="new", limit=3)
        candidates = model.post_query("next", context="new", exclude=history, limit=3)["candidates"]
    assert recommended["personalized"]
    assert {entry["item"][:2] for entry in recommended["items"]} == {"g3"}
    assert {candidate["token"][:2] for candidate in candidates} == {"g3"}
