"""What ``do=`` asks for, as numbers."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesgem.arguments import known_name
from bayesgem.dbn.prediction.predictive import Predictive
from bayesgem.errors import InputError
from bayesgem.messages import counted, listed, quoted
from bayesgem.tables.values import Values


def held_values(fit: Predictive, do: Any, steps: int) -> np.ndarray:
    """Each variable's value at each step, shape (steps, variables) in the core's order; NaN where it is left alone."""
    values = np.full((steps, len(fit.encoding.names)), np.nan)
    if do is not None and not isinstance(do, Mapping | pd.DataFrame):
        raise InputError(f"do must map variables to values, such as {{'valve': 3}}, not {do!r}.")
    for name, given in () if do is None else do.items():
        name = known_name(name, fit.series.variables, "variable", "do=")
        is_sequence = pd.api.types.is_list_like(given, allow_sets=False) and not isinstance(given, Mapping)
        if is_sequence and len(given := list(given)) != steps:
            raise InputError(
                f"do= gives {counted(len(given), 'value')} for {quoted(name)}, and the forecast has "
                f"{counted(steps, 'step')}. Give one value, or one per step with None where it is left alone."
            )
        values[:, fit.encoding.names.index(name)] = [
            _number(fit, name, item) for item in (given if is_sequence else [given])
        ]
    return values


def _number(fit: Predictive, name: str, value: Any) -> float:
    encoding, variable, levels = fit.encoding, fit.encoding.names.index(name), fit.series.categories.get(name)
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return np.nan
    # The reader turns yes and no into 1 and 0.
    if isinstance(value, str) and not levels and (truth := Values(np.zeros(1), (value,)).as_truth()):
        value = truth.numbers[0]
    is_number, column = isinstance(value, Real | np.bool_), encoding.first_columns[variable]
    if levels:
        level = Values(np.array([float(value)])).as_levels(levels).levels[0] if is_number else value
        is_valid, expected = isinstance(level, str) and level in levels, f"one of {listed(levels)}"
        number = levels.index(level) if is_valid else np.nan
    else:
        number = float(value) if is_number else np.nan
        is_valid, expected = np.isfinite(number), "a finite number"
    kind = encoding.kinds[variable]
    if is_valid and kind in ("binary", "categorical"):
        seen = np.unique(pd.Series(fit.series.values[:, fit.series.variables.index(name)]).dropna())
        is_valid = number in seen
        expected = f"one of {listed(levels[int(code)] if levels else f'{code:g}' for code in seen)}"
    elif is_valid and kind in ("positive", "count"):
        is_valid, expected = number >= 0, f"at least 0, as it was fitted as {kind}"
    if not is_valid:
        raise InputError(f"do= cannot hold {quoted(name)} at {value!r}. It must be {expected}.")
    if not encoding.scales[column]:
        raise InputError(f"{quoted(name)} did not vary in the fitted series, so what do= would change is not known.")
    return number
