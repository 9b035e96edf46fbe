"""A Transformer encoder with learnt positions."""

import torch
from torch import nn

from fedfault.models.networks.layers import WIDTH, Steps, readout
from fedfault.models.neural import Architecture


class Positions(nn.Module):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.offsets = nn.Parameter(0.1 * torch.randn(steps, WIDTH))

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        return steps + self.offsets


def transformer(architecture: Architecture) -> nn.Module:
    steps = Steps(architecture)
    layers = [
        nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, batch_first=True, norm_first=True)
        for _ in range(2)
    ]
    ending = (nn.LayerNorm(WIDTH), readout(architecture, steps.count))
    return nn.Sequential(steps, Positions(steps.count), *layers, *ending)
