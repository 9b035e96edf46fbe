"""Statistics of the waveform."""

import numpy as np

from fedfault.codec import Array

_BLOCK_VALUES = 80_000  # so that the powers stay in the processor's cache
_MAX_OFFSET = 10  # in standard deviations; a larger one uses up the digits of single precision
_VARIANCES = 1e-14, 1e14  # between which fourth powers stay in its range


def six_statistics(windows: Array) -> Array:
    """Mean, standard deviation, maximum, minimum, skewness and excess kurtosis.

    Single precision is twice as fast. The rows for which it is too coarse are done again in double.
    """
    rows = windows.reshape(-1, windows.shape[-1])
    with np.errstate(over="ignore", invalid="ignore"):
        moments = _moments(rows, np.float32)
    mean, high, low, variance, third, fourth = moments
    least = np.maximum((mean / _MAX_OFFSET) ** 2, _VARIANCES[0])
    precise = (least < variance) & (variance < _VARIANCES[1])
    if not precise.all():
        moments[:, ~precise] = _moments(rows[~precise], np.float64)
    flat = high == low  # its shape is undefined, and is given as that of a normal distribution
    deviation, divisor = np.sqrt(variance), np.where(flat, 1, variance)
    shape = np.where(flat, 0, [third / divisor**1.5, fourth / divisor**2 - 3])
    return np.array([mean, deviation, high, low, *shape]).T.reshape(*windows.shape[:-1], 6)


def _moments(rows: Array, precision: type[np.floating]) -> Array:
    size, moments = rows.shape[1], np.empty((6, len(rows)))
    step, ones = max(1, _BLOCK_VALUES // size), np.ones(size, precision)
    for start in range(0, len(rows), step):
        values, found = rows[start : start + step].astype(precision), moments[:, start:][:, :step]
        mean = np.vecdot(values, ones) / size
        found[:3] = mean, values.max(1), values.min(1)
        values -= mean[:, None]
        squares = np.square(values)
        pairs = (values, values), (squares, values), (squares, squares)
        found[3:] = [np.vecdot(*pair) for pair in pairs]
    moments[3:] /= size
    return moments
