"""A node's answer to the first exchange."""

import logging
from collections import Counter
from collections.abc import Sequence
from statistics import median_low

from fedfault.clients.config import SiteConfig
from fedfault.signals.cache import Cache
from fedfault.signals.channels import comparable
from fedfault.signals.clips import Span
from fedfault.signals.manifest import Row, first_spellings
from fedfault.signals.preflight import findings_in, in_words
from fedfault.signals.recording import Channel
from fedfault.strategies.payloads import AnchorOffer, Invitation, Layout, Offer
from fedfault.strategies.site import Node


def make_offer(config: SiteConfig, invitation: Invitation) -> Offer | AnchorOffer:
    nodes = config.partition[1] if config.partition else None
    if not config.anchor:
        offer, policy = (
            offer_of(*config.rows(), config.cache, invitation.channels, nodes),
            config.policy,
        )
        terms: dict[str, object] = {"mask": policy.mask, "min_group": policy.min_group}
        if invitation.masked or not config.simulated:
            terms["keys"] = Node(*config.places(offer.site, "")).keys.public()
        return offer.model_copy(update=terms)
    rows = config.rows()[1] if invitation.anchor_labels else []
    labels = sorted({row.label for row in rows})
    return AnchorOffer(anchor=config.anchor, simulated_nodes=nodes, labels=labels)


def offer_of(
    name: str,
    rows: Sequence[Row],
    cache: Cache,
    patterns: Sequence[str],
    simulated_nodes: int | None,
) -> Offer:
    probes = cache.probes(rows, patterns)
    headers = [probe.header for probe in probes]
    spans = [Span.of(row, header) for row, header in zip(rows, headers, strict=True)]
    rates = [span.sample_rate for span in spans]
    if median_low(rates) >= 2 * min(rates):
        logging.getLogger(__name__).warning(
            "%s is sampled at %g Hz, far below most recordings of its site, and all will be "
            "resampled to that. If it is a mistake, correct its sample_rate or delete its row.",
            rows[rates.index(min(rates))].file,
            min(rates),
        )
    for finding in () if simulated_nodes else findings_in(rows, probes):  # they stay in its log
        logging.getLogger(__name__).warning("%s", in_words(finding))
    layouts = Counter(_layout(header.channels, patterns) for header in headers)
    # A queue's clips are as short as a window, and must not shorten the next run's.
    seconds = [span.seconds for span, row in zip(spans, rows, strict=True) if not row.queued]
    return Offer(
        site=name,
        simulated_nodes=simulated_nodes,
        anchors=list(first_spellings(row.anchor for row in rows if row.anchor).values()),
        labels=Counter(row.label for row in rows),
        layouts=[Layout(channels=list(each), rows=count) for each, count in layouts.items()],
        lowest_rate=min(rates),
        slowest_rpm=min((span.rpm for span in spans if span.rpm), default=None),
        all_turning=all(span.rpm for span in spans),
        shortest_seconds=min(seconds),
        usual_seconds=median_low(seconds),
    )


def _layout(channels: Sequence[Channel], patterns: Sequence[str]) -> tuple[Channel, ...]:
    if len(channels) == 1:  # it matches by position, and its name is often the file's
        return (Channel.unnamed(0, channels[0].unit),)
    return tuple(comparable(channels, patterns))
