"""From the sites' offers to one set of classes, channels, rate and window."""

import logging
from collections import Counter
from collections.abc import Sequence

from fedfault.errors import InputError
from fedfault.signals.channels import name_key
from fedfault.signals.manifest import first_spellings
from fedfault.signals.plan import Plan, SignalSettings, default_window
from fedfault.signals.recording import Channel
from fedfault.strategies.payloads import Offer
from fedfault.strategies.recipe import Recipe

_VIEWED_BANDS = 256  # over all channels, so that the sums stay small


def agree_on_classes(offers: Sequence[Offer]) -> list[str]:
    """Every label under its commonest spelling."""
    rows = sum((Counter(offer.labels) for offer in offers), Counter[str]())
    classes = first_spellings(sorted(rows, key=lambda label: (-rows[label], label)))
    return [classes[key] for key in sorted(classes)]


def require_classes(classes: Sequence[str], source: object, mend: str = "") -> None:
    if len(classes) < 2:
        found = f"only the class '{classes[0]}'" if classes else "no class"
        raise InputError(
            f"{source}: {found} to learn from, and a diagnosis needs at least two. "
            f"{mend or 'Add recordings with another label.'}"
        )


def agree_on_plan(offers: Sequence[Offer], recipe: Recipe) -> Plan:
    rate = recipe.sample_rate or min(offer.lowest_rate for offer in offers)
    window = recipe.window or default_window(
        rate,
        min((offer.slowest_rpm for offer in offers if offer.slowest_rpm), default=None),
        min(offer.shortest_seconds for offer in offers),
        min(offer.usual_seconds for offer in offers),
    )
    if recipe.supply_hz and recipe.supply_hz >= rate / 2:
        raise InputError(f"supply_hz must be below half the sample rate of {rate:g} Hz.")
    settings = {name: getattr(recipe, name) for name in SignalSettings.model_fields}
    settings["features"] = recipe.all_features()
    layout = _usual_layout(offers)
    if "views" in settings["features"]:
        settings["bands"] = min(recipe.bands, max(_VIEWED_BANDS // len(layout), 4))
        # Or it could tell the classes apart by which of them came without a speed.
        if all(offer.all_turning for offer in offers):
            settings["speed"] = "optional" if recipe.strategy == "blend" else "needed"
        elif any(offer.all_turning for offer in offers):
            logging.getLogger(__name__).warning(
                "The shaft speed is not used, as some rows have none at %s.",
                ", ".join([offer.site for offer in offers if not offer.all_turning][:5]),
            )
    return Plan(**settings, sample_rate=rate, window=window, layout=layout)


def _usual_layout(offers: Sequence[Offer]) -> list[Channel]:
    """The channels that most recordings have. A site then names any file that lacks them."""
    layouts: Counter[tuple[Channel, ...]] = Counter()
    widths: Counter[int] = Counter()
    for layout in (layout for offer in offers for layout in offer.layouts):
        layouts[tuple(layout.channels)] += layout.rows
        widths[len(layout.channels)] += layout.rows
    width = widths.most_common(1)[0][0]
    ranked = [layout for layout, _ in layouts.most_common() if len(layout) == width]
    chosen = next((layout for layout in ranked if layout[0].named), ranked[0])

    def unit_of(position: int, channel: Channel) -> str | None:
        for layout in ranked:
            same = [each for each in layout if name_key(each.name) == name_key(channel.name)]
            if unit := (same or [layout[position]])[0].unit:
                return unit
        return None

    return [
        channel.model_copy(update={"unit": unit_of(position, channel)})
        for position, channel in enumerate(chosen)
    ]
