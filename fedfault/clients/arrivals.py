"""Rows that a site's manifest gains while a run of `anchors` goes on."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedfault.clients.config import SiteConfig
from fedfault.clients.windows import runs_of
from fedfault.errors import InputError
from fedfault.signals.cache import CachedRow, key_of
from fedfault.signals.manifest import Row, spelling_key
from fedfault.signals.splits import Role, split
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
        return [
            key
            for key, row in self._rows.items()
            if key not in self.first_rows and key not in known
            if (row.arrives or 0) <= server_round and self._cached(row)
        ]

    def runs(self, ids: Sequence[str]) -> list[Run]:
        """They are split among themselves, so that no earlier window changes its part."""
        briefing, rows = self.briefing, self._rows
        cached = [each for key in ids if key in rows and (each := self._cached(rows[key]))]
        parts = [each.part() for each in cached]
        roles, _ = split(parts, briefing.plan.window, briefing.recipe.holdout, briefing.seed)
        if briefing.terms.masked:  # a total that grew by one site's new windows would show them
            roles = [np.where(each == Role.HELD_OUT, Role.GAP, each) for each in roles]
        return runs_of(cached, roles, self.config.rows(growing=True)[0])

    @cached_property
    def _rows(self) -> dict[str, Row]:
        return {row_id(row): row for row in self.config.rows(growing=True)[1]}

    def _cached(self, row: Row) -> CachedRow | None:
        try:
            if spelling_key(row.label) not in map(spelling_key, self.briefing.classes):
                raise InputError(f"{row.place}: this run has no class {row.label}.")
            return self.config.cache.extract([row], self.briefing.plan)[0]
        except InputError as error:
            logging.getLogger(__name__).warning("A new row is left out. %s", error)
            return None
