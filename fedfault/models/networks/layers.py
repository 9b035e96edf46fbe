"""Parts that several networks share."""

import torch
from torch import nn

from fedfault.models.neural import Architecture

WIDTH = 64
_POSITIONS = 16  # at most, after the convolutions or the cutting into steps


class Mean(nn.Module):
    def __init__(self, *dimensions: int) -> None:
        super().__init__()
        self.dimensions = dimensions

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values.mean(self.dimensions)


def convolutions(channels: int, length: int, planes: int = WIDTH) -> tuple[nn.Sequential, int]:
    """Two or more strided convolutions, wider for longer inputs, and the length they leave.

    GroupNorm has no running statistics, which would differ between sites with different faults.
    """
    layers: list[nn.Module] = []
    while len(layers) < 6 or length > _POSITIONS:
        stride = 8 if length > 1024 else 4 if length > 128 else 2 if length > _POSITIONS else 1
        width = planes if layers else planes // 2
        convolution = nn.Conv1d(channels, width, 2 * stride + 1, stride, padding=stride)
        layers += [convolution, nn.GroupNorm(4, width), nn.ReLU()]
        channels, length = width, -(-length // stride)
    return nn.Sequential(*layers), length


def dense(inputs: int, classes: int, width: int = WIDTH) -> nn.Sequential:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, classes)
    )


class Steps(nn.Module):
    """The input as a short sequence, (windows, steps, WIDTH).

    A step is a stretch of time or of frequency or, where each has only a few values, a channel.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        channels, length = architecture.channels, architecture.length
        self.along_axis = architecture.has_axis
        self.embed: nn.Module
        if architecture.waveform:
            self.embed, self.count = convolutions(channels, length)
        elif self.along_axis:
            patch = -(-length // (_POSITIONS // 2))
            padding = nn.ConstantPad1d((0, -length % patch), 0)
            self.embed = nn.Sequential(padding, nn.Conv1d(channels, WIDTH, patch, patch))
            self.count = -(-length // patch)
        else:
            self.embed, self.count = nn.Linear(length, WIDTH), channels

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        steps: torch.Tensor = self.embed(values)
        return steps.transpose(1, 2) if self.along_axis else steps


def readout(architecture: Architecture, steps: int) -> nn.Module:
    """From a sequence to scores. Where in a spectrum a peak lies matters; when in time, not."""
    if architecture.waveform:
        return nn.Sequential(Mean(1), dense(WIDTH, architecture.classes))
    return dense(steps * WIDTH, architecture.classes)
