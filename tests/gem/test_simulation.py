import json

import numpy as np
import pytest
from scipy import stats

from bayesgem import InputError
from bayesgem.simulate import EventModel, events, paper_model, random_event_model


def state_at(model, effect, time, times, labels):
    """The state by its definition, from the events of one stream."""
    windows = model.windows(effect)
    if model.summary is not None:
        reach = dict(windows)
        pairs = zip(times, labels, strict=True)
        return model.summary(tuple(label for at, label in pairs if 0 < time - at <= reach.get(label, 0)))
    active = {}
    for name, window in reversed(windows):
        if np.any((labels == name) & (times < time) & (times >= time - window)):
            active[name] = name if [parent for parent, _ in windows].count(name) == 1 else f"{name}<={window:g}"
    return tuple(sorted(active.values()))


def rescaled_gaps(model, log, effect):
    """The integral of the true intensity between consecutive events of a one-stream log."""
    times, labels = log.times, np.array(log.labels)[log.label_index]
    cuts = np.unique(np.concatenate([[0], times, *(times + window for _, window in model.windows(effect))]))
    rates = []
    for middle in (cuts[1:] + cuts[:-1]) / 2:
        near = slice(*np.searchsorted(times, [middle - 31, middle]))
        rates.append(model.rate(effect, state_at(model, effect, middle, times[near], labels[near])))
    area = np.concatenate([[0], np.cumsum(np.diff(cuts) * rates)])
    return np.diff(area[np.searchsorted(cuts, times[labels == effect])], prepend=0)


SEVERAL_WINDOWS = EventModel(
    parents={"B": {"A": [1, 6]}}, rates={"A": 0.2, "B": {(): 0.4, ("A<=1",): 2.0, ("A<=6",): 0.05}}
)
LATEST_WINS = EventModel(
    parents={"C": {"A": 3, "B": 5}},
    rates={"A": 0.3, "B": 0.2, "C": {(): 0.1, ("A",): 1.5, ("B",): 0.02}},
    summary=lambda recent: recent[-1:],
)


@pytest.mark.parametrize(
    ("model", "effect"),
    [(paper_model(3), "A"), (paper_model(3), "E"), (SEVERAL_WINDOWS, "B"), (LATEST_WINS, "C")],
    ids=["self-loop", "two parents", "several windows", "own summary"],
)
def test_rescaled_gaps_are_unit_exponential(model, effect):
    gaps = rescaled_gaps(model, events(model, duration=6000, seed=1), effect)
    assert stats.kstest(gaps, "expon").pvalue > 0.01


@pytest.mark.parametrize("resolution", [None, 0.5])
@pytest.mark.parametrize("slowness", [1, 100], ids=["part by part", "thinned"])
def test_multipliers_scale_each_stream_and_part(slowness, resolution):
    log = events(
        EventModel(rates={"A": 1 / slowness, "B": 2 / slowness}),
        n_streams=2,
        duration=[6000 * slowness, 3000 * slowness],
        activity=[[1, 1], [3, 0]],
        rhythm=[0.5, 0, 2],
        period=6,
        resolution=resolution,
    )
    counts = np.zeros((2, 2, 3))
    np.add.at(counts, (log.stream_index, log.label_index, (log.times // 2 % 3).astype(int)), 1)
    expected = np.array([[2000, 4000], [3000, 0]])[..., None] * [0.5, 0, 2]
    assert np.all(np.abs(counts - expected) <= 4 * np.sqrt(expected))


def test_rounded_events_act_from_the_next_tick_for_a_whole_window():
    model = EventModel(parents={"B": {"A": 0.3}}, rates={"A": 0.5, "B": {(): 0.0, ("A",): 20.0}})
    log = events(model, duration=2000, resolution=0.1)
    ticks = np.rint(log.times / 0.1).astype(int)
    cause, effect = (np.bincount(ticks[log.label_index == index], minlength=20_000) for index in (0, 1))
    active = np.convolve(cause, [0, 1, 1, 1])[:20_000] > 0
    assert effect[~active].sum() == 0
    assert effect[active].mean() == pytest.approx(2, rel=0.05)
    assert effect[active].var() == pytest.approx(2, rel=0.1)


def test_the_limit_on_events_is_checked_before_the_work():
    explosive = EventModel(parents={"A": {"A": 1}}, rates={"A": {(): 1, ("A",): 1e9}})
    for model in (EventModel(rates={"A": 1e9}), explosive):
        with pytest.raises(InputError, match="one call may simulate 100,000,000"):
            events(model, duration=1000)


def test_the_seed_decides_the_log():
    first, again, other = (events(paper_model(1), n_streams=3, duration=50, seed=seed) for seed in (1, 1, 2))
    assert first.to_frame().equals(again.to_frame())
    assert not first.to_frame().equals(other.to_frame())


def test_paper_models_match_their_published_parameters(shared_data):
    published = json.loads((shared_data / "events" / "paper_models.json").read_text())
    for number in (1, 2, 3):
        model = paper_model(number)
        for effect, entry in published[f"model_{number}"].items():
            assert dict(model.windows(effect)) == entry["parents"]
            for key, rate in entry["rates"].items():
                state = tuple(sorted(name for name, digit in zip(entry["parents"], key, strict=True) if digit == "1"))
                assert model.rate(effect, state) == rate


def test_random_models_have_the_stated_size():
    model = random_event_model(200, mean_parents=1, max_parents=2, seed=3)
    assert len(model.labels) == 200
    assert model.edges.groupby("effect").size().max() == 2
    assert len(model.edges) == pytest.approx(200 * (2 - 3 / np.e), rel=0.2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: EventModel(rates={"A": 1}, parents={"A": {"Z": 1}}), "'Z'"),
        (lambda: EventModel(rates={"A": {(): 1}}, parents={"A": {"A": 1}}), r"state \('A',\)"),
        (lambda: EventModel(rates={"A": -1}), "at least 0"),
        (lambda: paper_model(4), "1, 2 and 3"),
        (lambda: events(paper_model(1), n_streams=2, activity=[1, 2, 3]), "`activity` has the shape"),
        (lambda: events(paper_model(1), duration=0), "`duration`"),
        (lambda: events(paper_model(1), rhythm=[1, 2]), "`period`"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
