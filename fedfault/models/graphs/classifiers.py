"""Each kind of classifier as nodes of a graph, from scaled features to scores."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from fedfault.models.bayesian.posterior import Posterior
from fedfault.models.discriminant import Linear
from fedfault.models.graphs.builder import Graph
from fedfault.models.graphs.ensembles import trees_graph
from fedfault.models.neural import Network
from fedfault.models.site_networks import SiteNetworks
from fedfault.models.stack import LEAST_LOG_CHANCE, UNKNOWN, Single, Stack, scores_of
from fedfault.models.trees import Trees

Shape = tuple[int, int]  # channels, and values per channel


def scores_graph(graph: Graph, model: Single | Linear | Stack, features: str, shape: Shape) -> str:
    """(windows, classes), as the model's `scores` gives them."""
    if isinstance(model, Linear):
        bias = model.bias.clip(min=10 * UNKNOWN)
        return graph("Gemm", graph("Flatten", features), model.weights, bias, transB=1)
    if isinstance(model, Trees):
        return trees_graph(graph, model, features, math.prod(shape))
    if isinstance(model, Network):
        from fedfault.models.graphs.traced import traced  # only this needs torch

        return graph.include(traced(model), features)
    if isinstance(model, Posterior):
        chances = graph("Softmax", draws_graph(graph, model, features))
        return graph("Log", graph("Add", graph("ReduceMean", chances, [1], keepdims=0), 1e-37))
    if isinstance(model, SiteNetworks):
        each = [scores_graph(graph, own, features, shape) for own in model.networks.values()]
        return _mean_of(graph, _side_by_side(graph, each))
    return _stack(graph, model, features, shape)


def draws_graph(graph: Graph, posterior: Posterior, features: str) -> str:
    """(windows, draws, classes)."""
    layers = posterior.layers

    def affine(layer: int, values: str) -> str:
        kernel, bias = layers.parts(layer, posterior.drawn)
        return graph("Add", graph("MatMul", values, kernel), bias)

    # (windows, draws, positions, inputs); a 0 in a shape keeps that axis
    values = graph("Unsqueeze", graph("Transpose", features, perm=[0, 2, 1]), [1])
    for layer, taps in enumerate(layers.taps):
        patches = graph("Reshape", graph("Gather", values, taps, axis=2), [0, 0, 0, -1])
        values = graph("Relu", affine(layer, patches))
    flat = (
        graph("ReduceMean", values, [2])
        if layers.waveform
        else graph("Reshape", values, [0, 0, 1, -1])
    )
    return graph("Squeeze", affine(2, flat), [2])


def _stack(graph: Graph, stack: Stack, features: str, shape: Shape) -> str:
    members = []
    for member in stack.members:
        own, size = features, shape
        if member.columns is not None:
            own = graph("Gather", features, member.columns, axis=2)
            size = shape[0], len(member.columns)
        members.append(scores_graph(graph, member.classifier, own, size))
    scores = _side_by_side(graph, members)
    if stack.learner is None:
        return _mean_of(graph, scores)
    if scores_of(stack.members, np.zeros((1, *shape))).min() <= UNKNOWN:  # for any features, then
        known = graph("Cast", graph("Greater", scores, UNKNOWN), to=TensorProto.FLOAT)
        total = graph("ReduceSum", graph("Mul", scores, known), [2])
        centred = graph("Sub", scores, graph("Div", total, graph("ReduceSum", known, [2])))
        scores = graph("Mul", centred, known)
    meta = graph("Max", graph("LogSoftmax", scores), float(LEAST_LOG_CHANCE))
    learner = stack.learner
    classes = learner.classes if isinstance(learner, Trees) else len(learner.bias)
    return scores_graph(graph, learner, meta, (len(members), classes))


def _side_by_side(graph: Graph, scores: Sequence[str]) -> str:
    columns = [graph("Unsqueeze", each, [1]) for each in scores]
    return graph("Concat", *columns, axis=1) if len(columns) > 1 else columns[0]


def _mean_of(graph: Graph, scores: str) -> str:
    return graph("ReduceLogSumExp", graph("LogSoftmax", scores), [1], keepdims=0)
