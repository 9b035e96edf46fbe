"""The Bayesian CNN beside the same network as Pyro's tutorials would have it, on one thread."""

import math
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import Categorical, Normal
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.nn import PyroModule, PyroSample
from timing import Timing, timed
from torch import nn

from fedfault.models.bayesian.gaussians import Gaussians
from fedfault.models.bayesian.layers import Layers
from fedfault.models.bayesian.posterior import Posterior
from fedfault.models.bayesian.variational import free_energy
from fedfault.models.flat_network import FlatNetwork
from fedfault.models.neural import Architecture
from fedfault.models.schedule import Schedule
from fedfault.models.training import epochs
from fedfault.parallel import one_blas_thread

SHAPE = Architecture(name="bayesian", channels=3, length=64, classes=10, waveform=False)
WINDOWS, BATCH = 6400, 32


class Peer(PyroModule):
    def __init__(self) -> None:
        super().__init__()
        self.first = PyroModule[nn.Conv1d](3, 32, 5, 2, 2, padding_mode="replicate")
        self.second = PyroModule[nn.Conv1d](32, 32, 5, 2, 2, padding_mode="replicate")
        self.last = PyroModule[nn.Linear](32 * 16, 10)
        for layer in self.children():
            for name, shape in (("weight", layer.weight.shape), ("bias", layer.bias.shape)):
                setattr(
                    layer, name, PyroSample(Normal(0.0, 1.0).expand(shape).to_event(len(shape)))
                )

    def forward(self, x: torch.Tensor, y: torch.Tensor | None = None) -> torch.Tensor:
        x = self.first(x).relu() * math.sqrt(2 / 15)
        x = self.second(x).relu() * math.sqrt(2 / 160)
        scores = self.last(x.mT.flatten(1)) * math.sqrt(2 / 512)
        with pyro.plate("windows", len(x)), pyro.poutine.scale(scale=WINDOWS / len(x)):
            pyro.sample("labels", Categorical(logits=scores), obs=y)
        return scores


def peer_with(weights: Gaussians, example: torch.Tensor) -> tuple[Peer, AutoNormal]:
    pyro.clear_param_store()
    pyro.enable_validation(False)
    torch.set_num_threads(1)
    peer, layers = Peer(), Layers(SHAPE)
    guide = AutoNormal(pyro.poutine.block(peer, hide=["labels"]))
    guide(example)
    for store, values in ((guide.locs, weights.mean), (guide.scales, np.sqrt(weights.variance))):
        kernels = layers.kernels(np.arange(layers.size))
        for name, kernel in zip(("first", "second", "last"), kernels, strict=True):
            biases = kernel.max() + 1 + np.arange(len(kernel))
            own = kernel.reshape(len(kernel), -1) if name == "last" else kernel.swapaxes(1, 2)
            for part, positions in (("weight", own), ("bias", biases)):
                with torch.no_grad():
                    fresh = torch.tensor(values[positions], dtype=torch.float32)
                    layer = getattr(store, name)
                    if store is guide.locs:
                        getattr(layer, part).copy_(fresh)
                    else:
                        setattr(layer, part, fresh)
    return peer, guide


def synthetic() -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    labels = random.integers(10, size=WINDOWS)
    return random.normal(size=(WINDOWS, 3, 64)) + random.normal(size=(10, 3, 64))[labels], labels


def bayes_step(folder: Path) -> Timing:
    """An epoch of 200 steps from the same start, against SVI with AutoNormal."""
    features, labels = synthetic()
    x, y = torch.tensor(features, dtype=torch.float32), torch.tensor(labels)
    network = FlatNetwork(SHAPE, "cpu")
    peer, guide = peer_with(Gaussians.of_parameters(network.weights()["parameters"]), x[:1])
    svi = SVI(peer, guide, pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
    batches = list(zip(x.split(BATCH), y.split(BATCH), strict=True))
    theirs, expected = timed(lambda: np.mean([svi.step(*each) for each in batches]) / WINDOWS)

    class Table:
        def epochs(self, *arguments: Any) -> Any:
            return repeat([(features, labels)])

    module, size = network.module, Layers(SHAPE).size
    loss = free_energy(module, module.likelihood, (torch.zeros(size), torch.ones(size)), WINDOWS)
    schedule = Schedule(optimizer="adam", learning_rate=0.05, batch_size=BATCH)
    passes = epochs(network, Table(), schedule, np.random.default_rng(0), loss)
    ours, got = timed(lambda: next(passes).loss)
    np.testing.assert_allclose(got, expected, rtol=0.3)
    return theirs / len(batches), ours / len(batches)


def bayes_predict(folder: Path) -> Timing:
    """One window's probabilities over 100 draws, against Predictive. We keep our draws."""
    window = synthetic()[0][:1]
    weights = Gaussians.of_parameters(FlatNetwork(SHAPE, "cpu").weights()["parameters"])
    x = torch.tensor(window, dtype=torch.float32)
    peer, guide = peer_with(weights, x)
    predictive = Predictive(peer, guide=guide, num_samples=100, return_sites=["_RETURN"])
    theirs, expected = timed(lambda: predictive(x)["_RETURN"].softmax(-1).mean(0), 10)
    posterior = Posterior(architecture=SHAPE, weights=weights, draws=100)
    with one_blas_thread():
        ours, got = timed(lambda: np.exp(posterior.scores(window)), 10)
    np.testing.assert_allclose(got, expected.detach(), atol=0.05)
    return theirs, ours
