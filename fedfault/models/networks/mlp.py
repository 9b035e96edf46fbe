"""A multilayer perceptron with two tanh layers."""

from torch import nn

from fedfault.models.networks.layers import WIDTH
from fedfault.models.neural import Architecture


def mlp(architecture: Architecture) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(architecture.channels * architecture.length, 2 * WIDTH),
        nn.Tanh(),
        nn.Linear(2 * WIDTH, WIDTH),
        nn.Tanh(),
        nn.Linear(WIDTH, architecture.classes),
    )
