"""How accurate and how honest the default event model is: `python -m benchmarks.gem_accuracy [SECTION ...]`."""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.stats import rankdata

import bayesgem as bg
from bayesgem import simulate

from .common import DATA, print_table

WORKING_HOURS = np.where((np.arange(24) >= 9) & (np.arange(24) < 17), 2.6, 0.2)
INDEPENDENT = simulate.EventModel(rates=dict(zip("ABCDE", (0.02, 0.05, 0.05, 0.1, 0.2), strict=True)))
BEST_KNOWN = {"alarms_18": 0.613, "alarms_24": 0.488, "alarms_59": 0.652}


def truth_matrix(fit: bg.GEMFit, truth: pd.DataFrame) -> np.ndarray:
    edges = set(zip(truth["cause"], truth["effect"], strict=True))
    return np.array([[(cause, effect) in edges for effect in fit.labels] for cause in fit.labels])


def f1(found: np.ndarray, truth: np.ndarray) -> float:
    return 2 * (found & truth).sum() / max(found.sum() + truth.sum(), 1)


def f1_of(fit: bg.GEMFit, model: simulate.EventModel) -> float:
    return f1(fit.edge_probabilities.to_numpy() > 0.5, truth_matrix(fit, model.edges))


def auroc(score: np.ndarray, truth: np.ndarray) -> float:
    n = truth.sum()
    return (rankdata(score)[truth].sum() - n * (n + 1) / 2) / (n * (len(truth) - n))


def uneven(n_streams: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).lognormal(-0.245, 0.7, n_streams)


def paper(seeds: range) -> None:
    rows = []
    for number in (1, 2, 3):
        model = simulate.paper_model(number)
        for n_streams in (5, 10):
            logs = [simulate.events(model, n_streams=n_streams, duration=1000, seed=seed) for seed in seeds]
            scores = {
                score: np.mean([f1_of(bg.fit_gem(log, score=score), model) for log in logs])
                for score in ("marginal", "bic")
            }
            rows.append({"model": str(number), "streams": str(n_streams), **scores})
    table = pd.DataFrame(rows)
    table.loc[len(table)] = ["mean", "", table["marginal"].mean(), table["bic"].mean()]
    print_table(table, f"F1 on the paper's models, {len(seeds)} samples each")


def random_models(seeds: range) -> None:
    rows = []
    for n_labels, own in ((5, [s + 1000 * k for s in seeds for k in range(4)]), (15, seeds), (50, seeds[:3])):
        probability, truth, scores = [], [], []
        for seed in own:
            model = simulate.random_event_model(n_labels, seed=seed)
            log = simulate.events(model, n_streams=(2, 5, 10)[seed % 3], duration=1000, seed=seed)
            fit = bg.fit_gem(log)
            probability.append(fit.edge_probabilities.to_numpy().ravel())
            truth.append(truth_matrix(fit, model.edges).ravel())
            scores.append((f1_of(fit, model), f1_of(bg.fit_gem(log, score="bic"), model), fit.converged))
        p, true = np.concatenate(probability), np.concatenate(truth)
        bins = np.minimum((10 * p).astype(int), 9)
        marginal, bic, converged = np.mean(scores, axis=0)
        unsure = (p > 0.2) & (p < 0.8)
        rows.append(
            {
                "labels": str(n_labels),
                "models": str(len(own)),
                "F1": marginal,
                "F1 of BIC": bic,
                "calibration error": np.abs(np.bincount(bins, p - true)).sum() / len(p),
                "true above 0.9": true[p > 0.9].mean(),
                "mean p in 0.2-0.8": p[unsure].mean(),
                "true there": true[unsure].mean(),
                "converged": converged,
            }
        )
    print_table(pd.DataFrame(rows), "Random models, 2 to 10 streams of length 1000")


def coverage(seeds: range) -> None:
    rows = []
    for n_streams in (1, 5):
        inside = []
        for seed in (s + 1000 * k for s in seeds for k in range(6)):
            model = simulate.random_event_model(5, seed=seed)
            log = simulate.events(model, n_streams=n_streams, duration=1000, seed=seed)
            rates = bg.fit_gem(log, parents=model.parents).rates.query("not prior_only")
            inside += [row.lower <= model.rate(row.effect, row.state) <= row.upper for row in rates.itertuples()]
        rows.append({"streams": str(n_streams), "rates": str(len(inside)), "covered": np.mean(inside)})
    print_table(pd.DataFrame(rows), "90% intervals of the rates, on the true graph")


