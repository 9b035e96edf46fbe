"""Naming the scenario from sums, and the remedies."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedfault
from fedfault.models import losses
from fedfault.models.flat_network import FlatNetwork
from fedfault.models.neural import Architecture
from fedfault.servers.heterogeneity import assess
from fedfault.signals.spread import ClassTotals, Spread, domain_offsets
from tests.helpers import rows_of, write_manifest

RANDOM = np.random.default_rng(0)
CLASS_MEANS, SHIFTS = RANDOM.normal(0, 5, (4, 30)), RANDOM.normal(0, 1, (8, 30))


def site(conditions, classes=(0, 1, 2, 3), windows=30):
    labels = np.repeat(classes, windows)
    chunks = [
        (str(n), CLASS_MEANS[labels] + SHIFTS[n] + RANDOM.normal(size=(len(labels), 30)), labels)
        for n in conditions
    ]
    return Spread.of(chunks, 4)


@pytest.mark.parametrize(
    ("scenario", "sites"),
    [
        ("alike", [site([0]) for _ in range(8)]),
        ("uneven", [site([0], windows=2) for _ in range(8)]),
        ("uneven", [site([0], (0, 1 + n % 3)) for n in range(8)]),
        ("mixed_between", [site([n]) for n in range(8)]),
        ("mixed_between", [site([n], (0, 1 + n % 3)) for n in range(8)]),
        ("mixed_within", [site([0, 1, 2]), *(site([n]) for n in range(7))]),
    ],
)
def test_the_scenario_is_named(scenario, sites):
    assert assess(dict(enumerate_named(sites))).scenario == scenario


def enumerate_named(sites):
    return ((f"site-{number}", each) for number, each in enumerate(sites))


def test_the_share_between_sites_is_that_of_the_variance():
    found = assess(dict(enumerate_named([site([n], windows=200) for n in range(8)])))
    variance = SHIFTS.var(0)
    assert found.between_sites == pytest.approx((variance / (variance + 1)).mean(), abs=0.01)
    assert (found.label_skew, found.within_sites) == (0, {})


@given(st.lists(st.sets(st.integers(1, 3)), min_size=2, max_size=8))
def test_offsets_remove_the_domains_shifts_and_no_class_whatever_the_skew(faults):
    domains = {}
    for number, held in enumerate(faults):
        labels = np.repeat([0, *held], 10)
        domains[str(number)] = ClassTotals.of(CLASS_MEANS[labels] + SHIFTS[number], labels, 4)
    left = SHIFTS[: len(faults)] - np.array(list(domain_offsets(domains).values()))
    np.testing.assert_allclose(left - left.mean(0), 0, atol=0.03)


@pytest.mark.parametrize("column", ["site", "condition"])
def test_alignment_undoes_a_gain_that_differs_by_site(plants, tmp_path, column):
    def manifest(source, gained):
        rows = [
            {**row, "condition": row["site"], "scale": 10 ** (gained * int(row["site"][-1]) / 4)}
            for row in rows_of(source)
        ]
        return write_manifest(tmp_path / f"{gained}-{source.name}", rows)

    def run(name, gained, alignment):
        settings = {"rounds": 15, "model": "mlp", "alignment": alignment}
        history = manifest(plants.history, gained)
        return fedfault.train(history, tmp_path / name, strategy="fedavg", settings=settings)

    aligned, later = run("aligned", 1, column), manifest(plants.later, 1)
    assert aligned.evaluate(later).macro_f1 > run("plain", 1, "none").evaluate(later).macro_f1 + 0.2
    ungained = run("ungained", 0, column).model.scaler
    np.testing.assert_allclose(aligned.model.scaler.deviation, ungained.deviation, rtol=0.01)
    clip = rows_of(plants.later)[0]["path"]
    assert f"aligns by {column}" in aligned.predict(clip)[0].reason
    assert "aligns" not in aligned.predict(clip, **{column: "Plant-1"})[0].reason


ARCHITECTURE = Architecture(name="mlp", channels=1, length=4, classes=3, waveform=False)
FEATURES, LABELS = torch.linspace(-2, 2, 20).reshape(5, 1, 4), torch.tensor([0, 0, 1, 2, 2])


def test_class_weights_scale_each_windows_loss():
    network, weights = FlatNetwork(ARCHITECTURE, "cpu"), torch.tensor([1.0, 4.0, 0.5])
    each = -network.module(FEATURES).log_softmax(1)[range(5), LABELS]
    loss = losses.classification(network, weights)(FEATURES, LABELS)
    assert loss.item() == pytest.approx((weights[LABELS] * each).mean().item())


def test_distillation_adds_the_divergence_over_the_wrong_classes():
    network, teacher = (FlatNetwork(ARCHITECTURE, "cpu", seed) for seed in (0, 1))
    wrong = torch.tensor([[1, 2], [1, 2], [0, 2], [0, 1], [0, 1]])
    ours, theirs = (
        each.module(FEATURES).gather(1, wrong).softmax(1) for each in (network, teacher)
    )
    expected = (
        losses.classification(network)(FEATURES, LABELS)
        + 30 * (theirs * (theirs / ours).log()).sum(1).mean()
    )
    assert losses.distilled(network, None, teacher, 30)(FEATURES, LABELS).item() == pytest.approx(
        expected.item(), rel=1e-4
    )


@pytest.mark.parametrize("weights", ["balanced", {"Imbalance": 20}])
def test_class_weights_rescue_a_rare_class(plants, tmp_path, weights):
    rows = rows_of(plants.history)
    rare = [row for row in rows if row["label"] == "imbalance"][::4]
    manifest = write_manifest(
        tmp_path / "m.csv", [r for r in rows if r["label"] != "imbalance"] + rare
    )

    def chance(name, class_weights):
        settings = {"rounds": 5, "model": "mlp", "class_weights": class_weights}
        run = fedfault.train(manifest, tmp_path / name, strategy="fedavg", settings=settings)
        return np.mean(
            [v.probabilities["imbalance"] for v in run.predict([row["path"] for row in rare])]
        )

    assert chance("weighted", weights) > 1.5 * chance("plain", "none")
