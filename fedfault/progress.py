"""Progress bars on stderr. Work reports to them from anywhere; they show only inside `shown`."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_display: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def shown() -> Iterator[None]:
    console = Console(stderr=True)
    if _display.get() is not None or not (console.is_terminal or console.is_jupyter):
        yield
        return
    description = TextColumn("{task.description}", markup=False)
    columns = (description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


@contextmanager
def bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar, and the function that sets how many of its steps are done."""
    display = _display.get()
    if display is None:
        yield lambda done: None
        return
    task = display.add_task(description, total=total)
    try:
        yield lambda done: display.update(task, completed=done)
    finally:
        display.remove_task(task)


def stage(description: str) -> AbstractContextManager[object]:
    """A bar for work of unknown length."""
    return bar(description, None)


def track[T](items: Collection[T], description: str) -> Iterator[T]:
    with bar(description, len(items)) as set_done:
        for done, item in enumerate(items, 1):
            yield item
            set_done(done)
