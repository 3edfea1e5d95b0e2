import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import bayesgem as bg
from bayesgem.dbn import weights
from bayesgem.dbn.search import kernels
from bayesgem.dbn.solvers import device_lbfgs, lagrangian, lbfgsb, solve
from bayesgem.dbn.solvers.objective import value_and_gradient
from tests.dbn.examples import MODES, PUBLISHED, catchment, edge_set


def on_device(function, start, lower, upper, tolerance, budget):
    return jax.jit(lambda x: device_lbfgs.minimise(function, x, lower, upper, tolerance, budget))(start)


SOLVERS = pytest.mark.parametrize("minimise", [lbfgsb.minimise, on_device], ids=["lbfgsb", "device"])


def least_squares(seed, size=30):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(60, size)) / 8, rng.normal(size=60) / 2


def squared_error(matrix, target):
    return lambda x: (((matrix @ x - target) ** 2).sum() / 2, (matrix @ x - target) @ matrix)


@SOLVERS
def test_bounded_least_squares_reaches_the_exact_optimum(minimise):
    matrix, target = least_squares(0)
    lower, upper = np.zeros(30), np.where(np.arange(30) % 2, 0.2, np.inf)
    exact = scipy.optimize.lsq_linear(matrix, target, (lower, upper), method="bvls").x
    assert (exact == 0).any()
    assert (exact == 0.2).any()
    with jax.enable_x64(True):
        solution = minimise(squared_error(matrix, target), np.ones(30), lower, upper, 1e-13, 1000)
    assert solution.converged
    np.testing.assert_allclose(solution.vector, exact, atol=1e-5)


@SOLVERS
@pytest.mark.parametrize(("cap", "optimum"), [(2.0, [1, 1]), (0.5, [0.5, 0.25])])
def test_rosenbrock_under_a_bound(minimise, cap, optimum):
    with jax.enable_x64(True):
        function = jax.jit(jax.value_and_grad(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2))
        solution = minimise(function, np.array([-1.2, 1.0]), np.full(2, -2.0), np.array([cap, 2.0]), 1e-14, 2000)
    np.testing.assert_allclose(solution.vector, optimum, atol=1e-4)


@SOLVERS
def test_an_exhausted_budget_or_an_infinite_objective_is_not_convergence(minimise):
    start, free = np.ones(30, np.float32), np.full(30, np.inf, np.float32)
    assert not minimise(squared_error(*least_squares(0)), start, -free, free, 0.0, 3).converged
    assert not minimise(lambda x: (jnp.float32(np.inf), x), start, -free, free, 1e-6, 50).converged


def test_each_member_of_a_batch_reaches_its_own_optimum():
    matrices, targets = (
        np.stack(parts).astype(np.float32) for parts in zip(*map(least_squares, range(4)), strict=True)
    )

    def solve(matrix, target):
        return device_lbfgs.minimise(squared_error(matrix, target), jnp.ones(30), 0.0, jnp.inf, 1e-7, 500, "batch")

    solution = jax.jit(jax.vmap(solve, axis_name="batch"))(matrices, targets)
    assert solution.converged.all()
    for vector, matrix, target in zip(solution.vector, matrices, targets, strict=True):
        np.testing.assert_allclose(vector, scipy.optimize.nnls(matrix, target)[0], atol=3e-3)


def test_lbfgsb_is_handed_only_the_variables_that_can_move(monkeypatch):
    sizes, minimize = [], scipy.optimize.minimize
    monkeypatch.setattr(scipy.optimize, "minimize", lambda f, x, **k: sizes.append(len(x)) or minimize(f, x, **k))
    centre = np.where(np.arange(1000) < 7, 1.0, -1.0)
    solution = lbfgsb.minimise(
        lambda x: (((x - centre) ** 2).sum(), 2 * (x - centre)),
        np.zeros(1000),
        np.zeros(1000),
        np.full(1000, 9),
        1e-9,
        99,
    )
    np.testing.assert_allclose(solution.vector, np.maximum(centre, 0), atol=1e-6)
    assert set(sizes) == {7}


def test_both_solvers_give_the_same_fit(mode):
    scipy_fit, device_fit = (bg.fit_dbn(catchment(), max_lag=2, solver=s, **mode) for s in ("lbfgsb", "device"))
    assert device_fit.converged
    assert edge_set(device_fit) == edge_set(scipy_fit)
    assert device_fit.objective == pytest.approx(scipy_fit.objective, rel=1e-3)


def test_a_solver_that_stops_short_warns_and_sets_the_flag(monkeypatch):
    short = lagrangian.Effort(0.0, 3)
    monkeypatch.setattr(lagrangian, "EXACTING", lagrangian.Schedule(short, 10.0, short))
    with pytest.warns(bg.ConvergenceWarning, match="stopped before"):
        fit = bg.fit_dbn(catchment(), max_lag=2, **PUBLISHED)
    assert not fit.converged
    assert "stopped before" in fit.summary()


def test_the_default_weights_are_the_solvers_and_so_is_the_flag(monkeypatch):
    bounded = bg.Forbid(cause="rain", effect="river", max_strength=0.5)
    full = bg.fit_dbn(catchment(), max_lag=2, knowledge=bounded)
    monkeypatch.setattr(weights, "MAX_EVALUATIONS", 1)
    with pytest.warns(bg.ConvergenceWarning, match="stopped before"):
        short = bg.fit_dbn(catchment(), max_lag=2, knowledge=bounded)
    assert (full.converged, short.converged) == (True, False)
    assert full.objective < short.objective - 0.05


def test_other_data_and_settings_of_a_similar_size_compile_nothing():
    def run(n_rows, seed, **options):
        for mode in MODES.values():
            bg.fit_dbn(catchment(n_rows, seed), max_lag=2, **mode | options).bootstrap(3 + seed, seed=seed)
        compiled = (
            value_and_gradient,
            solve._solve_on_device,
            kernels.predictors,
            kernels.predict,
            kernels.weigh,
            kernels.normal_equations,
            kernels.cross_products,
            kernels.screen,
        )
        # A GPU's programs are in JAX's own cache.
        return sum(len(function.loaded) + function.jitted._cache_size() for function in compiled)

    before = [run(500, seed) for seed in range(2)][-1]
    # The widest network in use is the one thing that the data can change.
    assert run(470, 2, knowledge=bg.Exogenous("wind"), l2=0.01) <= before + 1


def test_an_accelerator_takes_whole_batches_and_gives_the_same_result(monkeypatch):
    on_host = bg.fit_dbn(catchment(200), max_lag=1)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(lbfgsb, "minimise", None)
    batched = bg.fit_dbn(catchment(200), max_lag=1)
    np.testing.assert_allclose(batched.edge_probabilities, on_host.edge_probabilities, atol=0.05)
    assert batched.objective == pytest.approx(on_host.objective, rel=1e-3)
