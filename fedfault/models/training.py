"""The one training loop."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from fedfault.models.flat_network import FlatNetwork, repeatable
from fedfault.models.schedule import Schedule
from fedfault.signals.table import TRAIN, WindowTable

_MAX_GRADIENT_NORM = 5.0  # one odd batch must not throw a site's model far from the others'


@dataclass(frozen=True)
class Trained:
    loss: float  # mean over the last epoch
    steps: int


def train(
    network: FlatNetwork,
    table: WindowTable,
    schedule: Schedule,
    random: np.random.Generator,
    epochs: int,
    good_enough: float = 0.0,
) -> Trained:
    """Train in place on the table's training windows, stopping at a loss of `good_enough`."""
    optimizer = _optimizer(network, schedule)
    network.module.train()
    steps, mean_loss = 0, 0.0
    with repeatable(int(random.integers(2**62)), network.device):
        for _ in range(epochs):
            total, seen = torch.zeros((), device=network.device), 0
            for features, labels in table.chunks(TRAIN, shuffle=random):
                # Batches of nearly equal size: a last one of a single window is a wild step.
                batches = -(-len(labels) // schedule.batch_size)
                inputs = network.tensor(features).tensor_split(batches)
                targets = torch.from_numpy(labels).to(network.device).tensor_split(batches)
                for batch, target in zip(inputs, targets, strict=True):
                    network.gradient.zero_()
                    loss = cross_entropy(network.module(batch), target)
                    torch.autograd.backward(loss)
                    network.gradient /= (network.gradient.norm() / _MAX_GRADIENT_NORM).clamp(min=1)
                    optimizer.step()
                    total += loss.detach() * len(target)
                steps, seen = steps + batches, seen + len(labels)
            mean_loss = float(total) / max(seen, 1)
            if mean_loss < good_enough:
                break
    return Trained(mean_loss, steps)


def _optimizer(network: FlatNetwork, schedule: Schedule) -> torch.optim.Optimizer:
    if schedule.optimizer == "adam":
        return torch.optim.Adam([network.parameters], schedule.learning_rate, fused=True)
    return torch.optim.SGD([network.parameters], schedule.learning_rate, schedule.momentum)
