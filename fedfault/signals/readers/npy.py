"""NumPy's NPY and NPZ, read through memory maps and never unpickled."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format

from fedfault.codec import Array
from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.limits import require_unpackable, unzipped_size
from fedfault.signals.readers.variables import Variable, from_variables
from fedfault.signals.recording import Recording

_IN_MEMORY = 2**24  # bytes; a larger archive is unpacked to disk


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    with reporting_damage(path):
        if path.suffix.lower() == ".npy":
            variables = _variables("", resources.enter_context(path.open("rb")))
        else:
            variables = _unpack(path, resources.enter_context(TemporaryFile()))  # noqa: SIM115
        return from_variables(path, variables, patterns)


def _unpack(path: Path, spool: IO[bytes]) -> dict[str, Variable]:
    variables: dict[str, Variable] = {}
    with ZipFile(path) as archive:
        require_unpackable(path, size := unzipped_size(archive), loaded=False)
        for member in archive.namelist():
            if size < _IN_MEMORY:
                variables |= _variables(member.removesuffix(".npy"), BytesIO(archive.read(member)))
                continue
            start = spool.seek(0, 2)
            with archive.open(member) as source:
                shutil.copyfileobj(source, spool)
            spool.seek(start)
            variables |= _variables(member.removesuffix(".npy"), spool)
    return variables


def _variables(name: str, file: IO[bytes]) -> dict[str, Variable]:
    """The array at the file's position, or the fields of a structured one."""
    old = npy_format.read_magic(file) == (1, 0)
    read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject or 0 in shape:
        return {}
    offset = file.tell()
    order: Literal["F", "C"] = "F" if fortran else "C"

    def take(field: str | None, index: tuple[int | slice, ...]) -> Array:
        """Mapped anew for every block, so that its pages do not pile up."""
        if isinstance(file, BytesIO):
            array = np.ndarray(shape, dtype, file.getvalue(), offset, order=order)
        else:
            array = np.asarray(np.memmap(file, dtype, "r", offset, shape, order))
        return np.asarray((array if field is None else array[field])[index])

    if offset + dtype.itemsize * prod(shape) > file.seek(0, 2):
        raise EOFError("its array is cut short")
    if not dtype.names:
        return {name: Variable(shape, dtype.kind, partial(take, None))}
    return {
        field: Variable(shape + dtype[field].shape, dtype[field].base.kind, partial(take, field))
        for field in dtype.names
    }
