"""The default model from design to outcome: baselines, the posterior over graphs, and the weights of the best graph."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayesgem.dbn.acyclic import ancestors, greedy_order
from bayesgem.dbn.baselines.calendar import describe
from bayesgem.dbn.baselines.features import make_features
from bayesgem.dbn.constraints import Constraints, EdgeStatement, constraints_of, lags_of, with_lags
from bayesgem.dbn.design import Design
from bayesgem.dbn.network import Network, input_strengths, resize, take
from bayesgem.dbn.outcome import Baselines, Beliefs, Member, Model, Outcome
from bayesgem.dbn.published import Penalised
from bayesgem.dbn.search import resampling
from bayesgem.dbn.search.draws import draw_models
from bayesgem.dbn.search.families import Family
from bayesgem.dbn.search.graphs import as_graph
from bayesgem.dbn.search.pool import Pool
from bayesgem.dbn.search.posterior import ROUNDS, Search
from bayesgem.dbn.search.sample import Sample
from bayesgem.dbn.search.start import LinearModel
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import Settings
from bayesgem.dbn.weights import WeightFitter, Weights
from bayesgem.messages import counted

N_STAGES = ROUNDS + 2
SEARCH_SEED = 0  # which families get fitted does not follow the user's seed, so neither does the reported graph


class Bayesian:
    """The posterior on one design. Creating it runs the search."""

    def __init__(
        self,
        series: Series,
        design: Design,
        settings: Settings,
        statements: Sequence[EdgeStatement],
        n_jobs: int | None = None,
        on_stage: Callable[[], object] = lambda: None,
    ) -> None:
        rng, constraints = np.random.default_rng(SEARCH_SEED), constraints_of(statements, design)
        if settings.l1 is not None and settings.threshold is None:
            # An L1 penalty that the user chose has the last word on what it removes.
            screen = Penalised(design, settings).fit(constraints)
            alive = design.by_edge(input_strengths(screen.network) + screen.unordered_strengths) > 0
            alive[:, : design.n_variables] |= alive[:, : design.n_variables].T
            stated = (constraints.on_edges.floor > 0) | np.tile(constraints.on_pairs.floor > 0, design.max_lag + 1)
            constraints = constraints._replace(most=np.where(alive | stated, constraints.most, 0))
        self.start = LinearModel(series, design, settings).fit(constraints, rng)
        self.features = make_features(
            design, self.start.basis, self.start.choices, self.start.parents, self.start.graphs.candidates, n_jobs
        )
        design = design._replace(free_sd=self.features.free_sd(design))
        self.series, self.design, self.statements = series, design, statements
        on_stage()

        def searched(is_exact: np.ndarray, on_round: Callable[[], object]) -> Search:
            pool = Pool(Sample.of(design, self.features, rng, is_exact), settings.hidden[0], n_jobs)
            search = Search(pool, constraints, self.start, rng)
            search.climb(on_round)
            return search

        self.search = searched(np.zeros(design.n_variables, dtype=bool), on_stage)
        if self.search.pool.sample.powers.min() < 1 and (is_exact := self._worth_all_rows()).any():
            self.search = searched(is_exact, lambda: None)
        self.posterior = self.search.conclude(np.random.default_rng(settings.seed))
        self.settings = settings

    def _worth_all_rows(self) -> np.ndarray:
        """The variables that lines describe, if all are such or if the linear model found more parents for one.

        Variables that are linked at lag 0 share a power, or the edge would point to the one whose rows count for more.
        """
        best, n_variables = self.search.best, self.design.n_variables
        graph = as_graph([family.parents for family in best], self.design.possible.shape[1])
        groups = connected_components(graph[:, :n_variables], directed=False)[1]
        is_exact = ~np.isin(groups, groups[[not family.is_line for family in best]]) & (
            self.start.basis.drivers is None
        )
        linear = self.design.by_edge(as_graph(self.start.parents, len(self.design.windows))) > 0
        return is_exact & (is_exact.all() or (linear & ~graph)[is_exact].any())

    @property
    def notes(self) -> list[str]:
        n_rows, powers = len(self.search.pool.sample.kept), self.search.pool.sample.powers
        coarsened = counted(int(np.sum(powers < 1)), "variable")
        coarse = (
            f"Curves and hidden drivers are approximate, so the edges into {coarsened} were weighed as if on "
            f"{powers.min() * n_rows:,.0f} rows. Effects too weak to show there are left out."
        )
        part = f"Edges were weighed on a random {n_rows:,} rows."
        return [coarse] * bool(powers.min() < 1) + [part] * bool(powers.max() == 1 and n_rows < len(self.design.rows))

    def outcome(self) -> Outcome:
        design, families = self.design, self.posterior.families
        fitter = WeightFitter(design, self.features.values, self.settings, max(family.width for family in families))
        member, weights, placed = self.member(fitter, families, None)
        strengths = np.sqrt(design.by_edge(np.square(input_strengths(weights.network))))
        return Outcome(
            model=member.model,
            baselines=self._baselines(weights.network.baseline),
            beliefs=self.beliefs(),
            graph=member.graph,
            allowed=self.search.constraints.allowed,
            strengths=strengths,
            lags=lags_of(placed),
            objective=weights.objective,
            converged=weights.converged,
            draws=self._draws(weights.network, member.graph, constraints_of(placed, design)),
        )

    def _draws(self, network: Network, graph: np.ndarray, constraints: Constraints) -> Model | None:
        """None where the network is not that of the search: with more layers, another prior, or bounded strengths."""
        families = self.posterior.families
        is_bounded = constraints.least.any() or np.isfinite(constraints.most[constraints.allowed]).any()
        is_other = (graph != as_graph([family.parents for family in families], graph.shape[1])).any()
        if is_bounded or is_other or len(self.settings.hidden) > 1 or self.settings.l2 is not None:
            return None
        sample, reported = self.search.pool.sample, []
        for family in families:
            fitted = resize(take(network, sample.columns[family.effect]), family.width)
            reported.append(
                family._replace(network=fitted._replace(kernel=fitted.kernel[..., sample.inputs_of(family.parents)]))
            )
        return draw_models(self.search, reported, self.design, self.features)

    def beliefs(self) -> Beliefs:
        posterior, sample, n_variables = self.posterior, self.search.pool.sample, self.design.n_variables
        graph = as_graph([family.parents for family in posterior.families], self.design.possible.shape[1])
        evidence, (estimate, error) = posterior.evidence.copy(), np.zeros((2, n_variables, n_variables))
        evidence[:, :n_variables][ancestors(graph[:, :n_variables]).T | np.eye(n_variables, dtype=bool)] = np.nan
        causes = np.arange(n_variables)
        for family, screen in zip(posterior.families, posterior.screens, strict=True):
            likeliest = posterior.probability[family.effect].reshape(-1, n_variables)[::-1].argmax(axis=0)
            edges = graph.shape[1] - n_variables * (1 + likeliest) + causes
            cause_of = np.repeat(
                np.array(family.parents, dtype=int) % n_variables, [len(sample.inputs[edge]) for edge in family.parents]
            )
            sums = causes[:, None] == cause_of
            estimate[family.effect] = screen.estimate[edges] * self.design.possible[family.effect, edges]
            error[family.effect] = np.where(
                sums.any(axis=1), np.sqrt(np.abs((sums @ screen.covariance * sums).sum(axis=1))), screen.error[edges]
            )
        return Beliefs(
            posterior.probability,
            evidence,
            posterior.needed,
            posterior.pair_log_odds,
            posterior.pair_evidence,
            posterior.undecided,
            estimate,
            error,
        )

    def member(
        self, fitter: WeightFitter, families: Sequence[Family], counts: np.ndarray | None
    ) -> tuple[Member, Weights, list[EdgeStatement]]:
        """Fit the weights for some families, once every required edge has its lag and its place in the graph."""
        design, n_variables = self.design, self.design.n_variables
        graph = as_graph([family.parents for family in families], design.possible.shape[1])
        closes_cycle = np.pad(ancestors(graph[:, :n_variables]).T, [(0, 0), (0, graph.shape[1] - n_variables)])
        placed = with_lags(self.statements, design, 1.0 * graph - closes_cycle)
        constraints = constraints_of(placed, design)
        graph |= constraints.required
        order = greedy_order(1.0 * graph[:, :n_variables], constraints.required[:, :n_variables])
        graph[:, :n_variables] &= order.argsort() < order.argsort()[:, None]
        weights = fitter.fit(families, graph, constraints, counts)
        network = weights.network._replace(baseline=weights.network.baseline[:, :0])
        columns = np.argsort(order.argsort()[design.encoding.variable], kind="stable")
        model = Model(network, columns, weights.noise, self.features.baseline(weights.network.baseline, design))
        return Member(model, graph, weights.converged), weights, placed

    def _baselines(self, coefficients: np.ndarray) -> Baselines:
        design, basis, choices = self.design, self.start.basis, self.start.choices
        used = np.any([choice.variances > 0 for choice in choices], axis=0)
        firsts = np.cumsum([0, *(term.size for term in basis.calendar.terms)])
        chosen = [
            describe(term, basis.calendar, self.series)
            for term, at in zip(basis.calendar.terms, firsts, strict=False)
            if used[at]
        ]
        chosen += ["an offset per recording"] * any(choice.offset_variance for choice in choices)
        loadings = np.zeros((design.n_columns, 0)) if basis.drivers is None else basis.drivers.loadings
        chosen += [counted(loadings.shape[1], "hidden driver")] * bool(loadings.size)
        spreads = np.zeros((design.n_variables, 4))
        np.maximum.at(spreads, design.encoding.variable, self.features.spreads(coefficients, design))
        return Baselines(basis.calendar, tuple(dict.fromkeys(chosen)), spreads, loadings, self.features.spent)


class BayesianResampler(NamedTuple):
    """Repeats the search on resamples, among the families that the full data leave in contention."""

    bayesian: Bayesian
    contenders: list[Family]
    fitter: WeightFitter
    batch_size: int = 5

    @classmethod
    def of(cls, bayesian: Bayesian) -> BayesianResampler:
        contenders = resampling.contenders(bayesian.search)
        width = max(family.width for family in contenders)
        return cls(
            bayesian, contenders, WeightFitter(bayesian.design, bayesian.features.values, bayesian.settings, width)
        )

    def learn(self, counts: list[np.ndarray], rngs: list[np.random.Generator]) -> list[Member]:
        search = self.bayesian.search
        return [
            self.bayesian.member(
                self.fitter, resampling.resampled(search, self.contenders, row_counts, rng), row_counts
            )[0]
            for row_counts, rng in zip(counts, rngs, strict=True)
        ]
