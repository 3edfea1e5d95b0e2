"""The compiled passes that turn the intervals in which parameters apply into a path, and the path into a `Design`.

A *change* is a tick after which one parameter applies once more and another once less. Either may be none, which is
the number after the last parameter. The arrays `on` and `off` hold the two. Outputs are allocated at their largest
possible size, of which only the part that is written takes up memory.

Most of these loops have no branches, as the processor could not predict them: they write, and then move on or not.
"""

import numpy as np

from bayesgem.compiled import loop


@loop
def add_changes(
    origin: np.ndarray,
    begin: np.ndarray,
    until: np.ndarray,
    bounds: np.ndarray,
    first: int,
    none: int,
    tick: np.ndarray,
    on: np.ndarray,
    off: np.ndarray,
    size: int,
) -> int:
    """Append the changes of pieces that apply one at a time, in the order of time, and return the new size.

    The pieces have the rows of `bounds` as delays after each origin, and are the parameters from `first` on.
    """
    closed, latest = -(2**63), none
    for index in range(len(origin)):
        for piece in range(len(bounds)):
            start = max(origin[index] + bounds[piece, 0], begin[index])
            end = min(origin[index] + bounds[piece, 1], until[index])
            if start >= until[index]:
                break
            if start < end:
                # An interval that starts as another ends takes over its change, or with the same parameter undoes it.
                abuts = start == closed
                at = size - abuts
                tick[at], on[at], off[at] = start, first + piece, latest if abuts else none
                at += 1 - (abuts & (latest == first + piece))
                tick[at], on[at], off[at] = end, none, first + piece
                size, closed, latest = at + 1, end, first + piece
    return size


