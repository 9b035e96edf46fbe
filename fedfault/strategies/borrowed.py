"""Strategies and wrappers written for Flower alone, such as FedMedian or its DP wrappers."""

import random
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedfault.errors import InputError
from fedfault.plugins import load_class
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.fedprox import FedProx
from fedfault.strategies.local_round import LocalRound
from fedfault.strategies.payloads import CONFIG, ROUND, packed


class Borrowed(FedProx):
    """The cloud runs the recipe's Flower strategy, and the sites train as for FedAvg."""

    @cached_property
    def inner(self) -> Strategy:
        return _build(self.recipe.strategy, self.recipe.options)

    def mu(self, local: LocalRound) -> float:
        """Flower's FedProx only sends this; it is the site that must apply it."""
        return float(str(local.content.config_records[CONFIG].get("proximal-mu", 0)))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        for key in ("min_train_nodes", "min_available_nodes"):
            if getattr(self.inner, key, 0) > len(self.sites):  # Flower would wait forever
                raise InputError(f"There are only {len(self.sites)} sites. Lower options.{key}.")
        config = packed(self.briefing, onto=ConfigRecord({**config, ROUND: server_round}))
        before = random.getstate()
        random.seed(f"{self.briefing.seed}/{server_round}")  # Flower samples sites with this
        try:
            messages = self.inner.configure_train(server_round, arrays, config, grid)
            return sorted(messages, key=lambda each: self.position_of(each.metadata.dst_node_id))
        finally:
            random.setstate(before)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return self.inner.aggregate_train(server_round, list(replies))


def wrapped(strategy: FaultStrategy) -> Strategy:
    recipe = strategy.recipe
    return _build(recipe.wrapper, recipe.wrapper_options, strategy) if recipe.wrapper else strategy


def memory_of(strategy: FaultStrategy, driver: Strategy) -> list[object]:
    """The attributes of the borrowed parts. If aggregating changes them, no checkpoint is whole."""
    parts = [strategy.inner] if isinstance(strategy, Borrowed) else []
    parts += [driver] if driver is not strategy else []
    return [_outline(value) for part in parts for value in vars(part).values()]


def _outline(value: object) -> object:
    if isinstance(value, dict | list | tuple):
        return [_outline(each) for each in (value.values() if isinstance(value, dict) else value)]
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    return value if isinstance(value, int | float | str) else id(value)


def _build(path: str, options: Mapping[str, Any], *arguments: Strategy) -> Strategy:
    try:
        built: Strategy = load_class(path, Strategy)(*arguments, **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} does not take the recipe's options: {error}.") from error
    return built
