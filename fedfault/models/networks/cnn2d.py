"""A two-dimensional convolutional network.

Features make an image of channels by values. A waveform is folded into a square per channel.
"""

import math

from torch import nn

from fedfault.models.networks.layers import Mean, dense
from fedfault.models.neural import Architecture

_WIDTH = 32


def cnn2d(architecture: Architecture) -> nn.Module:
    layers: list[nn.Module]
    if architecture.waveform:
        planes, rows = architecture.channels, math.isqrt(architecture.length)
        columns = -(-architecture.length // rows)
        padding = nn.ConstantPad1d((0, rows * columns - architecture.length), 0)
        layers = [padding, nn.Unflatten(2, (rows, columns))]
    else:
        planes, rows, columns = 1, architecture.channels, architecture.length
        layers = [nn.Unflatten(1, (1, rows))]
    depth = 0
    while depth < 2 or rows > 8 or columns > 16:
        down, across = 2 if rows > 8 else 1, 4 if columns > 128 else 2 if columns > 16 else 1
        width = _WIDTH if depth else _WIDTH // 2
        convolution = nn.Conv2d(planes, width, (3, 2 * across + 1), (down, across), (1, across))
        layers += [convolution, nn.GroupNorm(4, width), nn.ReLU()]
        planes, rows, columns, depth = width, -(-rows // down), -(-columns // across), depth + 1
    if architecture.waveform:
        return nn.Sequential(*layers, Mean(2, 3), dense(planes, architecture.classes))
    return nn.Sequential(*layers, dense(planes * rows * columns, architecture.classes))
