"""What was stored in a released format must open in every later release.

The files under tests/stored are synthetic, and are never written again: add a folder instead.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fedfault
from fedfault.models.flat_network import FlatNetwork
from fedfault.models.neural import Architecture
from tests.helpers import weights_of

STORED = Path(__file__).parent / "stored" / "format-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def scores_of_fixed_weights(name, length, waveform):
    architecture = Architecture(name=name, channels=3, length=length, classes=2, waveform=waveform)
    network = FlatNetwork(architecture, "cpu")
    network.load({"parameters": 0.2 * np.sin(np.arange(len(network.parameters)) ** 1.5)})
    return network.scores(np.cos(np.arange(3 * length) ** 1.5).reshape(1, 3, length))[0]


@pytest.mark.parametrize("name", ["exact", "scaffold"])
def test_a_stored_run_predicts_as_it_did_and_draws_its_report(tmp_path, name):
    run = fedfault.load(shutil.copytree(STORED / name, tmp_path / name))
    chances = [verdict.probabilities["normal"] for verdict in run.predict(STORED / "manifest.csv")]
    assert chances == pytest.approx(EXPECTED[name], abs=1e-4)
    assert "north" in fedfault.report(run.path).read_text()


def test_a_stored_checkpoint_and_site_state_resume(tmp_path):
    manifest, out = STORED / "manifest.csv", shutil.copytree(STORED / "scaffold", tmp_path / "old")
    options = {"strategy": out / "recipe.toml", "settings": {"rounds": 2}}
    unbroken = fedfault.train(manifest, tmp_path / "new", **options)
    resumed = fedfault.train(manifest, out, settings={"rounds": 2}, resume=True)
    np.testing.assert_allclose(weights_of(resumed), weights_of(unbroken), atol=1e-5)


@pytest.mark.parametrize(("shape", "scores"), EXPECTED["networks"])
def test_stored_weights_keep_their_meaning(shape, scores):
    assert scores_of_fixed_weights(*shape) == pytest.approx(scores, rel=1e-3, abs=1e-4)
