"""Parquet tables with a row per sample."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from pyarrow import types

from fedfault.errors import InputError
from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.columns import LONG_TABLE, cycles, from_columns
from fedfault.signals.readers.fields import stated_timing
from fedfault.signals.readers.limits import require, require_unpackable
from fedfault.signals.readers.spool import Series, Spool
from fedfault.signals.readers.time_axis import Column
from fedfault.signals.recording import Recording
from fedfault.signals.units import split_unit


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    with reporting_damage(path):
        file = resources.enter_context(
            pyarrow.parquet.ParquetFile(
                path, page_checksum_verification=True, buffer_size=2**20, pre_buffer=False
            )
        )
        fields = [
            each for each in file.schema_arrow if _is_time(each.type) or _is_number(each.type)
        ]
        require_unpackable(path, 8 * len(fields) * file.metadata.num_rows, loaded=False)
        for each in file.schema_arrow:
            nested = types.is_nested(each.type)
            require(not nested, path, f"its column {each.name} holds lists, and not a sample a row")
        for first in islice(file.iter_batches(batch_size=768), 1):
            words = (
                each for each in first.columns if not (_is_time(each.type) or _is_number(each.type))
            )
            if any(cycles(each.to_pylist()) for each in words):
                raise InputError(f"{path}: {LONG_TABLE}")
        spool, origins = Spool(resources), dict[str, int]()
        table = {each.name: Series(spool) for each in fields}
        for batch in file.iter_batches(columns=list(table)) if table else ():
            for name, series in table.items():
                values = batch.column(name)
                if _is_time(values.type):  # from the first, or a float would lose nanoseconds
                    ticks = np.asarray(values.view(f"int{values.type.bit_width}"))
                    series.append(ticks - origins.setdefault(name, ticks[0]))
                elif types.is_floating(values.type):
                    series.append(np.asarray(values))
                else:
                    series.append(np.asarray(values.cast(pyarrow.float64(), safe=False)))
        stated = {key.decode(): value for key, value in (file.metadata.metadata or {}).items()}
        stated |= json.loads(stated.get("PANDAS_ATTRS", "{}"))
    numbered = [each.name for each in fields] == [*map(str, range(len(fields)))]
    columns = []
    for each in fields:
        name, unit = ("time", each.type.unit) if _is_time(each.type) else split_unit(each.name)
        series = table[each.name]
        columns.append(Column(None if numbered else name, unit, len(series), series.load))
    return from_columns(
        path, [each for each in columns if each.length], patterns, stated_timing(stated.items())
    )


def _is_time(kind: pyarrow.DataType) -> bool:
    return bool(types.is_timestamp(kind) or types.is_duration(kind) or types.is_time(kind))


def _is_number(kind: pyarrow.DataType) -> bool:
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind))
