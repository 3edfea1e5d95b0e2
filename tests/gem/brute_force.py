"""Slow and plain versions of the event model's mathematics, to check the fast ones against."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import gammaln


def frame(rows):
    return pd.DataFrame(rows, columns=["stream", "time", "label"])


def proximal(recent):
    return tuple(sorted(set(recent)))


def cells(events, spans, effect, windows, summary=proximal):
    """Counts and durations by state, from the definition: a parent is active at t if it occurred in [t - w, t)."""
    counts, durations = Counter(), Counter()
    for stream, start, end in spans:
        own = sorted((time, label) for name, time, label in events if name == stream)

        def state(now, own=own):
            return summary(
                tuple(label for time, label in own if label in windows and now - windows[label] <= time < now)
            )

        counts.update(state(time) for time, label in own if label == effect and start <= time <= end)
        cuts = {start, end} | {time + shift for time, label in own for shift in (0, windows.get(label, 0))}
        for left, right in itertools.pairwise(sorted(cut for cut in cuts if start <= cut <= end)):
            durations[state((left + right) / 2)] += right - left
    return counts, durations


def log_marginal(count, duration, a, b):
    count, duration = np.asarray(count), np.asarray(duration)
    return float(np.sum(a * np.log(b) - gammaln(a) + gammaln(a + count) - (a + count) * np.log(b + duration)))


def parent_sets(labels, windows):
    for choice in itertools.product([None, *windows], repeat=len(labels)):
        yield {label: window for label, window in zip(labels, choice, strict=True) if window}
