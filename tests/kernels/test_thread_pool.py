"""The kernel thread pool, and the scope of the BLAS thread limit."""

import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from eigenstream.kernels import dense, thread_pool
from eigenstream.kernels.agha import SingularTriplets, update_triplets
from eigenstream.kernels.gha import BlockGha
from eigenstream.kernels.svd import truncated_svd
from eigenstream.kernels.thread_pool import limit_blas_threads, parallel_map
from tests.support.matrices import generate_sparse, to_csr, to_scaled_matrix

CALLER_THREAD_COUNT = 3
BLAS = ThreadpoolController().select(user_api="blas")
MATRIX = generate_sparse(30, 20, 0.3)

IMPORT_SCRIPT = """
import scipy.linalg
from threadpoolctl import threadpool_info, threadpool_limits

threadpool_limits(3, user_api="blas")
import eigenstream.kernels.svd

assert {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"} == {3}
"""


def get_blas_thread_counts():
    return {library.num_threads for library in BLAS.lib_controllers}


def set_blas_thread_count(thread_count):
    """Set the count from a thread that then exits, because threadpoolctl obeys only a live owner."""
    with ThreadPoolExecutor(1) as executor:
        executor.submit(threadpool_limits, thread_count, "blas").result()


@pytest.fixture(autouse=True)
def caller_blas_setting():
    original_count = max(get_blas_thread_counts())
    set_blas_thread_count(CALLER_THREAD_COUNT)
    assert get_blas_thread_counts() == {CALLER_THREAD_COUNT}
    yield
    set_blas_thread_count(original_count)


def test_import_leaves_blas_threads_unchanged():
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], check=True)


def test_nested_limit_is_restored_by_outermost_exit():
    with limit_blas_threads():
        with limit_blas_threads():
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {1}
    assert get_blas_thread_counts() == {CALLER_THREAD_COUNT}


def test_decorator_restores_setting_after_exception():
    @limit_blas_threads()
    def raise_error():
        assert get_blas_thread_counts() == {1}
        raise KeyError

    for _ in range(2):
        with pytest.raises(KeyError):
            raise_error()
        assert get_blas_thread_counts() == {CALLER_THREAD_COUNT}


def test_overlapping_limit_is_restored_by_last_thread_to_exit():
    other_limit = limit_blas_threads()
    with ThreadPoolExecutor(1) as other_thread:
        with limit_blas_threads():
            other_thread.submit(other_limit.__enter__).result()
        counts_during_overlap = get_blas_thread_counts()
        other_thread.submit(other_limit.__exit__, None, None, None).result()
        assert counts_during_overlap == {1}
        assert get_blas_thread_counts() == {CALLER_THREAD_COUNT}


def test_concurrent_limits_restore_setting():
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(limit_blas_threads()(get_blas_thread_counts)) for _ in range(200)]
        assert [future.result() for future in futures] == [{1}] * 200
        assert get_blas_thread_counts() == {CALLER_THREAD_COUNT}


def test_limit_restores_enclosing_threadpool_limits():
    with threadpool_limits(2, user_api="blas"):
        with limit_blas_threads():
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {2}


def test_other_thread_can_change_setting_after_limit():
    with limit_blas_threads():
        pass
    set_blas_thread_count(2)
    assert get_blas_thread_counts() == {2}


@pytest.mark.parametrize(("item_count", "expected_count"), [(1, CALLER_THREAD_COUNT), (5, 1)])
def test_parallel_map_limits_blas_only_for_several_items(item_count, expected_count):
    results = parallel_map(lambda index: (index, get_blas_thread_counts()), range(item_count))
    assert results == [(index, {expected_count}) for index in range(item_count)]
    assert get_blas_thread_counts() == {CALLER_THREAD_COUNT}


def test_parallel_map_raises_the_error_of_any_task():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda index: 1 / (index - 7), range(20))


def test_busy_pool_retains_neither_items_nor_results(monkeypatch):
    release_event = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(thread_pool, "_pool", pool)
        monkeypatch.setattr(thread_pool, "THREAD_COUNT", 2)
        pool.submit(release_event.wait)
        items = [np.ones(3) for _ in range(4)]
        references = list(map(weakref.ref, items + parallel_map(np.negative, items)))
        del items
        retained = [reference() is not None for reference in references]
        release_event.set()
    assert retained == [False] * 8


def run_svd(rng):
    truncated_svd(to_scaled_matrix(MATRIX), 4, 0.03, rng)


def run_gha(rng):
    BlockGha(np.zeros((20, 16), np.float32), rng).partial_fit(to_csr(MATRIX))


def run_agha(rng):
    empty = SingularTriplets(np.zeros((30, 0)), np.zeros(0), np.zeros((20, 0)))
    update_triplets(empty, to_csr(MATRIX), 1, 16, rng)


@pytest.mark.parametrize("run_solver", [run_svd, run_gha, run_agha])
def test_solver_limits_blas_and_restores_setting(run_solver, monkeypatch):
    observed_counts = set()
    compute_eigenpairs = dense.compute_eigenpairs

    def record_thread_counts(symmetric):
        observed_counts.update(get_blas_thread_counts())
        return compute_eigenpairs(symmetric)

    monkeypatch.setattr(dense, "compute_eigenpairs", record_thread_counts)
    run_solver(np.random.default_rng(0))
    assert observed_counts == {1}
    assert get_blas_thread_counts() == {CALLER_THREAD_COUNT}
