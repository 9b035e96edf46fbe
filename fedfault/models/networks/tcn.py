"""A temporal convolutional network: residual, causal convolutions of growing dilation."""

import torch
from torch import nn

from fedfault.models.networks.layers import WIDTH, Steps, readout
from fedfault.models.neural import Architecture


class CausalBlock(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.ConstantPad1d((2 * dilation, 0), 0),
            nn.Conv1d(WIDTH, WIDTH, 3, dilation=dilation),
            nn.ReLU(),
        )

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        change: torch.Tensor = self.body(steps.transpose(1, 2))
        return steps + change.transpose(1, 2)


def tcn(architecture: Architecture) -> nn.Module:
    steps = Steps(architecture)
    blocks = [CausalBlock(dilation) for dilation in (1, 2, 4)]
    return nn.Sequential(steps, *blocks, nn.LayerNorm(WIDTH), readout(architecture, steps.count))
