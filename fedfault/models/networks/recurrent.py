"""GRU and LSTM."""

import warnings

import torch
from torch import nn

from fedfault.models.networks.layers import WIDTH, Steps, readout
from fedfault.models.neural import Architecture

# cuDNN would like the weights in a block of its own; they are views of the flat parameters.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


class Recurrent(nn.Module):
    def __init__(self, architecture: Architecture, cell: type[nn.GRU | nn.LSTM]) -> None:
        super().__init__()
        self.steps = Steps(architecture)
        self.cell = cell(WIDTH, WIDTH, batch_first=True)
        self.norm = nn.LayerNorm(WIDTH)
        self.readout = readout(architecture, self.steps.count)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.readout(self.norm(self.cell(self.steps(values))[0]))
        return scores


def gru(architecture: Architecture) -> nn.Module:
    return Recurrent(architecture, nn.GRU)


def lstm(architecture: Architecture) -> nn.Module:
    return Recurrent(architecture, nn.LSTM)
