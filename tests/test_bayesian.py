"""The Bayesian CNN, its Gaussians, and what is read from them."""

from itertools import islice, repeat

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro.distributions import Normal
from sklearn.metrics import roc_auc_score
from torch.nn.functional import conv1d, linear, pad

from fedfault.diagnosis.beliefs import Beliefs, intervals
from fedfault.diagnosis.tally import probabilities
from fedfault.models.bayesian.gaussians import Gaussians, Natural, without
from fedfault.models.bayesian.importance import traced
from fedfault.models.bayesian.layers import Layers
from fedfault.models.bayesian.posterior import Posterior
from fedfault.models.bayesian.variational import MeanField, free_energy
from fedfault.models.flat_network import FlatNetwork
from fedfault.models.neural import Architecture
from fedfault.models.schedule import Schedule
from fedfault.models.training import epochs


def architecture(length=64, waveform=False):
    return Architecture(name="bayesian", channels=3, length=length, classes=4, waveform=waveform)


@pytest.mark.parametrize(
    ("length", "waveform"), [(1, False), (5, False), (70, False), (1024, True)]
)
def test_numpy_and_torch_both_compute_torchs_own_convolutions(length, waveform):
    shape = architecture(length, waveform)
    network, layers = FlatNetwork(shape, "cpu"), Layers(shape)
    weights = Gaussians.of_parameters(network.weights()["parameters"])
    features = np.random.default_rng(0).normal(size=(5, 3, length))

    values = torch.tensor(features)
    for number, positions in enumerate(layers.kernels(np.arange(layers.size))):
        kernel = torch.tensor(weights.mean[positions])
        bias = torch.tensor(weights.mean[positions.max() + 1 :][: len(kernel)])
        gain, reach = np.sqrt(2 / kernel[0].numel()), kernel.shape[1] // 2
        if number < 2:
            padded = pad(values, (reach, reach), "replicate")
            values = gain * conv1d(padded, kernel.mT, bias, reach).relu()
        else:
            flat = values.mean(2) if waveform else values.mT.flatten(1)
            values = gain * linear(flat, kernel.flatten(1), bias)

    posterior = Posterior(architecture=shape, weights=weights, draws=2)
    np.testing.assert_allclose(posterior.central(features), values, atol=1e-4)
    np.testing.assert_allclose(network.scores(features), values, atol=1e-4)


@pytest.mark.parametrize("batch", [8, 64])
def test_minibatches_reach_the_closed_form_posterior_under_a_prior_per_weight(batch):
    """Each of two weights is the mean of some windows, whose noise has variance 1."""
    random = np.random.default_rng(0)
    which = np.arange(64) % 4 // 3
    seen = random.normal(np.array([2.0, -1])[which])
    prior = Gaussians(mean=np.array([0.0, 1]), variance=np.array([1, 0.1]))
    factor = Natural(precision=np.bincount(which), weighted_mean=np.bincount(which, seen))
    expected = (prior.natural() + factor).gaussians()

    torch.manual_seed(0)
    field, belief = MeanField(2), (torch.tensor(prior.mean), torch.tensor(prior.variance))
    loss = free_energy(field, lambda weights, x: Normal(weights[x], 1.0), belief, 64)
    optimiser = torch.optim.Adam(field.parameters(), 0.1)
    slowing = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.997)
    for _ in range(1500):
        rows = random.permutation(64)[:batch]
        optimiser.zero_grad()
        loss(torch.tensor(which[rows]), torch.tensor(seen[rows])).backward()
        optimiser.step()
        slowing.step()
    np.testing.assert_allclose(field.mean.detach(), expected.mean, atol=0.05)
    np.testing.assert_allclose(
        (2 * field.log_deviation.detach()).exp(), expected.variance, rtol=0.25
    )


@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6), st.floats(1e-6, 10))
def test_dividing_out_any_factor_leaves_a_proper_prior(precision, weighted_mean, variance):
    posterior = Gaussians(mean=np.array([0.3]), variance=np.array([variance]))
    factor = Natural(precision=np.array([precision]), weighted_mean=np.array([weighted_mean]))
    rest = without(posterior, factor)
    assert 0 < rest.variance[0] <= 2 and np.isfinite(rest.mean[0])


def test_algorithm_1_follows_the_largest_means_within_the_variance_limit():
    means = [np.zeros((3, 2, 4)), np.zeros((2, 2, 3)), np.zeros((2, 3, 2))]
    means[2][0, 2, 1], means[2][1, 0, 0] = 1, 1  # class 0 reads filter 1, and class 1 filter 0
    means[2][0, 1, 0] = -9  # large, but not the largest
    means[1][1, 1, 2], means[1][1, 0, 0], means[1][0, 1, 1] = 2, 1, 1
    means[0][2, 1, 3], means[0][2, 0, 2], means[0][0, 0, 1], means[0][1, 1, 0] = 2, 1, 1, 1

    def with_doubt(*places):
        variances = [np.full(each.shape, 0.1) for each in means]
        for layer, place in places:
            variances[layer][place] = 1
        return traced(means, variances, limit=1)

    assert with_doubt() == [3, 0]
    assert with_doubt((0, (2, 1, 3))) == [2, 0]
    assert with_doubt((1, (1, 1, 2))) == [1, 0]
    assert with_doubt((2, 1)) == [3, None]


def test_intervals_are_those_of_the_draws():
    chances = np.linspace(0, 1, 1001)
    mean, deviation, low, high = intervals(np.column_stack([chances, 1 - chances]))[0]
    assert (mean, deviation, low, high) == pytest.approx((0.5, 12**-0.5, 0.025, 0.975), abs=1e-3)


def test_auc_from_summed_histograms_is_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=900)
    sampled = random.normal(size=(900, 1, 3)) * 3 + 3 * np.eye(3)[labels, None]
    total = Beliefs.of(sampled[:200], labels[:200]) + Beliefs.of(sampled[200:], labels[200:])
    for label in range(3):
        expected = roc_auc_score(labels == label, probabilities(sampled, 1)[:, 0, label])
        assert total.roc(label).auc == pytest.approx(expected, abs=0.002)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_it_learns_on_cuda_as_on_the_cpu():
    random = np.random.default_rng(0)
    labels = random.integers(4, size=256)
    features = random.normal(size=(256, 3, 64)) + random.normal(size=(4, 3, 64))[labels]

    class Table:
        def epochs(self, roles, shuffle):
            return repeat([(features, labels)])

    losses = []
    for device in ("cpu", "cuda"):
        network = FlatNetwork(architecture(), device)
        module, ones = network.module, torch.ones(Layers(architecture()).size, device=device)
        loss = free_energy(module, module.likelihood, (0 * ones, ones), 5000)
        *_, last = islice(epochs(network, Table(), Schedule(optimizer="adam"), random, loss), 20)
        assert (network.scores(features).argmax(1) == labels).mean() > 0.95
        losses.append(last.loss)
    assert losses[1] == pytest.approx(losses[0], rel=0.3)
