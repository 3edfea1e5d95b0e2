"""From a series, statements and settings to a fitted network. Backtests repeat it on earlier rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from bayesgem.dbn import bayesian, published
from bayesgem.dbn.constraints import EdgeStatement
from bayesgem.dbn.design import build_design
from bayesgem.dbn.encoding import SHORT_RECORDING, Encoding, encode
from bayesgem.dbn.fitted import Fitted
from bayesgem.dbn.kinds import find_kinds
from bayesgem.dbn.network import WEIGHT_SD
from bayesgem.dbn.prediction.predictive import Training
from bayesgem.dbn.search.lags import choose_max_lag, longest_lag
from bayesgem.dbn.series.series import Series
from bayesgem.dbn.settings import PerLag, Settings
from bayesgem.errors import InputError
from bayesgem.knowledge import Forbid, resolve
from bayesgem.messages import listed


class Learned(NamedTuple):
    """The statements and the l1, l2 and threshold as they were used. The cautions deserve a warning."""

    fitted: Fitted
    statements: tuple[EdgeStatement, ...]
    penalties: tuple[PerLag, float, PerLag]
    notes: tuple[str, ...]
    cautions: tuple[str, ...]


def n_stages(settings: Settings) -> int:
    """How often `learn` reports progress."""
    return bayesian.N_STAGES if settings.threshold is None else published.N_STAGES


def learn(
    series: Series,
    statements: tuple[EdgeStatement, ...],
    settings: Settings,
    n_jobs: int | None,
    on_stage: Callable[[], object],
    reading: dict[str, Any],
    room: int = 0,
) -> Learned:
    encoding, max_lag, notes = _encoding(series, settings), settings.max_lag, _notes_on(statements, series.variables)
    if max_lag is None:
        short = build_design(series, encoding, 1, settings.imputation_seed)
        longest = longest_lag(series, short)
        max_lag = max(
            [choose_max_lag(series, short, settings, longest), *(statement.lag or 0 for statement in statements)]
        )
        statements = cast(tuple[EdgeStatement, ...], resolve(statements, series.variables, max_lag=max_lag))
        notes.append(f"Lags above {max(longest, max_lag)} were not tried. Give max_lag if effects may take longer.")
    design = build_design(series, encoding, max_lag, settings.imputation_seed)._replace(room=room)
    if settings.threshold is None:
        posterior = bayesian.Bayesian(series, design, settings, statements, n_jobs, on_stage)
        outcome = posterior.outcome()
        l2 = float(f"{WEIGHT_SD**-2 / len(design.rows):.2g}") if settings.l2 is None else settings.l2
        used: tuple[PerLag, float, PerLag] = settings.l1 or 0.0, l2, 0.0
        notes += posterior.notes
    else:
        problem = published.Penalised(design, settings)
        outcome, used = problem.learn(statements, on_stage), (problem.l1, problem.l2, settings.threshold)
    fitted = Fitted(series, design.encoding, max_lag, outcome, Training.of(series, design, outcome), reading)
    on_stage()
    return Learned(fitted, statements, used, (*design.cautions, *series.notes, *design.notes, *notes), design.cautions)


def _encoding(series: Series, settings: Settings) -> Encoding:
    kinds, n_recordings = find_kinds(series, settings.kinds), len(series.recordings)
    if settings.threshold is None:
        # A recording's own mean holds its future, which biases slopes by about one over its length. Where that is
        # well below their standard error, centring lets the units see each recording in the same range.
        is_long = len(series.values) / n_recordings >= max(SHORT_RECORDING, 3 * n_recordings)
        return encode(series, kinds, by_recording=is_long and settings.allows("recording"), find_held=True)
    if named := [name for name, levels in series.categories.items() if len(levels) > 2]:
        raise InputError(
            f"With a threshold the fit is the published method, which cannot use the categories of {listed(named)}. "
            "Leave out threshold=, or leave those out with variables=."
        )
    by_recording = published.needs_centring(series) if settings.baseline is None else settings.allows("recording")
    return encode(series, dict.fromkeys(kinds, "continuous"), by_recording=by_recording, find_held=False)


def _notes_on(statements: Sequence[EdgeStatement], names: Sequence[str]) -> list[str]:
    """A wildcard also matches the variable at the statement's other end, which is easy to overlook."""
    forbidden = {
        (statement.cause, statement.effect)
        for statement in statements
        if isinstance(statement, Forbid) and statement.lag is None and not statement.max_strength
    }
    cut_off = [x for x in names if all((x, y) in forbidden for y in names) or all((y, x) in forbidden for y in names)]
    note = (
        f"{listed(cut_off)}: a Forbid with '*' also rules out the variable's own past, so other variables may stand in "
        "for that. For an input that nothing else drives, use Exogenous; for one that drives nothing else, name the "
        "effects."
    )
    return [note] * bool(cut_off)
