"""A site's answer to the second exchange: sums over its windows under the agreed plan."""

from dataclasses import replace

import numpy as np

from fedfault.clients.config import SiteConfig
from fedfault.clients.index import build_index, fitted_roles
from fedfault.errors import InputError
from fedfault.signals import levels
from fedfault.signals.centres import summed_values
from fedfault.signals.scaling import Moments
from fedfault.signals.spread import ClassTotals, Spread, divisible
from fedfault.signals.table import ALL, WindowTable
from fedfault.strategies.payloads import Briefing, Census, Summary
from fedfault.strategies.site import Site


def take_census(config: SiteConfig, briefing: Briefing) -> Census:
    index = build_index(config, briefing)
    site = index.open(config, briefing)
    gives = site.windows.class_counts(fitted_roles(briefing)).any()
    if index.runs and not gives:
        raise InputError(
            f"{config.manifest}: every row of {site.name} is marked validation, so it cannot "
            "train. Mark them test, to score them with `fedfault evaluate`."
        )
    return index.census(site).model_copy(
        update={"summary": _summary(site, briefing) if gives else None}
    )


def _summary(site: Site, briefing: Briefing) -> Summary:
    table = site.windows
    moments, histograms = [], []
    for stored, _ in table.stored_chunks(fitted_roles(briefing)):
        moments.append(Moments.of(stored[..., :-1], briefing.plan.raw_samples))
        histograms.append(levels.histogram(stored[..., -1]))
    domains: dict[str, ClassTotals] = {}
    for domain in sorted({run.domain for run in table.runs} - {""}):
        part = replace(table, runs=[run for run in table.runs if run.domain == domain])
        if part.class_counts(fitted_roles(briefing)).any():
            domains[domain] = spread_of(part, briefing, 0).by_class
    apart = divisible(domains.values(), site.min_windows) if domains else np.array([])
    spread = spread_of(table, briefing, site.min_windows)
    if briefing.terms.masked:  # they serve to compare sites, which a total cannot
        spread = spread.model_copy(update={"explained_by_cells": np.zeros(0), "cells": 0})
    return Summary(
        windows=table.class_counts(ALL),
        moments=Moments.total(moments),
        levels=np.sum(histograms, axis=0),
        spread=spread,
        domains={domain: totals.only(apart) for domain, totals in domains.items()},
    )


def spread_of(table: WindowTable, briefing: Briefing, least: float) -> Spread:
    return Spread.of(
        (
            (condition, summed_values(stored, briefing.plan), labels)
            for condition, part in table.by_condition().items()
            for stored, labels in part.stored_chunks(fitted_roles(briefing))
        ),
        len(briefing.classes),
        least,
    )
