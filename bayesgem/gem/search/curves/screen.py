"""The evidence for one more curve from each cause, summed over the single pieces that it could consist of.

The label's overall level is free to give way. A trigger's gain is the lower bound that Jensen's inequality gives from
two sums over the events, which has the form of a factor's gain for an effective count.
"""

import math
from enum import IntEnum

import numpy as np

from bayesgem.compiled import inner, loop
from bayesgem.gem.model.priors import MEANS, WEIGHTS
from bayesgem.gem.search.curves.sums import WIDEST, Sums
from bayesgem.gem.search.partitions import log_gain

# The prior probability that a piece starts at once. Otherwise it covers one of the last few bins before its end.
_AT_ONCE = 0.75
# An edge is an effect of a size that matters. So a piece's prior falls off where an effect of typical size would have
# a squared z-score below this: over an instant, or over all the time.
_POWER = 4.0
# A piece in which fewer events are expected, and none occur, says nothing.
_UNSEEN = 1e-3


class Screened(IntEnum):
    """The columns of `screen`.

    The log Bayes factors summed over the pieces that raise the rate and over those that lower it. Then, of the most
    probable piece: its log Bayes factor, its bounds on the grid, its value, and the events that it adds, with their
    standard error.
    """

    RAISING, LOWERING, GAIN, LOWER, UPPER, VALUE, ADDED, ERROR = range(8)


@inner
def trigger_gain(
    first: float, second: float, exposure: float, n_events: float, typical: float, overlap: float
) -> tuple[float, float]:
    """The log Bayes factor of a trigger and its rate, from `pairs_by_delay` with the weight 1 / (additive rate).

    `typical` is the scale of the prior of the number of events that it makes, and `overlap` the share of its
    information that the cause's other triggers hold already.
    """
    if exposure <= 0:
        return 0.0, 0.0
    count = min(first**2 / second, n_events) if first > 0 and second > 0 else 0.0
    ratio = first / exposure if count > 0 else 0.0
    expected = count / ratio if count > 0 else 0.0
    spread = math.sqrt((count * (1 - count / n_events) + 0.5) / (1 - overlap))
    if ratio <= 1:
        slope, mass = 1 - ratio + 0.8 * ratio * (1 - min(expected / n_events, 1.0)) / spread, 0.0
        for part in range(len(MEANS)):
            mass += WEIGHTS[part] / (1 + MEANS[part] * typical * slope)
        return math.log(mass), 0.0
    rest = max(n_events - count, 1e-9)
    gain = (count * math.log(ratio) + rest * math.log(rest / (n_events - expected))) / (1 - overlap)
    made = min((count - expected) / (1 - expected / n_events) / (1 - overlap), n_events)
    density = 1e-300
    for part in range(len(MEANS)):
        density += WEIGHTS[part] / (MEANS[part] * typical) * math.exp(-made / (MEANS[part] * typical))
    width = 1.2533 * spread / (1 - expected / n_events) * (1 + math.erf(math.sqrt(max(gain, 0.0))))
    return gain - math.log1p(1 / (density * width)), made / exposure


@inner
def _factor_gain(count: float, expected: float, n_events: float, total: float) -> tuple[float, float]:
    rest, room = n_events - count, max(total - expected, 0.0)
    level = (rest + 1) / (room + 1)
    if count == 0 and expected == 0:
        return 0.0, 1.0
    gain = log_gain(count, level * expected, 0.0) + (n_events + 1) * math.log(level * (total + 1) / (n_events + 1))
    gain += (n_events + 1) - level * (total + 1)
    return gain, (count + 1) / (level * expected + 1)


@loop
def screen(
    sums: Sums,
    mass: np.ndarray,
    log_mass: np.ndarray,
    typical: np.ndarray,
    n_events: float,
    total: float,
    out: np.ndarray,
) -> None:
    """Fill `out`, (causes, kinds, `Screened`). `mass` is the prior of each end, and `total` all expected events."""
    count, expected, square = sums
    for row in range(len(out)):
        for kind in range(3):
            result, best, top, raising, lowering, prior = out[row, kind], -np.inf, 0.0, 1e-300, 1e-300, 1e-300
            known, gain, value, factor = (-1.0, 0.0, 0.0), 0.0, 0.0, 1.0
            for upper in range(1, count.shape[2]):
                n_delayed = min(WIDEST, upper - 1)
                for option in range(n_delayed + 1):
                    lower = upper - option if option else 0
                    n, second = (
                        count[kind, row, upper] - count[kind, row, lower],
                        square[option, row, upper] * (kind == 0),
                    )
                    e = max(expected[kind, row, upper] - expected[kind, row, lower], 0.0)
                    # Most short pieces have no events, and then gain the same.
                    seen = n, e if n > 0 else e * (e >= _UNSEEN) if kind else 1.0 * (e > 0), second
                    if seen != known:
                        if kind:
                            gain, value = _factor_gain(n, seen[1], n_events, total)
                        else:
                            gain, value = trigger_gain(n, second, e, n_events, typical[row], 0.0)
                        if gain > top:
                            raising, lowering, top = (
                                raising * math.exp(top - gain),
                                lowering * math.exp(top - gain),
                                gain,
                            )
                        known, factor = seen, math.exp(gain - top)
                    if kind:
                        added, variance, power = e * (value - 1), e * value, e * max(1 - e / total, 0.0)
                    else:
                        added, variance = e * value, (n * n / second if second > 0 else 0.0)
                        power = typical[row] ** 2 * max(1 / (variance + 1) - 1 / (n_events + 1), 0.0) * (e > 0)
                    share = (1 - _AT_ONCE) / n_delayed if option else _AT_ONCE if n_delayed else 1.0
                    share *= (power + 1e-6) / (power + _POWER)
                    prior, weighted = prior + share * mass[row, upper], gain + log_mass[row, upper]
                    # A piece without events or exposure leans neither way.
                    weight, side = share * mass[row, upper] * factor, 0.5 if kind and n == 0 and e < 0.1 else added >= 0
                    raising, lowering = raising + side * weight, lowering + (1 - side) * weight
                    if value > 0 and e > 0 and weighted > best and weighted + math.log(share) > best + 1e-7:
                        best, result[2], result[3], result[4] = weighted + math.log(share), gain, lower, upper
                        result[5], result[6], result[7] = value, added, math.sqrt(variance)
            result[0], result[1] = top + math.log(raising / prior), top + math.log(lowering / prior)
