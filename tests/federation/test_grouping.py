"""Distances between sites, and which anchor an edge gets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance

from fedfault.signals.sketch import Sketch
from fedfault.strategies.tiers.grouping import Grouping


def sketch(classes, shift=0.0, seed=0):
    labels = np.repeat(classes, 200)
    values = 0.3 * np.random.default_rng(seed).normal(size=(len(labels), 1, 2))
    return Sketch.of([(values + shift + 0.8 * labels[:, None, None] - 2, labels)], 4, (1, 2))


def test_the_distance_is_scipys_to_within_a_bin():
    a, b = np.random.default_rng(0).normal([[0], [0.7]], [[1], [0.5]], (2, 3000))
    ours = [Sketch.of([(x.reshape(-1, 1, 1), np.zeros(3000, int))], 1, (1, 1)) for x in (a, b)]
    assert ours[0].distance(ours[1]) == pytest.approx(wasserstein_distance(a, b), abs=0.02)
    assert sketch([0, 1]).distance(sketch([2, 3])) is None


def test_edges_cluster_by_how_they_run_and_not_by_their_faults():
    faults = [[0, 1], [0, 2], [0, 3]]
    sketches = {
        f"{speed}{n}": sketch(classes, shift, n)
        for speed, shift in (("slow", 0), ("fast", 0.4))
        for n, classes in enumerate(faults)
    }
    assert Grouping(sketches, 2).clusters(sketches, 2) == [
        ("fast0", "fast1", "fast2"),
        ("slow0", "slow1", "slow2"),
    ]


def test_no_anchor_gets_a_single_class_and_too_few_edges_make_one_group():
    one_class = {f"{k}{n}": sketch([k], seed=n) for k in (0, 1) for n in (0, 1)}
    assert len(Grouping(one_class, 2).clusters(one_class, 2)) == 1
    three = {str(n): sketch([0, 1], n) for n in range(3)}
    assert Grouping(three, 2).clusters(three, 2) == [("0", "1", "2")]


def test_a_lost_anchors_edges_go_to_the_nearest():
    shifts = {"a": 0, "b": 0, "c": 1, "d": 1, "e": 0.1, "f": 0.9}
    grouping = Grouping({name: sketch([0, 1], shift) for name, shift in shifts.items()}, 2)
    before = {"x": ["a", "b"], "y": ["c", "d"], "lost": ["e", "f"]}
    assert grouping.assign(["x", "y"], {}, before, False) == {"x": [*"abe"], "y": [*"cdf"]}


@given(st.data(), st.integers(2, 8), st.integers(1, 4), st.integers(2, 3), st.booleans())
def test_every_edge_has_one_anchor_and_no_group_is_too_small(data, edges, anchors, least, afresh):
    classes = st.lists(st.integers(0, 3), min_size=1, max_size=3, unique=True)
    sketches = {f"e{n}": sketch(data.draw(classes), n / 8) for n in range(max(edges, least))}
    names = [f"a{n}" for n in range(anchors)]
    homes = st.dictionaries(st.sampled_from([*sketches]), st.sampled_from([*names, "gone"]))
    wishes, was = data.draw(homes), data.draw(homes)
    before = {name: [edge for edge in was if was[edge] == name] for name in set(was.values())}
    groups = Grouping(sketches, least).assign(names, wishes, before, afresh)
    assert sorted(edge for group in groups.values() for edge in group) == sorted(sketches)
    assert all(len(group) >= least for group in groups.values() if group)
    for name in names:
        if len(asked := [edge for edge in wishes if wishes[edge] == name]) >= least:
            assert set(asked) <= set(groups[name])
