"""Choose how much to trust the expert, by how well held-out streams are predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import whole_number
from bayesgem.errors import InputError
from bayesgem.gem.learn import fit_gem
from bayesgem.gem.log.reading import read_events
from bayesgem.knowledge import Forbid, Knowledge, Require, Statement, resolve
from bayesgem.progress import progress_bar


@dataclass(frozen=True, eq=False)
class WeightChoice:
    """The best `weight`, the `knowledge` with that weight, and the `table` of each weight's held-out log-likelihood."""

    weight: float
    knowledge: tuple[Statement, ...]
    table: pd.DataFrame


def choose_weight(
    log: Any,
    knowledge: Knowledge,
    *,
    weights: Sequence[float] = (0, 1, 3, 10, 30),
    folds: int = 5,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> WeightChoice:
    """Give all soft statements one weight, chosen by cross-validation over the streams.

    Parameters
    ----------
    log : EventLog
    knowledge : statements, or a knowledge table
        Hard statements stay as they are.
    weights : sequence of float
        The candidates. A weight of 0 ignores the soft statements; of equally good weights the smallest wins.
    folds : int
        At most one per stream is used.
    seed : int
    progress : bool, optional
    **options
        Keywords for `fit_gem`.

    Returns
    -------
    WeightChoice
        With `weight`, `knowledge` and `table`.

    Examples
    --------
    >>> import bayesgem as bg
    >>> log = bg.simulate.events(bg.simulate.paper_model(1), n_streams=3, duration=300)
    >>> right = bg.MoreLikely(cause="A", effect="D")
    >>> bg.choose_weight(log, right, weights=[0, 3], score="bic").table["weight"].tolist()
    [0, 3]
    """
    log = read_events(log)
    whole_number("folds", folds, 2)
    statements, candidates = resolve(knowledge, log.labels), sorted(set(weights))
    if log.n_streams < 2:
        raise InputError("Choosing a weight needs at least 2 streams, to hold one out. Give a confidence instead.")
    if not candidates or all(isinstance(s, Require | Forbid) for s in statements):
        raise InputError("Choosing a weight needs at least one soft statement and one candidate in weights=.")
    weighted = [
        tuple(s if isinstance(s, Require | Forbid) else replace(s, confidence=None, weight=weight) for s in statements)
        for weight in candidates
    ]
    parts = np.array_split(np.random.default_rng(seed).permutation(log.streams), min(folds, log.n_streams))
    totals = np.zeros(len(candidates))
    with progress_bar(len(parts) * len(candidates), "choosing a weight", progress) as bar:
        for held_out in parts:
            train, test = log.select(sorted(set(log.streams) - set(held_out))), log.select(held_out)
            for at, share in enumerate(weighted):
                totals[at] += fit_gem(train, knowledge=share, seed=seed, progress=False, **options).log_likelihood(test)
                bar.update()
    best = int(np.argmax(totals >= totals.max() - 1e-9))
    return WeightChoice(
        candidates[best], weighted[best], pd.DataFrame({"weight": candidates, "log_likelihood": totals})
    )
