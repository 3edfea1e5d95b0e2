"""One small asymmetric example of each kind of model, shared by the tests of the outputs."""

from functools import cache

import numpy as np
import pandas as pd

import bayesgem as bg
from bayesgem.simulate import EventModel, events

# Names that a spreadsheet, HTML, DOT or matplotlib would take for code. The cause sorts after its effect.
CAUSE, EFFECT, BYSTANDER = '_a"b$x$', "=1+1", "<b>\\n"


@cache
def event_frame():
    rates = {CAUSE: 0.1, EFFECT: {(): 0.05, (CAUSE,): 1.0}, BYSTANDER: 0.1}
    model = EventModel(parents={EFFECT: {CAUSE: 2}}, rates=rates)
    frame = events(model, n_streams=3, duration=400, seed=0).to_frame()
    return frame.assign(
        time=pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(frame["time"], unit="h").dt.round("s")
    )


@cache
def series_frame():
    cause, noise, bystander = np.random.default_rng(0).normal(size=(3, 150))
    values = {CAUSE: cause, EFFECT: 2 * np.tanh(np.roll(cause, 1)) + 0.3 * noise, BYSTANDER: bystander}
    return pd.DataFrame(values, index=pd.date_range("2012-01-31", periods=150, freq="ME")).round(3)


@cache
def small_fit(kind):
    """Return the fit of kind "gem", "dbn" or "dbn_ensemble", whose only edge is CAUSE -> EFFECT."""
    if kind == "gem":
        return bg.fit_gem(event_frame(), knowledge=[bg.Depends(cause=CAUSE, effect=EFFECT)], time_unit="1h")
    if kind == "dbn":
        return bg.fit_dbn(series_frame(), max_lag=1, knowledge=[bg.Forbid(cause=BYSTANDER, effect=CAUSE)])
    return small_fit("dbn").bootstrap(4)


KINDS = ("gem", "dbn", "dbn_ensemble")
