"""The networks. Each maps (windows, channels, values) to class scores."""

from torch import nn

from fedfault.models.networks.cnn1d import cnn1d
from fedfault.models.neural import Architecture

NETWORKS = {"cnn1d": cnn1d}


def build(architecture: Architecture) -> nn.Module:
    return NETWORKS[architecture.name](architecture)
