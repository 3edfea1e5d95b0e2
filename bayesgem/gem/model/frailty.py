"""Each stream's own multiplier, which is conjugate and so is always integrated out.

With N events where E were expected at a multiplier of 1, a Gamma(a, a) prior gives the posterior Gamma(a + N, a + E).
If the multiplier may be renewed between blocks, the same holds within each *spell* between two renewals, and a
forward and a backward pass sum over all the ways of cutting a stream into spells.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from bayesgem.compiled import kernel
from bayesgem.gem.model.structure import Frailty


class Smoothed(NamedTuple):
    """The posterior of the multipliers.

    Attributes
    ----------
    log_likelihood : shape (streams,)
        log E[prod(multiplier ** count * exp(-multiplier * expected))].
    mean : shape (blocks,)
    opens, opens_last : shape (blocks,)
        The probability that a spell begins with each block, and that the stream's last one does.
    """

    log_likelihood: np.ndarray
    mean: np.ndarray
    opens: np.ndarray
    opens_last: np.ndarray


def smooth(frailty: Frailty | None, count: np.ndarray, expected: np.ndarray, stream_offset: np.ndarray) -> Smoothed:
    return Smoothed(*_smooth(*(frailty or (0.0, 0.0)), count, expected, stream_offset))


def log_survival(count: np.ndarray, expected: np.ndarray, concentration: np.ndarray | float | None) -> np.ndarray:
    """The log-likelihood of spells, as in `Smoothed`, for arrays of any shape."""
    if concentration is None:
        return -expected
    # This is log(Gamma(a + N) / (Gamma(a) a^N)), in a form that keeps its digits when a is large.
    some = np.maximum(count, 1)
    constant = np.where(count > 0, gammaln(some) - betaln(some, concentration) - some * np.log(concentration), 0.0)
    return constant - (concentration + count) * np.log1p(expected / concentration)


@kernel
def _smooth(
    a: float, renewal: float, count: np.ndarray, expected: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    total, (mean, opens, opens_last) = np.zeros(len(offset) - 1), np.zeros((3, len(count)))
    longest = np.diff(offset).max() if renewal > 0 else 0
    weight, level = np.empty((longest, longest)), np.empty((longest, longest))
    forward, backward = np.empty(longest + 1), np.empty(longest + 1)
    rising = np.zeros(int(count.sum()) + 1 if a > 0 else 1)
    known = 0
    for stream in range(len(total)):
        first, size = offset[stream], offset[stream + 1] - offset[stream]
        if size == 0:
            continue
        events, exposure = int(count[first : first + size].sum()), expected[first : first + size].sum()
        opens[first] = opens_last[first] = 1.0
        if a == 0:
            total[stream], mean[first : first + size] = -exposure, 1.0
            continue
        while known < events:
            rising[known + 1], known = rising[known] + math.log1p(known / a), known + 1
        if renewal == 0 or size == 1:
            total[stream] = rising[events] - (a + events) * math.log1p(exposure / a)
            mean[first : first + size] = (a + events) / (a + exposure)
            continue
        stay, leave = math.log1p(-renewal), math.log(renewal)
        forward[0] = backward[size] = 0.0
        for last in range(size):
            events, exposure, top = 0, 0.0, -np.inf
            for start in range(last, -1, -1):
                events, exposure = events + int(count[first + start]), exposure + expected[first + start]
                own = rising[events] - (a + events) * math.log1p(exposure / a) + (last - start) * stay
                weight[start, last], level[start, last] = own + leave * (start > 0), (a + events) / (a + exposure)
                top = max(top, forward[start] + weight[start, last])
            mass = 0.0
            for start in range(last + 1):
                mass += math.exp(forward[start] + weight[start, last] - top)
            forward[last + 1] = top + math.log(mass)
        total[stream] = forward[size]
        for start in range(size - 1, -1, -1):
            mass, running = 1e-300, 0.0
            for last in range(size - 1, start - 1, -1):
                chance = math.exp(forward[start] + weight[start, last] + backward[last + 1] - forward[size])
                mass, running = mass + chance, running + chance * level[start, last]
                mean[first + last] += running
                if last == size - 1:
                    opens_last[first + start] = chance
            opens[first + start], backward[start] = mass, math.log(mass) + forward[size] - forward[start]
    return total, mean, opens, opens_last
