"""Several models, and the meta-learner that combines their outputs."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedfault.codec import Array, Payload
from fedfault.models.bayesian.posterior import Posterior
from fedfault.models.discriminant import Discriminant, Linear
from fedfault.models.neural import Network
from fedfault.models.site_networks import SiteNetworks
from fedfault.models.trees import Trees

Single = Discriminant | Network | Posterior | SiteNetworks | Trees
Learner = Trees | Linear

UNKNOWN = -1e5  # a score below this means that the model was never shown the class
LEAST_LOG_CHANCE = -50


class Member(Payload):
    name: str
    columns: Array | None  # of the features, where it reads only some
    classifier: Annotated[Single, Field(discriminator="kind")]

    def at(self, site: str) -> Member:
        """Where it has a network per site, with that site's."""
        if not isinstance(self.classifier, SiteNetworks):
            return self
        return self.model_copy(update={"classifier": self.classifier.at(site)})

    def scores(self, features: Array) -> Array:
        own = features if self.columns is None else features[..., self.columns]
        return self.classifier.scores(own)


class Stack(Payload):
    kind: Literal["stack"] = "stack"
    members: list[Member]
    learner: Learner | None  # without one, the members' probabilities are averaged

    def scores(self, features: Array) -> Array:
        return combined(scores_of(self.members, features), self.learner)


def scores_of(members: Sequence[Member], features: Array) -> Array:
    """(windows, members, classes)."""
    return np.stack([member.scores(features) for member in members], axis=1)


def combined(scores: Array, learner: Learner | None) -> Array:
    if learner is None:
        return np.asarray(np.logaddexp.reduce(log_chances(scores), axis=1))
    return learner.scores(meta_features(logits_of(scores)))


def logits_of(scores: Array) -> Array:
    """Finite, and centred, since what is added to all of a member's scores means nothing."""
    known = scores > UNKNOWN
    finite = np.where(known, scores, 0)
    return np.asarray(known * (finite - finite.sum(-1, keepdims=True) / known.sum(-1)[..., None]))


def meta_features(logits: Array) -> Array:
    """Log probabilities: a tree splits one input at a time, and these each stand on their own."""
    return np.maximum(log_chances(logits), LEAST_LOG_CHANCE).reshape(len(logits), -1)


def log_chances(scores: Array) -> Array:
    return np.asarray(scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True))
