"""The phrases that errors and summaries share."""

import difflib
from collections.abc import Iterable, Sequence

_LONGEST_QUOTE = 60


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """Quote a user's text, cut short where it would drown the message."""
    text = str(value)
    return repr(text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "...")


def listed(names: Iterable[object], limit: int = 12) -> str:
    """Quote the first `limit` names and count the rest."""
    names = list(names)
    shown = ", ".join(quoted(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def suggestion(name: str, choices: Sequence[str], cutoff: float = 0.5) -> str:
    """Return " Did you mean ...?" with the nearest choice, or nothing when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = name.casefold()
    nearest = difflib.get_close_matches(folded, by_folded, n=1, cutoff=cutoff)
    nearest = nearest or [choice for choice in by_folded if len(folded) > 2 and folded in choice]
    return f" Did you mean {quoted(by_folded[nearest[0]])}?" if nearest else ""
