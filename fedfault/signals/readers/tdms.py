"""NI's TDMS, scaled as the file says. A channel is read only when it is used."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
from nptdms import TdmsChannel, TdmsFile

from fedfault.codec import Array
from fedfault.errors import InputError
from fedfault.signals import units
from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.columns import SPECTRUM, from_columns
from fedfault.signals.readers.fields import first_timing, stated_timing
from fedfault.signals.readers.limits import require_unpackable
from fedfault.signals.readers.spool import Series, Spool
from fedfault.signals.readers.time_axis import Column
from fedfault.signals.readers.variables import LEAST_SAMPLES
from fedfault.signals.recording import Recording


def _raise_if_harmful(record: logging.LogRecord) -> bool:
    """npTDMS only logs that a file is cut or that it cannot scale it, and reads on."""
    if record.getMessage().startswith(("Last segment", "Data size", "Unsupported scale")):
        raise ValueError(record.getMessage().partition(",")[0])
    return False


for _module in ("reader", "scaling", "tdms_segment", "base_segment", "types"):
    logging.getLogger(f"nptdms.{_module}").addFilter(_raise_if_harmful)


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    with reporting_damage(path):
        # From the open file, so that a stale .tdms_index beside it is not heeded.
        file = TdmsFile.open(resources.enter_context(path.open("rb")))
        channels = [
            c for g in file.groups() for c in g.channels() if c.dtype.kind in "fiuM" and len(c)
        ]
        channels = [each for each in channels if len(each) >= LEAST_SAMPLES] or channels
        require_unpackable(path, sum(map(len, channels)), loaded=False)
        waveforms = [each for each in channels if not _is_spectrum(each)]
        if channels and not waveforms:
            raise InputError(f"{path}: {SPECTRUM}")
        names, spool = Counter(each.name for each in waveforms), Spool(resources)
        columns = [_column(path, each, names[each.name] > 1, file, spool) for each in waveforms]
    return from_columns(path, columns, patterns, stated_timing(file.properties.items()))


def _is_spectrum(channel: TdmsChannel) -> bool:
    unit = str(channel.properties.get("wf_xunit_string", ""))
    named = str(channel.properties.get("wf_xname", "")).lower().startswith("freq")
    return named or units.quantity(unit) == "frequency"


def _column(
    path: Path, channel: TdmsChannel, grouped: bool, file: TdmsFile, spool: Spool
) -> Column:
    stamps, own = channel.dtype.kind == "M", channel.properties

    @cache
    def series() -> Series:
        series, origin = Series(spool), channel[0] if stamps else None  # indexing keeps a chunk
        for chunk in channel.data_chunks():
            series.append((chunk[:] - origin) / np.timedelta64(1, "s") if stamps else chunk[:])
        if len(series) != len(channel):
            raise EOFError(f"{channel.name} has {len(series)} of its {len(channel)} samples")
        return series

    def load(start: int, stop: int) -> list[Array]:
        with reporting_damage(path):
            return series().load(start, stop)

    name, unit = units.split_unit(
        f"{channel.group_name}.{channel.name}" if grouped else channel.name
    )
    axis_unit = own.get("wf_xunit_string")
    step = (f"dt [{axis_unit}]" if axis_unit else "dt", own.get("wf_increment"))
    timing = first_timing([step], own.items(), file[channel.group_name].properties.items())
    unit = "s" if stamps else str(own.get("unit_string") or "").strip() or unit
    return Column(name, unit, len(channel), load, timing)
