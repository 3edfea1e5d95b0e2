"""Each stream's own multiplier, which is conjugate and so is always integrated out.

With N events where E were expected at a multiplier of 1, a Gamma(a, a) prior gives the posterior Gamma(a + N, a + E).
If the multiplier may be renewed between blocks, the same holds within each *spell* between two renewals, and a
forward and a backward pass sum over all the ways of cutting a stream into spells.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from bayesgem.compiled import loop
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
    (a, renewal), total, rows = frailty or (0.0, 0.0), np.zeros(len(stream_offset) - 1), np.zeros((3, len(count)))
    longest = (stream_offset[1:] - stream_offset[:-1]).max() if renewal else 0
    room = np.empty((3, longest + 1, longest + 1)), np.zeros(int(count.sum()) + 1 if a else 0)
    _smooth(a, renewal, count, expected, stream_offset, *room, total, rows)
    return Smoothed(total, *rows)


def log_survival(count: np.ndarray, expected: np.ndarray, concentration: np.ndarray | float | None) -> np.ndarray:
    """The log-likelihood of spells, as in `Smoothed`, for arrays of any shape."""
    if concentration is None:
        return -expected
    # This is log(Gamma(a + N) / (Gamma(a) a^N)), in a form that keeps its digits when a is large.
    some = np.maximum(count, 1)
    constant = np.where(count > 0, gammaln(some) - betaln(some, concentration) - some * np.log(concentration), 0.0)
    return constant - (concentration + count) * np.log1p(expected / concentration)


@loop
def _smooth(
    a: float,
    renewal: float,
    count: np.ndarray,
    expected: np.ndarray,
    offset: np.ndarray,
    room: np.ndarray,
    rising: np.ndarray,
    total: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the fields of `Smoothed`. The zeros of `rising` remember log(Gamma(a + N) / (Gamma(a) a^N)) by N."""
    chance, level, forward, mean, opens, opens_last = room[0], room[1], room[2, 0], out[0], out[1], out[2]
    stay, leave, log_gamma, log_a = math.log1p(-renewal), math.log(renewal), math.lgamma(a), math.log(a)
    for stream in range(len(total)):
        first, size = offset[stream], offset[stream + 1] - offset[stream]
        if size == 0:
            continue
        if renewal == 0 or size == 1:
            events, exposure, opens[first], opens_last[first] = 0, 0.0, 1.0, 1.0
            for block in range(first, first + size):
                events, exposure = events + int(count[block]), exposure + expected[block]
            total[stream], log_mass = -exposure, 1.0
            if a > 0:
                if events > 1 and rising[events] == 0:
                    rising[events] = math.lgamma(a + events) - log_gamma - events * log_a
                total[stream] = rising[events] - (a + events) * math.log1p(exposure / a)
                log_mass = (a + events) / (a + exposure)
            for block in range(first, first + size):
                mean[block] = log_mass
            continue
        # `chance` is that of each start of the spell that ends with some block, given the blocks up to that one.
        forward[0] = -leave
        for last in range(size):
            events, exposure, top, mass = 0, 0.0, -np.inf, 0.0
            for start in range(last, -1, -1):
                events, exposure = events + int(count[first + start]), exposure + expected[first + start]
                if events > 1 and rising[events] == 0:
                    rising[events] = math.lgamma(a + events) - log_gamma - events * log_a
                log_mass = (
                    rising[events] - (a + events) * (math.log(a + exposure) - log_a) + (last - start) * stay + leave
                )
                chance[last, start], level[last, start] = forward[start] + log_mass, (a + events) / (a + exposure)
                top = max(top, chance[last, start])
            for start in range(last + 1):
                chance[last, start] = math.exp(chance[last, start] - top) if chance[last, start] > top - 40 else 0.0
                mass += chance[last, start]
            forward[last + 1], chance[last, last + 1] = top + math.log(mass), mass
        total[stream] = forward[size]
        for last in range(size - 1, -1, -1):
            closes, running = (opens[first + last + 1] if last < size - 1 else 1.0) / chance[last, last + 1], 0.0
            for start in range(last + 1):
                log_mass = closes * chance[last, start]
                running += log_mass * level[last, start]
                opens[first + start] += log_mass
                mean[first + start] += running
                if last == size - 1:
                    opens_last[first + start] = log_mass
