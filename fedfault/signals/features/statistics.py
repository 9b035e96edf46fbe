"""Statistics of the waveform."""

import numpy as np

from fedfault.codec import Array

_BLOCK_VALUES = 2**15  # so that the powers stay in the processor's cache


def six_statistics(windows: Array) -> Array:
    """Mean, standard deviation, maximum, minimum, skewness and excess kurtosis."""
    size = windows.shape[-1]
    rows, step = windows.reshape(-1, size), max(1, _BLOCK_VALUES // size)
    blocks = [_moments(rows[start : start + step]) for start in range(0, len(rows), step)]
    mean, high, low, variance, third, fourth = np.hstack(blocks).reshape(6, *windows.shape[:-1])
    flat = high == low  # its shape is undefined, and is given as that of a normal distribution
    divisor = np.where(flat, 1, variance)
    skewness = np.where(flat, 0, third / divisor**1.5)
    kurtosis = np.where(flat, 0, fourth / divisor**2 - 3)
    return np.stack([mean, np.sqrt(variance), high, low, skewness, kurtosis], axis=-1)


def _moments(rows: Array) -> Array:
    mean = rows.mean(-1)
    centred = rows - mean[:, None]
    squares = centred * centred
    pairs = (centred, centred), (squares, centred), (squares, squares)
    central = [np.vecdot(*pair) / rows.shape[1] for pair in pairs]
    return np.array([mean, rows.max(-1), rows.min(-1), *central])
