"""How strongly the data speak for each edge into one variable, given its other parents."""

from typing import NamedTuple

import numpy as np

from bayesgem.dbn.selection.child import Fitted

# An edge's effect, as a multiple of the noise, is normal with one of these standard deviations, so that faint and
# strong effects both count.
_PRIOR_SCALES = np.array([0.1, 0.25, 0.7, 2.0])
_VALUES_AT_ONCE = 2**21
_TINY = 1e-300
_CHANCE_INFLATION = 0.4
_BEYOND_DOUBT = 25.0  # a robust chi-square that a few coinciding outliers cannot reach


class InputTraits(NamedTuple):
    """What the tests need to know of each input, shape (inputs,).

    Attributes
    ----------
    trust
        The factor on the input's chi-square: below one if values were imputed, or if it wanders like the target.
    novelty
        The share of the variance that is new at each step. Effects are sized by it: a random walk's level has a
        large variance, and by chance alone a small effect on every other walk.
    """

    trust: np.ndarray
    novelty: np.ndarray


class Tests(NamedTuple):
    """The outcome for some inputs.

    Attributes
    ----------
    by_scale : shape (inputs, scales)
        The log Bayes factor of the network with the input against that without, for each size of effect.
    occam : shape (inputs,)
        The part of the gain in log-likelihood that only pays for the edge's weights.
    discount : shape (inputs,)
        The factor on that gain, for heavy tails and the input's traits.
    weights : shape (inputs, units)
        A parent's kernel weights, or those that another input would get.
    """

    by_scale: np.ndarray
    occam: np.ndarray
    discount: np.ndarray
    weights: np.ndarray

    @property
    def evidence(self) -> np.ndarray:
        """The log Bayes factor with all sizes equally likely."""
        return np.logaddexp.reduce(self.by_scale, axis=1) - np.log(len(_PRIOR_SCALES))


