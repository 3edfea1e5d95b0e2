"""Both learners on simulated examples, with and without an expert's statements, printed against the truth."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

import bayesgem as bg
from bayesgem.display import short, table_text
from bayesgem.knowledge import Statement
from bayesgem.simulate import EventModel, events

# Rates are per day, and windows are in days.
_CLINIC = EventModel(
    parents={"fever": {"infection": 4, "antibiotic": 5}, "antibiotic": {"fever": 2}, "rash": {"antibiotic": 6}},
    rates={
        "infection": 0.06,
        "check-up": 0.08,
        "fever": {(): 0.05, ("infection",): 0.6, ("antibiotic",): 0.02, ("antibiotic", "infection"): 0.25},
        "antibiotic": {(): 0.02, ("fever",): 0.35},
        "rash": {(): 0.02, ("antibiotic",): 0.06},
    },
)


def run_demo(seed: int = 0) -> None:
    """Print both examples. The data are few on purpose: that is where statements matter."""
    _event_example(seed)
    print()
    _series_example(seed)
    print("\nNext: 'bayesgem gem --help' for event logs, and 'bayesgem dbn --help' for series.")


def _event_example(seed: int) -> None:
    log = events(_CLINIC, n_streams=6, duration=120, seed=seed)
    print(f"1. Event model: {log.n_events} simulated events of {log.n_streams} patients over 120 days", flush=True)
    statements: list[Statement] = [
        bg.LessLikely(cause="antibiotic", effect="fever"),
        bg.MoreLikely(cause="antibiotic", effect="rash"),
        bg.Forbid(cause="rash", effect="infection"),
    ]
    _compare(lambda knowledge: bg.fit_gem(log, knowledge=knowledge), statements, _CLINIC.edges)


def _series_example(seed: int) -> None:
    rain, sun, *noise = np.random.default_rng(seed).normal(size=(5, 150))
    river = 2 * np.tanh(np.roll(rain, 2)) + 0.6 * noise[0]
    warmth = 0.8 * sun + noise[1]
    algae = 0.25 * np.roll(warmth, 1) - 0.6 * river + noise[2]
    series = pd.DataFrame({"rain": rain, "sun": sun, "river": river, "warmth": warmth, "algae": algae})
    edges = [("rain", "river", 2), ("sun", "warmth", 0), ("warmth", "algae", 1), ("river", "algae", 0)]
    truth = pd.DataFrame(edges, columns=["cause", "effect", "lag"])
    print(f"2. Dynamic Bayesian network: {len(series)} simulated days at a lake", flush=True)
    statements: list[Statement] = [bg.Forbid(cause="warmth", effect="sun"), bg.Depends(cause="warmth", effect="algae")]
    _compare(lambda knowledge: bg.fit_dbn(series, max_lag=2, knowledge=knowledge), statements, truth)


def _compare(learn: Callable[[Sequence[Statement]], Any], statements: Sequence[Statement], truth: pd.DataFrame) -> None:
    fits = {"data alone": learn(()), "with the expert": learn(statements)}
    keys = [name for name in ("cause", "effect", "lag") if name in truth]
    table = truth[keys].assign(truth="edge")
    for name, fit in fits.items():
        found = fit.edges[keys].assign(**{name: fit.edges["probability"].map("{:.2f}".format)})
        table = table.merge(found, on=keys, how="outer")
    table = table.fillna({"truth": "no edge"}).sort_values(["truth", *keys])
    _section("True and found edges, with the probability of those found", table)
    scores = pd.DataFrame({name: bg.compare(fit, truth) for name, fit in fits.items()}).T
    _section("Against the truth", scores.map(lambda value: short(round(value, 2))).rename_axis("learned from"))
    _section(
        "What the data say about the expert's statements", fits["with the expert"].statements[["statement", "verdict"]]
    )


def _section(heading: str, table: pd.DataFrame) -> None:
    print(textwrap.indent(f"\n{heading}\n{table_text(table)}", "   "), flush=True)
