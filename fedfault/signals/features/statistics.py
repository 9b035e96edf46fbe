"""Statistics of the waveform."""

import numpy as np

from fedfault.codec import Array


def six_statistics(windows: Array) -> Array:
    """Mean, standard deviation, maximum, minimum, skewness and excess kurtosis."""
    size = windows.shape[-1]
    mean, high, low = windows.mean(-1), windows.max(-1), windows.min(-1)
    centred = windows - mean[..., None]
    squares = centred * centred
    variance = squares.sum(-1) / size
    flat = high == low  # its shape is undefined, and is given as that of a normal distribution
    divisor = np.where(flat, 1, variance)
    skewness = np.where(flat, 0, np.vecdot(squares, centred) / size / divisor**1.5)
    kurtosis = np.where(flat, 0, np.vecdot(squares, squares) / size / divisor**2 - 3)
    return np.stack([mean, np.sqrt(variance), high, low, skewness, kurtosis], axis=-1)
