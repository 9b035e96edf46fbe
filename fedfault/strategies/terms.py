"""What the sites' policies demand of a run, and whose sums may be added up."""

from collections.abc import Collection
from typing import Literal, get_args

from fedfault.codec import Array, Payload
from fedfault.strategies.sealing import PublicKeys

Mask = Literal["none", "sums", "all"]
MASKS: tuple[Mask, ...] = get_args(Mask)  # from the weakest
MIN_GROUP = 2


class Terms(Payload):
    mask: Mask = "none"
    min_group: int = MIN_GROUP
    circle: dict[str, PublicKeys] = {}  # the sites that mask for each other, fixed for the run

    @property
    def masked(self) -> bool:
        return self.mask != "none"

    def cohort_among(self, sites: Collection[str]) -> list[str]:
        """Those of the sites whose whole block is among them.

        The circle falls into fixed blocks of `min_group`, and every total is over whole blocks.
        No difference of totals then comes from fewer sites, whoever drops out or answers late.
        """
        names, size, present = sorted(self.circle), self.min_group, set(sites)
        starts = range(0, len(names) - size + 1, size)
        blocks = [names[start : None if start == starts[-1] else start + size] for start in starts]
        return [name for block in blocks if present.issuperset(block) for name in block]


class Cohort(Payload):
    """Beside a message: the sites whose answers to it are added up."""

    sites: list[str]
    nonce: str


class Masked(Payload):
    """Beside a reply whose summands have been set to zero."""

    words: Array
