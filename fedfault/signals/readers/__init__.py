"""One reader per format, chosen by the file's suffix."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from fedfault.errors import InputError
from fedfault.signals.readers.limits import MAX_SAMPLES, require
from fedfault.signals.recording import Recording

# Readers are imported on use, so that nobody waits for the library of a format they lack.
READERS = {
    ".csv": "text", ".tsv": "text", ".txt": "text", ".dat": "text", ".asc": "text",
    ".lvm": "lvm", ".tdms": "tdms", ".uff": "uff", ".unv": "uff", ".uff58": "uff",
    ".mat": "mat", ".h5": "hdf5", ".hdf5": "hdf5", ".parquet": "parquet",
    ".xlsx": "excel", ".xlsm": "excel", ".xls": "excel",
    ".npy": "npy", ".npz": "npy",
    ".wav": "audio", ".flac": "audio",
}  # fmt: skip


def require_file(path: Path) -> None:
    if not path.is_file():
        cause = "this is a folder, not a file" if path.is_dir() else "no such file"
        raise InputError(f"{path}: {cause}. Check the path.")
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty. Copy or export it again.")


@contextmanager
def open_recording(path: Path, patterns: Sequence[str] = ()) -> Iterator[Recording]:
    """Open a recording, keeping the channels that match `patterns` (all, if there are none)."""
    require_file(path)
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(
            f"{path}: cannot read '{path.suffix}' files. Export it as one of {', '.join(READERS)}."
        )
    with ExitStack() as resources:
        recording = import_module(f"{__name__}.{reader}").read(path, patterns, resources)
        if recording.header.samples == 0:
            raise InputError(f"{path}: the file holds no samples. Copy or export it again.")
        samples = recording.header.samples
        require(
            samples <= MAX_SAMPLES,
            path,
            f"has {samples:,} samples, and the limit is {MAX_SAMPLES:,}",
        )
        yield recording


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Around a format library's call: these raise almost anything on a damaged file."""
    try:
        yield
    except InputError, PermissionError, KeyboardInterrupt, SystemExit, GeneratorExit:
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        cause = str(error)[:200] or type(error).__name__
        raise InputError(
            f"{path}: truncated, damaged or not a {path.suffix} file ({cause}). "
            "Copy or export it again."
        ) from error
