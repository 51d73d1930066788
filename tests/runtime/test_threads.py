import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import lineal
from lineal.runtime import threads


def large_fit(limit=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 12))
    y = rng.logistic(size=len(X)) < X[:, 0]
    return lineal.LogisticRegression(threads=limit).fit(X, y).coef_


def in_a_worker(_):
    return large_fit(), threads.available()


def test_results_do_not_depend_on_the_number_of_threads():
    np.testing.assert_array_equal(large_fit(1), large_fit(2))


def test_fits_from_several_threads_agree_and_restore_blas():
    alone = large_fit()
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        for coef in pool.map(large_fit, [None] * 8):
            np.testing.assert_array_equal(coef, alone)
    assert [library["num_threads"] for library in threadpool_info()] == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_fit_on_one_thread_each(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    alone = large_fit()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for coef, used in pool.map_async(in_a_worker, range(2)).get(timeout=60):
            np.testing.assert_array_equal(coef, alone)
            assert used == 1


def test_a_limit_of_one_starts_no_thread():
    with threads.limited(1):
        names = threads.parallel_map(lambda _: threading.current_thread().name, range(20))
    assert set(names) == {threading.current_thread().name}


def test_an_error_on_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.parallel_map(lambda k: 1 // (k - 13), range(20))
