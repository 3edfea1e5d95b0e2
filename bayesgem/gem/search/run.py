"""Run the search that a score asks for, with the labels shared among workers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesgem.gem.model.average import ModelAverage
from bayesgem.gem.model.label_model import LabelModel, Setting
from bayesgem.gem.options import choose_baselines
from bayesgem.gem.search.conclusions import describe_parents
from bayesgem.gem.search.findings import Findings, Pair
from bayesgem.gem.search.label import LabelSearch, SharedPriors
from bayesgem.gem.search.space import SearchSpace
from bayesgem.gem.search.stages import N_STAGES, learn_labels
from bayesgem.gem.search.table.greedy import PaperSearch, search
from bayesgem.gem.specification import Specification
from bayesgem.gem.states.exposure import Exposure
from bayesgem.gem.states.timeline import Timeline
from bayesgem.parallel import workers
from bayesgem.progress import progress_bar

# Below this many events times labels, threads would spend their time waiting for Python's lock.
_WORTH_THREADS = 150_000


def run_search(
    timeline: Timeline, asked: Specification, settings: Mapping[str, Any], n_jobs: int | None, progress: bool | None
) -> tuple[ModelAverage, dict[str, Findings]]:
    """`settings` has the keywords score, window_search, baseline, sweeps and seed of `fit_gem`."""
    score, labels = settings["score"], timeline.labels
    space = SearchSpace(timeline, asked, *choose_baselines(timeline, settings["baseline"], score))
    with (
        progress_bar(len(labels) * (N_STAGES if score == "marginal" else 1), "learning the graph", progress) as bar,
        workers(n_jobs, is_large=timeline.log.n_events * len(labels) > _WORTH_THREADS) as run,
    ):
        map_labels = partial(_map_labels, space, run, bar.update)
        if score == "marginal":
            found = learn_labels(space, settings["seed"], settings["sweeps"], map_labels)
        else:
            conditional = settings["window_search"] == "conditional" or (settings["window_search"], score) == (
                "auto",
                "bic",
            )
            found = map_labels(_paper_search, labels, PaperSearch(space, score, conditional))
    findings = dict(zip(labels, found, strict=True))
    has_parts = any(finding.estimate.parts is not None for finding in found)
    setting = Setting(timeline, asked, space.cycle if has_parts else None, space.block_length)
    models = {label: LabelModel(setting, finding.estimate) for label, finding in findings.items()}
    return ModelAverage(setting, models, {label: finding.alternatives for label, finding in findings.items()}), findings


def _paper_search(paper: PaperSearch, effects: Sequence[str]) -> list[Findings]:
    found, exposure = [], Exposure(paper.space.timeline)
    for effect, (parents, gains) in zip(effects, search(paper, effects), strict=True):
        pairs = {cause: Pair(np.inf if cause in dict(parents) else -np.inf, gain) for cause, gain in gains.items()}
        label = LabelSearch(paper.space, effect, SharedPriors(paper.graph_prior), {})
        found.append(describe_parents(label, parents, pairs, exposure, score_of=paper.score_of))
    return found


def _map_labels(
    space: SearchSpace,
    run: Callable[..., Iterable[Any]],
    advance: Callable[[int], Any],
    function: Callable[..., list[Any]],
    labels: Sequence[str],
    shared: Any,
    *per_label: Sequence[Any],
) -> list[Any]:
    """Call ``function(shared, labels, *per_label)`` for each label, or for all at once if statements couple them."""
    advance(len(space.labels) - len(labels))
    # Large labels go first, so that no worker is left with one at the end.
    groups = [[at] for at in sorted(range(len(labels)), key=lambda at: -space.sizes[labels[at]])]
    groups = [list(range(len(labels)))] if space.asked.has_separation_claims and labels else groups
    tasks = ((shared, *([values[at] for at in group] for values in (labels, *per_label))) for group in groups)
    results: dict[int, Any] = {}
    for result, group in zip(run(function, tasks), groups, strict=True):
        results.update(zip(group, result, strict=True))
        advance(len(group))
    return [results[at] for at in range(len(labels))]
