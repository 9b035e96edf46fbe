"""The exported file gives what `predict` gives, and neither needs torch."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import fedfault
from fedfault.diagnosis.compilation import compiled
from fedfault.models.flat_network import FlatNetwork
from fedfault.models.graphs.compiled import session_of
from fedfault.models.neural import NETWORKS, Architecture, Network
from fedfault.models.trees import TREES, Trees
from fedfault.signals.synthetic import MACHINES
from fedfault.signals.synthetic.moving import write_move
from tests.helpers import command, rows_of

STACK = ["rounds=2", "keep_stack=always"]
RUNS = {
    "blend": [],
    "exact": ["stacker=logistic", "keep_stack=always", 'members=[{features="stats"}]'],
    "fedavg": ["rounds=2", "model=mlp", "alignment=site"],
    "local": ["rounds=1", "model=mlp"],
    "specialists": STACK,
    "anchors": [*STACK, "model=mlp", "stacker=random_forest"],
    "ring-channels": ["rounds=1", "local_epochs=1", "draws=10"],
}


@pytest.mark.parametrize("strategy", RUNS)
def test_it_matches_predict_and_the_model_in_its_own_libraries(plants, tmp_path, strategy):
    run = fedfault.train(plants.history, tmp_path, strategy=strategy, settings=RUNS[strategy])
    file = fedfault.export(tmp_path, site="plant-1")
    onnx.checker.check_model(file, full_check=True)
    session = session_of(file.read_bytes())
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    plain = fedfault.load(tmp_path)
    plain.model = plain.model.model_copy(update={"graphs": {}})
    for row in rows_of(plants.later)[:12:3]:
        for rpm in (float(row["rpm"]), None):
            [got] = session.run(["probabilities"], {"features": run.features(row["path"], rpm=rpm)})
            for source, slack in ((run, 1e-4), (plain, 1e-2)):
                [verdict] = source.predict(row["path"], rpm=rpm, site="plant-1")
                assert dict(zip(classes, got, strict=True)) == pytest.approx(
                    verdict.probabilities, abs=slack
                )


@pytest.mark.parametrize("name", [*NETWORKS, "encoder"])
def test_every_network_has_a_graph(fedavg_run, name):
    architecture = Architecture(name=name, channels=3, length=64, classes=6, waveform=False)
    network = Network(architecture=architecture, weights=FlatNetwork(architecture, "cpu").weights())
    model = compiled(fedavg_run.model.model_copy(update={"classifier": network, "graphs": {}}))
    features = np.random.default_rng(1).normal(size=(7, 3, 64))
    np.testing.assert_allclose(model.graphs[""](features), network.scores(features), atol=1e-4)


@pytest.mark.parametrize("name", TREES)
@pytest.mark.parametrize("shown", [[0, 5], [0, 2, 3]])
def test_every_ensemble_has_a_graph(exact_run, name, shown):
    features = (
        np.random.default_rng(1).normal(size=(90, 3, 64)).round(1)
    )  # so values meet thresholds
    labels = np.resize(shown, 90)
    features[:, :, 4:] = 0
    features[:, 0, 0] += labels
    trees = Trees.fit(name, features[:70], labels[:70], 6, 0)
    model = compiled(exact_run.model.model_copy(update={"classifier": trees}))
    np.testing.assert_allclose(model.graphs[""](features), trees.scores(features), atol=1e-3)


def test_predict_and_monitor_import_no_torch_and_leave_no_telemetry(tmp_path):
    manifest = write_move(tmp_path / "data", MACHINES["bearing"])
    run = fedfault.train(manifest, tmp_path / "run", strategy="anchors", settings=STACK)
    assert run.model.prototypes
    assert command("export", run.path).stdout.strip() == str(run.path / "model.onnx")
    script = """if True:
        import sys, fedfault
        run, folder, manifest = sys.argv[1:]
        assert fedfault.predict(run, manifest) and list(fedfault.monitor(run, folder, once=True))
        assert "onnxruntime" in sys.modules and not {"torch", "xgboost"} & set(sys.modules)
    """
    home = tmp_path / "home"
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    arguments = [sys.executable, "-c", script, run.path, tmp_path / "data/plant-2", manifest]
    subprocess.run(arguments, check=True, env=environment | {"HOME": str(home)})
    assert not list(home.rglob("*onnxruntime*"))
