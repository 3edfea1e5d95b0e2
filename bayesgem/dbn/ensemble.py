"""How stable each edge is under resampling, and bands for forecasts and responses."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgem.dbn.fitted import Fitted
from bayesgem.dbn.forecaster import Forecaster
from bayesgem.dbn.network import take
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.prediction import effects
from bayesgem.display import Summary

if TYPE_CHECKING:
    import xarray as xr

_OFTEN_REVERSED = 0.2
_STABLE = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class DBNEnsemble(Forecaster):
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

    fit: Any
    seed: int
    block_length: int | None
    converged: bool
    fitted: Fitted
    models: Model
    graphs: np.ndarray
    undecided: np.ndarray

    _kind = "dbn_ensemble"
    _picture = "summary_graph"

    def __len__(self) -> int:
        return len(self.graphs)

    @property
    def _models(self) -> Model:
        return self.models

    @property
    def edges(self) -> pd.DataFrame:
        """The fit's edges, and then those that it lacks but most resamples have.

        The columns are cause, effect, lag, strength, stability, direction_undecided, probability, slope and in_fit.
        A lag-0 edge's direction is undecided if the reverse fits the data about as well, or if it is reversed in
        more than a fifth of the resamples that link its two variables.
        """
        fitted, outcome, stability = self.fitted, self.fitted.outcome, self.graphs.mean(axis=0)
        present = stability[:, : len(stability)]
        return fitted.table(
            outcome.graph | (stability > _STABLE),
            ["in_fit", "strength", "stability"],
            strength=outcome.strengths,
            stability=stability,
            direction_undecided=fitted.at_lag_zero(
                self.undecided | (_OFTEN_REVERSED * (present + present.T) < present.T)
            ),
            probability=outcome.beliefs.probability,
            slope=fitted.slopes,
            in_fit=outcome.graph,
        )

    @property
    def stability(self) -> "xr.DataArray":
        """The stability of every edge, whether in the fit or not, with the dimensions lag, cause, effect."""
        return self.fitted.cube(self.graphs.mean(axis=0), "stability")

    def response(self, cause: str, effect: str, lag: int | None = None, *, level: float = 0.9) -> pd.DataFrame:
        """The fit's response curve, with a band over the resamples' curves.

        Parameters
        ----------
        cause, effect, lag
            As for `DBNFit.response`.
        level
            The share of the resamples that the band holds.

        Returns
        -------
        DataFrame
            As for `DBNFit.response`, with the columns lower and upper.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> list(bg.fit_dbn(series, max_lag=2).bootstrap(3).response("x0", "x1").columns)
        ['value', 'response', 'lower', 'upper']
        """
        members = [take(self.models, i) for i in range(len(self))]
        return effects.response(self.fitted.predictive, *self.fitted.edge(cause, effect, lag), members, level)

    def summary(self) -> Summary:
        """Describe the resampling, and list the edges with their stability.

        Returns
        -------
        Summary
            Text that a notebook shows as HTML.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> "3, of blocks" in bg.fit_dbn(series, max_lag=2).bootstrap(3).summary()
        True
        """
        drawn = "whole recordings" if self.block_length is None else f"blocks of {self.block_length:,} rows"
        facts = self.fit.facts | {"resamples": f"{len(self):,}, of {drawn}"}
        facts["converged"] = "yes" if self.converged and self.fit.converged else "no"
        note = "Stability is the share of resamples that kept an edge, not the probability that it is real."
        return Summary("Bootstrap of a dynamic Bayesian network", facts, (note, *self.fit.notes), {"Edges": self.edges})
