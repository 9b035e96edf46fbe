"""Two convolutions and a linear layer, as a function of flat weights.

It takes NumPy arrays or torch tensors, so training and prediction run the same code, and prediction
needs no torch.
"""

import math
from typing import Any

import numpy as np

from fedfault.codec import Array
from fedfault.models.neural import Architecture

BAYESIAN = "bayesian"
NAMES = ("First convolution", "Second convolution", "Output layer")
_FILTERS = (32, 32)
_POSITIONS = 16  # at most, after the convolutions


def _rectified(values: Array) -> Array:
    return np.maximum(values, 0, out=values)


class Layers:
    """A layer's weights are (outputs, positions, inputs), and its biases follow them.

    Each layer divides by the root of its inputs, so that one prior of variance 1 suits all.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.waveform = architecture.waveform
        inputs, length = architecture.channels, architecture.length
        stride = math.ceil(math.sqrt(length / _POSITIONS))
        self.shapes: list[tuple[int, int, int]] = []
        self.taps: list[Array] = []  # per convolution, the positions that each output reads
        for filters in _FILTERS:
            taps = np.arange(0, length, stride)[:, None] + np.arange(-stride, stride + 1)
            self.taps.append(taps.clip(0, length - 1))  # the ends are padded with their own values
            self.shapes.append((filters, taps.shape[1], inputs))
            inputs, length = filters, len(taps)
        self.shapes.append((architecture.classes, 1 if self.waveform else length, inputs))
        sizes = [size for shape in self.shapes for size in (math.prod(shape), shape[0])]
        self._ends = [0, *np.cumsum(sizes).tolist()]
        self.size: int = self._ends[-1]

    def kernels(self, flat: Array) -> list[Array]:
        """Views of each layer's weights, without the biases."""
        spans = zip(self._ends[0::2], self._ends[1::2], self.shapes, strict=False)
        return [flat[start:stop].reshape(shape) for start, stop, shape in spans]

    def of_channels(self, channels: list[int]) -> Array:
        """The positions of the first layer's weights that read these channels."""
        return self.kernels(np.arange(self.size))[0][..., channels].ravel()

    def scores(
        self, weights: Any, features: Any, gather: Any = np.take, rectify: Any = _rectified
    ) -> Any:
        """(..., size) and (windows, channels, values) give (..., windows, classes).

        For tensors, give torch's own `gather` and `rectify`.
        """
        draws, count, values = weights.shape[:-1], len(features), features.swapaxes(1, 2)
        for layer, taps in enumerate(self.taps):
            patches = gather(values, taps.ravel(), -2).reshape(
                *values.shape[:-3], count * len(taps), -1
            )
            values = rectify(self._affine(layer, weights, patches))
            values = values.reshape(*draws, count, len(taps), -1)
        flat = values.mean(-2) if self.waveform else values.reshape(*draws, count, -1)
        return self._affine(2, weights, flat)

    def _affine(self, layer: int, weights: Any, values: Any) -> Any:
        kernel, bias = self.parts(layer, weights)
        return values @ kernel + bias

    def parts(self, layer: int, weights: Any) -> tuple[Any, Any]:
        """A layer's matrix, (..., inputs, outputs), and its bias, (..., 1, outputs)."""
        outputs, inputs = self.shapes[layer][0], math.prod(self.shapes[layer][1:])
        own = weights[..., self._ends[2 * layer] : self._ends[2 * layer + 2]] * math.sqrt(
            2 / inputs
        )
        kernel = own[..., :-outputs].reshape(*own.shape[:-1], outputs, inputs)
        return kernel.swapaxes(-1, -2), own[..., None, -outputs:]
