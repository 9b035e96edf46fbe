"""The pre-flight check, as `inspect` and `train` both make it."""

from collections.abc import Sequence
from contextlib import suppress

from fedfault.errors import InputError
from fedfault.signals.cache import Cache
from fedfault.signals.clips import Span
from fedfault.signals.manifest import Row
from fedfault.signals.preflight import Finding, findings_in
from fedfault.storage import cache_home


def preflight(rows: Sequence[Row], patterns: Sequence[str]) -> list[Finding]:
    """A test row that cannot be read is passed over, as training does not need it."""
    cache = Cache(cache_home())
    kept = [row for row in rows if row.split != "test"]
    probes = cache.probes(kept, patterns)
    for row in (row for row in rows if row.split == "test"):
        with suppress(InputError, OSError):
            [probe] = cache.probes([row], patterns)
            Span.of(row, probe.header)
            kept.append(row)
            probes.append(probe)
    return findings_in(kept, probes)