@loop
def cut_segments(
    order: np.ndarray,
    tick: np.ndarray,
    changes: np.ndarray,
    n_states: int,
    keys: np.ndarray,
    ordered: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> int:
    """Put the `changes`, the rows on and off, in `order`, and cut the states' segments at each.

    Fills `out` with the rows start, end and the sum of the `keys` that apply, and `places` with the state's segment and
    the number of changes made so far. Returns the number of segments.
    """
    size, code, n_opened, n_open = 0, 0, 0, 0
    for done in range(len(order)):
        entry = np.uint64(order[done])
        on, off, at = changes[0, entry], changes[1, entry], np.uint64(size)
        ordered[0, done], ordered[1, done] = on, off
        code += keys[np.uint64(on)] - keys[np.uint64(off)]
        n_opened, n_open = n_opened + (on < n_states), n_open + (on < n_states) - (off < n_states)
        start, end = tick[entry], tick[np.uint64(order[min(done + 1, len(order) - 1)])]
        out[0, at], out[1, at], out[2, at], places[0, at], places[1, at] = start, end, code, n_opened - 1, done + 1
        size += (start < end) & (n_open > 0)
    return size


@loop
def renumber(codes: np.ndarray, slots: np.ndarray, distinct: np.ndarray, first: np.ndarray) -> int:
    """Replace hashes by numbers in the order in which they appear. Notes where each `first` does, and says how many."""
    size, index, mask = 0, 0, 255
    while index < len(codes):
        # A table that is no larger than it need be stays in the processor's cache.
        mask = 4 * mask + 3
        for slot in range(mask + 1):
            slots[slot] = -1
        for number in range(size):
            slot = distinct[number] & mask
            while slots[slot] >= 0:
                slot = (slot + 1) & mask
            slots[slot] = number
        while index < len(codes) and 4 * size < mask:
            slot = codes[index] & mask
            while slots[slot] >= 0 and distinct[slots[slot]] != codes[index]:
                slot = (slot + 1) & mask
            if slots[slot] < 0:
                slots[slot], distinct[size], first[size], size = size, codes[index], index, size + 1
            codes[index], index = slots[slot], index + 1
    return size


@loop
def list_factors(
    done: np.ndarray, changes: np.ndarray, group: np.ndarray, held: np.ndarray, offset: np.ndarray, factors: np.ndarray
) -> None:
    """List the factors that apply after so many changes, as compressed rows.

    Of each `group` of parameters one applies at a time, which is `held`. The last group has all that are no factors.
    """
    made, filled, none = 0, 0, len(group) - 1
    for cell in range(len(done)):
        for change in range(made, done[cell]):
            on, off = changes[0, np.uint64(change)], changes[1, np.uint64(change)]
            held[np.uint64(group[np.uint64(min(on, off))])] = on
        for slot in range(len(held) - 1):
            factors[filled] = held[slot]
            filled += held[slot] < none
        made, offset[cell + 1] = done[cell], filled


@loop
def fill_rates(
    done: np.ndarray,
    changes: np.ndarray,
    triggers: np.ndarray,
    run: np.ndarray,
    by_run: np.ndarray,
    cell: np.ndarray,
    by_cell: np.ndarray,
    width: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the rows of `out` with each segment's rate, its running integral, and the same for the multipliers alone.

    `by_run` has the rate and the multiplier of each of the states' segments. `sums` is room for a number per change.
    """
    total = 0.0
    for change in range(len(sums)):
        total += triggers[np.uint64(changes[0, change])] - triggers[np.uint64(changes[1, change])]
        sums[change] = max(total, 0.0)
    out[1, 0] = out[3, 0] = rates = multipliers = 0.0
    for segment in range(len(done)):
        segment_run = np.uint64(run[segment])
        multiplier = by_run[1, segment_run] * by_cell[np.uint64(cell[segment])]
        rate = multiplier * (by_run[0, segment_run] + (sums[np.uint64(done[segment] - 1)] if len(sums) else 0.0))
        rates, multipliers = rates + rate * width[segment], multipliers + multiplier * width[segment]
        out[0, segment], out[1, segment + 1], out[2, segment], out[3, segment + 1] = (
            rate,
            rates,
            multiplier,
            multipliers,
        )


@loop
def tally_segments(
    block: np.ndarray,
    cell: np.ndarray,
    done: np.ndarray,
    duration: np.ndarray,
    event_segment: np.ndarray,
    changes: np.ndarray,
    number: np.ndarray,
    state: np.ndarray,
    block_offset: np.ndarray,
    mixed: np.ndarray,
    indices: np.ndarray,
    amounts: np.ndarray,
) -> tuple[int, int, int, int]:
    """Add up the segments' durations and events into the fields of a `Design`.

    `number`, (cells, additive parameters), and `state`, (3, additive parameters), start as zeros. `mixed` gets the rows
    mixed_offset, mixed_block and mixed_cell; `indices` monomial_cell, monomial_rate, monomial, mixed_rate and one to
    work in; and `amounts` duration, count and mixed_weight. Returns how many monomials, entries, mixed events and
    sources of those there are; -1 if the room ran out.
    """
    n_additive, room, weight, place, active = number.shape[1], indices.shape[1], state[0], state[1], state[2]
    cell_of, rate_of, monomials, sources, entry_of = indices[0], indices[1], indices[2], indices[3], indices[4]
    n_entries, n_monomials, n_mixed, n_sources, n_active, made, event = 0, 0, 0, 0, 0, 0, 0
    for segment in range(len(block)):
        for change in range(made, done[segment]):
            on, off = np.uint32(changes[0, np.uint64(change)]), np.uint32(changes[1, np.uint64(change)])
            if on < n_additive:
                weight[on] += 1
                if weight[on] == 1:
                    active[n_active], place[on], n_active = on, n_active, n_active + 1
            if off < n_additive:
                weight[off] -= 1
                if weight[off] == 0:
                    n_active -= 1
                    active[place[off]], place[active[n_active]] = active[n_active], place[off]
        made, here, first = done[segment], np.uint64(cell[segment]), block_offset[np.uint64(block[segment])]
        if n_entries + n_active > room:
            return -1, 0, 0, 0
        for at in range(n_active):
            member = np.uint64(active[at])
            if number[here, member] == 0:
                cell_of[n_monomials], rate_of[n_monomials], entry_of[n_monomials] = here, member, -1
                n_monomials = number[here, member] = n_monomials + 1
            monomial = np.uint64(number[here, member] - 1)
            # Whether the block has this monomial already is as good as random, so both cases take the same steps.
            is_new, spare = entry_of[monomial] < first, np.uint64(n_entries)
            monomials[spare], amounts[0, spare], amounts[1, spare] = monomial, 0.0, 0.0
            entry = entry_of[monomial] = n_entries if is_new else entry_of[monomial]
            amounts[0, np.uint64(entry)] += weight[member] * duration[segment]
            n_entries += is_new
        block_offset[np.uint64(block[segment] + 1)] = n_entries
        while event < len(event_segment) and event_segment[event] == segment:
            event += 1
            if n_active == 1:
                amounts[1, entry] += 1
                continue
            if n_sources + n_active > room:
                return -1, 0, 0, 0
            for at in range(n_active):
                sources[n_sources], amounts[2, n_sources], n_sources = active[at], weight[active[at]], n_sources + 1
            mixed[0, n_mixed + 1], mixed[1, n_mixed], mixed[2, n_mixed] = n_sources, block[segment], here
            n_mixed += 1
    return n_monomials, n_entries, n_mixed, n_sources
