"""Find the step to which a log's times were rounded, whatever their unit."""

import numpy as np
from scipy.special import bdtrc

# With fewer gaps than this, a common step is as likely to be chance as rounding.
_MIN_GAPS = 30
# Months, and dates across a change of the clocks, miss a regular lattice by up to this share of a step.
_CALENDAR_SLACK = 0.15
_MIN_TIED_SHARE = 0.01
_NEARLY_ALL, _PARTLY = 0.9, 0.1
_COMMONEST_GAPS = 5


def find_resolution(gaps: np.ndarray, offsets: np.ndarray, noise: float) -> float | None:
    """Return the largest step of which all gaps are whole multiples, or None if the times are continuous.

    Parameters
    ----------
    gaps : (n,) array
        Times between neighbouring events of a stream, zeros included.
    offsets : (m,) array
        Times since the first event of the stream. They pin the step down over long distances.
    noise : float
        The rounding error that floating point may have left in a gap.
    """
    positive = gaps[gaps > noise]
    if len(positive) < _MIN_GAPS:
        return None
    lengths = np.unique(np.concatenate([positive, offsets[offsets > noise]]))
    exact = _common_step(lengths, noise)
    if len(positive) <= (1 - _MIN_TIED_SHARE) * len(gaps) and (exact is None or exact < lengths[0] / 2):
        return _calendar_step(lengths) or exact
    return exact


def usual_step(gaps: np.ndarray, grain: int, day: float | None) -> float | None:
    """Return a step, in ticks, of which one label's positive gaps are multiples, if chance cannot explain it.

    A label can be recorded more coarsely than its log. Dates pile up so sharply that a part of the gaps is enough, as
    when only some rows have a time of day. Gaps may be off by `grain`, and a `day` is given in ticks.
    """
    values, counts = np.unique((gaps + grain // 2) // grain, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_COMMONEST_GAPS]
    repeated = np.sort(values[commonest[(counts[commonest] > 1) & (values[commonest] > 0)]])
    step = _common_step(repeated.astype(float), 0.0 if grain == 1 else 1.0) if len(repeated) else None
    if len(gaps) < _MIN_GAPS or step is None or step < 2:
        return None
    multiple = np.rint(gaps / (step * grain))
    fits = (multiple > 0) & (np.abs(gaps / grain - multiple * step) <= (0.1 if grain == 1 else 1 + multiple))
    is_date = grain > 1 if day is None else abs(step * grain / day - 1) < 1e-3
    # A schedule repeats one gap only.
    share = _PARTLY if is_date and len(repeated) > 2 else _NEARLY_ALL
    if fits.mean() < share or bdtrc(fits.sum() - 1, len(gaps), 1 / step) > 1e-9:
        return None
    return float(gaps[fits].sum(dtype=float) / multiple[fits].sum())


def _common_step(lengths: np.ndarray, noise: float) -> float | None:
    """Run Euclid's algorithm on sorted lengths while tracking how far the step may be off."""
    step, error = float(lengths[0]), noise
    while 16 * error < step or error == 0:
        # Beyond this length the step's own error would hide a remainder.
        trusted = lengths if error == 0 else lengths[: np.searchsorted(lengths, step * step / (8 * error))]
        if len(trusted) == 0:
            return None
        multiple = np.rint(trusted / step)
        remainder = np.abs(trusted - multiple * step)
        misses = np.flatnonzero(remainder > multiple * error + noise)
        if len(misses):
            step, error = float(remainder[misses[0]]), float(multiple[misses[0]]) * error + noise
        elif len(trusted) == len(lengths):
            return float(trusted[-1] / multiple[-1])
        elif noise / multiple[-1] < error:
            step, error = float(trusted[-1] / multiple[-1]), noise / float(multiple[-1])
        else:
            return None
    return None


def _calendar_step(lengths: np.ndarray) -> float | None:
    """Return a step near the shortest length that all lengths nearly fit, refining it from short to long ones."""
    step = float(lengths[lengths < 1.3 * lengths[0]].mean())
    reach = 1.5
    while True:
        near = lengths[lengths < reach * step]
        multiple = np.rint(near / step)
        step = float(near @ multiple / (multiple @ multiple))
        if np.abs(near / step - multiple).max() > _CALENDAR_SLACK:
            return None
        if len(near) == len(lengths):
            return step
        reach = 2 * reach - 0.5
