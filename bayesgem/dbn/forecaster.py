"""What a fit and its ensembles both work out by simulation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesgem.dbn.fitted import Fitted
from bayesgem.dbn.outcome import Model
from bayesgem.dbn.prediction import forecasts, impulses
from bayesgem.results import Result


class Forecaster(Result):
    """The base of `DBNFit`, which simulates draws from its posterior, and `DBNEnsemble`, which has its resamples."""

    fitted: Fitted

    if TYPE_CHECKING:

        @property
        def _models(self) -> Model: ...

    @property
    def variables(self) -> tuple[str, ...]:
        """Their names, in the order of the series."""
        return self.fitted.series.variables

    @property
    def _nodes(self) -> tuple[str, ...]:
        return self.variables

    def forecast(
        self,
        history: Any = None,
        steps: int = 1,
        *,
        do: Mapping[str, Any] | None = None,
        level: float = 0.9,
        seed: int = 0,
        progress: bool | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Forecast the steps after a history from 1,000 simulated paths, each with its own graph, weights and noise.

        Parameters
        ----------
        history
            Anything that `read_series` takes, with its keywords in ``reading``; by default the fitted series. Of
            several recordings, the last is continued.
        steps
            How many.
        do
            Variables to hold, each at one value or at one per step; None leaves a step alone. This takes the edges to
            be causal, and all other mechanisms to stay as they are.
        level
            The intervals' coverage.
        seed
            For the paths. Forecasts with one seed share their noise, so their difference is due to ``do`` alone.
        progress
            Whether to show a progress bar; by default on a terminal and in a notebook.

        Returns
        -------
        DataFrame
            step, time (if the history has times), variable, mean, lower, upper. A binary variable's mean is the
            probability of its higher value. A category has the code of its most probable level there, and if any
            variable is text, a column ``level`` has that level's name.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> held = bg.fit_dbn(series, max_lag=2).forecast(steps=2, do={"x0": [1, 4]})
        >>> held.query("variable == 'x0'")["mean"].tolist()
        [1.0, 4.0]
        """
        history = self.fitted.history(history, reading)
        return forecasts.forecast(self.fitted.predictive, self._models, history, steps, do, level, seed, progress)

    def paths(
        self,
        history: Any = None,
        steps: int = 1,
        *,
        draws: int = 100,
        do: Mapping[str, Any] | None = None,
        seed: int = 0,
        progress: bool | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """The simulated futures behind a forecast, for questions about several steps or variables at once.

        Parameters
        ----------
        history, steps, do, seed, progress, **reading
            As for `forecast`.
        draws
            The number of paths. With 1,000 they are exactly those of the forecast.

        Returns
        -------
        DataFrame
            draw, step, time (if the history has times), variable, value; and ``level`` as for `forecast`.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> bg.fit_dbn(series, max_lag=2).paths(series, 2, draws=10).shape
        (60, 4)
        """
        history = self.fitted.history(history, reading)
        return forecasts.paths(self.fitted.predictive, self._models, history, steps, draws, do, seed, progress)

    def total_effect(
        self,
        cause: str,
        effect: str,
        steps: int = 10,
        *,
        level: float = 0.9,
        seed: int = 0,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """How one variable answers an impulse to another, through all paths of the graph.

        Parameters
        ----------
        cause, effect
            Variables, neither of them a category.
        steps
            The last step after the impulse.
        level, seed, progress
            As for `forecast`.

        Returns
        -------
        DataFrame
            step (from 0), mean, lower, upper: the effect's change per unit of the impulse, averaged over the states
            in the fitted series. The impulse is one standard deviation of the cause's noise, one more of a count, or
            a binary variable's higher value against its lower. The interval carries the doubt about graph and weights.

        Examples
        --------
        >>> import bayesgem as bg
        >>> series, _ = bg.simulate.random_dbn("log_normal", n_variables=3, n_rows=300)
        >>> float(bg.fit_dbn(series, max_lag=2).total_effect("x0", "x0", 3)["mean"][0])
        1.0
        """
        source, target, _ = self.fitted.edge(cause, effect, None)
        return impulses.total_effect(self.fitted.predictive, self._models, source, target, steps, level, seed, progress)
