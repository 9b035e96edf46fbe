"""The round loop: one exchange and one checkpoint a round.

Flower's `Strategy.start` makes two exchanges a round and cannot resume.
"""

from collections.abc import Sequence

import numpy as np
from flwr.app import ConfigRecord, Message

from fedfault import progress
from fedfault.codec import Array, Payload
from fedfault.diagnosis.metrics import Absence, Event, RoundMetrics, Traffic
from fedfault.diagnosis.run_folder import RunFolder
from fedfault.diagnosis.scores import macro_f1
from fedfault.errors import RunError
from fedfault.servers.federation import Federation
from fedfault.servers.membership import Membership
from fedfault.servers.opening import Opening
from fedfault.strategies.base import FaultStrategy
from fedfault.strategies.borrowed import memory_of, wrapped
from fedfault.strategies.payloads import LOSS, RoundCheck, carries, from_record, to_record, unpacked


class Checkpoint(Payload):
    """All that the cloud needs to go on after a round."""

    opening: Opening
    arrays: dict[str, Array]
    state: dict[str, Array] = {}
    history: list[RoundMetrics] = []
    traffic: dict[str, Traffic] = {}
    exchanges: int = 0
    left_out: list[Absence] = []
    events: list[Event] = []
    whole: bool = True  # False if a borrowed strategy remembers things that are not in here


def run_rounds(
    strategy: FaultStrategy,
    federation: Federation,
    checkpoint: Checkpoint,
    folder: RunFolder,
    membership: Membership | None,
) -> Checkpoint:
    """With a `membership`, nodes may join and leave between the rounds."""
    strategy.state = dict(checkpoint.state)
    driver = wrapped(strategy)
    arrays, history = to_record(checkpoint.arrays), checkpoint.history
    for number in progress.track(range(len(history) + 1, strategy.rounds + 1), "Training"):
        opening = checkpoint.opening
        if membership:
            opening = membership.refresh(opening, number)
            strategy.briefing, strategy.sites = opening.briefing, federation.sites()
            strategy.holdings = {site: each.windows for site, each in opening.censuses.items()}
        messages = driver.configure_train(number, arrays, ConfigRecord(), federation)
        replies = strategy.converse(number, messages)
        # The sites scored the previous round's model before they trained on.
        history = with_score(history, _checked_score(replies))
        memory = memory_of(strategy, driver)
        aggregate, metrics = driver.aggregate_train(number, replies)
        arrays = arrays if aggregate is None else aggregate
        values = from_record(arrays)
        if not all(np.isfinite(each).all() for each in values.values()):
            raise RunError(f"Training diverged in round {number}. Lower the learning rates.")
        history.append(
            RoundMetrics.model_validate(
                {"round": number, "loss": metrics.get(LOSS) if metrics else None}
            )
        )
        checkpoint = Checkpoint(
            opening=opening,
            arrays=values,
            state=strategy.state,
            history=history,
            traffic=federation.traffic(),
            exchanges=federation.exchanges,
            left_out=federation.left_out,
            events=federation.events,
            whole=checkpoint.whole and memory == memory_of(strategy, driver),
        )
        folder.write_checkpoint(number, checkpoint)
    return checkpoint


def with_score(history: Sequence[RoundMetrics], score: float | None) -> list[RoundMetrics]:
    """The history with its last round's score filled in."""
    return [*history[:-1], *(last.model_copy(update={"macro_f1": score}) for last in history[-1:])]


def _checked_score(replies: Sequence[Message]) -> float | None:
    contents = [reply.content for reply in replies if carries(reply.content, RoundCheck)]
    confusions = [unpacked(content, RoundCheck).confusion for content in contents]
    return macro_f1(np.sum(confusions, axis=0)) if confusions else None
