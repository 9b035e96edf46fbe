"""The networks. Each maps (windows, channels, values) to class scores, and ends in a Linear."""

from torch import nn

from fedfault.errors import InputError
from fedfault.models.bayesian.layers import BAYESIAN
from fedfault.models.networks.cnn1d import cnn1d
from fedfault.models.networks.cnn2d import cnn2d
from fedfault.models.networks.encoder import encoder
from fedfault.models.networks.mlp import mlp
from fedfault.models.networks.recurrent import gru, lstm
from fedfault.models.networks.specialists import Specialists
from fedfault.models.networks.tcn import tcn
from fedfault.models.networks.transformer import transformer
from fedfault.models.neural import Architecture
from fedfault.plugins import load_class

_BUILDERS = {
    each.__name__: each for each in (cnn1d, cnn2d, gru, lstm, tcn, transformer, mlp, encoder)
}


def build(architecture: Architecture) -> nn.Module:
    if architecture.specialists:
        return Specialists(architecture)
    if architecture.name == BAYESIAN:
        from fedfault.models.bayesian.variational import BayesianCnn  # Pyro is slow to import

        return BayesianCnn(architecture)
    if architecture.name in _BUILDERS:
        return _BUILDERS[architecture.name](architecture)
    module: type[nn.Module] = load_class(architecture.name, nn.Module)
    try:
        return module(architecture.channels, architecture.length, architecture.classes)
    except TypeError as error:
        raise InputError(
            f"{architecture.name} must take (channels, length, classes): {error}."
        ) from error
