"""Mean-field variational inference in Pyro, with all weights as one sample site."""

from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import Categorical, Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn
from torch.distributions import kl_divergence

from fedfault.codec import Array
from fedfault.models.bayesian.layers import Layers
from fedfault.models.neural import Architecture

_FIRST_LOG_DEVIATION = -2.0  # narrow, or the first draws would drown the data

Likelihood = Callable[[Tensor, Tensor], TorchDistributionMixin]  # of drawn weights and features


class MeanField(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.randn(size))
        self.log_deviation = nn.Parameter(torch.full((size,), _FIRST_LOG_DEVIATION))

    def guide(self, features: Tensor, targets: Tensor) -> None:
        pyro.sample("weights", _normal(self.mean, self.log_deviation.exp()))


class BayesianCnn(MeanField):
    def __init__(self, architecture: Architecture) -> None:
        layers = Layers(architecture)
        super().__init__(layers.size)
        self.layers = layers

    def forward(self, features: Tensor, weights: Tensor | None = None) -> Tensor:
        """With the mean weights, unless others are given."""
        chosen = self.mean if weights is None else weights
        scores: Tensor = self.layers.scores(chosen, features, _gathered, torch.relu_)
        return scores

    def likelihood(self, weights: Tensor, features: Tensor) -> TorchDistributionMixin:
        return Categorical(logits=self.forward(features, weights), validate_args=False)


def free_energy(
    field: MeanField,
    likelihood: Likelihood,
    prior: tuple[Tensor, Tensor],
    windows: float,
    class_weights: Tensor | None = None,
) -> Callable[[Tensor, Tensor], Tensor]:
    """The negative ELBO per window, from a batch. `prior` has a mean and a variance per weight.

    The batch stands for all `windows`, so the KL term counts once an epoch and not once a batch.
    """
    belief: Any = _normal(prior[0], prior[1].sqrt())

    def model(features: Tensor, targets: Tensor) -> None:
        pyro.sample("targets", likelihood(pyro.sample("weights", belief), features), obs=targets)

    def loss(features: Tensor, targets: Tensor) -> Tensor:
        # As TraceMeanField_ELBO, less the densities of the weights that it takes and never uses.
        guided = poutine.trace(field.guide).get_trace(features, targets)
        observed = poutine.trace(poutine.replay(model, guided)).get_trace(features, targets)
        sites: Any = {**observed.nodes, **guided.nodes}
        fits: Tensor = sites["targets"]["fn"].log_prob(targets)
        fits = fits if class_weights is None else fits * class_weights[targets]
        return kl_divergence(sites["weights"]["fn"], belief).sum() / windows - fits.mean()

    return loss


def _gathered(values: Tensor, positions: Array, axis: int) -> Tensor:
    return values.index_select(axis, torch.from_numpy(positions).to(values.device))


def _normal(mean: Tensor, deviation: Tensor) -> TorchDistributionMixin:
    return Normal(mean, deviation, validate_args=False)
