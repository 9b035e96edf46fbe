"""The closed-form refit: a network's last layer replaced by a discriminant on its embeddings."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from fedfault.errors import RunError
from fedfault.models.discriminant import ClassSums, Discriminant
from fedfault.signals.splits import Role
from fedfault.strategies.payloads import flaw_of
from fedfault.strategies.site import Site

if TYPE_CHECKING:
    from fedfault.models.flat_network import FlatNetwork


def embedding_sums(network: FlatNetwork, site: Site, roles: Collection[Role]) -> ClassSums:
    chunks = ((network.embeddings(each), labels) for each, labels in site.windows.chunks(roles))
    return ClassSums.of(chunks, network.head.out_features, network.head.in_features)


def held_out_sums(network: FlatNetwork, site: Site) -> ClassSums:
    """For the final fit after validation, unless a class has too few windows to be summed."""
    sums = embedding_sums(network, site, (Role.HELD_OUT, Role.GAP))
    return sums if (sums.counts[sums.counts > 0] >= site.min_windows).all() else sums - sums


def refit(network: FlatNetwork, parts: Sequence[ClassSums], shrinkage: float) -> ClassSums:
    """Fit the last layer to the sums of these parts, and return their total."""
    shapes = ClassSums.shapes(network.head.out_features, network.head.in_features)
    for part in parts:
        if flaw := flaw_of(dict(part), shapes):
            raise RunError(f"The last layer cannot be refitted from a site's sums: {flaw}.")
    total = ClassSums.total(list(parts))
    if not total.counts.any():
        raise RunError("Too few sites answered to refit the last layer. Start them, and resume.")
    fitted = Discriminant.fit(total, shrinkage)
    network.set_head(fitted.weights, fitted.bias)
    return total
