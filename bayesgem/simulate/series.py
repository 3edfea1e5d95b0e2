"""Time series drawn from known graphs, for examples, tests and benchmarks."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.special import expit

from bayesgem.errors import InputError
from bayesgem.simulate import recorded

Mechanism = Callable[[np.ndarray], float]

_BURN_IN = 100
_ADDITIVE_UNITS = 100


def random_dbn(
    kind: str = "additive", *, n_variables: int = 10, n_rows: int = 1000, max_lag: int = 3, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw a random dynamic Bayesian network, and a series from it.

    Parameters
    ----------
    kind
        The first three are the NTS-NOTEARS paper's. Their lag 0 is a random acyclic graph with two edges per variable,
        and each lagged edge is present with probability ``1 / n_variables``. With parents ``x``, weights uniform on
        ±[0.5, 2] and standard normal noise ``z``, ``"additive"`` is ``sigmoid(x W1) w2 + z`` with 100 hidden units,
        ``"index"`` is ``tanh(x w1) + cos(x w2) + sin(x w3) + z``, and ``"poisson"`` is a count with mean
        ``tanh(x w1) + 2``.

        In the others each variable follows its own last value, and there are ``n_variables`` edges between variables,
        with slopes on ±[0.3, 0.6]. ``"linear"`` is just that. ``"heavy_tailed"`` has t noise, and ``"log_normal"`` is
        on a log scale. ``"mixed"`` has continuous, binary, count, categorical and positive variables, and ``"games"``
        has them in recordings of 40 rows. ``"panel"`` has recordings of 8 rows, with offsets. All variables share a
        daily ``"cycle"``, a ``"schedule"`` of office hours, three ``"steps"`` or a ``"hidden"`` driver. In ``"held"``
        every fourth variable is read once in five rows, and ``"delayed"`` has one edge at lag 20.
    n_variables, n_rows, max_lag, seed
        The size of the series, the largest lag of an edge, and the seed of both.

    Returns
    -------
    series : DataFrame, shape (n_rows, n_variables)
        The variables are named ``x0``, ``x1``, ... Several recordings add the column ``recording``.
    truth : DataFrame
        One row per edge: cause, effect, lag.

    Examples
    --------
    >>> series, truth = random_dbn("index", n_variables=4, n_rows=50, max_lag=1)
    >>> series.shape, list(truth.columns)
    ((50, 4), ['cause', 'effect', 'lag'])
    """
    if kind not in (kinds := (*_MECHANISMS, *recorded.KINDS)):
        raise InputError(f"kind={kind!r} is not known. Use one of {', '.join(map(repr, kinds))}.")
    _require_at_least(n_variables=(n_variables, 1), n_rows=(n_rows, 1), max_lag=(max_lag, 0))
    rng = np.random.default_rng(seed)
    if kind in recorded.KINDS:
        series, graph = recorded.draw(kind, n_variables, n_rows, max_lag, rng)
        return series, _edge_table(graph)
    order = rng.permutation(n_variables)
    graph = rng.random((max_lag + 1, n_variables, n_variables)) < 1 / n_variables
    graph[0] = False
    earlier, later = np.triu_indices(n_variables, 1)
    chosen = rng.permutation(len(earlier))[: 2 * n_variables]
    graph[0, order[earlier[chosen]], order[later[chosen]]] = True

    parents = [np.nonzero(graph[:, :, child]) for child in range(n_variables)]
    mechanisms = [_MECHANISMS[kind](len(lags), rng) for lags, _ in parents]
    values = np.zeros((max_lag + _BURN_IN + n_rows, n_variables))
    for row in range(max_lag, len(values)):
        for child in order:
            lags, causes = parents[child]
            values[row, child] = mechanisms[child](values[row - lags, causes])
    return _tables(values[-n_rows:], graph)


def lorenz96(
    *,
    n_variables: int = 10,
    n_rows: int = 500,
    forcing: float = 10.0,
    interval: float = 0.1,
    noise: float = 0.1,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Sample the Lorenz-96 system, ``dx[i]/dt = (x[i+1] - x[i-2]) x[i-1] - x[i] + forcing``, on a ring.

    Parameters
    ----------
    n_variables, n_rows, forcing, seed
        The size of the series, the constant of the equations, and the seed of the start and the errors.
    interval
        Time between rows.
    noise
        Standard deviation of the measurement error.

    Returns
    -------
    series : DataFrame, shape (n_rows, n_variables)
    truth : DataFrame
        The terms of the equations: cause, effect. It has no lags, because the system runs in continuous time.

    Examples
    --------
    >>> series, truth = lorenz96(n_variables=5, n_rows=20)
    >>> series.shape, len(truth)
    ((20, 5), 20)
    """
    _require_at_least(n_variables=(n_variables, 4), n_rows=(n_rows, 1), noise=(noise, 0))
    if not interval > 0:
        raise InputError(f"interval={interval!r} must be positive.")
    rng = np.random.default_rng(seed)
    ring = np.arange(n_variables)
    following = (ring + 1) % n_variables
    settling_time = 10.0
    times = settling_time + interval * np.arange(n_rows)
    path = solve_ivp(
        lambda _, x: (x[following] - x[ring - 2]) * x[ring - 1] - x + forcing,
        (0.0, times[-1]),
        rng.normal(size=n_variables),
        method="DOP853",
        t_eval=times,
        rtol=1e-5,
    )
    graph = np.zeros((1, n_variables, n_variables), dtype=bool)
    for causes in (ring - 2, ring - 1, ring, following):
        graph[0, causes, ring] = True
    series, truth = _tables(path.y.T + rng.normal(scale=noise, size=(n_rows, n_variables)), graph)
    return series, truth.drop(columns="lag")


def _weights(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.uniform(0.5, 2.0, shape) * rng.choice([-1.0, 1.0], shape)


def _additive(n_parents: int, rng: np.random.Generator) -> Mechanism:
    inner, outer = _weights(rng, n_parents, _ADDITIVE_UNITS), _weights(rng, _ADDITIVE_UNITS)
    return lambda x: expit(x @ inner) @ outer + rng.normal()


def _index(n_parents: int, rng: np.random.Generator) -> Mechanism:
    first, second, third = _weights(rng, 3, n_parents)
    return lambda x: np.tanh(x @ first) + np.cos(x @ second) + np.sin(x @ third) + rng.normal()


def _poisson(n_parents: int, rng: np.random.Generator) -> Mechanism:
    weights = _weights(rng, n_parents)
    return lambda x: rng.poisson(np.tanh(x @ weights) + 2)


_MECHANISMS = {"additive": _additive, "index": _index, "poisson": _poisson}


def _require_at_least(**options: tuple[float, int]) -> None:
    for name, (value, least) in options.items():
        if not value >= least:
            raise InputError(f"{name}={value!r} must be at least {least}.")


def _tables(values: np.ndarray, graph: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    return pd.DataFrame(values, columns=[f"x{i}" for i in range(values.shape[1])]), _edge_table(graph)


def _edge_table(graph: np.ndarray) -> pd.DataFrame:
    names = np.array([f"x{i}" for i in range(graph.shape[1])])
    lag, cause, effect = np.nonzero(graph)
    return pd.DataFrame({"cause": names[cause], "effect": names[effect], "lag": lag})
