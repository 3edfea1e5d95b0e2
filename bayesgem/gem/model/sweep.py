"""The compiled passes that turn the intervals in which parameters apply into a path, and the path into a `Design`.

A *change* is a tick after which a parameter applies once more (+1) or once less (-1). Changes are sorted by tick.
Outputs are allocated at their largest possible size, of which only the part that is written takes up memory.
"""

import numpy as np

from bayesgem.compiled import kernel


@kernel
def clipped(
    origin: np.ndarray, begin: np.ndarray, until: np.ndarray, lower: int, upper: int
) -> tuple[np.ndarray, np.ndarray]:
    """The intervals from `lower` to `upper` after each origin, within its bounds, without the empty ones."""
    start, end, size = np.empty_like(origin), np.empty_like(origin), 0
    for index in range(len(origin)):
        start[size], end[size] = max(origin[index] + lower, begin[index]), min(origin[index] + upper, until[index])
        size += start[size] < end[size]
    return start[:size], end[:size]


@kernel
def scrambled(number: int) -> int:
    """A hash whose bits all look random, so that sums of hashes tell sets apart."""
    code = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    code = (code ^ (code >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return int(np.int64(code ^ (code >> np.uint64(27))))


@kernel
def cut_segments(
    span_start: np.ndarray,
    span_end: np.ndarray,
    tick: np.ndarray,
    parameter: np.ndarray,
    sign: np.ndarray,
    n_additive: int,
    n_parameters: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut the spans at every change.

    Returns the rows start, end, span, cell and the number of changes made so far, with a column per segment; and the
    cells' factors as compressed rows.
    """
    out, keys = np.empty((5, len(span_start) + len(tick)), np.int64), np.zeros(n_parameters, np.int64)
    for own in range(n_additive, n_parameters):
        keys[own] = scrambled(own)
    size, done, code = 0, 0, 0
    for span in range(len(span_start)):
        now, stop = span_start[span], span_end[span]
        while now < stop:
            while done < len(tick) and tick[done] <= now:
                code, done = code + sign[done] * keys[parameter[done]], done + 1
            until = min(tick[done], stop) if done < len(tick) else stop
            out[0, size], out[1, size], out[2, size], out[3, size], out[4, size] = now, until, span, code, done
            size, now = size + 1, until

    first = _renumber(out[3, :size])
    offset, factors = (
        np.zeros(len(first) + 1, np.int64),
        np.empty(len(first) * (n_parameters - n_additive) + 1, np.int32),
    )
    active, done, filled = np.zeros(n_parameters, np.int32), 0, 0
    for cell in range(len(first)):
        for change in range(done, out[4, first[cell]]):
            active[parameter[change]] += sign[change]
        done = out[4, first[cell]]
        for own in range(n_additive, n_parameters):
            factors[filled] = own
            filled += active[own] > 0
        offset[cell + 1] = filled
    return out[:, :size], offset, factors[:filled].copy()


@kernel
def _renumber(codes: np.ndarray) -> np.ndarray:
    """Replace hashes by numbers in the order in which they appear, and return where each first does."""
    distinct, first = np.empty(len(codes), np.int64), np.empty(len(codes), np.int64)
    size, index, mask = 0, 0, 255
    while index < len(codes):
        # A table that is no larger than it need be stays in the processor's cache.
        mask = 8 * mask + 7
        slots = np.full(mask + 1, -1, np.int32)
        for number in range(size):
            slot = distinct[number] & mask
            while slots[slot] >= 0:
                slot = (slot + 1) & mask
            slots[slot] = number
        while index < len(codes) and 3 * size < mask:
            slot = codes[index] & mask
            while slots[slot] >= 0 and distinct[slots[slot]] != codes[index]:
                slot = (slot + 1) & mask
            if slots[slot] < 0:
                slots[slot], distinct[size], first[size], size = size, codes[index], index, size + 1
            codes[index], index = slots[slot], index + 1
    return first[:size]


@kernel
def sum_segments(done: np.ndarray, parameter: np.ndarray, sign: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The sum of the values that apply in each segment."""
    sums, total, made = np.empty(len(done)), 0.0, 0
    for segment in range(len(done)):
        while made < done[segment]:
            total, made = total + sign[made] * values[parameter[made]], made + 1
        sums[segment] = max(total, 0.0)
    return sums


@kernel
def tally_segments(
    block: np.ndarray,
    cell: np.ndarray,
    done: np.ndarray,
    duration: np.ndarray,
    events: np.ndarray,
    parameter: np.ndarray,
    sign: np.ndarray,
    n_additive: int,
    n_blocks: int,
) -> tuple[np.ndarray, ...]:
    """Add up the segments' durations and events. Returns the fields of `Design` from monomial_cell to mixed_cell."""
    weight, most, n_active, made, n_cells = np.zeros(n_additive), 1, 0, 0, 0
    for segment in range(len(block)):
        for change in range(made, done[segment]):
            if parameter[change] < n_additive:
                n_active -= weight[parameter[change]] > 0
                weight[parameter[change]] += sign[change]
                n_active += weight[parameter[change]] > 0
        made, most, n_cells = done[segment], most + n_active * (1 + events[segment]), max(n_cells, cell[segment] + 1)
    number, weight[:] = np.zeros((n_cells, n_additive), np.int32), 0.0
    place, active = np.zeros(n_additive, np.int64), np.zeros(n_additive, np.int64)
    cell_of, rate_of, entry_of = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.int64)
    monomials, durations, counts = np.empty(most, np.int32), np.empty(most), np.empty(most)
    sources, weights = np.empty(most, np.int32), np.empty(most)
    mixed, block_offset = np.zeros((3, events.sum() + 1), np.int64), np.zeros(n_blocks + 1, np.int64)
    n_entries, n_monomials, n_mixed, n_sources, n_active, made = 0, 0, 0, 0, 0, 0
    for segment in range(len(block)):
        for change in range(made, done[segment]):
            own = parameter[change]
            if own < n_additive:
                weight[own] += sign[change]
                if weight[own] == 0:
                    n_active -= 1
                    active[place[own]], place[active[n_active]] = active[n_active], place[own]
                elif weight[own] == sign[change]:
                    active[n_active], place[own], n_active = own, n_active, n_active + 1
        made, here, first = done[segment], cell[segment], block_offset[block[segment]]
        for at in range(n_active):
            own = active[at]
            if number[here, own] == 0:
                cell_of[n_monomials], rate_of[n_monomials], entry_of[n_monomials] = here, own, -1
                n_monomials = number[here, own] = n_monomials + 1
            entry = entry_of[number[here, own] - 1]
            if entry < first:
                entry = entry_of[number[here, own] - 1] = n_entries
                monomials[entry], durations[entry], counts[entry], n_entries = number[here, own] - 1, 0, 0, entry + 1
            durations[entry] += weight[own] * duration[segment]
            if n_active == 1:
                counts[entry] += events[segment]
        block_offset[block[segment] + 1] = n_entries
        for _ in range(events[segment] if n_active > 1 else 0):
            for at in range(n_active):
                sources[n_sources], weights[n_sources], n_sources = active[at], weight[active[at]], n_sources + 1
            mixed[0, n_mixed + 1], mixed[1, n_mixed], mixed[2, n_mixed] = n_sources, block[segment], here
            n_mixed += 1
    return (
        cell_of[:n_monomials].copy(),
        rate_of[:n_monomials].copy(),
        block_offset,
        monomials[:n_entries].copy(),
        durations[:n_entries].copy(),
        counts[:n_entries].copy(),
        mixed[0, : n_mixed + 1],
        sources[:n_sources].copy(),
        weights[:n_sources].copy(),
        mixed[1, :n_mixed],
        mixed[2, :n_mixed],
    )
