"""What happens on a GPU, with JAX's backend mocked."""

import os

import jax
import joblib
import pytest

from bayesgem.dbn.devices import on_cpu, run_on_device
from bayesgem.dbn.published import batch_size
from bayesgem.dbn.solvers.objective import Layout, block_shape


@pytest.fixture(autouse=True)
def _has_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.mark.parametrize("device", ["cpu", jax.devices("cpu")[0]])
def test_worker_threads_keep_to_the_callers_device(device):
    assert list(run_on_device(on_cpu, [()] * 4, 2)) == [False] * 4
    with jax.default_device(device):
        assert list(run_on_device(on_cpu, [()] * 4, 2)) == [True] * 4


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_no_second_process_claims_the_card(backend):
    with joblib.parallel_config(backend=backend, n_jobs=2):
        assert set(run_on_device(os.getpid, [()] * 4, None)) == {os.getpid()}


@pytest.mark.parametrize(("n_variables", "n_rows"), [(10, 1000), (10, 100_000), (100, 5000)])
def test_a_batch_of_resamples_stays_within_half_a_gigabyte(n_variables, n_rows):
    layout = Layout(n_variables, 4 * n_variables, (4,))
    activations = n_variables * 4 * block_shape(n_rows, layout)[1]
    assert 2**29 / 100 < batch_size(layout, n_rows, 100) * 3 * activations * 4 <= 2**29


def test_no_more_resamples_are_solved_than_were_asked_for():
    assert [batch_size(Layout(10, 40, (4,)), 1000, n) for n in (3, 100, 102)] == [3, 100, 51]
