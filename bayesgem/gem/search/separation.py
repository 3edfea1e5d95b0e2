"""Separation in a local independence graph (Didelez 2008; the mu-separation of Mogensen et al. 2018)."""

from collections import defaultdict
from collections.abc import Collection, Mapping


def is_separated(parents: Mapping[str, Collection[str]], cause: str, effect: str, given: Collection[str]) -> bool:
    """Whether the past of `cause` says nothing about the rate of `effect`, once the past of `given` is known.

    They are connected by a walk from `cause` that ends with an arrow into `effect`, whose colliders are all given and
    whose other inner nodes are not. The walk may pass through any node twice, `effect` included.
    """
    if cause in given:
        return True
    children = defaultdict(list)
    for child, causes in parents.items():
        for parent in causes:
            children[parent].append(child)

    # A step is a node, and whether the walk entered it along an arrow.
    seen, steps = set(), [(cause, False)]
    while steps:
        node, along = step = steps.pop()
        if step in seen:
            continue
        if step == (effect, True):
            return False
        seen.add(step)
        if node not in given:
            steps += [(child, True) for child in children[node]]
        if along == (node in given):
            steps += [(parent, False) for parent in parents.get(node, ())]
    return True
