"""MATLAB files. Before version 7.3 the format has no partial reading, so a file is loaded whole."""

import struct
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pymatreader import read_mat

from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.limits import MAX_DEPTH, MAX_VARIABLES, require, require_unpackable
from fedfault.signals.readers.variables import LEAST_SAMPLES, Variable, from_variables
from fedfault.signals.recording import Recording

# Of variables that are no signals, such as tables and function handles.
warnings.filterwarnings("ignore", module="pymatreader")

_HEADER, _COMPRESSED = 128, 15
_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}  # how version 5 ends its header


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    with reporting_damage(path):
        with path.open("rb") as file:
            version = file.read(_HEADER)[-4:]
        if version == b"\x00\x02IM":
            recording: Recording = import_module(f"{__package__}.hdf5").read(
                path, patterns, resources
            )
            return recording
        size = _unpacked_size(path, _ORDERS[version]) if version in _ORDERS else path.stat().st_size
        require_unpackable(path, size, loaded=True)
        content = {key: value for key, value in read_mat(path).items() if not key.startswith("__")}
        # A lone struct is usually named after its file, so that name is no part of a channel's.
        if len(content) == 1 and isinstance(lone := next(iter(content.values())), dict):
            content = lone
        leaves: dict[str, Any] = dict(islice(_leaves(path, "", content, 0), MAX_VARIABLES + 1))
        require(len(leaves) <= MAX_VARIABLES, path, f"has over {MAX_VARIABLES:,} variables")
    texts = [(name, value) for name, value in leaves.items() if isinstance(value, str)]
    # Of a struct array, pymatreader makes each field a list, and of a list of numbers one array.
    texts += [
        (n, str(each))
        for n, v in leaves.items()
        if 1 < np.size(v) < LEAST_SAMPLES
        for each in np.ravel(v)
    ]
    variables = {name: Variable.of(np.asarray(value)) for name, value in leaves.items()}
    return from_variables(path, variables, patterns, texts)


def _unpacked_size(path: Path, order: str) -> int:
    """From the tag of each variable, and of a compressed one from the tag within."""
    total, tag = 0, struct.Struct(f"{order}II")
    with path.open("rb") as file:
        place = _HEADER
        while file.seek(place) and len(head := file.read(1024)) >= tag.size:
            kind, size = tag.unpack_from(head)
            place += tag.size + size
            if kind == _COMPRESSED:
                size = tag.unpack(zlib.decompressobj().decompress(head[tag.size :], tag.size))[1]
            total += size
    if place > path.stat().st_size:
        raise EOFError("its last variable is cut short")
    return total


def _leaves(path: Path, name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    require(depth <= MAX_DEPTH, path, f"is nested more than {MAX_DEPTH} deep")
    cells = isinstance(value, np.ndarray) and value.dtype.kind == "O"
    value = list(np.ravel(value)) if cells and isinstance(value, np.ndarray) else value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _leaves(path, f"{name}.{key}" if name else str(key), item, depth + 1)
    elif isinstance(value, np.ndarray | np.number | int | float | str):
        yield name, value
