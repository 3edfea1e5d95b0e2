"""Simulated event logs and series whose true graph is known."""

# The function hides the module of the same name, which stays importable by its full path.
from bayesgem.simulate.curves import random_event_log
from bayesgem.simulate.events import EventModel, events, paper_model, random_event_model
from bayesgem.simulate.series import lorenz96, random_dbn

__all__ = ["EventModel", "events", "lorenz96", "paper_model", "random_dbn", "random_event_log", "random_event_model"]
