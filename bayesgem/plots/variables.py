"""A DBN's variables as its pictures show them."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgem.dbn.series.series import Series
from bayesgem.errors import InputError
from bayesgem.messages import quoted
from bayesgem.plots.style import needs


def observed(fit: Any, series: Series, variable: str) -> pd.Series:
    """A variable's values on the scale of its predictions."""
    if fit.kinds[variable] == "categorical":
        raise InputError(f"{quoted(variable)} is categorical, and this picture needs numbers. Use plots.response.")
    values, fitted = (
        data.values[:, data.variables.index(variable)]
        for data in (series.with_categories(fit.series.categories), fit.series)
    )
    if fit.kinds[variable] == "binary":
        values = (values - np.nanmin(fitted)) / (np.nanmax(fitted) - np.nanmin(fitted))
    return pd.Series(values, series.index)


def axis_name(fit: Any, variable: str) -> str:
    return f"probability of {variable}" if fit.kinds[variable] in ("binary", "categorical") else variable


def single_fit(fit: Any, picture: str) -> Any:
    single = getattr(fit, "fit", fit)
    needs(single, "variables", picture, "a DBN")
    return single
