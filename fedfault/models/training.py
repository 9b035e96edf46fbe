"""The one training loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedfault.models.flat_network import FlatNetwork
from fedfault.models.schedule import Schedule
from fedfault.signals.table import TRAIN, WindowTable
from fedfault.turns import stop_if_interrupted

Loss = Callable[[Tensor, Tensor], Tensor]  # of a batch's features and class numbers
Correction = Callable[[Tensor], Tensor | None]  # of the flat parameters; joins their gradient


@dataclass(frozen=True)
class Trained:
    loss: float  # mean over the last epoch
    steps: int  # in all epochs so far


def epochs(
    network: FlatNetwork,
    table: WindowTable,
    schedule: Schedule,
    random: np.random.Generator,
    loss_of: Loss,
    correction_of: Correction = lambda parameters: None,
) -> Iterator[Trained]:
    """Train the network in place, an epoch for each item that is taken."""
    step, steps = _optimizer(network, schedule), 0
    # Each specialist is clipped on its own, so that it learns as it would alone.
    rows = network.gradient.view(len(network.architecture.specialists) or 1, -1)
    for chunks in table.epochs(TRAIN, random):
        total, seen = torch.zeros((), device=network.device), 0
        network.module.train()
        with network.epoch(int(random.integers(2**62))):
            for features, labels in chunks:
                # Batches of nearly equal size: a last one of a single window is a wild step.
                batches = -(-len(labels) // schedule.batch_size)
                inputs = network.tensor(features).tensor_split(batches)
                targets = torch.from_numpy(labels).to(network.device).tensor_split(batches)
                for batch, target in zip(inputs, targets, strict=True):
                    stop_if_interrupted()
                    gradient = network.gradient.zero_()
                    loss = loss_of(batch, target)
                    loss.backward()
                    rows /= (rows.norm(dim=1, keepdim=True) / schedule.max_gradient_norm).clamp(1)
                    if (correction := correction_of(network.parameters)) is not None:
                        gradient += correction
                    step()
                    total += loss.detach() * len(target)
                steps, seen = steps + batches, seen + len(labels)
        yield Trained(float(total) / max(seen, 1), steps)


def _optimizer(network: FlatNetwork, schedule: Schedule) -> Callable[[], None]:
    """torch's functional optimisers: its classes import the compiler, a second in every process."""
    values, gradient, rate = [network.parameters], [network.gradient], schedule.learning_rate
    if schedule.optimizer == "sgd":
        velocity: list[Tensor | None] = [None]
        return lambda: sgd(
            values, gradient, velocity, foreach=False, lr=rate, momentum=schedule.momentum,
            weight_decay=0, dampening=0, nesterov=False, maximize=False,
        )  # fmt: skip
    mean, square = [torch.zeros_like(network.gradient)], [torch.zeros_like(network.gradient)]
    count = [torch.zeros((), device=network.device)]
    return lambda: adam(
        values, gradient, mean, square, [], count, fused=True, lr=rate, beta1=0.9, beta2=0.999,
        eps=1e-8, weight_decay=0, amsgrad=False, maximize=False,
    )  # fmt: skip
