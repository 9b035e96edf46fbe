"""Whole runs on a GPU."""

import numpy as np
import pytest
import torch

import fedfault
from tests.helpers import weights_of

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def weights(plants, tmp_path_factory):
    def trained(strategy, **settings):
        out = tmp_path_factory.mktemp("run")
        return weights_of(fedfault.train(plants.history, out, strategy=strategy, settings=settings))

    return trained


@needs_gpu
@pytest.mark.parametrize("strategy", ["fedavg", "specialists"])
def test_cuda_repeats_itself_and_agrees_with_the_cpu(weights, strategy):
    first, again, cpu = (
        weights(strategy, rounds=2, stacker="none", device=device)
        for device in ("cuda", "cuda", "cpu")
    )
    np.testing.assert_array_equal(again, first)
    np.testing.assert_allclose(cpu, first, atol=2e-3)


@needs_gpu
@pytest.mark.parametrize(("settings", "used"), [({}, False), ({"features": "raw"}, True)])
def test_auto_takes_the_gpu_for_large_inputs(weights, settings, used):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.max_memory_allocated()
    weights("fedavg", rounds=1, window=8192, **settings)
    assert (torch.cuda.max_memory_allocated() > before) == used


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_is_refused_where_there_is_none(weights):
    with pytest.raises(fedfault.InputError, match="finds no GPU"):
        weights("fedavg", device="cuda")
