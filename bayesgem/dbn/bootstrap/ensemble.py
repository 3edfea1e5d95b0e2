"""How stable each edge is under resampling, and bands for forecasts and responses."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgem.arguments import check_jobs, one_of, whole_number
from bayesgem.dbn import outlook
from bayesgem.dbn.fit import DBNFit
from bayesgem.dbn.network import Network, stack
from bayesgem.display import Summary
from bayesgem.errors import ConvergenceWarning, InputError
from bayesgem.parallel import run_tasks, single_threaded
from bayesgem.progress import progress_bar
from bayesgem.results import Result

if TYPE_CHECKING:
    import xarray as xr

MAX_WEIGHTS = 500_000_000
_MANY_RECORDINGS = 10
_OFTEN_REVERSED = 0.2
_FEW_FAILURES = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class DBNEnsemble(Result):
    """The graphs and networks that `DBNFit.bootstrap` learned on resamples.

    An edge's *stability* is the share of resamples that kept it. It is not the probability that the edge is real: a
    fault of the model, such as a hidden common cause, is the same in every resample.

    Attributes
    ----------
    fit : DBNFit
    seed : int
    block_length : int or None
        None if whole recordings were drawn.
    converged : bool
        Whether the solver met its tolerance on at least nine resamples in ten.
    """

    fit: DBNFit
    seed: int
    block_length: int | None
    converged: bool
    _networks: Network
    _orders: np.ndarray
    _graphs: np.ndarray
    _undecided: np.ndarray

    def __len__(self) -> int:
        return len(self._graphs)

    _kind = "dbn_ensemble"
    _picture = "summary_graph"

    @property
    def _nodes(self) -> tuple[str, ...]:
        return self.variables

    @property
    def variables(self) -> tuple[str, ...]:
        return self.fit.variables

    @property
    def edges(self) -> pd.DataFrame:
        """The fit's edges: cause, effect, lag, strength, stability, direction_undecided.

        A lag-0 edge's direction is undecided if the reverse fits the data about as well, or if it is reversed in
        more than a fifth of the resamples that link its two variables.
        """
        outcome, stability, n_variables = self.fit._outcome, self._graphs.mean(axis=0), len(self.variables)
        present = stability[:, :n_variables]
        undecided = np.zeros_like(outcome.graph)
        undecided[:, :n_variables] = self._undecided | (_OFTEN_REVERSED * (present + present.T) < present.T)
        columns = {"strength": outcome.strengths, "stability": stability, "direction_undecided": undecided}
        return self.fit._table(outcome.graph, "strength", **columns)

    @property
    def stability(self) -> "xr.DataArray":
        """The stability of every edge, whether in the fit or not, with the dimensions lag, cause, effect."""
        return self.fit._cube(self._graphs.mean(axis=0), "stability")

    def forecast(
        self, history: Any = None, steps: int = 1, *, level: float = 0.9, seed: int = 0, **reading: Any
    ) -> pd.DataFrame:
        """As `DBNFit.forecast`, with the paths shared out among the resamples' networks."""
        members = [(self._networks.take(i), order) for i, order in enumerate(self._orders)]
        return outlook.forecast(self.fit, members, history, steps, level, seed, reading)

    def response(self, cause: str, effect: str, lag: int | None = None, *, level: float = 0.9) -> pd.DataFrame:
        """As `DBNFit.response`, with the ``lower`` and ``upper`` quantiles of the resamples' curves."""
        return outlook.response(self.fit, cause, effect, lag, [self._networks.take(i) for i in range(len(self))], level)

    def summary(self) -> Summary:
        """The resampling and the edges with their stability, as text that a notebook shows as HTML."""
        drawn = "whole recordings" if self.block_length is None else f"blocks of {self.block_length:,} rows"
        facts = self.fit._facts() | {"resamples": f"{len(self):,}, of {drawn}"}
        facts["converged"] = "yes" if self.converged and self.fit.converged else "no"
        note = "Stability is the share of resamples that kept an edge, not the probability that it is real."
        return Summary("Bootstrap of a dynamic Bayesian network", facts, (note, *self.fit.notes), {"Edges": self.edges})


def bootstrap(
    fit: DBNFit, n: int, seed: int, resample: str, block_length: int | None, n_jobs: int | None, progress: bool | None
) -> DBNEnsemble:
    # JAX is imported here, so that a saved ensemble loads without it.
    from bayesgem.dbn.bootstrap import resampling, templates

    n, seed = whole_number("n", n, 1, MAX_WEIGHTS // fit._outcome.network.kernel.size), whole_number("seed", seed, 0)
    check_jobs(n_jobs)
    design = single_threaded(fit._design)
    scheme = resampling.Scheme(design.recording, _block_length(design.recording, resample, block_length))
    with progress_bar(n, "Resampling", progress) as bar:
        template, undecided = single_threaded(templates.prepare, fit, design, scheme)
        seeds, size = np.random.SeedSequence(seed).spawn(n), resampling.batch_size(template)
        tasks = ((template, seeds[first : first + size], size) for first in range(0, n, size))
        members = []
        for batch in run_tasks(resampling.learn_batch, tasks, n_jobs, is_large=True):
            members += batch
            bar.update(len(batch))

    networks, orders, graphs, converged = zip(*members, strict=True)
    failures = converged.count(False)
    if failures > _FEW_FAILURES * n:
        message = (
            f"The solver stopped before its tolerance on {failures} of {n} resamples, so the bands of responses and "
            "forecasts may be too narrow."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return DBNEnsemble(
        fit=fit,
        seed=seed,
        block_length=scheme.block_length,
        converged=failures <= _FEW_FAILURES * n,
        _networks=stack(list(networks)),
        _orders=np.array(orders),
        _graphs=np.array(graphs),
        _undecided=undecided,
    )


def _block_length(recording: np.ndarray, resample: str, block_length: int | None) -> int | None:
    """The length of the blocks, or None for whole recordings."""
    n_recordings, n_rows = len(np.unique(recording)), len(recording)
    if one_of("resample", resample, ("auto", "blocks", "recordings")) == "recordings":
        if n_recordings < 2 or block_length is not None:
            raise InputError(
                f'resample="recordings" needs two or more recordings, and no block_length; the series has '
                f'{n_recordings}. Use resample="blocks".'
            )
        return None
    if block_length is not None:
        return whole_number("block_length", block_length, 1, n_rows // 2)
    if resample == "auto" and n_recordings >= _MANY_RECORDINGS:
        return None
    return min(round(2 * n_rows ** (1 / 3)), n_rows // 5)
