"""The cycles in evenly sampled signals, as lines that stand out of a smooth spectrum."""

import numpy as np
from scipy.fft import next_fast_len, rfft
from scipy.ndimage import maximum_filter1d, median_filter

_PADDING = 8
_FEWEST_CYCLES = 3
_BACKGROUND_WIDTH = 41  # in independent frequencies
_FALSE_ALARMS = 1e-3


def lines(values: np.ndarray, most: int = 6) -> np.ndarray:
    """Find the frequencies at which a signal has far more power than at those around it.

    The background is a running median of the periodogram, after a first-order autoregression has flattened it.

    Parameters
    ----------
    values : shape (samples,) or (signals, samples)
        A line counts if any of the signals has it.
    most
        The number of lines to return at most.

    Returns
    -------
    ndarray
        Frequencies in cycles per sample, the clearest first.

    Examples
    --------
    >>> signal = np.sin(2 * np.pi * np.arange(600) / 24) + np.random.default_rng(0).normal(size=600)
    >>> (1 / lines(signal)).round().tolist()
    [24.0]
    """
    signals = np.atleast_2d(values) - np.mean(values, axis=-1, keepdims=True)
    n_samples = signals.shape[1] - 1
    if n_samples < _BACKGROUND_WIDTH:
        return np.zeros(0)
    tiny = np.finfo(float).tiny
    memory = np.vecdot(signals[:, 1:], signals[:, :-1]) / (np.vecdot(signals, signals) + tiny)
    flattened = signals[:, 1:] - memory[:, None] * signals[:, :-1]
    size = next_fast_len(_PADDING * n_samples, real=True)
    power = np.abs(rfft(flattened * np.hanning(n_samples), size)) ** 2
    medians = np.array([median_filter(row, _BACKGROUND_WIDTH) for row in power[:, ::_PADDING]])
    # Noise-free signals have only rounding errors between their lines.
    background = np.maximum(medians, 1e-4 * power.mean(axis=1, keepdims=True)) / np.log(2) + tiny
    heights = power / np.repeat(background, _PADDING, axis=1)[:, : power.shape[1]]

    # The ratio is exponential but for the median's own error, which gives it the tail of an F distribution.
    freedom = _BACKGROUND_WIDTH / 3
    needed = freedom * np.expm1(np.log(signals.size / _FALSE_ALARMS) / freedom)
    clearest = heights.max(axis=0)
    is_line = (clearest > needed) & (clearest == maximum_filter1d(clearest, 6 * _PADDING))
    peaks = np.flatnonzero(is_line & (np.arange(len(clearest)) >= _FEWEST_CYCLES * size / n_samples))
    peaks = peaks[np.argsort(-clearest[peaks])][:most]

    # The top of each peak, by a parabola through its highest three points.
    shapes = np.log(np.pad(power[heights[:, peaks].argmax(axis=0)], ((0, 0), (0, _PADDING)), mode="reflect") + tiny)
    frequencies = []
    for peak, shape in zip(peaks, shapes, strict=True):
        top = peak - _PADDING + 1 + shape[peak - _PADDING + 1 : peak + _PADDING].argmax()
        before, middle, after = shape[top - 1 : top + 2]
        frequencies.append(top + np.clip((before - after) / (2 * (before - 2 * middle + after)), -1, 1))
    return np.array(frequencies) / size
