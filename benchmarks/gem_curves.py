"""The default event model on logs unlike the paper's: `python -m benchmarks.gem_curves [SECTION ...]`."""

import argparse
from itertools import combinations

import numpy as np
import pandas as pd

import bayesgem as bg
from bayesgem.simulate import random_event_log

from .common import DATA, print_table
from .gem_accuracy import f1, read_alarms, truth_matrix


def read(name: str) -> bg.EventLog:
    if name.startswith("alarms"):
        return read_alarms(name)
    return bg.read_events(
        DATA / "events" / name / "events.csv", time="Complete Timestamp" if name == "sepsis" else None
    )


def held_out_quarter(log: bg.EventLog, seed: int) -> tuple[bg.EventLog, bg.EventLog]:
    streams = np.random.default_rng(seed).permutation(log.streams)
    return log.select(streams[len(streams) // 4 :]), log.select(streams[: len(streams) // 4])


def until(log: bg.EventLog, cuts: pd.Series) -> tuple[bg.EventLog, pd.DataFrame]:
    """The streams of `cuts` up to those times, and their later events with the delay since."""
    events = log.to_frame().loc[lambda own: own["stream"].isin(cuts.index)]
    events["delay"] = events["time"] - events["stream"].map(cuts)
    spans = log.spans.groupby("stream")["start"].min()[cuts.index].reset_index().assign(end=cuts.to_numpy())
    is_later = events["time"] > events["stream"].map(cuts)
    return bg.read_events(events[~is_later].drop(columns="delay"), spans=spans), events[is_later]


def with_counts(forecast: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    counts = events.value_counts(["stream", "label"]).rename("observed")
    return forecast.join(counts, on=["stream", "label"]).fillna({"observed": 0})


def random_logs(seeds: range) -> None:
    rows = []
    for name, options in {
        "8 labels": {},
        "8 labels, no baselines": {"baselines": False},
        "8 labels, 10 streams": {"n_streams": 10},
        "20 labels, one with 14 parents": {"n_labels": 20, "hub_parents": 14},
    }.items():
        probability, truth, scores = [], [], []
        for seed in seeds:
            log, edges = random_event_log(seed=seed, duration=220, **options)
            history, later = until(log, log.spans.groupby("stream")["end"].max() - 20)
            fit = bg.fit_gem(history)
            counts = with_counts(fit.forecast(history, 20, draws=400), later)
            # Counts are whole numbers, so an interval holds more than 90% unless its ends count in part.
            paths = fit.paths(history, 20, draws=200).value_counts(["stream", "label", "draw"]).unstack(fill_value=0)
            drawn = paths.reindex(counts[["stream", "label"]].itertuples(index=False), fill_value=0).to_numpy()
            seen, rng = counts[["observed"]].to_numpy(), np.random.default_rng(seed)
            level = (drawn < seen).mean(axis=1) + rng.random(len(seen)) * (drawn == seen).mean(axis=1)
            probability.append(fit.edge_probabilities.to_numpy().ravel())
            truth.append(truth_matrix(fit, edges).ravel())
            inside = counts["observed"].between(counts["lower"], counts["upper"]).mean()
            scores.append((f1(probability[-1] > 0.5, truth[-1]), inside, np.mean(np.abs(level - 0.5) <= 0.45)))
        p, true = np.concatenate(probability), np.concatenate(truth)
        error = np.abs(np.bincount(np.minimum((10 * p).astype(int), 9), p - true)).sum() / len(p)
        means = dict(zip(("F1", "coverage", "randomised coverage"), np.mean(scores, axis=0), strict=True))
        rows.append({"logs": name, **means, "calibration error": error, "true above 0.9": true[p > 0.9].mean()})
    print_table(pd.DataFrame(rows), f"Random logs with curves and baselines, {len(seeds)} each")


def next_labels(fit: bg.GEMFit, train: bg.EventLog, test: bg.EventLog) -> dict[str, float]:
    """How often the likeliest next label is among the next instant's, after every instant of the held-out streams."""

    def instants(log: bg.EventLog) -> pd.DataFrame:
        table = log.to_frame().groupby(["stream", "time"])["label"].agg(tuple).reset_index()
        return table.assign(following=table.groupby("stream")["label"].shift(-1)).dropna()

    known, asked = instants(train), instants(test).reset_index(drop=True).rename_axis("cut").reset_index()
    pairs = known.explode("following")
    usual = pairs.value_counts(["label", "following"]).reset_index().drop_duplicates("label")
    markov = asked["label"].map(dict(zip(usual["label"], usual["following"], strict=True)).get)
    prefixes = asked[["cut", "stream", "time"]].merge(test.to_frame(), on="stream", suffixes=("_cut", ""))
    prefixes = prefixes.query("time <= time_cut").assign(stream=lambda own: "after " + own["cut"].astype(str))
    found = fit.next_event(prefixes[["stream", "time", "label"]])
    best = found.loc[found.groupby("stream")["probability"].idxmax()].set_index("stream")["label"]
    guesses = {"next label right": best["after " + asked["cut"].astype(str)], "by a Markov chain": markov}
    return {
        name: np.mean([guess in labels for guess, labels in zip(own, asked["following"], strict=True)])
        for name, own in guesses.items()
    }


def processes(seeds: range) -> None:
    rows = []
    taxi = [bg.read_events(DATA / f"events/taxi/{part}.csv.gz") for part in ("train", "test")]
    for name, (train, test) in {"taxi": taxi, "sepsis": held_out_quarter(read("sepsis"), seeds[0])}.items():
        fit = bg.fit_gem(train)
        per_event = fit.log_likelihood(test) / (test.n_events - test.n_streams)
        rows.append({"log": name, "log-likelihood per event but the first": per_event, **next_labels(fit, train, test)})
    print_table(pd.DataFrame(rows), "Held-out streams of process logs")


def forecasts(seeds: range) -> None:
    log, week = read("diabetes"), pd.Timedelta("7D")
    spans = log.spans.groupby("stream").agg(start=("start", "min"), end=("end", "max"))
    spans = spans[spans["end"] - spans["start"] > 2 * week]
    history, later = until(log, spans["end"] - week)
    counts = with_counts(bg.fit_gem(history).forecast(history, week), later)
    weeks = counts["stream"].map((spans["end"] - spans["start"]) / week - 1)
    naive = with_counts(counts[["stream", "label"]], history.to_frame())["observed"] / weeks
    errors = {"forecast": counts["mean"], "the patient's past rate": naive}
    rows = {name: [(own - counts["observed"]).abs().mean()] for name, own in errors.items()}
    inside = counts["observed"].between(counts["lower"], counts["upper"]).mean()
    print_table(pd.DataFrame(rows).assign(coverage=inside), "diabetes: mean absolute error in each patient's last week")

    train, test = held_out_quarter(read("sepsis"), seeds[0])
    fit, events, tables = bg.fit_gem(train), test.to_frame(), []
    for start, horizon in (("ER Sepsis Triage", "1h"), ("Release", "30D")):
        history, later = until(test, events[events["label"].str.startswith(start)].groupby("stream")["time"].min())
        counts = with_counts(fit.forecast(history, horizon), later[later["delay"] <= pd.Timedelta(horizon)])
        totals = counts.groupby("label")[["mean", "observed"]].sum().query("observed >= 15 or mean >= 15")
        tables.append(totals.reset_index().assign(after=f"{start}, {horizon}"))
    print_table(pd.concat(tables), "sepsis: forecast and observed counts of held-out cases")


def stability(seeds: range) -> None:
    rows = []
    for name in ("sepsis", "diabetes", "alarms_18"):
        fits = [bg.fit_gem(read(name), seed=seed) for seed in seeds[:3]]
        moved = np.ptp([fit.edge_probabilities.to_numpy() for fit in fits], axis=0) > 0.5
        sure = [fit.ranking.query("probability > 0.95").set_index(["cause", "effect"])["size"] for fit in fits]
        flipped = max(int((one * other < 0).sum()) for one, other in combinations(sure, 2))
        converged = all(fit.converged for fit in fits)
        rows.append({"log": name, "moved by 0.5": moved.sum(), "changed sign": flipped, "converged": converged})
    print_table(pd.DataFrame(rows), "Three seeds")


if __name__ == "__main__":
    sections = {own.__name__: own for own in (random_logs, processes, forecasts, stability)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--first-seed", type=int, default=500)
    parser.add_argument("--samples", type=int, default=10)
    arguments = parser.parse_args()
    for section in arguments.sections or sections:
        sections[section](range(arguments.first_seed, arguments.first_seed + arguments.samples))
