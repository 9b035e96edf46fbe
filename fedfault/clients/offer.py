"""A site's answer to the first exchange."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low

from fedfault import progress
from fedfault.clients.config import SiteConfig
from fedfault.signals.cache import Cache, Probe
from fedfault.signals.channels import comparable
from fedfault.signals.clips import Span, by_file
from fedfault.signals.manifest import Row
from fedfault.signals.recording import Channel
from fedfault.strategies.payloads import Layout, Offer


def probe_rows(cache: Cache, rows: Sequence[Row], patterns: Sequence[str]) -> list[Probe]:
    cache.create()
    probes: dict[int, Probe] = {}
    for (file, chosen), numbers in progress.track(by_file(rows, patterns).items(), "  files"):
        probes |= dict.fromkeys(numbers, cache.probe(file, chosen))
    return [probes[number] for number in range(len(rows))]


def make_offer(config: SiteConfig, patterns: Sequence[str]) -> Offer:
    name, rows = config.rows()
    headers = [probe.header for probe in probe_rows(config.cache, rows, patterns)]
    spans = [Span.of(row, header) for row, header in zip(rows, headers, strict=True)]
    layouts = Counter(_layout(header.channels, patterns) for header in headers)
    return Offer(
        site=name,
        simulated_sites=config.partition[1] if config.partition else None,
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
