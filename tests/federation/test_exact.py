import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import confusion_matrix, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedfault
from fedfault.models.discriminant import ClassSums, Discriminant
from fedfault.signals.features import extract
from tests.helpers import command, rows_of, write_manifest


def reference(features, labels, shrinkage=0.1):
    """scikit-learn on the pooled windows, with its class priors made equal afterwards."""
    model = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis("lsqr", shrinkage))
    model.fit(features, labels)
    priors = np.log(model[-1].priors_)
    model[-1].intercept_ -= priors[1] - priors[0] if len(priors) == 2 else priors
    return model


@pytest.fixture(scope="module")
def pooled(plants, exact_run):
    """Every window's features, label and site, cut without the product's readers and cache."""
    plan, table = exact_run.model.plan, []
    for row in rows_of(plants.history):
        with np.load(row["path"]) as file:
            signal = np.array([file[channel.name] for channel in plan.layout], np.float64)
        windows = [signal[:, at : at + plan.window] for at in plan.window_starts(signal.shape[1])]
        table += [
            (f.ravel(), row["label"], row["site"]) for f in extract(np.array(windows), plan, 0)
        ]
    features, labels, sites = map(np.array, zip(*table, strict=True))
    return features.astype(np.float64), labels, sites


@given(
    st.lists(st.integers(0, 5), min_size=40, max_size=40), st.floats(0.01, 1), st.integers(0, 99)
)
def test_summed_parts_equal_scikit_learn(partition, shrinkage, seed):
    random = np.random.default_rng(seed)
    labels = np.array([0] * 20 + [1] * 13 + [2] * 7)
    features = (random.normal(size=(40, 6)) + random.normal(size=(3, 6))[labels]) * [
        1,
        9,
        3,
        1,
        1,
        0.1,
    ]
    parts = [np.equal(partition, site) for site in set(partition)]
    total = ClassSums.total([ClassSums.of([(features[p], labels[p])], 3, 6) for p in parts])
    ours = Discriminant.fit(total, shrinkage).scores(features)
    theirs = reference(features, labels, shrinkage).decision_function(features)
    np.testing.assert_allclose(ours - ours[:, :1], theirs - theirs[:, :1], atol=1e-8)


@settings(max_examples=8)
@given(st.data())
def test_a_federation_equals_scikit_learn_for_any_partition(plants, pooled, tmp_path_factory, data):
    rows, folder = rows_of(plants.history), tmp_path_factory.mktemp("partition")
    by_class, by_chance = st.just([row["label"] for row in rows]), st.permutations("abcdef" * 10)
    sites = data.draw(st.one_of(by_class, by_chance, st.just("a" * 59 + "b")))
    dealt = [{**row, "site": site} for row, site in zip(rows, sites, strict=True)]
    model = fedfault.train(
        write_manifest(folder / "m.csv", dealt), folder / "run", strategy="exact"
    ).model

    features, labels, _ = pooled
    ours = model.classifier.scores(model.scaler(features.reshape(len(features), 3, -1)))
    np.testing.assert_allclose(
        ours, reference(features, labels).decision_function(features), atol=1e-6
    )


def test_validation_is_leave_one_site_out(exact_run, pooled):
    features, labels, sites = pooled
    guess = np.empty_like(labels)
    for site in set(sites):
        left_out = sites == site
        guess[left_out] = reference(features[~left_out], labels[~left_out]).predict(
            features[left_out]
        )
    validation = exact_run.metrics.validation
    assert validation.basis == "unseen_site"
    assert validation.confusion == confusion_matrix(labels, guess).tolist()

    for site in exact_run.metrics.sites:
        own = sites == site.name
        alone = reference(features[own], labels[own]).predict(features[~own])
        known = {"labels": sorted(set(labels[own])), "average": "macro"}
        assert site.alone == pytest.approx(f1_score(labels[~own], alone, **known))
        assert site.federated == pytest.approx(f1_score(labels[~own], guess[~own], **known))
        assert set(site.gained) == set(labels) - set(labels[own])


def test_distances_are_mahalanobis(exact_run, pooled):
    features, labels, _ = pooled
    scaler, lda = reference(features, labels)
    offsets = scaler.transform(features[:20])[:, None] - lda.means_
    squares = np.einsum("nki,ij,nkj->nk", offsets, np.linalg.inv(lda.covariance_), offsets)
    model = exact_run.model
    ours = model.classifier.distances(model.scaler(features[:20].reshape(20, 3, -1)))
    np.testing.assert_allclose(ours, np.sqrt(squares.min(1) / features.shape[1]), rtol=1e-6)


def test_exact_never_imports_torch(plants, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for arguments in [
        ("train", plants.history, "--out", tmp_path / "run", "--strategy", "exact"),
        ("predict", tmp_path / "run", plants.later),
    ]:
        done = command(*arguments)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0
        assert "numpy" in imported and "torch" not in imported
