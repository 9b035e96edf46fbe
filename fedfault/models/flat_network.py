"""A torch module whose parameters are views of one flat tensor, as are their gradients.

Sending, averaging and stepping a model is then one operation, not one per layer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from torch import nn

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.models.networks import build
from fedfault.models.neural import Architecture, Weights

_SCORING_VALUES = 2**19  # of input at a time


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("The recipe's device is cuda, but torch finds no GPU. Set device=auto.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def repeatable(seed: int, device: torch.device) -> Iterator[None]:
    """Seeded, with deterministic kernels, and leaving the caller's random state as it was."""
    on_gpu = device.type == "cuda"
    with (
        torch.random.fork_rng([device] if on_gpu else []),
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
    ):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield


class FlatNetwork:
    def __init__(self, architecture: Architecture, device: str, seed: int = 0) -> None:
        self.device = choose_device(device)
        with repeatable(seed, torch.device("cpu")):  # the same start on every device
            self.module = build(architecture).to(self.device)
        layers = [layer for layer in self.module.parameters() if layer.requires_grad]
        self.parameters = nn.utils.parameters_to_vector(layers).detach()
        self.gradient = self.parameters.grad = torch.zeros_like(self.parameters)
        sizes = [layer.numel() for layer in layers]
        views = zip(layers, self.parameters.split(sizes), self.gradient.split(sizes), strict=True)
        for layer, values, gradient in views:
            layer.data, layer.grad = values.view_as(layer), gradient.view_as(layer)

    def weights(self) -> Weights:
        weights = {"parameters": self.parameters.cpu().numpy().copy()}
        if buffers := self._buffers():
            weights["buffers"] = nn.utils.parameters_to_vector(buffers).cpu().numpy()
        return weights

    def load(self, weights: Weights) -> Self:
        self.parameters.copy_(self.tensor(weights["parameters"]))
        if buffers := self._buffers():
            parts = self.tensor(weights["buffers"]).split([each.numel() for each in buffers])
            for buffer, values in zip(buffers, parts, strict=True):
                buffer.copy_(values.view_as(buffer))
        return self

    def tensor(self, values: Array) -> torch.Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(self.device)

    def scores(self, features: Array) -> Array:
        self.module.eval()
        batches = self.tensor(features).split(max(1, _SCORING_VALUES // features[0].size))
        with torch.no_grad(), repeatable(0, self.device):
            return torch.cat([self.module(batch) for batch in batches]).double().cpu().numpy()

    def _buffers(self) -> list[torch.Tensor]:
        return [buffer for buffer in self.module.buffers() if buffer.is_floating_point()]
