"""A one-dimensional convolutional network."""

from torch import nn

from fedfault.models.networks.layers import WIDTH, Mean, convolutions, dense
from fedfault.models.neural import Architecture


def cnn1d(architecture: Architecture, width: int = WIDTH) -> nn.Module:
    body, length = convolutions(architecture.channels, architecture.length, width)
    if architecture.waveform:
        return nn.Sequential(body, Mean(2), dense(width, architecture.classes, width))
    return nn.Sequential(body, dense(width * length, architecture.classes, width))
