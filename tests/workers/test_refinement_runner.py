"""Which refinements are cancelled when their model has changed."""

from contextlib import contextmanager
from threading import Event
from unittest.mock import Mock

import pytest

from eigenstream.kernels.svd import create_local_operator
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.workers.refinement_policy import RefinementPolicy
from eigenstream.workers.refinement_runner import RefinementRunner
from tests.support.models import round_trip


@pytest.mark.parametrize(
    ("started_while_idle", "added_count", "later_rank", "is_idle", "is_published"),
    [
        pytest.param(True, 10, 2, True, True, id="small write after idle period"),
        pytest.param(True, 200, 2, False, False, id="load resumed after idle period"),
        pytest.param(False, 200, 2, False, True, id="load never paused"),
        pytest.param(False, 200, 2, True, False, id="load has ended"),
        pytest.param(True, 0, 3, True, False, id="rank has changed"),
    ],
)
def test_outdated_refinement_is_cancelled_unless_load_is_continuous(
    deployment, started_while_idle, added_count, later_rank, is_idle, is_published
):
    resume_event, done_event, release_memory = Event(), Event(), Mock()

    @contextmanager
    def use_paused_backend(check_cancelled):
        resume_event.wait()
        check_cancelled()
        yield create_local_operator

    texts = [f"w{index} w{index + 1} w{index % 7}" for index in range(400 + added_count)]
    publisher = deployment.claim_model(deployment.create_model("m", DocumentSettings(rank=2)))
    model = publisher.get_model().learn(texts[:400])
    grown_model = round_trip(model.learn(texts[400:]), rank=later_rank)
    runner = RefinementRunner(
        publisher, RefinementPolicy(now=0), use_paused_backend, None, done_event.set, release_memory
    )

    runner.start(model, started_while_idle)
    runner.cancel_if_outdated(grown_model, is_idle)
    resume_event.set()
    done_event.wait()
    assert release_memory.call_count == 1
    assert runner.publish_if_done(grown_model)
    assert release_memory.call_count == 2
    assert publisher.get_model().observations == (grown_model.observations if is_published else 0)
