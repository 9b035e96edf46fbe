"""Anchors aggregate and merge as one cloud would."""

import numpy as np
import pytest

import fedfault
from fedfault.strategies import OPTIMISERS
from fedfault.strategies.payloads import carries, unpacked
from fedfault.strategies.tiers.aggregation import Order
from tests.federation.tiers import (
    NORTH,
    QUICK,
    dying,
    tiers_by_round,
    topology,
)
from tests.helpers import (
    WiretappedGrid,
    is_round,
    run_config,
    simulated_nodes,
    weights_of,
)


def test_merging_every_round_is_flat_fedavg(plants, tmp_path):
    flat = fedfault.train(
        plants.history, tmp_path / "flat", strategy="fedavg", settings=["rounds=4", *QUICK]
    )
    settings = ["rounds=4", "merge_every=1", *QUICK]
    run = fedfault.train(plants.history, tmp_path / "tiers", strategy="anchors", settings=settings)
    assert [each.status for each in run.metrics.anchors] == ["active", "active"]
    merged = tiers_by_round(run.path)[-1].merged["parameters"]
    np.testing.assert_allclose(merged, weights_of(flat), atol=1e-6)


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_anchor_runs_its_optimiser_as_the_cloud_would(plants, tmp_path, name):
    settings = ["rounds=3", *QUICK]
    flat = fedfault.train(plants.history, tmp_path / "flat", strategy=name, settings=settings)
    settings += [f"within={name}", "anchors=1"]
    run = fedfault.train(plants.history, tmp_path / "tiers", strategy="anchors", settings=settings)
    np.testing.assert_allclose(weights_of(run), weights_of(flat), atol=1e-6)


def test_anchors_merge_when_it_is_due_and_follow_the_manifest(pinned, tmp_path):
    grid = WiretappedGrid(simulated_nodes(pinned, 2))
    grid.federate(run_config(tmp_path, "anchors", "rounds=5", "merge_every=2", *QUICK))
    for number, apart in enumerate([False, True, False, True, False], 1):
        sent = [
            m.content["arrays"]["parameters"].data for m in grid.messages if is_round(m, number)
        ]
        assert sent[0] == sent[1] and sent[2] == sent[4] and (sent[0] != sent[2]) == apart
    assert topology(fedfault.load(tmp_path)) == {
        "North": ("active", ["plant-1", "plant-2"]),
        "South": ("active", ["plant-3", "plant-4", "plant-5"]),
    }


@pytest.mark.parametrize("meddle", [dying(0, 0), dying(NORTH, 1)])
def test_exact_within_anchors_is_exact_even_if_one_dies(pinned, exact_run, tmp_path, meddle):
    grid = WiretappedGrid(simulated_nodes(pinned, 2), meddle)
    grid.federate(run_config(tmp_path, "anchors", "within=exact", "stacker=none"))
    np.testing.assert_allclose(
        weights_of(fedfault.load(tmp_path)), weights_of(exact_run), atol=1e-7
    )
    orders = [unpacked(m.content, Order) for m in grid.messages if carries(m.content, Order)]
    assert {len(each.task.group) for each in orders} == {2, 3}  # no total over a changed group
