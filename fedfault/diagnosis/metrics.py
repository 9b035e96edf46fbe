"""What metrics.json holds. Its scores count windows; docs/validation.md explains them."""

from typing import Literal

from fedfault.codec import Payload, Sums
from fedfault.diagnosis.beliefs import BayesianMetrics
from fedfault.diagnosis.scores import Scores
from fedfault.signals.splits import SplitKind

# Where a score comes from: sites that the model never saw, or windows kept out of its training.
Basis = Literal["unseen_site", "held_out"]
Outcome = Literal[
    "helps",
    "mixed",
    "doubtful",
    "hurts",
    "no clear change",
    "not validated",
    "baseline",
    "kept at the site",
]
RELIABLE_F1 = 0.5  # from here on a gained fault counts as one that the site can now find

CLEAR_CHANGE = 0.02  # a smaller difference in macro-F1 is no finding
CLEAR_LOSS_AT_HOME = 0.1  # larger, as a site's own windows flatter the site alone


Scenario = Literal["alike", "uneven", "mixed_between", "mixed_within"]
MIXED_SHARE = 0.2  # of a class's variance; from here on, conditions count as different


class Heterogeneity(Payload):
    scenario: Scenario
    between_sites: float | None  # share of a class's variance; None if no two sites share a class
    within_sites: dict[str, float]  # likewise, for each site that has several conditions
    label_skew: float


class Absence(Payload):
    site: str
    round: int | None  # None after the last round
    reason: str


class Event(Payload):
    round: int  # before or in which it happened
    kind: str
    text: str
    node: str = ""  # the edge or anchor that it befell


class Traffic(Sums):
    sent: int = 0
    received: int = 0


class RoundMetrics(Payload):
    round: int
    loss: float | None = None
    macro_f1: float | None = None  # of the model that this round gave, on held-out windows


class SiteMetrics(Payload):
    name: str
    outcome: Outcome
    basis: Basis  # of `alone` and `federated`
    alone: float | None  # macro-F1 over the classes that the site holds
    federated: float | None
    own_recordings: float | None  # the site's share of the run's validation
    change_at_home: float | None  # federated less alone, on the site's own held-out windows
    gained: dict[str, float | None]  # F1 of each fault that it lacks; None if not validated
    windows: dict[str, int]
    splits: dict[str, SplitKind]
    scarce: list[str]  # classes with too few windows to leave a deployed site
    withheld: bool  # whether they were in fact kept back
    traffic: Traffic


class Validation(Scores):
    basis: Basis
    confusion: list[list[int]]
    reliability: list[tuple[int, int]]  # wrong and right windows per tenth of confidence


def anchor_title(name: str) -> str:
    """How an anchor is listed beside sites and members, one of which may share its name."""
    return f"{name} (anchor)"


class AnchorMetrics(Payload):
    name: str
    status: Literal["active", "idle", "lost"]
    edges: dict[str, float | None]  # its last edges, and its model's macro-F1 at each
    classes: list[str] = []  # whose specialists it hosts
    macro_f1: float | None = None  # of its model or its classes, at all edges
    traffic: Traffic = Traffic()


class Stacking(Payload):
    stacker: str | None
    source: Literal["sites", "anchor"]
    basis: Basis
    members: dict[str, float | None]  # macro-F1
    best_member: str
    stack: float | None  # macro-F1; None if none was fitted
    helps: bool
    kept: bool
    reason: str


class Metrics(Payload):
    strategy: str
    model: str
    classes: list[str]
    healthy: str | None
    not_validated: list[str]
    validation: Validation | None
    sites: list[SiteMetrics]
    rounds: list[RoundMetrics]
    exchanges: int
    left_out: list[Absence]
    heterogeneity: Heterogeneity | None
    anchors: list[AnchorMetrics] = []
    stacking: Stacking | None = None
    events: list[Event] = []
    bayesian: BayesianMetrics | None = None
    masked: bool = False  # whether the cloud got the sites' sums as totals only
    local: bool = False  # a site's own copy, whose `sites` has just that site
