"""A one-dimensional convolutional network."""

import torch
from torch import nn

from fedfault.models.neural import Architecture

_POSITIONS = 16  # at most, at the last convolution


class MeanOverTime(nn.Module):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values.mean(-1)


def cnn1d(architecture: Architecture) -> nn.Module:
    """Strided convolutions, wider for longer inputs, then two dense layers.

    GroupNorm has no running statistics, which would differ between sites with different faults.
    """
    layers: list[nn.Module] = []
    width, length = architecture.channels, architecture.length
    while len(layers) < 6 or length > _POSITIONS:
        stride = 8 if length > 1024 else 4 if length > 128 else 2 if length > _POSITIONS else 1
        wider = 64 if layers else 32
        layers += [
            nn.Conv1d(width, wider, 2 * stride + 1, stride, padding=stride),
            nn.GroupNorm(4, wider),
            nn.ReLU(),
        ]
        width, length = wider, -(-length // stride)
    if architecture.waveform:
        layers.append(MeanOverTime())
    else:  # where in a spectrum a peak lies is what tells faults apart
        layers.append(nn.Flatten())
        width *= length
    return nn.Sequential(
        *layers, nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, architecture.classes)
    )
