"""Logs from branching processes, drawn without the package's simulator, with each event's true parent."""

import numpy as np
import pandas as pd

import bayesgem as bg


def cascade(rng, backgrounds, links, n_streams=20, length=200.0):
    """`links` maps (cause, effect) to the children per event and the bounds of their uniform delay."""
    rows = []
    for stream in range(n_streams):
        waiting = [
            (time, label, np.nan)
            for label, rate in backgrounds.items()
            for time in rng.uniform(0, length, rng.poisson(rate * length))
        ]
        while waiting:
            time, label, parent = waiting.pop()
            if time < length:
                rows.append((f"s{stream}", time, label, parent))
                for (cause, effect), (size, *delays) in links.items():
                    if cause == label:
                        waiting += [(time + own, effect, time) for own in rng.uniform(*delays, rng.poisson(size))]
    return pd.DataFrame(rows, columns=["stream", "time", "label", "parent"])


def read(events, length=200.0, **options):
    return bg.read_events(events.drop(columns="parent", errors="ignore"), start=0, end=length, **options)


def poisson_rows(rng, stream, label, rate, start, end):
    return [(stream, time, label) for time in rng.uniform(start, end, rng.poisson(rate * (end - start)))]


def edges_of(fit):
    return set(zip(fit.edges["cause"], fit.edges["effect"], strict=True))