def weigh_inputs(windows: np.ndarray, fitted: Fitted, inputs: np.ndarray, traits: InputTraits) -> Tests:
    """Test parents for removal and other inputs for addition, in the network linearised at its mode.

    Parameters
    ----------
    windows : shape (all inputs, rows)
    inputs : int, shape (inputs,)
    """
    n_units, n_rows = fitted.slopes.shape
    covariance = np.linalg.inv(fitted.precision)
    is_parent = np.isin(inputs, fitted.shape.parents)
    unit = fitted.variance / (np.square(fitted.slopes).sum() / n_rows + 1e-12)
    shapes = (len(inputs), len(_PRIOR_SCALES)), (len(inputs),), (len(inputs),), (len(inputs), n_units)
    tests = Tests._make(map(np.zeros, shapes))
    chunk = max(1, _VALUES_AT_ONCE // (n_units * n_rows))
    for parents, quadratic in ((True, _removal), (False, _addition)):
        places = np.flatnonzero(is_parent == parents)
        for start in range(0, len(places), chunk):
            part = places[start : start + chunk]
            curvature, pull, weights, directions = quadratic(windows, fitted, covariance, inputs[part])
            discount = traits.trust[inputs[part]] / _inflation(directions, fitted.residuals, parents)
            own = (unit / traits.novelty[inputs[part]])[:, None]
            tests.by_scale[part], tests.occam[part] = _bayes_factors(
                curvature * own[..., None], pull * own**0.5, discount, n_rows, parents
            )
            tests.discount[part], tests.weights[part] = discount, weights
    return tests


# Both functions below return the log-likelihood of each input's weights, with all other weights integrated out, as
# curvature (inputs, units, units) and gradient at zero (inputs, units); then the weights' posterior mean, and what
# they add to the prediction that the other weights could not (inputs, rows).


def _removal(windows: np.ndarray, fitted: Fitted, covariance: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, ...]:
    kernel = fitted.shape.kernel
    columns = np.searchsorted(fitted.shape.parents, inputs)
    index = columns[:, None] + kernel.shape[1] * np.arange(len(kernel))
    precision = np.linalg.inv(covariance[index[:, :, None], index[:, None, :]])
    weights = kernel[:, columns].T
    pull = np.einsum("iuv,iv->iu", precision, weights)
    directions = np.einsum("iuw,iu->iw", covariance[index], pull) @ fitted.jacobian
    return precision - np.eye(len(kernel)), pull, weights, directions


def _addition(
    windows: np.ndarray, fitted: Fitted, covariance: np.ndarray, inputs: np.ndarray
) -> tuple[np.ndarray, ...]:
    n_units, n_rows = fitted.slopes.shape
    features = windows[inputs, None, :] * fitted.slopes
    overlap = features.reshape(-1, n_rows) @ fitted.jacobian.T / fitted.variance
    mimicry = (overlap @ covariance).reshape(len(inputs), n_units, -1)
    curvature = features @ features.swapaxes(1, 2) / fitted.variance
    curvature -= mimicry @ overlap.reshape(mimicry.shape).swapaxes(1, 2)
    pull = features @ fitted.residuals / fitted.variance - mimicry @ fitted.pull
    weights = np.linalg.solve(curvature + np.eye(n_units), pull[..., None])[..., 0]
    directions = (
        windows[inputs] * (weights @ fitted.slopes) - np.einsum("iu,iuw->iw", weights, mimicry) @ fitted.jacobian
    )
    return curvature, pull, weights, directions


def _inflation(directions: np.ndarray, residuals: np.ndarray, parents: bool) -> np.ndarray:
    """By how much a chi-square overstates the case when large errors and large inputs fall on the same rows.

    This is the ratio of the sandwich variance to the usual one. Without it, heavy tails and bursts make false edges.
    """
    n_rows = len(residuals)
    squares = directions**2
    usual = squares.sum(axis=1) * (residuals @ residuals) / n_rows + _TINY
    # A fitted edge hides the errors on which it rests, so it is judged by the errors without it.
    terms = directions * residuals + squares * parents
    spread = np.einsum("ir,ir->i", terms, terms) + _TINY
    robust = terms.sum(axis=1) ** 2 / spread
    # The robust chi-square cannot exceed the number of rows that count. If those are few and all agree, as for a
    # switch that is rarely on, each of them is a coincidence with a chance of their share of the rows.
    counting = np.maximum(np.abs(terms).sum(axis=1) ** 2 / spread, 1)
    credit = np.maximum(1, (robust / counting) ** 2 * (1 - 1 / counting) * np.log(n_rows / counting))
    inflation = spread / credit / usual
    if parents:
        beyond_doubt = robust * credit > min(_BEYOND_DOUBT, n_rows / 20)
        inflation = np.where(beyond_doubt, np.minimum(inflation, squares @ residuals**2 / usual), inflation)
    return np.maximum(1, inflation - _CHANCE_INFLATION)


def _bayes_factors(
    curvature: np.ndarray, pull: np.ndarray, discount: np.ndarray, n_rows: int, parents: bool
) -> tuple[np.ndarray, np.ndarray]:
    information, axes = np.linalg.eigh(curvature)
    information = np.maximum(information, 0)
    variances = _PRIOR_SCALES[:, None, None] ** 2
    squares = np.einsum("iuv,iu->iv", axes, pull) ** 2 * discount[:, None]
    share = (squares / (information + 1 / variances)).sum(axis=-1) / n_rows
    # The noise variance changes with the edge, which turns the chi-square into a log ratio of variances.
    gains = n_rows / 2 * (np.log1p(share) if parents else -np.log1p(-np.minimum(share, 1 - 1e-9)))
    by_scale = gains - np.log1p(information * variances).sum(axis=-1) / 2
    evidence = np.logaddexp.reduce(by_scale, axis=0) - np.log(len(_PRIOR_SCALES))
    return by_scale.T, gains[-1] - evidence


def interacting_pair(windows: np.ndarray, residuals: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The inputs whose product, or square, explains the residuals beyond chance; empty if none does.

    A network that is flat in an input has no gradient towards a U-shape or a pure interaction, so the tests above
    cannot find those.
    """
    if not len(inputs):
        return inputs
    bounded = np.tanh(windows[inputs].astype(np.float32) / 2)
    errors = (residuals - residuals.mean()).astype(np.float32)
    covariances = (bounded * errors) @ bounded.T
    weighted = np.square(bounded) * np.abs(errors)
    variances = weighted @ weighted.T
    # Unlike a product, a square has a mean, which the intercept takes.
    centred = np.square(bounded) - np.square(bounded).mean(axis=1, keepdims=True)
    np.fill_diagonal(variances, np.square(centred) @ np.square(errors))
    chi_squares = covariances**2 / (variances + 1e-30)
    best = np.unravel_index(chi_squares.argmax(), chi_squares.shape)
    return np.unique(inputs[list(best)]) if chi_squares[best] > 4 * np.log(len(inputs)) + 4 else inputs[:0]
