"""Refinements on two Dask worker processes, on loopback."""

from contextlib import closing
from itertools import count

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

from eigenstream.kernels.svd import never_cancel
from eigenstream.models import registry
from eigenstream.models.parts import keep_in_memory
from eigenstream.workers import dask_backend
from harness.api import ModelApi
from harness.processes import find_free_port, wait_until
from tests.support import corpora
from tests.support.forks import ForkedService

SETTINGS = {"kind": "documents", "rank": 12, "tolerance": 1e-4}
TEXTS = corpora.generate_texts(3000, vocabulary=800)


@pytest.fixture(scope="module")
def dask():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def model():
    trained_model = registry.restore_model(SETTINGS, {}, {})
    for start, stop in [(0, 2000), (2000, 2700), (2700, 3000)]:
        trained_model = trained_model.learn(TEXTS[start:stop])
    assert len(trained_model.corpus.segments) == 3
    return trained_model


def count_tasks_by_worker(dask):
    return dask.run(lambda dask_worker: dask_worker.state.executed_count)


def refine_on_dask(model, address, check_cancelled=never_cancel, **options):
    with dask_backend.connect_to_dask(address, never_cancel, **options) as create_operator:
        return model.compute_refinement(keep_in_memory, check_cancelled, create_operator).live.basis


def assert_bases_equal(basis, expected):
    np.testing.assert_allclose(basis.eigenvalues, expected.eigenvalues, rtol=1e-5)
    np.testing.assert_allclose(basis.vectors, expected.vectors, atol=1e-3)


def test_refinement_on_two_workers_equals_local_result(dask, model):
    initial_counts = count_tasks_by_worker(dask)
    assert_bases_equal(refine_on_dask(model, dask.scheduler.address), model.compute_refinement().live.basis)
    task_counts = [tasks - initial_counts[worker] for worker, tasks in count_tasks_by_worker(dask).items()]
    assert len(task_counts) == 2
    assert min(task_counts) > 5
    for libraries in dask.run(threadpool_info).values():
        assert {library["num_threads"] for library in libraries if library["user_api"] == "blas"} == {1}


def test_service_refines_on_dask(dask, model, tmp_path):
    initial_counts = sum(count_tasks_by_worker(dask).values())
    with closing(ForkedService(tmp_path / "data")) as service:
        service.start("serve", "--dask", dask.scheduler.address)
        model_api = ModelApi(service.http).create(**SETTINGS)
        model_api.write(TEXTS)
        assert model_api.wait_until_settled()["state"] == "converged"
        np.testing.assert_allclose(
            model_api.get_singular_values(), model.compute_refinement().live.basis.singular_values, rtol=1e-4
        )
    assert sum(count_tasks_by_worker(dask).values()) > initial_counts


def test_refinement_survives_loss_of_worker(dask, model, caplog):
    (_, killed_pid), (surviving_worker, _) = dask.run(lambda: psutil.Process().pid).items()
    pass_counter, initial_counts = count(), count_tasks_by_worker(dask)[surviving_worker]

    def kill_worker_in_fifth_pass():
        if next(pass_counter) == 4:
            psutil.Process(killed_pid).kill()

    assert_bases_equal(
        refine_on_dask(model, dask.scheduler.address, kill_worker_in_fifth_pass),
        model.compute_refinement().live.basis,
    )
    assert count_tasks_by_worker(dask)[surviving_worker] - initial_counts >= next(pass_counter)
    assert "runs locally" not in caplog.text
    wait_until(lambda: not psutil.pid_exists(killed_pid))


def test_refinement_runs_locally_without_scheduler(model, caplog):
    basis = refine_on_dask(model, f"tcp://127.0.0.1:{find_free_port()}", timeout_s=0.2)
    assert_bases_equal(basis, model.compute_refinement().live.basis)
    assert "cannot be reached" in caplog.text
