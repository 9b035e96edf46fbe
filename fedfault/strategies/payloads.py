"""All that the cloud and the sites say to each other, weights apart.

Nothing here describes a single window or names a file.
"""

from collections.abc import Callable, Mapping
from enum import IntEnum

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from fedfault.codec import Array, Payload, Sums
from fedfault.diagnosis.beliefs import Beliefs
from fedfault.diagnosis.tally import Tally
from fedfault.models.discriminant import ClassSums
from fedfault.signals.plan import Plan
from fedfault.signals.recording import Channel
from fedfault.signals.scaling import Moments, Scaler
from fedfault.signals.splits import SplitKind
from fedfault.signals.spread import ClassTotals, Spread
from fedfault.strategies.recipe import Recipe
from fedfault.strategies.sealing import PublicKeys
from fedfault.strategies.terms import MIN_GROUP, Mask, Terms

# The names under which Flower's own strategies look for these.
ARRAYS, CONFIG, METRICS = "arrays", "config", "metrics"
ROUND, WEIGHT, LOSS = "server-round", "num-examples", "train_loss"


class SiteError(IntEnum):
    """Codes of a site's error replies, clear of Flower's own."""

    BAD_INPUT = 100
    CRASH = 101
    REFUSED = 102


class Invitation(Payload):
    channels: list[str]
    pooled: bool
    anchor_labels: bool = False  # whether anchors are to say what recordings they have
    masked: bool = False  # whether the recipe asks for masks


class Layout(Payload):
    channels: list[Channel]
    rows: int


class Offer(Payload):
    """What a site has, in answer to the invitation."""

    site: str
    simulated_nodes: int | None  # how many there are in all; None at a deployed site
    anchors: list[str] = []  # those that its manifest names
    labels: dict[str, int]  # rows per label, or 1 if its policy gives nothing by name
    layouts: list[Layout]
    lowest_rate: float
    slowest_rpm: float | None
    all_turning: bool = False  # whether every row has a speed
    shortest_seconds: float
    usual_seconds: float
    mask: Mask = "none"  # the least that its policy demands
    min_group: int = MIN_GROUP
    keys: PublicKeys | None = None  # for masks


class AnchorOffer(Payload):
    anchor: str
    simulated_nodes: int | None
    labels: list[str]  # of its own recordings


class Briefing(Payload):
    """What was agreed. It rides on every later message, as a site may remember nothing."""

    run_id: str
    recipe: Recipe
    seed: int
    classes: list[str]
    plan: Plan
    scaler: Scaler | None = None  # from the census on
    fingerprints: list[str] = []
    class_windows: list[int] = []  # in the whole federation
    settled: list[str] = []  # classes whose specialists an earlier run trained
    terms: Terms = Terms()

    @property
    def whole_run(self) -> str:
        """The id that all members share."""
        return self.run_id.partition("/")[0]

    @property
    def view(self) -> Plan:
        """The plan as the recipe's own model sees it."""
        return self.plan.reading(self.recipe.features)

    def of_members(self) -> list[Briefing]:
        """Each under an id of its own, so that their state and their envelopes stay apart."""
        return [
            self.model_copy(
                update={"recipe": recipe, "run_id": f"{self.run_id}{f'/{n}' * (n > 1)}"}
            )
            for n, recipe in enumerate(self.recipe.with_members(), 1)
        ]


class Summary(Payload):
    windows: Array  # of each class
    moments: Moments
    levels: Array
    spread: Spread
    domains: dict[str, ClassTotals]  # with alignment: the sums of each site or condition


class Census(Payload):
    """A site's windows under the agreed plan."""

    fingerprint: str  # changes when they do
    windows: dict[str, int]  # unless `by_name`, their number is spread evenly over its classes
    splits: dict[str, SplitKind]
    scarce: list[str]
    withheld: bool
    summary: Summary | None  # None if it has nothing to give
    by_name: bool = True


class RoundCheck(Payload):
    """How the model that came with a training message did on the held-out windows."""

    confusion: Array


class WeightSums(Payload):
    """With `mask=all`, in place of a site's weights: each times what it counts for."""

    weights: dict[str, Array]


class VariateChange(Payload):
    """SCAFFOLD's."""

    values: Array


class Trial(Payload):
    """Of `blend`: the loss of every mix of its models, summed over a site's classes."""

    losses: Array
    without_speed: Array


class Insight(Sums):
    """What a site finds in a Bayesian model."""

    beliefs: Beliefs
    published: Array  # each channel's importance by Algorithm 1
    evidence: Array
    falls: Array  # summed over windows: what the true class loses when a channel is shuffled
    shuffled: int  # windows
    sites: int = 1


class SiteValidation(Payload):
    federated: Tally  # on the site's held-out windows
    alone: Array | None  # the confusion there of a model trained at this site only
    unseen: Tally | None = None  # on all its windows, of a federated model that never saw them
    guests: dict[int, Array] = {}  # other sites' own models on those, by position
    rest: ClassSums | None = None  # for a refit: its embeddings' sums over what was held out
    embeddings: ClassTotals | None = None  # for prototypes
    insight: Insight | None = None
    distances: Array | None = None  # windows by their distance from the classes' centres


class OwnValidation(Payload):
    """A site's scores. The cloud gets them only if its policy gives them by name."""

    validation: SiteValidation


def packed(*payloads: Payload, onto: ConfigRecord | None = None) -> ConfigRecord:
    entries = {type(payload).__name__: payload.to_bytes() for payload in payloads}
    return ConfigRecord({**(onto or {}), **entries})


def carrying(*payloads: Payload) -> RecordDict:
    return RecordDict({CONFIG: packed(*payloads)})


def adding(content: RecordDict, *payloads: Payload) -> RecordDict:
    return RecordDict({**content, CONFIG: packed(*payloads, onto=content.config_records[CONFIG])})


def carries(content: RecordDict, kind: type[Payload]) -> bool:
    return kind.__name__ in content.config_records.get(CONFIG, ())


def unpacked[P: Payload](content: RecordDict, kind: type[P]) -> P:
    data = content.config_records[CONFIG][kind.__name__] if carries(content, kind) else None
    if not isinstance(data, bytes):
        raise ValueError(f"the message carries no {kind.__name__}")
    return kind.from_bytes(data)


def sound(kind: type[Payload]) -> Callable[[RecordDict], None]:
    """A check of replies that only asks whether they carry such a payload."""

    def check(content: RecordDict) -> None:
        unpacked(content, kind)

    return check


def flaw_of(arrays: Mapping[str, Array], shapes: Mapping[str, tuple[int, ...]]) -> str | None:
    """Why these arrays must not be aggregated."""
    if {name: values.shape for name, values in arrays.items()} != shapes:
        return "its reply has wrong shapes"
    if not all(np.isfinite(values).all() for values in arrays.values()):
        return "its reply holds NaN or infinity"
    return None


def to_record(arrays: Mapping[str, Array]) -> ArrayRecord:
    return ArrayRecord({name: FlowerArray(values) for name, values in arrays.items()})


def from_record(record: ArrayRecord) -> dict[str, Array]:
    return {name: values.numpy() for name, values in record.items()}
