"""What a site minimises."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, kl_div, one_hot

from fedfault.models.flat_network import FlatNetwork
from fedfault.models.training import Loss


def classification(network: FlatNetwork, class_weights: Tensor | None = None) -> Loss:
    if network.architecture.specialists:
        return _one_against_the_rest(network, class_weights)
    return lambda features, labels: _weighted(network.module(features), labels, class_weights)


def _one_against_the_rest(network: FlatNetwork, class_weights: Tensor | None) -> Loss:
    """The sum of the specialists' losses, so that each has the gradient it would have alone."""
    own = torch.tensor(network.architecture.specialists, device=network.device)

    def loss(features: Tensor, labels: Tensor) -> Tensor:
        weights = None if class_weights is None else class_weights[labels, None]
        scores, truth = network.module(features), (labels[:, None] == own).float()
        total = binary_cross_entropy_with_logits(scores, truth, weights, reduction="sum")
        return total / len(labels)

    return loss


def distilled(
    network: FlatNetwork, class_weights: Tensor | None, teacher: FlatNetwork, strength: float
) -> Loss:
    """Also keep the teacher's view of the wrong classes, which is what a site would forget.

    The true class is left out, so that the teacher cannot hold the site back where it is wrong.
    """
    teacher.module.eval()

    def loss(features: Tensor, labels: Tensor) -> Tensor:
        scores = network.module(features)
        with torch.no_grad():
            taught = teacher.module(features)
        # Of two classes, the wrong one alone would say nothing.
        true = one_hot(labels, scores.shape[1]).bool() & (scores.shape[1] > 2)
        ours, theirs = (each.masked_fill(true, -1e4).log_softmax(1) for each in (scores, taught))
        divergence = kl_div(ours, theirs, reduction="batchmean", log_target=True)
        return _weighted(scores, labels, class_weights) + strength * divergence

    return loss


def _weighted(scores: Tensor, labels: Tensor, class_weights: Tensor | None) -> Tensor:
    # torch's own mean divides by the batch's weights, which would cancel them at a one-class site.
    return cross_entropy(scores, labels, class_weights, reduction="sum") / len(labels)
