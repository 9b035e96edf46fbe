"""Rows that a site's manifest gains while a run of `anchors` goes on."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fedfault.clients.config import SiteConfig
from fedfault.clients.windows import runs_of
from fedfault.errors import InputError
from fedfault.signals.cache import key_of
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.splits import split
from fedfault.signals.table import Run
from fedfault.strategies.payloads import Briefing


def row_id(row: Row) -> str:
    return key_of(row.path, row.start, row.stop, spelling_key(row.label), row.channels)[:16]


@dataclass(frozen=True)
class Arrivals:
    config: SiteConfig
    briefing: Briefing
    first_rows: Collection[str]  # those that the census counted

    def fresh(self, known: Collection[str], server_round: int) -> list[str]:
        """A row that cannot be used is left for later, as its file may still be being written."""
        classes, ids = set(map(spelling_key, self.briefing.classes)), []
        for row in self.config.rows()[1]:
            key = row_id(row)
            if key in self.first_rows or key in known or (row.arrives or 0) > server_round:
                continue
            try:
                if spelling_key(row.label) not in classes:
                    raise InputError(f"{row.place}: this run has no class {row.label}.")
                self.config.cache.extract([row], self.briefing.plan)
                ids.append(key)
            except InputError as error:
                logging.getLogger(__name__).warning("A new row is left out. %s", error)
        return ids

    def runs(self, ids: Sequence[str]) -> list[Run]:
        """They are split among themselves, so that no earlier window changes its part."""
        (name, rows), briefing, wanted = self.config.rows(), self.briefing, set(ids)
        cached = self.config.cache.extract([r for r in rows if row_id(r) in wanted], briefing.plan)
        parts = [each.part() for each in cached]
        roles, _ = split(parts, briefing.plan.window, briefing.recipe.holdout, briefing.seed)
        return runs_of(cached, roles, name)
