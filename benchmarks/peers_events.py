"""Run tick's ADM4 on an event log, in an environment that has it: peers_events.py FILE.csv.

Prints the seconds of the fit, without imports, and the strength of each edge as [cause, effect, strength].
"""

import json
import sys
import time

import pandas as pd
from tick.hawkes import HawkesADM4

if __name__ == "__main__":
    log = pd.read_csv(sys.argv[1], dtype={"label": str}).sort_values("time")
    log["time"] = log["time"].astype(float) - log["time"].min()
    labels = sorted(log["label"].unique())
    events = [
        [own["time"][own["label"] == label].to_numpy(copy=True) for label in labels] for _, own in log.groupby("stream")
    ]
    ends = pd.Series(log["time"].max(), range(len(events))).to_numpy(copy=True)
    started = time.perf_counter()
    learner = HawkesADM4(decay=0.1)
    learner.fit(events, ends)
    seconds = time.perf_counter() - started
    edges = [
        [cause, effect, learner.adjacency[j, i]] for i, cause in enumerate(labels) for j, effect in enumerate(labels)
    ]
    print(json.dumps({"first": seconds, "edges": edges}))
