import os
import threading

import jax.numpy as jnp
import joblib
import pytest
import threadpoolctl

from bayesgem.parallel import run_tasks, single_threaded


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


def test_the_configured_number_of_workers_is_used():
    meeting = threading.Barrier(2, timeout=20)
    with joblib.parallel_config(n_jobs=2):
        assert sorted(run_tasks(meeting.wait, [(), ()], None)) == [0, 1]
        assert set(run_tasks(threading.get_ident, [(), ()], 1)) == {threading.get_ident()}


@pytest.mark.timeout(120)
def test_the_multiprocessing_backend_works_after_jax_has_started():
    def work(n):
        return int(jnp.arange(n).sum()), os.getpid()

    work(3)
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        sums, processes = zip(*run_tasks(work, [(4,), (5,)], None), strict=True)
    assert sums == (6, 10)
    assert os.getpid() not in processes


def test_overlapping_fits_keep_blas_limited_and_then_restore_it():
    has_begun, may_end = threading.Event(), threading.Event()
    earlier = threading.Thread(target=single_threaded, args=(lambda: (has_begun.set(), may_end.wait(20)),))

    def outlast_the_earlier():
        may_end.set()
        earlier.join()
        return blas_threads()

    with threadpoolctl.threadpool_limits(2, "blas"):
        earlier.start()
        has_begun.wait(20)
        assert (single_threaded(outlast_the_earlier), blas_threads()) == ({1}, {2})
