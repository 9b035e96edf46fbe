"""The nodes as a strategy sees them: sites, which hold recordings, and anchors."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol
from zlib import crc32

import numpy as np

from fedfault.codec import Array, Payload
from fedfault.diagnosis.scores import confusion_of
from fedfault.diagnosis.tally import Tally
from fedfault.errors import InputError
from fedfault.signals.cache import key_of
from fedfault.signals.table import HELD_OUT, Run, WindowTable
from fedfault.storage import write_atomically
from fedfault.strategies.roster import PinnedKeys, Roster
from fedfault.strategies.sealing import Keys

STATE_FORMAT = 1


@dataclass(frozen=True)
class Node:
    name: str
    folder: Path  # its state in this run, which outlives the process
    key_file: Path
    roster: Path | None

    @cached_property
    def keys(self) -> Keys:
        keys = Keys.kept_in(self.key_file)
        return PinnedKeys(**dict(keys), roster=Roster.read(self.roster)) if self.roster else keys

    def saved_rounds(self) -> list[int]:
        files = self.folder.glob(f"v{STATE_FORMAT}-round-*")
        return sorted(int(file.stem.rsplit("-")[-1]) for file in files)

    def save(self, server_round: int, state: Payload, based_on: int) -> None:
        """Keep the state that a round gave. It counts only once the cloud names that round.

        The state that it is based on stays, as the reply may be lost, and so does the one before
        that, for a run that resumes from its last checkpoint but one.
        """
        write_atomically(self._file(server_round), state.to_bytes())
        for number in [number for number in self.saved_rounds() if number < based_on][:-1]:
            self._file(number).unlink()

    def load[P: Payload](self, server_round: int, kind: type[P]) -> P:
        return _read(self._file(server_round), kind)

    def remember(self, topic: str, state: Payload) -> None:
        """Keep state that belongs to no round."""
        write_atomically(self._note(topic), state.to_bytes())

    def recall[P: Payload](self, topic: str, kind: type[P]) -> P | None:
        return _read(self._note(topic), kind) if self._note(topic).exists() else None

    def _note(self, topic: str) -> Path:
        return self.folder / f"v{STATE_FORMAT}-note-{key_of(topic)}.safetensors"

    def _file(self, server_round: int) -> Path:
        return self.folder / f"v{STATE_FORMAT}-round-{server_round:05}.safetensors"


def _read[P: Payload](file: Path, kind: type[P]) -> P:
    try:
        return kind.from_bytes(file.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise InputError(
            f"{file}: the site's state is missing or damaged. Restore it, or start a new run."
        ) from error


class Arrivals(Protocol):
    """The rows of a site's manifest that its census did not count, by id."""

    def fresh(self, known: Collection[str], server_round: int) -> list[str]: ...

    def runs(self, ids: Sequence[str]) -> list[Run]: ...


@dataclass(frozen=True)
class Anchor(Node):
    min_group: int  # it aggregates no fewer updates, whatever the run says


@dataclass(frozen=True)
class Site(Node):
    windows: WindowTable
    arrivals: Arrivals
    simulated: bool  # one person holds all sites' data
    min_windows: float  # a sum over fewer must not leave the site

    def random(self, seed: int, server_round: int) -> np.random.Generator:
        """The same numbers in whichever process and order the site runs."""
        return np.random.default_rng([seed, server_round, crc32(self.name.encode())])

    def held_out_tally(self, scores_of: Callable[[Array], Array]) -> Tally:
        tally = Tally.empty(len(self.windows.classes))
        for features, labels in self.windows.chunks(HELD_OUT):
            tally += Tally.of(scores_of(features), labels)
        return tally

    def held_out_confusion(self, scores_of: Callable[[Array], Array]) -> Array:
        classes = len(self.windows.classes)
        confusion = np.zeros((classes, classes), np.int64)
        for features, labels in self.windows.chunks(HELD_OUT):
            confusion += confusion_of(labels, scores_of(features).argmax(1), classes)
        return confusion
