"""HDF5, and MATLAB 7.3, which is built on it. Data sets are read block by block."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.limits import MAX_DEPTH, MAX_VARIABLES, require, require_unpackable
from fedfault.signals.readers.variables import Variable, from_variables
from fedfault.signals.recording import Recording

_MATLAB_NUMBERS = ("double", "single", "int", "uint", "struct", "cell")


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    with reporting_damage(path):
        file = resources.enter_context(h5py.File(path, "r", locking=False, rdcc_nbytes=2**25))
        top, attributes = file, _attributes(file)
        # A lone struct or group is usually named after its file, so it is no part of a name.
        if len(members := _members(file)) == 1 and isinstance(members[0][1], h5py.Group):
            top = members[0][1]
        walk = _Walk(path)
        variables = dict(walk.leaves("", top, 0, {}))
        require_unpackable(path, walk.bytes, loaded=False)
        return from_variables(path, variables, patterns, [*attributes.items()])


class _Walk:
    def __init__(self, path: Path) -> None:
        self.path, self.bytes, self._seen = path, 0, count()

    def leaves(
        self, name: str, item: Any, depth: int, inherited: dict[str, object]
    ) -> Iterator[tuple[str, Variable]]:
        require(depth <= MAX_DEPTH, self.path, f"is nested more than {MAX_DEPTH} deep")
        require(
            next(self._seen) <= MAX_VARIABLES, self.path, f"has over {MAX_VARIABLES:,} variables"
        )
        attributes = inherited | _attributes(item)
        matlab = item.attrs.get("MATLAB_class", b"double")
        if {"MATLAB_empty", "MATLAB_sparse"} & {*item.attrs} or not _plain(matlab).startswith(
            _MATLAB_NUMBERS
        ):
            return
        if isinstance(item, h5py.Group):
            children = _members(item)
        elif not isinstance(item, h5py.Dataset) or not item.size:
            return
        elif h5py.check_dtype(ref=item.dtype):  # a cell array, or a field of a struct array
            require(item.size <= MAX_VARIABLES, self.path, f"has over {MAX_VARIABLES:,} variables")
            cells = [item.file[each] for each in np.ravel(item[()]) if each]
            children = [(str(n) if len(cells) > 1 else "", cell) for n, cell in enumerate(cells, 1)]
        else:
            yield from self._arrays(name, item, attributes)
            return
        for key, child in children:
            yield from self.leaves(
                ".".join(filter(None, [name, key])), child, depth + 1, attributes
            )

    def _arrays(
        self, name: str, item: Any, attributes: dict[str, object]
    ) -> Iterator[tuple[str, Variable]]:
        require(not (item.external or item.is_virtual), self.path, f"keeps {name} in other files")
        self.bytes += item.nbytes
        if item.dtype.names == ("real", "imag"):
            yield name, Variable(item.shape, "c", item.__getitem__)
        elif not item.dtype.names:
            yield name, Variable(item.shape, item.dtype.kind, item.__getitem__, attributes)
        else:  # a table
            for field in item.dtype.names:
                require(
                    not item.dtype[field].shape, self.path, f"has several values in each {field}"
                )
                take = item.fields(field).__getitem__
                yield (
                    f"{name}.{field}",
                    Variable(item.shape, item.dtype[field].kind, take, attributes),
                )


def _members(group: Any) -> list[tuple[str, Any]]:
    """Links are passed over, as they repeat a member or lead out of the file."""
    own = (key for key in group if isinstance(group.get(key, getlink=True), h5py.HardLink))
    return [(key, group[key]) for key in own if not key.startswith("#")]


def _attributes(item: Any) -> dict[str, object]:
    return {
        key.lower(): _plain(item.attrs[key]) for key in item.attrs if not key.startswith("MATLAB")
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return (
            _plain(value.ravel()[0])
            if value.size == 1
            else [str(_plain(each)) for each in value.ravel()[:1000]]
        )
    return value.decode(errors="replace") if isinstance(value, bytes) else value
