import numpy as np
import torch

import fedfault
from tests.helpers import weights_of


def test_fedavg_finds_faults_that_a_site_never_had(plants, fedavg_run):
    assert fedavg_run.evaluate(plants.later).macro_f1 > 0.7  # a site knows half of the classes
    rounds = fedavg_run.metrics.rounds
    assert [each.round for each in rounds] == list(range(1, 21))
    assert rounds[-1].macro_f1 > rounds[0].macro_f1
    assert fedavg_run.metrics.exchanges == 20 + 3


def test_the_seed_alone_decides_the_model(plants, tmp_path):
    def weights(name, seed):
        torch.rand(3)  # whatever else the process has drawn
        options = {"strategy": "fedavg", "settings": {"rounds": 2}, "seed": seed}
        return weights_of(fedfault.train(plants.history, tmp_path / name, **options))

    first = weights("a", 1)
    np.testing.assert_array_equal(weights("b", 1), first)
    assert not np.allclose(weights("c", 2), first)
