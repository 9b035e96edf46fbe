"""Files that appear whole or not at all, in folders that have one writer."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from platformdirs import user_cache_path, user_state_path

from fedfault.errors import InputError

StrPath = str | os.PathLike[str]

_PARTIAL, _LOCK = ".partial", ".lock"


def cache_home() -> Path:
    return Path(os.environ.get("FEDFAULT_CACHE") or user_cache_path("fedfault")).absolute()


def state_home() -> Path:
    return Path(os.environ.get("FEDFAULT_STATE") or user_state_path("fedfault"))


@contextmanager
def atomic_file(path: Path, *, durable: bool = True, private: bool = False) -> Iterator[BinaryIO]:
    """Open a file that takes the name `path` only if the block succeeds.

    Caches pass `durable=False`: they can be rebuilt, and a flush to disk per entry is slow.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{token_hex(8)}{_PARTIAL}")
    try:
        partial.touch(0o600 if private else 0o666, exist_ok=False)
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(
    path: Path, content: bytes | str, *, durable: bool = True, private: bool = False
) -> None:
    with atomic_file(path, durable=durable, private=private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def require_empty(folder: Path) -> None:
    """Empty but for what a process leaves that was killed before its first write."""
    if folder.exists() and not (
        folder.is_dir()
        and all(file.name == _LOCK or file.match(f".*{_PARTIAL}") for file in folder.iterdir())
    ):
        raise InputError(f"{folder}: already exists. Choose a new or empty folder as --out.")


@contextmanager
def sole_writer(folder: Path, who: str = "run", option: str = "--out") -> Iterator[None]:
    """Be the folder's only writer. If nothing comes of it, no new folder stays behind."""
    from filelock import FileLock, Timeout  # readers need not wait for this import

    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{folder}: another {who} is writing here. Wait for it, or choose another {option}."
        ) from None
    try:
        for leftover in folder.rglob(f".*{_PARTIAL}"):
            leftover.unlink()
        yield
    finally:
        lock.release()
        (folder / _LOCK).unlink(missing_ok=True)
        if not existed and not any(folder.iterdir()):
            folder.rmdir()
