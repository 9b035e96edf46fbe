"""Simulated sites on several cores. Their threads take turns, as most of their work is not safe
beside another's, and overlap only where the work says that it is."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from threading import Lock

from fedfault import parallel


@dataclass
class _Turns:
    lock: Lock = field(default_factory=Lock)
    ended: bool = False

    def require_wanted(self) -> None:
        """Ctrl-C reaches only the main thread."""
        if self.ended:
            raise KeyboardInterrupt


_turns: ContextVar[_Turns | None] = ContextVar("turns", default=None)


def in_turns[T, R](work: Callable[[T], R], items: Collection[T], description: str) -> list[R]:
    turns, context = _Turns(), copy_context()
    context.run(_turns.set, turns)

    def one(item: T) -> R:
        with turns.lock:
            turns.require_wanted()
            return context.copy().run(work, item)

    try:
        return parallel.each(one, items, description, threaded=True)
    finally:
        turns.ended = True


def taken() -> bool:
    """Whether this thread is one of those."""
    return _turns.get() is not None


@contextmanager
def overlapping() -> Iterator[None]:
    """Others may run during this block, so it must touch nothing that they share."""
    turns = _turns.get()
    assert turns
    turns.lock.release()
    try:
        yield
    finally:
        turns.lock.acquire()


def stop_if_interrupted() -> None:
    if turns := _turns.get():
        turns.require_wanted()
