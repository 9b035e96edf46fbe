"""A whole model as one ONNX file: from a clip's features to its calibrated probabilities."""

import json

import numpy as np
from onnx import TensorProto

from fedfault.diagnosis.compilation import require_alike
from fedfault.diagnosis.model import Model, unwrapped
from fedfault.errors import InputError, suggest
from fedfault.models.blend import Blend
from fedfault.models.graphs.builder import Graph
from fedfault.models.graphs.classifiers import draws_graph, scores_graph
from fedfault.models.graphs.compiled import INPUT, Compiled
from fedfault.models.site_networks import SiteNetworks, Withheld, posteriors_in
from fedfault.signals.features import feature_shape
from fedfault.signals.features.views import parts_of
from fedfault.signals.manifest import spelling_key
from fedfault.version import __version__

EXPORT_FORMAT = 1


def exported(model: Model, site: str, condition: str) -> bytes:
    classifier, columns = unwrapped(model.classifier)
    plan, scaler, graph = model.plan, model.scaler, Graph()
    domain, whole = plan.domain_of(site, condition), feature_shape(plan)
    if isinstance(classifier, Withheld):
        raise classifier.refusal()
    if scaler.offsets and domain not in scaler.offsets:
        raise InputError(f"This run needs --{plan.alignment}. {suggest(domain, scaler.offsets)}")
    if isinstance(classifier, SiteNetworks) and site:
        if spelling_key(site) not in classifier.networks:
            raise InputError(f"This run has no site {site}. {suggest(site, classifier.networks)}")
        classifier = classifier.at(site)

    centre = graph.constant(scaler.mean + scaler.offsets.get(domain, 0), np.float64)
    centred = graph("Sub", graph("Cast", INPUT, to=TensorProto.DOUBLE), centre)
    scaled = graph("Div", centred, graph.constant(scaler.deviation, np.float64))
    scaled, shape = graph("Cast", scaled, to=TensorProto.FLOAT), whole
    if columns is not None:
        scaled, shape = graph("Gather", scaled, columns, axis=2), (whole[0], len(columns))

    if posteriors := posteriors_in(classifier):
        drawn = graph("Concat", *(draws_graph(graph, each, scaled) for each in posteriors), axis=1)
    else:
        scores = scores_graph(graph, classifier, scaled, shape)
        if isinstance(classifier, Blend) and classifier.without_speed:
            speed = graph(
                "Gather", graph("Flatten", INPUT), [parts_of(plan)["speed"].start], axis=1
            )
            without = scores_graph(graph, classifier.without_speed, scaled, shape)
            scores = graph("Where", graph("Greater", speed, 0.0), scores, without)
        drawn = graph("Unsqueeze", scores, [1])
    tempered = graph("Div", drawn, float(model.temperature))
    of_windows = graph("ReduceMean", graph("Softmax", tempered), [1], keepdims=0)
    of_clip = graph("Softmax", graph("ReduceMean", tempered, [0], keepdims=0))
    count = len(model.classes)
    content = graph.finish(
        whole,
        {
            "window_probabilities": (of_windows, ["windows", count]),
            "probabilities": (graph("ReduceMean", of_clip, [0], keepdims=0), [count]),
        },
        {
            "format": str(EXPORT_FORMAT),
            "fedfault": __version__,
            "classes": json.dumps(model.classes),
            "plan": plan.model_dump_json(),
            "review_below": str(model.review_below),
        },
    )
    if not (model.graphs or posteriors or isinstance(classifier, Blend)):  # it was never checked
        noise = np.random.default_rng(0).normal(size=(3, *whole))
        sample, own = (
            noise * scaler.deviation + scaler.mean + scaler.offsets.get(domain, 0),
            classifier,
        )
        require_alike(
            lambda x: np.log(Compiled(content=np.frombuffer(content, np.uint8))(x) + 1e-30),
            lambda x: (
                own.scores(scaler(x, domain)[..., slice(None) if columns is None else columns])
                / model.temperature
            ),
            sample,
        )
    return content
