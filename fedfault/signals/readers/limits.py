"""What a file may hold. Each limit is far above real use, and is checked before the work."""

from pathlib import Path
from zipfile import ZipFile

from fedfault.errors import InputError

MAX_CHANNELS = 256
MAX_SAMPLES = 2**33  # of one channel: four days at 25.6 kHz
MAX_DEPTH = 32  # of structs, cells and groups within each other
MAX_VARIABLES = 100_000
MAX_LOADED = 2**32  # bytes, of a format that must be loaded whole
_FREELY_UNPACKED, _MAX_EXPANSION = 2**30, 500  # beyond that ratio, data is all but constant


def require(within: bool, path: Path, excess: str) -> None:
    if not within:
        raise InputError(f"{path}: {excess}. Export the recording that you need on its own.")


def require_few_channels(count: int, path: Path) -> None:
    if count > MAX_CHANNELS:
        raise InputError(
            f"{path}: has {count} channels, and the limit is {MAX_CHANNELS}. Choose some with "
            "--channels or the manifest's channels column, or save one recording per file."
        )


def require_unpackable(path: Path, size: int, *, loaded: bool) -> None:
    """`size` is what the file holds once it is decompressed."""
    most = max(_FREELY_UNPACKED, _MAX_EXPANSION * path.stat().st_size)
    most = min(most, MAX_LOADED) if loaded else most
    require(size <= most, path, f"would take {size:,} bytes, and the limit is {most:,}")


def unzipped_size(archive: ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())
