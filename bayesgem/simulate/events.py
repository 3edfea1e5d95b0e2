"""Event models with a known graph, and logs drawn from them."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesgem.errors import InputError
from bayesgem.gem.log.event_log import EventLog
from bayesgem.gem.model.structure import Structure
from bayesgem.gem.prediction.schedules import numbered
from bayesgem.gem.prediction.simulation import Variant
from bayesgem.gem.states.cycle import Cycle
from bayesgem.gem.states.summaries import Parents, Summary, level_names, windows_by_parent
from bayesgem.simulate.logs import check_size, check_streams, draw_log


@dataclass(frozen=True, kw_only=True)
class EventModel:
    """A graphical event model with known parameters.

    Parameters
    ----------
    rates : mapping
        For every label, its rate: a number, or a mapping from each state to a number. States are written as in
        `GEMFit.rates`: by default the sorted tuple of the active parents.
    parents : mapping, optional
        For each label that has parents, a mapping from parent to window (or to several windows), as in `fit_gem`.
    summary : callable, optional
        Maps the parents' recent events to a state, as in `fit_gem`.

    Examples
    --------
    >>> model = EventModel(parents={"B": {"A": 2}}, rates={"A": 0.1, "B": {(): 0.05, ("A",): 1.0}})
    >>> model.edges
      cause effect  window
    0     A      B     2.0
    """

    rates: Mapping[str, float | Mapping[Any, float]]
    parents: Mapping[str, Mapping[str, float | Sequence[float]]] = field(default_factory=dict)
    summary: Summary | None = None

    def __post_init__(self) -> None:
        if not self.rates or not all(isinstance(label, str) for label in self.rates):
            raise InputError("`rates` needs at least one label, and labels are strings, as in rates={'A': 0.1}.")
        named = {name for effect, causes in self.parents.items() for name in (effect, *causes)}
        if unknown := sorted(named - set(self.rates), key=str):
            raise InputError(f"`parents` names {unknown[0]!r}, which has no entry in `rates`. Give every label a rate.")
        for effect, rates in self.rates.items():
            if not all(0 < window < np.inf for _, window in self.windows(effect)):
                raise InputError(f"The windows of {effect!r} must be positive numbers, not {self.parents[effect]}.")
            if not all(0 <= rate < np.inf for rate in (rates.values() if isinstance(rates, Mapping) else [rates])):
                raise InputError(f"The rates of {effect!r} must be finite and at least 0, not {rates}.")
            if self.summary is None:
                for state in _proximal_states(self.windows(effect)):
                    self.rate(effect, state)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted(self.rates))

    @property
    def edges(self) -> pd.DataFrame:
        """The true graph, with the columns cause, effect and window."""
        rows = [(cause, effect, window) for effect in self.labels for cause, window in self.windows(effect)]
        return pd.DataFrame(rows, columns=["cause", "effect", "window"]).astype({"window": float})

    def windows(self, effect: str) -> Parents:
        """Return a label's (parent, window) pairs, sorted.

        Parameters
        ----------
        effect : str

        Returns
        -------
        tuple of (str, float)

        Examples
        --------
        >>> model = EventModel(parents={"B": {"A": 2}}, rates={"A": 0.2, "B": {(): 0.1, ("A",): 1.0}})
        >>> model.windows("B")
        (('A', 2.0),)
        """
        causes = self.parents.get(effect, {})
        return tuple(sorted((cause, float(w)) for cause, windows in causes.items() for w in np.atleast_1d(windows)))

    def rate(self, effect: str, state: Hashable) -> float:
        """Return a label's rate in a state.

        Parameters
        ----------
        effect : str
        state : hashable
            By default the sorted tuple of active parents.

        Returns
        -------
        float

        Examples
        --------
        >>> model = EventModel(parents={"B": {"A": 2}}, rates={"A": 0.2, "B": {(): 0.1, ("A",): 1.0}})
        >>> model.rate("B", ("A",))
        1.0
        """
        rates = self.rates[effect]
        if isinstance(rates, Mapping) and state in rates:
            return float(rates[state])
        if isinstance(rates, Mapping) or self.windows(effect):
            raise InputError(f"{effect!r} has no rate for the state {state!r}. Map each of its states to a rate.")
        return float(rates)


def _proximal_states(parents: Parents) -> Iterator[tuple[str, ...]]:
    choices = [["", *level_names(name, lengths)] for name, lengths in windows_by_parent(parents).items()]
    return (tuple(sorted(filter(None, choice))) for choice in itertools.product(*choices))


# Per label: the parents' windows, and the rates with none, the second, the first and both parents active.
_PAPER_MODELS: dict[int, dict[str, tuple[dict[str, float], tuple[float, ...]]]] = {
    1: {
        "A": ({}, (0.2,)),
        "B": ({}, (0.05,)),
        "C": ({"B": 15}, (0.2, 0.3)),
        "D": ({"A": 15, "B": 30}, (0.1, 0.05, 0.3, 0.2)),
        "E": ({"C": 15}, (0.1, 0.3)),
    },
    2: {
        "A": ({"B": 15, "D": 30}, (0.1, 0.05, 0.3, 0.2)),
        "B": ({}, (0.2,)),
        "C": ({"B": 15, "E": 30}, (0.2, 0.05, 0.4, 0.3)),
        "D": ({"B": 30}, (0.1, 0.2)),
        "E": ({"B": 30}, (0.1, 0.4)),
    },
    3: {
        "A": ({"A": 15}, (0.1, 0.3)),
        "B": ({"A": 30, "C": 30}, (0.01, 0.05, 0.1, 0.5)),
        "C": ({"C": 15}, (0.2, 0.4)),
        "D": ({"A": 15, "E": 30}, (0.05, 0.02, 0.2, 0.1)),
        "E": ({"C": 15, "D": 30}, (0.1, 0.01, 0.3, 0.1)),
    },
}


def paper_model(number: int) -> EventModel:
    """Return one of the three five-label models on which score-based learning of event models is usually compared.

    The parameters are those of models 1, 3 and 5 in Appendix A of Bhattacharjya et al., "Process Independence Testing
    in Proximal Graphical Event Models" (CLeaR 2022). They fit the description of models 1, 2 and 3 in Bhattacharjya,
    Gao, Subramanian and Shou, "Score-Based Learning of Graphical Event Models with Background Knowledge Augmentation"
    (AAAI 2023), whose numbers are used here.

    Parameters
    ----------
    number : {1, 2, 3}

    Returns
    -------
    EventModel

    Examples
    --------
    >>> paper_model(1).windows("E")
    (('C', 15.0),)
    """
    if number not in _PAPER_MODELS:
        raise InputError(f"The paper's models are 1, 2 and 3, not {number!r}.")
    table = _PAPER_MODELS[number]
    return EventModel(
        parents={label: dict(windows) for label, (windows, _) in table.items() if windows},
        rates={
            label: dict(zip(_proximal_states(tuple(windows.items())), rates, strict=True))
            for label, (windows, rates) in table.items()
        },
    )


def random_event_model(n_labels: int, *, mean_parents: float = 1.5, max_parents: int = 3, seed: int = 0) -> EventModel:
    """Draw a proximal model with labels ``e0``, ``e1``, ..., in which self-loops and cycles may occur.

    A label's typical rate is log-uniform from 0.02 to 0.2, and its number of parents is Poisson up to `max_parents`.
    A parent changes the rate by a factor that is log-uniform from 1.5 to 6, upwards two times in three. Its window
    is log-uniform from 0.1 to 2 times its own typical gap. Each state's rate is then moved by about 15%, so that
    effects do not multiply exactly.

    Parameters
    ----------
    n_labels : int
    mean_parents : float
    max_parents : int
    seed : int

    Returns
    -------
    EventModel

    Examples
    --------
    >>> random_event_model(3).labels
    ('e0', 'e1', 'e2')
    """
    if n_labels < 1 or mean_parents < 0 or max_parents < 0:
        raise InputError("`n_labels` must be at least 1, and `mean_parents` and `max_parents` at least 0.")
    rng = np.random.default_rng(seed)

    def log_uniform(low: float, high: float, size: int) -> np.ndarray:
        return low * (high / low) ** rng.random(size)

    labels = numbered("e", n_labels)
    typical = log_uniform(0.02, 0.2, n_labels)
    parents: dict[str, dict[str, float]] = {}
    rates: dict[str, dict[tuple[str, ...], float]] = {}
    for effect, level in zip(labels, typical, strict=True):
        size = min(rng.poisson(mean_parents), max_parents, n_labels)
        chosen = np.sort(rng.choice(n_labels, size, replace=False))
        causes = [labels[index] for index in chosen]
        windows = dict(zip(causes, np.round(log_uniform(0.1, 2, size) / typical[chosen], 2).tolist(), strict=True))
        ratio = log_uniform(1.5, 6, size) ** np.where(rng.random(size) < 2 / 3, 1, -1)
        rates[effect] = {
            state: float(level * np.prod(ratio ** (np.isin(causes, state) - 0.5)) * rng.lognormal(0, 0.15))
            for state in _proximal_states(tuple(windows.items()))
        }
        if windows:
            parents[effect] = windows
    return EventModel(parents=parents, rates=rates)


def events(
    model: EventModel,
    *,
    n_streams: int = 1,
    duration: ArrayLike = 1000.0,
    activity: ArrayLike = 1.0,
    rhythm: ArrayLike | None = None,
    period: float | None = None,
    resolution: float | None = None,
    seed: int = 0,
) -> EventLog:
    """Draw a log from a model, exactly. Every stream starts at time 0 without a history, and its span is declared.

    Parameters
    ----------
    model : EventModel
    n_streams : int
    duration : float, or one per stream
    activity : float, shape (streams,) or (streams, labels)
        Multiplies the rates in each stream.
    rhythm : shape (parts,) or (parts, labels), optional
        Multiplies the rates in each of the equal parts of `period`, such as the hours of a day.
    period : float, optional
    resolution : float, optional
        Makes every time a multiple of it. Events at the same time do not influence each other.
    seed : int

    Returns
    -------
    EventLog

    Examples
    --------
    >>> events(paper_model(1), n_streams=5, duration=1000).labels
    ('A', 'B', 'C', 'D', 'E')
    """
    labels = model.labels
    check_streams(n_streams)
    if (rhythm is None) != (period is None):
        raise InputError("`rhythm` and `period` go together: give both, or neither.")
    for name, value in (("duration", duration), ("period", period), ("resolution", resolution)):
        if value is not None and not np.all(np.isfinite(value) & (np.asarray(value) > 0)):
            raise InputError(f"`{name}` must be positive and finite, not {value!r}.")
    lengths = _table("duration", duration, n_streams, 1)[:, 0]
    n_parts = 1 if rhythm is None else len(np.atleast_1d(rhythm))
    parts, level = (
        _table("rhythm", 1.0 if rhythm is None else rhythm, n_parts, len(labels)),
        _table("activity", activity, n_streams, len(labels)),
    )
    lowest = [min(rates.values()) if isinstance(rates, Mapping) else rates for rates in map(model.rates.get, labels)]
    check_size(float(lengths @ level @ (parts.mean(axis=0) * lowest)))
    cycle = None if period is None else Cycle(period, 0.0, np.arange(n_parts))
    variants = [
        Variant(
            Structure(label, model.windows(label), period=None if cycle is None else 1.0),
            np.zeros(1, int),
            partial(model.rate, label),
            shape[None],
        )
        for label, shape in zip(labels, parts.T[:, : n_parts * (cycle is not None)], strict=True)
    ]
    return draw_log(
        variants, lengths, level, np.random.default_rng(seed), summary=model.summary, cycle=cycle, resolution=resolution
    )


def _table(name: str, values: ArrayLike, n_rows: int, n_columns: int) -> np.ndarray:
    array = np.asarray(values, np.float64)
    shapes = dict.fromkeys([(), (n_rows,), (n_rows, n_columns)])
    if array.shape not in shapes:
        raise InputError(f"`{name}` has the shape {array.shape}; it must have one of {list(shapes)}.")
    if not np.all(np.isfinite(array) & (array >= 0)):
        raise InputError(f"`{name}` must be finite and not negative.")
    return np.broadcast_to(array[:, None] if array.ndim == 1 else array, (n_rows, n_columns)).copy()
