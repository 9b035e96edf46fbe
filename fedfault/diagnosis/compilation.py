"""A model's networks and trees as graphs, so that a diagnosis needs neither torch nor XGBoost."""

import logging
from collections.abc import Callable

import numpy as np

from fedfault.codec import Array
from fedfault.diagnosis.model import ENCODER_GRAPH, Model, unwrapped
from fedfault.errors import InputError
from fedfault.models.graphs.compiled import INPUT, Compiled
from fedfault.models.neural import Network
from fedfault.models.site_networks import SiteNetworks, posteriors_in
from fedfault.models.stack import Stack, log_chances
from fedfault.models.trees import Trees
from fedfault.signals.features import feature_shape


def compiled(model: Model) -> Model:
    """A network of the user's own that has no faithful graph goes on running in torch."""
    (classifier, columns), (channels, width) = (
        unwrapped(model.classifier),
        feature_shape(model.plan),
    )
    if posteriors_in(classifier) or not isinstance(
        classifier, Network | SiteNetworks | Stack | Trees
    ):
        return model  # it is plain NumPy
    from fedfault.models.graphs.builder import Graph
    from fedfault.models.graphs.classifiers import scores_graph

    shape = channels, width if columns is None else len(columns)
    sample = np.random.default_rng(0).normal(size=(3, *shape))
    wanted = {
        "": classifier,
        **(classifier.networks if isinstance(classifier, SiteNetworks) else {}),
    }
    graphs = {}
    try:
        for site, own in wanted.items():
            graph = Graph()
            scores = scores_graph(graph, own, INPUT, shape)
            graphs[site] = _stored(
                graph.finish(shape, {"scores": (scores, ["windows", "classes"])})
            )
            require_alike(graphs[site], own.scores, sample)
        if model.prototypes:
            from fedfault.models.graphs.traced import traced

            graph, encoder = Graph(), model.prototypes.encoder
            embeddings = graph.include(traced(encoder, embedding=True), INPUT)
            content = graph.finish(shape, {"embeddings": (embeddings, ["windows", "values"])})
            graphs[ENCODER_GRAPH] = _stored(content)
    except InputError as error:
        logging.getLogger(__name__).warning("This model will need torch to predict. %s", error)
        return model
    return model.model_copy(update={"graphs": graphs})


def require_alike(
    graph: Callable[[Array], Array], scores: Callable[[Array], Array], sample: Array
) -> None:
    """Tracing follows one path through a network's code, and keeps quiet about the others."""
    try:
        chances = [np.exp(log_chances(each(sample))) for each in (graph, scores)]
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InputError(f"Its ONNX form does not run: {str(error)[:200]}") from error
    # By the median, as rounding can send one window down another branch of a tree.
    if (
        chances[0].shape != chances[1].shape
        or np.median(np.abs(np.subtract(*chances)).max(1)) > 1e-3
    ):
        raise InputError("Its ONNX form gives other scores.")


def _stored(content: bytes) -> Compiled:
    return Compiled(content=np.frombuffer(content, np.uint8))
