"""MATLAB files. The format has no partial reading, so one file is held in memory at a time."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from pymatreader import read_mat

from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.variables import Variable, from_variables
from fedfault.signals.recording import Recording

# Of variables that are no signals, such as tables and function handles.
warnings.filterwarnings("ignore", module="pymatreader")


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    with reporting_damage(path):
        content = {key: value for key, value in read_mat(path).items() if not key.startswith("__")}
        # A lone struct is usually named after its file, so that name is no part of a channel's.
        if len(content) == 1 and isinstance(struct := next(iter(content.values())), dict):
            content = struct
        variables = dict(_leaves("", content))
    return from_variables(path, variables, patterns)


def _leaves(name: str, value: object) -> Iterator[tuple[str, Variable]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _leaves(f"{name}.{key}" if name else str(key), item)
    elif isinstance(value, np.ndarray | np.number | int | float):
        yield name, partial(np.asarray, value)
