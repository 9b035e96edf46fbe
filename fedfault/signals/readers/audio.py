"""WAV and FLAC. Integer samples are read as fractions of full scale."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from fedfault.codec import Array
from fedfault.signals.channels import select
from fedfault.signals.readers import reporting_damage
from fedfault.signals.readers.limits import require_few_channels
from fedfault.signals.recording import Channel, Header, Recording

# libsndfile reads a cut WAV as a shorter one, and says so only in its log.
_DATA_SIZE = re.compile(r"^data\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_SIZE_OF_A_STREAM = 0x7FFF0000  # recorders that cannot seek declare about 2 or 4 GB


def read(path: Path, patterns: Sequence[str], resources: ExitStack) -> Recording:
    with reporting_damage(path):
        sound = resources.enter_context(soundfile.SoundFile(path))
        sizes = _DATA_SIZE.search(sound.extra_info)
        if sizes and int(sizes[2]) < int(sizes[1]) < _SIZE_OF_A_STREAM:
            raise EOFError(f"{sizes[2]} of {sizes[1]} bytes of samples are there")
    channels = [Channel.unnamed(position) for position in range(sound.channels)]
    chosen = select(channels, patterns, path)
    require_few_channels(len(chosen), path)

    def load(start: int, stop: int) -> Array:
        with reporting_damage(path):
            sound.seek(start)
            block = np.asarray(sound.read(stop - start, always_2d=True))
            if len(block) < stop - start:
                raise EOFError(f"it ends at sample {start + len(block)} of {sound.frames}")
        return block.T[chosen]

    header = Header(
        channels=[channels[position] for position in chosen],
        samples=sound.frames,
        sample_rate=sound.samplerate,
    )
    return Recording(path, header, load)
