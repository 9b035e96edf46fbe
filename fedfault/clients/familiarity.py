"""How far a site's windows lie from what a model knows, when the model has not seen them."""

import numpy as np

from fedfault.clients.census import spread_of
from fedfault.codec import Array
from fedfault.diagnosis.tally import distance_counts
from fedfault.signals.centres import Centres, Whereabouts, summed_values
from fedfault.signals.table import ALL, HELD_OUT
from fedfault.strategies.payloads import Briefing
from fedfault.strategies.site import Site


def distances_at(site: Site, briefing: Briefing, known: Whereabouts) -> Array:
    """A histogram: of the classes that other sites hold, from the centres that they alone give.

    For a site that shares no class, its held-out windows have to do.
    """
    by_class, squares, roles = known.by_class, known.squares, ALL
    if site.name in known.sites:
        own = spread_of(site.windows, briefing, 0)
        others = by_class - own.by_class
        if (others.counts * own.by_class.counts).any():
            by_class, squares = others, squares - own.squares
        else:
            roles = HELD_OUT
    centres, counts = Centres.of(by_class, squares), distance_counts(np.zeros(0))
    for stored, labels in site.windows.stored_chunks(roles):
        if (shared := by_class.counts[labels] > 0).any():
            counts += distance_counts(
                centres.distances(summed_values(stored[shared], briefing.plan))
            )
    return counts
