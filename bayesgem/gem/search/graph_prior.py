"""What the expert's statements say about the graph alone, whatever the rates."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from bayesgem.gem.search.separation import is_separated
from bayesgem.knowledge import Depends, Independent, LessLikely, MoreLikely, Statement

Graph = Mapping[str, Collection[str]]
# By effect, then by cause.
LogOdds = Mapping[str, Mapping[str, float]]


def uniform_log_odds(labels: Sequence[str], log_odds: float) -> LogOdds:
    return dict.fromkeys(labels, dict.fromkeys(labels, log_odds))


@dataclass(frozen=True)
class Claim:
    """An edge or a connection is there, or is not; breaking the claim costs `weight` in log-probability."""

    cause: str
    effect: str
    given: tuple[str, ...] | None
    connected: bool
    weight: float

    def holds(self, graph: Graph) -> bool:
        if self.given is None:
            return (self.cause in graph[self.effect]) == self.connected
        return is_separated(graph, self.cause, self.effect, self.given) != self.connected


class GraphPrior:
    """The log-probability of parent sets: fixed log-odds per edge, less the penalties of broken claims.

    Claims are penalised one by one. If `pooled`, a label's claims are summed first, so that one that holds offsets
    one that does not.
    """

    def __init__(self, log_odds: LogOdds, claims: Iterable[Claim], pooled: bool) -> None:
        self.log_odds = log_odds
        groups = defaultdict(list)
        for number, claim in enumerate(claims):
            groups[claim.effect if pooled else number].append(claim)
        self._everywhere: list[list[Claim]] = []
        self._by_edge: dict[tuple[str, str], list[list[Claim]]] = defaultdict(list)
        for group in groups.values():
            if any(claim.given is not None for claim in group):
                self._everywhere.append(group)
            else:
                for edge in {(claim.cause, claim.effect) for claim in group}:
                    self._by_edge[edge].append(group)

    def edge_log_odds(self, graph: Graph, cause: str, effect: str, parents: Collection[str]) -> float:
        """The prior log-odds of one more edge, given the effect's other `parents` and the rest of the graph."""
        groups = [*self._by_edge.get((cause, effect), ()), *self._everywhere]
        if not groups:
            return self.log_odds[effect][cause]
        absent, present = ({**graph, effect: values} for values in (parents, {*parents, cause}))
        return self.log_odds[effect][cause] + sum(
            _penalty(group, absent) - _penalty(group, present) for group in groups
        )


def _penalty(group: Sequence[Claim], graph: Graph) -> float:
    return max(0.0, sum(-claim.weight if claim.holds(graph) else claim.weight for claim in group))


def paper_claims(statements: Iterable[Statement]) -> list[Claim]:
    """The claims under the paper's scores, where a confidence c is the weight logit(c)."""
    return [
        Claim(
            s.cause, s.effect, s.given, isinstance(s, Depends), _logit(s.confidence) if s.weight is None else s.weight
        )
        for s in statements
        if isinstance(s, Depends | Independent)
    ]


def posterior_claims(
    statements: Sequence[Statement], log_odds: LogOdds, overall_rate: Mapping[str, float]
) -> list[Claim]:
    """The claims under the marginal score, where a confidence in an edge raises its prior probability to that level."""
    raised: dict[tuple[str, str], float] = {}
    others = []
    for s in statements:
        if isinstance(s, MoreLikely | LessLikely) and s.weight:
            level = direction_log_odds(s, overall_rate[s.effect])
        elif isinstance(s, Depends | MoreLikely | LessLikely) and s.confidence and getattr(s, "given", None) is None:
            level = _logit(s.confidence)
        else:
            others.append(s)
            continue
        raised[s.cause, s.effect] = max(raised.get((s.cause, s.effect), 0.0), level - log_odds[s.effect][s.cause])
    return paper_claims(others) + [Claim(cause, effect, None, True, w) for (cause, effect), w in raised.items()]


def direction_log_odds(statement: MoreLikely | LessLikely, overall_rate: float) -> float:
    """How sure a direction is. For a weight, this inverts the rule that turns a confidence into one."""
    return _logit(statement.confidence) if statement.weight is None else math.log1p(statement.weight * overall_rate)


def _logit(probability: float | None) -> float:
    assert probability is not None
    return math.log(probability / (1 - probability))
