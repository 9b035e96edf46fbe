"""The contract that every network keeps, and the tree baselines."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import StandardScaler

import fedfault
from fedfault.models.flat_network import FlatNetwork
from fedfault.models.neural import ENCODER, NETWORKS, Architecture, Network
from fedfault.models.trees import TREES, Trees
from fedfault.signals.features import FEATURES, extract, feature_shape
from tests.helpers import plan_of, rows_of, weights_of

REFUSED = {("mlp", "raw", channels) for channels in (1, 3, 20)}
REFUSED |= {("cnn2d", features, 1) for features in FEATURES if features != "raw"}
REFUSED |= {
    (name, features, 1)
    for name in ("gru", "lstm", "tcn", "transformer")
    for features in ("stats", "harmonics", "phasors")
}


@pytest.mark.parametrize("name", [*NETWORKS, ENCODER])
@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("channels", [1, 3, 20])
def test_a_network_takes_a_feature_set_or_objects(name, features, channels):
    plan = plan_of(channels, window=1000, features=features)
    length = feature_shape(plan)[1]
    architecture = Architecture(
        name=name, channels=channels, length=length, classes=4, waveform=plan.is_waveform
    )
    assert bool(architecture.objection()) == ((name, features, channels) in REFUSED)
    if architecture.objection():
        return
    network = FlatNetwork(architecture, "cpu", seed=3)
    inputs = np.random.default_rng(0).normal(size=(5, channels, length))
    scores = network.scores(inputs)
    assert scores.shape == (5, 4)
    np.testing.assert_allclose(network.scores(inputs[2:3]), scores[2:3], atol=1e-5)

    stored = Network(architecture=architecture, weights=network.weights()).to_bytes()
    np.testing.assert_array_equal(Network.from_bytes(stored).scores(inputs), scores)
    head = network.embeddings(inputs) @ network.head.weight.detach().numpy().T
    np.testing.assert_allclose(head + network.head.bias.detach().numpy(), scores, atol=1e-5)

    network.module.train()(network.tensor(inputs)).square().sum().backward()
    layers = list(network.module.parameters())
    assert all(layer.grad.any() for layer in layers if layer.ndim > 1)
    assert torch.equal(network.gradient, torch.cat([layer.grad.ravel() for layer in layers]))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_learns_and_gains_from_the_refit_when_barely_trained(plants, tmp_path, name):
    def score(out, **settings):
        settings["model"] = name
        run = fedfault.train(plants.history, tmp_path / out, strategy="fedavg", settings=settings)
        return run.evaluate(plants.later).macro_f1

    assert score("trained", rounds=12, holdout=0) > 0.7
    assert score("refitted", rounds=1, holdout=0, refit=True) > score("barely", rounds=1, holdout=0)


def test_the_refit_is_the_pooled_discriminant_of_all_embeddings(plants, tmp_path):
    settings = {"rounds": 2, "refit": True, "model": "mlp"}
    model = fedfault.train(plants.history, tmp_path, strategy="fedavg", settings=settings).model
    features, labels, size = [], [], model.plan.window
    for row in rows_of(plants.history):
        with np.load(row["path"]) as file:
            signal = np.array([file[channel.name] for channel in model.plan.layout], np.float64)
        starts = model.plan.window_starts(signal.shape[1])
        features.append(
            extract(np.array([signal[:, at : at + size] for at in starts]), model.plan, 0)
        )
        labels += [row["label"]] * len(starts)
    scaled = model.scaler(np.concatenate(features))
    network = FlatNetwork(model.classifier.architecture, "cpu").load(model.classifier.weights)
    embedded = StandardScaler().fit_transform(network.embeddings(scaled))
    lda = LinearDiscriminantAnalysis("lsqr", 0.1).fit(embedded, labels)
    ours, theirs = (
        model.classifier.scores(scaled),
        lda.decision_function(embedded) - np.log(lda.priors_),
    )
    np.testing.assert_allclose(ours - ours[:, :1], theirs - theirs[:, :1], atol=0.01)


def test_a_senseless_pairing_is_refused_before_features_are_made(plants, tmp_path):
    with pytest.raises(fedfault.InputError, match=r"mlp makes no sense on these features \(raw\)"):
        fedfault.train(
            plants.history, tmp_path, strategy="fedavg", settings=["model=mlp", "features=raw"]
        )


def test_a_network_learns_from_raw_windows(plants, tmp_path):
    settings = {"features": "raw", "window": 1024, "rounds": 8, "holdout": 0}
    run = fedfault.train(plants.history, tmp_path, strategy="pooled", settings=settings)
    assert run.evaluate(plants.later).accuracy > 0.6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_network_on_cuda_repeats_itself_and_agrees_with_the_cpu(
    plants, tmp_path, name, optimizer
):
    def run(out, device):
        settings = {"model": name, "rounds": 2, "device": device, "distillation": 0.5}
        if optimizer == "adam":
            settings |= {
                "optimizer": "adam",
                "learning_rate": 1e-3,
                "class_weights": "balanced",
                "refit": True,
            }
        strategy = "scaffold" if optimizer == "sgd" else "fedprox"
        return fedfault.train(plants.history, tmp_path / out, strategy=strategy, settings=settings)

    first, again, cpu = run("a", "cuda"), run("b", "cuda"), run("c", "cpu")
    np.testing.assert_array_equal(weights_of(first), weights_of(again))
    chances = [
        [list(v.probabilities.values()) for v in r.predict(plants.later)] for r in (first, cpu)
    ]
    assert np.abs(np.subtract(*chances)).mean() < 0.005


@pytest.mark.parametrize("name", TREES)
def test_trees_train_pooled_and_are_stored_without_pickle(plants, tmp_path, name):
    fedfault.train(plants.history, tmp_path, strategy="pooled", settings={"model": name})
    run = fedfault.load(tmp_path)
    assert run.evaluate(plants.later).macro_f1 > 0.7
    assert not run.model.classifier.content.tobytes().startswith(b"\x80\x04")
    assert "A baseline" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", TREES)
def test_trees_keep_the_class_numbers_when_a_class_is_absent(name):
    labels = np.repeat([0, 2], 50)
    features = np.random.default_rng(0).normal(labels[:, None, None] * 5, size=(100, 1, 3))
    assert (
        Trees.fit(name, features, labels, 4, 0).scores(features).argmax(1).tolist()
        == labels.tolist()
    )


def test_the_stored_forest_equals_scikit_learns():
    random = np.random.default_rng(0)
    features, labels, new = (
        random.normal(size=(80, 5)),
        random.integers(3, size=80),
        random.normal(size=(40, 5)),
    )
    ours = Trees.fit("random_forest", features[:, None], labels, 3, seed=7).scores(new[:, None])
    theirs = RandomForestClassifier(random_state=7).fit(features, labels).predict_proba(new)
    np.testing.assert_allclose(np.exp(ours), theirs, atol=2e-4)


def test_local_answers_with_the_sites_own_network(plants, tmp_path):
    run = fedfault.train(plants.history, tmp_path, strategy="local", settings={"rounds": 10})
    known = {site.name: set(site.windows) for site in run.metrics.sites}
    for row, verdict in zip(rows_of(plants.later), run.predict(plants.later), strict=True):
        assert verdict.label in known[row["site"]]
    clips = [row["path"] for row in rows_of(plants.later)]
    assert {verdict.label for verdict in run.predict(clips, site="plant-2")} == known["plant-2"]
    assert len({verdict.label for verdict in run.predict(clips)}) > 3