def independent_logs(seed: int) -> dict[str, bg.EventLog]:
    """Five labels without any edge, as real logs record them. Numeric times are hours."""

    def draw(**options: object) -> bg.EventLog:
        return simulate.events(INDEPENDENT, **{"n_streams": 40, "duration": 720, "seed": seed, **options})

    def dated(log: bg.EventLog, step: str) -> pd.DataFrame:
        frame = log.to_frame()
        return frame.assign(time=(pd.Timestamp("2026-01-05") + pd.to_timedelta(frame["time"], unit="h")).dt.floor(step))

    rhythm = {"rhythm": WORKING_HOURS, "period": 24}
    whole = draw()
    spans = [(stream, *span) for stream in whole.streams for span in ((0, 300), (450, 720))]
    rng = np.random.default_rng(seed)
    return {
        "ideal": whole,
        "uneven streams": draw(activity=uneven(40, seed)),
        "working hours, date-times": bg.read_events(dated(draw(**rhythm), "s")),
        "working hours, plain numbers": draw(**rhythm),
        "both": bg.read_events(dated(draw(activity=uneven(40, seed), **rhythm), "s")),
        "dates only": bg.read_events(dated(draw(duration=2400), "D")),
        "declared outage": bg.read_events(
            whole.to_frame().query("time <= 300 or time >= 450"),
            spans=pd.DataFrame(spans, columns=["stream", "start", "end"]),
        ),
        "3000 short streams, no spans": bg.read_events(draw(n_streams=3000, duration=12).to_frame()),
        "the same, of any length": bg.read_events(draw(n_streams=3000, duration=rng.exponential(12, 3000)).to_frame()),
        "the same, uneven": bg.read_events(draw(n_streams=3000, duration=12, activity=uneven(3000, seed)).to_frame()),
    }


def nulls(seeds: range) -> None:
    false = pd.DataFrame(
        [{name: len(bg.fit_gem(log).edges) for name, log in independent_logs(seed).items()} for seed in seeds]
    )
    print_table(false.mean().rename_axis("log").reset_index(name="false edges of 25"), "Five independent labels")


def power(seeds: range) -> None:
    first = simulate.paper_model(1)
    trigger = simulate.EventModel(
        parents={"B": {"A": 0.5}}, rates={"A": 0.005, "B": {(): 0.01, ("A",): 10.0}, "C": 0.1, "D": 0.2}
    )
    scores, found, errors = [], [], []
    for seed in seeds:
        log = simulate.events(first, n_streams=10, duration=1000, activity=uneven(10, seed), seed=seed)
        scores.append(f1_of(bg.fit_gem(log), first))
        fit = bg.fit_gem(simulate.events(trigger, n_streams=5, duration=1000, seed=seed))
        found.append(fit.edge_probabilities.loc["A", "B"] > 0.5)
        response = fit.response("A", "B")
        errors.append(abs(np.log(np.interp(0.25, response["delay"], response["mean"]) / 10)) if found[-1] else np.inf)
    figures = {
        "F1 on model 1, 10 uneven streams": np.mean(scores),
        "share of rare triggers found (ratio 1000)": np.mean(found),
        "worst factor of their rates": np.exp(max(errors)),
    }
    print_table(pd.Series(figures).rename_axis("what").reset_index(name="value"), "Power")


def held_out(seeds: range) -> None:
    logs = {
        "diabetes": bg.read_events(DATA / "events/diabetes/events.csv"),
        "sepsis": bg.read_events(DATA / "events/sepsis/events.csv", time="Complete Timestamp"),
        "stackoverflow": bg.read_events(DATA / "events/stackoverflow/events.csv.gz"),
    }
    rows = []
    for name, log in logs.items():
        streams = np.random.default_rng(seeds[0]).permutation(log.streams)
        train, test = log.select(streams[len(streams) // 4 :]), log.select(streams[: len(streams) // 4])
        fits = {
            "default": bg.fit_gem(train),
            "BIC": bg.fit_gem(train, score="bic"),
            "Poisson": bg.fit_gem(train, parents={}, baseline="shared"),
        }
        rows.append({"log": name, **{kind: fit.log_likelihood(test) / test.n_events for kind, fit in fits.items()}})
    print_table(pd.DataFrame(rows), "Log-likelihood per event of a held-out quarter of the streams")


def read_alarms(name: str) -> bg.EventLog:
    """All devices are observed from the log's first event to its last."""
    times = pd.read_csv(DATA / "events" / name / "events.csv")["time"]
    return bg.read_events(DATA / "events" / name / "events.csv", start=times.min(), end=times.max())


def alarm_scores(fit: bg.GEMFit, name: str) -> dict[str, float]:
    off_diagonal = ~np.eye(len(fit.labels), dtype=bool)
    truth = truth_matrix(fit, pd.read_csv(DATA / "events" / name / "truth.csv", dtype=str))[off_diagonal]
    probability = fit.edge_probabilities.to_numpy()[off_diagonal]
    place = fit.ranking.reset_index().pivot_table("index", "cause", "effect").to_numpy()[off_diagonal]
    return {
        "F1": f1(probability > 0.5, truth),
        "AUROC": auroc(-place, truth),
        "complete graph": f1(truth | True, truth),
    }


def alarms(seeds: range) -> None:
    rows = []
    for name, knowledge in [
        *((name, None) for name in BEST_KNOWN),
        ("alarms_59", DATA / "events/alarms_59/knowledge.csv"),
    ]:
        fit = bg.fit_gem(read_alarms(name), knowledge=knowledge, seed=seeds[0])
        about = {"log": name + (" with knowledge" if knowledge else ""), "edges": str(len(fit.edges))}
        rows.append({**about, **alarm_scores(fit, name), "best known F1": BEST_KNOWN[name], "converged": fit.converged})
    print_table(pd.DataFrame(rows), "Alarm logs, without self-loops")


if __name__ == "__main__":
    sections = {f.__name__: f for f in (paper, random_models, coverage, nulls, power, held_out, alarms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--first-seed", type=int, default=500)
    parser.add_argument("--samples", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bg.ConvergenceWarning)  # The tables report convergence themselves.
    for section in arguments.sections or sections:
        sections[section](range(arguments.first_seed, arguments.first_seed + arguments.samples))
