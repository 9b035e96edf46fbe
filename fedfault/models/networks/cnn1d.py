"""A one-dimensional convolutional network."""

from torch import nn

from fedfault.models.networks.layers import WIDTH, Mean, convolutions, dense
from fedfault.models.neural import Architecture


def cnn1d(architecture: Architecture) -> nn.Module:
    body, length = convolutions(architecture.channels, architecture.length)
    if architecture.waveform:
        return nn.Sequential(body, Mean(2), dense(WIDTH, architecture.classes))
    return nn.Sequential(body, dense(WIDTH * length, architecture.classes))
