"""A site's record of every reply that left it."""

import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import safetensors.numpy
from filelock import FileLock
from flwr.app import Message, RecordDict

from fedfault.codec import Payload
from fedfault.errors import InputError

LEDGER = "ledger.jsonl"


class Entry(Payload):
    format: Literal[1] = 1
    time: str
    run: str  # Flower's id
    recipients: list[str]  # the cloud, then the nodes that parts of it are sealed to
    purpose: str
    shapes: dict[str, list[list[int]]]  # of each payload's arrays
    bytes: int
    hash: str  # Flower's id of the content, a SHA-256 that covers every byte of it
    error: str = ""  # all that was sent, if there is no content


def record(state: Path, reply: Message) -> None:
    """On disk before the reply leaves. If this fails, so does the reply."""
    content = reply.content if reply.has_content() else RecordDict()
    error = "" if reply.has_content() else reply.error.reason or "failed"
    shapes, sealed_to = _outline(content)
    entry = Entry(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        run=str(reply.metadata.run_id),
        recipients=["cloud", *sorted(sealed_to)],
        purpose=reply.metadata.message_type.removeprefix("query."),
        shapes=shapes,
        bytes=len(error.encode()) + sum(each.count_bytes() for each in content.values()),
        hash="" if error else content.object_id,
        error=error,
    )
    state.mkdir(parents=True, exist_ok=True)
    with FileLock(state / f"{LEDGER}.lock"), (state / LEDGER).open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        torn = file.read(1) not in (b"", b"\n")  # by a power cut, before that reply left
        file.write(b"\n" * torn + entry.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def entries(state: Path) -> Iterator[Entry]:
    if not (state / LEDGER).exists():
        return
    with (state / LEDGER).open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield Entry.model_validate_json(line)
            except ValueError:
                if line.rstrip().endswith(b'"}'):  # otherwise it is torn
                    raise InputError(
                        f"{state / LEDGER}, line {number}: altered, or from a newer fedfault."
                    ) from None


def _outline(content: RecordDict) -> tuple[dict[str, list[list[int]]], set[str]]:
    shapes: dict[str, list[list[int]]] = {}
    recipients: set[str] = set()

    def note(fields: dict[str, Any]) -> dict[str, Any]:
        if "ciphertext" in fields and isinstance(fields.get("address"), dict):
            recipients.add(fields["address"]["recipient"])
        return fields

    for each in content.values():
        for name, value in each.items():
            if isinstance(value, bytes):
                arrays = safetensors.numpy.load(value)
                json.loads(arrays.pop("header").tobytes(), object_hook=note)
                shapes[name] = [list(arrays[key].shape) for key in sorted(arrays, key=int)]
            else:
                shapes[name] = [list(getattr(value, "shape", ()))]
    return shapes, recipients
