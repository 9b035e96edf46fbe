"""The order in which a ring visits its sites."""

from collections.abc import Mapping

Holdings = Mapping[str, Mapping[str, int]]  # windows by site and class


def order_of(holdings: Holdings) -> list[str]:
    """From the site with most data among those that have all classes or, with none, among all."""
    classes = {label for windows in holdings.values() for label in windows}
    sites = list(holdings)
    start = max(
        sites, key=lambda site: (holdings[site].keys() == classes, sum(holdings[site].values()))
    )
    return sites[sites.index(start) :] + sites[: sites.index(start)]


def warm_up_of(holdings: Holdings, start: str) -> list[str]:
    """The starting site, then for each class that it lacks the site with most of it.

    Empty if it lacks none.
    """
    lacking = sorted({label for own in holdings.values() for label in own} - holdings[start].keys())
    helpers = [max(holdings, key=lambda site: holdings[site].get(label, 0)) for label in lacking]
    return [start, *dict.fromkeys(helpers)] if helpers else []
