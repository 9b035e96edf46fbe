"""The anchors paper's encoder as published, with a last layer by which it is trained."""

from torch import nn

from fedfault.models.networks.layers import WIDTH, Mean
from fedfault.models.neural import Architecture


def encoder(architecture: Architecture) -> nn.Module:
    stride = max(1, min(8, architecture.length // 32))
    return nn.Sequential(
        nn.Conv1d(architecture.channels, WIDTH, 8 * stride + 1, stride, padding=4 * stride),
        nn.BatchNorm1d(WIDTH),
        nn.ReLU(),
        Mean(2),
        nn.Linear(WIDTH, WIDTH),
        nn.Linear(WIDTH, architecture.classes),
    )
