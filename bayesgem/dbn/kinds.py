"""Each variable's kind, the scale on which it varies evenly, and which of its values are fresh readings."""

from collections.abc import Mapping

import numpy as np
from scipy.special import pdtrc

from bayesgem.arguments import known_name
from bayesgem.dbn.series.reading import MAX_LEVELS
from bayesgem.dbn.series.series import Series
from bayesgem.errors import InputError
from bayesgem.messages import quoted

_MOST_CODES = 8
_LARGEST_MEAN_COUNT = 100  # larger counts are as good as continuous
_GAIN_OF_A_LOG = 0.05  # in log-likelihood per row; it also has to pay _CHANCE_GAIN
_CHANCE_GAIN = 5.0
_FEWEST_READINGS = 30  # a value that changes less often is a setting
_OFTEN_HELD, _SELDOM_NEXT = 0.25, 0.1


def find_kinds(series: Series, given: Mapping[str, str]) -> dict[str, str]:
    """Each variable's kind: the given one, if its values allow that, or else the one that they suggest."""
    given = {known_name(name, series.variables, "variable", "kinds="): kind for name, kind in given.items()}
    kinds = {}
    for name, column in zip(series.variables, series.values.T, strict=True):
        values = column[~np.isnan(column)]
        if name in given:
            _check_kind(name, given[name], values, name in series.categories)
        kinds[name] = given.get(name) or _kind_of(
            values, series.recording_index[~np.isnan(column)], name in series.categories
        )
    return kinds


def _kind_of(values: np.ndarray, recording: np.ndarray, is_text: bool) -> str:
    n_levels = len(np.unique(values))
    if n_levels <= 2:
        return "binary" if n_levels == 2 else "continuous"
    if is_text:
        return "categorical"
    if _are_counts(values) and (mean := values.mean()) < _LARGEST_MEAN_COUNT:
        # Counts change from row to row by about the root of their mean, and unlike codes they thin out at the top.
        scatters = np.mean(np.diff(values) ** 2) > mean / 2
        if (
            scatters
            and np.gcd.reduce(values.astype(int)) == 1
            and len(values) * pdtrc(values.max(), mean) < 2 * _CHANCE_GAIN
        ):
            return "count"
    if n_levels <= min(_MOST_CODES, len(values) / 10) and np.all(values == values.round()):
        return "categorical"
    if values.min() >= 0:
        gains = _log_scales(values, recording)[1]
        if gains.max() > _GAIN_OF_A_LOG * len(values) + _CHANCE_GAIN:
            return "positive"
    return "continuous"


def _are_counts(values: np.ndarray) -> bool:
    return bool(np.all((values >= 0) & (values == values.round())))


def _check_kind(name: str, kind: str, values: np.ndarray, is_text: bool) -> None:
    n_levels = len(np.unique(values))
    faults = {
        "it is text": is_text and kind not in ("binary", "categorical"),
        "it has negative values": kind == "positive" and np.any(values < 0),
        "it has negative or fractional values": kind == "count" and not _are_counts(values),
        f"it has {n_levels:,} different values": n_levels > {"binary": 2, "categorical": MAX_LEVELS}.get(kind, np.inf),
    }
    for fault, applies in faults.items():
        if applies:
            raise InputError(
                f"{quoted(name)} cannot be {kind}: {fault}. Give it another kind, or leave it out of kinds=."
            )


def log_width(values: np.ndarray, recording: np.ndarray) -> float:
    """The width ``w`` for which ``log(1 + (x - min x) / w)`` varies most evenly. With ``w = min x`` that is a log."""
    widths, gains = _log_scales(values, recording)
    return float(widths[gains.argmax()])


def _log_scales(values: np.ndarray, recording: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Widths, and what each gains over the plain scale in the likelihood of a normal autoregression, as Box and Cox."""
    spread = np.ptp(values)
    excess = (values - values.min()) / spread
    narrowest = max(np.quantile(excess[excess > 0], 0.05), 1e-12)
    widths = np.append(np.geomspace(narrowest, 1, 8), [values.min() / spread] * int(values.min() > 1e-12 * spread))
    scaled = np.vstack([np.log1p(excess / widths[:, None]), excess])
    # The jump from one recording to the next is no step.
    later = 1 + np.flatnonzero((np.diff(recording) == 0) | (recording[-1] + 1 > len(recording) / 2))
    log_jacobian = np.append(-np.log(excess[later] + widths[:, None]).sum(axis=1), 0)
    scaled -= scaled.mean(axis=1, keepdims=True)
    now, before = scaled[:, later], scaled[:, later - 1]
    memory = np.vecdot(now, before) / np.vecdot(before, before)
    log_likelihood = log_jacobian - len(later) / 2 * np.log((now - memory[:, None] * before).var(axis=1) + 1e-300)
    return widths * spread, log_likelihood[:-1] - log_likelihood[-1]


def held_share(column: np.ndarray) -> float:
    """The share of rows in which a sensor was not read, if it holds its value or is never read twice in a row; else 0.

    A rounded value repeats too, but then moves to the next one on its scale. An amount may rest at zero.
    """
    rows = np.flatnonzero(~np.isnan(column))
    values = column[rows]
    if len(rows) < 3:
        return 0.0
    readings = values[np.diff(values, prepend=np.nan) != 0]
    levels, counts = np.unique(values, return_counts=True)
    repeats = (np.diff(values) == 0) & (values[1:] != levels[counts.argmax()])
    _, place, recurrences = np.unique(readings, return_inverse=True, return_counts=True)
    to_next = (np.abs(np.diff(place)) == 1) & (recurrences[place[1:]] > 1)
    if repeats.mean() > _OFTEN_HELD and len(readings) >= _FEWEST_READINGS and to_next.mean() < _SELDOM_NEXT:
        return 1 - len(readings) / len(column)
    return 1 - len(rows) / len(column) if np.diff(rows).min() > 1 else 0.0
