"""Modules and strategies that the tests plug in by import path."""

import numpy as np
import torch
from torch import nn

from fedfault.models.bayesian.gaussians import Natural
from fedfault.signals.table import TRAIN
from fedfault.strategies import OPTIMISERS
from fedfault.strategies.rings.bayesian import Curve
from fedfault.strategies.rings.ring import Ring


class Point(nn.Module):
    """One parameter, starting at zero."""

    def __init__(self, channels, length, classes):
        super().__init__()
        self.w, self.classes = nn.Parameter(torch.zeros(1)), classes

    def forward(self, features):
        return self.w.expand(len(features), self.classes)


class OnQuadratics:
    """A site named "a,b" minimises a/2 * (w - b)^2."""

    def loss(self, local):
        curvature, optimum = map(float, local.site.name.split(","))
        return lambda features, labels: curvature / 2 * (local.network.module.w[0] - optimum) ** 2


globals().update(
    {name.title(): type(name, (OnQuadratics, base), {}) for name, base in OPTIMISERS.items()}
)


class Normed(nn.Sequential):
    def __init__(self, channels, length, classes):
        super().__init__(
            nn.Conv1d(channels, 4, 1),
            nn.BatchNorm1d(4, momentum=0.9),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(4 * length, classes),
        )


class ConjugateRing(Ring):
    """Every weight is the mean of each window's first feature plus 1, under noise of variance 1."""

    def fit(self, site, number, prior, start):
        seen = np.concatenate([x[:, 0, 0] + 1 for x, _ in site.windows.chunks(TRAIN)])
        evidence = np.array([[len(seen)], [seen.sum()]]) / self.kl_weight
        factor = Natural(precision=evidence[0], weighted_mean=evidence[1])
        return (prior.natural() + factor).gaussians(), 0.0, Curve(accuracy=[])
