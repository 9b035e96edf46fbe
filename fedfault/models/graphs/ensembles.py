"""The four libraries' tree ensembles as one ONNX operator."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fedfault.codec import Array
from fedfault.models.graphs.builder import Graph
from fedfault.models.trees import LEAST_CHANCE, Forest, Trees


@dataclass(frozen=True)
class _Split:
    """Values up to and including the threshold go `low`."""

    feature: int
    threshold: float
    low: _Node
    high: _Node


_Leaf = dict[int, float]  # what it adds to each class
_Node = _Split | _Leaf


def trees_graph(graph: Graph, trees: Trees, features: str, size: int) -> str:
    shown, forest = len(trees.shown), trees.name == "random_forest"
    roots = list(_READERS[trees.name](trees.ensemble, shown))
    settings: dict[str, Any] = {"domain": "ai.onnx.ml", "n_targets": shown, **_tables(roots)}
    if not forest:  # each library starts from a score of its own, which one prediction gives away
        start = np.log(trees.chances(np.zeros((1, size)))[0], dtype=np.float64)
        for node in roots:
            while isinstance(node, _Split):
                node = node.low if node.threshold >= 0 else node.high
            start[list(node)] -= list(node.values())
        settings |= {"base_values": start.tolist(), "post_transform": "SOFTMAX"}
    sums = graph("TreeEnsembleRegressor", graph("Flatten", features), **settings)
    if shown < trees.classes:
        sums = graph("MatMul", sums, np.eye(trees.classes)[trees.shown])
    return graph("Log", graph("Add", sums, LEAST_CHANCE))


def _tables(roots: list[_Node]) -> dict[str, list[Any]]:
    nodes, targets = [], []
    for tree, root in enumerate(roots):
        queue = [root]
        for number, node in enumerate(queue):
            if isinstance(node, _Split):
                limit = _at_most(node.threshold)
                nodes.append(
                    (tree, number, "BRANCH_LEQ", node.feature, limit, len(queue), len(queue) + 1)
                )
                queue += [node.low, node.high]
            else:
                nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0))
                targets += [(tree, number, label, float(value)) for label, value in node.items()]
    of_nodes = (
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "truenodeids",
        "falsenodeids",
    )
    names = [f"nodes_{n}" for n in of_nodes] + [
        f"target_{n}" for n in ("treeids", "nodeids", "ids", "weights")
    ]
    columns = [*zip(*nodes, strict=True), *zip(*targets, strict=True)]
    return {name: list(column) for name, column in zip(names, columns, strict=True)}


def _at_most(threshold: float) -> float:
    """The largest float32 that is not above it, so that rounding sends no value another way."""
    near = np.float32(threshold)
    return float(near if float(near) <= threshold else np.nextafter(near, np.float32(-np.inf)))


def _of_xgboost(booster: Any, classes: int) -> Iterator[_Node]:
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]

    def node(tree: dict[str, Any], label: int, n: int) -> _Node:
        value, low = float(np.float32(tree["split_conditions"][n])), tree["left_children"][n]
        if low < 0:
            return {label: value}
        high = node(tree, label, tree["right_children"][n])
        below = float(np.nextafter(value, -np.inf))  # its test is "less than"
        return _Split(tree["split_indices"][n], below, node(tree, label, low), high)

    return (node(*each, 0) for each in zip(model["trees"], model["tree_info"], strict=True))


def _of_lightgbm(booster: Any, classes: int) -> Iterator[_Node]:
    def node(own: dict[str, Any], label: int) -> _Node:
        if "leaf_value" in own:
            return {label: own["leaf_value"]}
        low, high = node(own["left_child"], label), node(own["right_child"], label)
        return _Split(own["split_feature"], own["threshold"], low, high)

    trees = booster.dump_model()["tree_info"]
    return (node(each["tree_structure"], n % classes) for n, each in enumerate(trees))


def _of_catboost(model: Any, classes: int) -> Iterator[_Node]:
    def node(splits: list[dict[str, Any]], leaves: Array) -> _Node:
        """All nodes of one depth make the same test, and the last decides the highest bit."""
        if not splits:
            return dict(enumerate(leaves[0]))
        low, high = (node(splits[:-1], half) for half in np.split(leaves, 2))
        return _Split(splits[-1]["float_feature_index"], splits[-1]["border"], low, high)

    with TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model", format="json")
        trees = json.loads(Path(folder, "model").read_text())["oblivious_trees"]
    return (node(t["splits"] or [], np.reshape(t["leaf_values"], (-1, classes))) for t in trees)


def _of_forest(forest: Forest, classes: int) -> Iterator[_Node]:
    def node(n: int) -> _Node:
        low, high = forest.children[n].tolist()
        if low == n:
            shares = forest.chances[n] / len(forest.roots)
            return {label: share for label, share in enumerate(shares) if share}
        return _Split(int(forest.features[n]), float(forest.thresholds[n]), node(low), node(high))

    return map(node, forest.roots.tolist())


_READERS: dict[str, Any] = {
    "xgboost": _of_xgboost,
    "lightgbm": _of_lightgbm,
    "catboost": _of_catboost,
    "random_forest": _of_forest,
}
