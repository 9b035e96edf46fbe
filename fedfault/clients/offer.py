"""A site's answer to the first exchange."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low

from fedfault.clients.config import SiteConfig
from fedfault.signals.cache import Cache
from fedfault.signals.channels import comparable
from fedfault.signals.clips import Span
from fedfault.signals.manifest import Row
from fedfault.signals.recording import Channel
from fedfault.strategies.payloads import Layout, Offer


def make_offer(config: SiteConfig, patterns: Sequence[str]) -> Offer:
    simulated_sites = config.partition[1] if config.partition else None
    return offer_of(*config.rows(), config.cache, patterns, simulated_sites)


def offer_of(
    name: str,
    rows: Sequence[Row],
    cache: Cache,
    patterns: Sequence[str],
    simulated_sites: int | None,
) -> Offer:
    headers = [probe.header for probe in cache.probes(rows, patterns)]
    spans = [Span.of(row, header) for row, header in zip(rows, headers, strict=True)]
    layouts = Counter(_layout(header.channels, patterns) for header in headers)
    return Offer(
        site=name,
        simulated_sites=simulated_sites,
        labels=Counter(row.label for row in rows),
        layouts=[Layout(channels=list(each), rows=count) for each, count in layouts.items()],
        lowest_rate=min(span.sample_rate for span in spans),
        slowest_rpm=min((span.rpm for span in spans if span.rpm), default=None),
        shortest_seconds=min(span.seconds for span in spans),
        usual_seconds=median_low(span.seconds for span in spans),
    )


def _layout(channels: Sequence[Channel], patterns: Sequence[str]) -> tuple[Channel, ...]:
    if len(channels) == 1:  # it matches by position, and its name is often the file's
        return (Channel.unnamed(0, channels[0].unit),)
    return tuple(comparable(channels, patterns))
