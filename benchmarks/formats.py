"""Time and memory of `fedfault inspect`, which reads all samples, on 100 MB and on 1 GB of noise.

python benchmarks/formats.py FOLDER
"""

import sys
from pathlib import Path

from memory import apart, measured


def write(file: Path, size: float) -> None:
    import h5py
    import numpy as np
    import pyarrow.csv
    import pyarrow.parquet
    import scipy.io
    import soundfile
    from nptdms import ChannelObject, TdmsWriter

    samples = int(size / 4 / (11 if file.suffix == ".csv" else 4))
    values = np.random.default_rng(0).standard_normal((4, samples), np.float32)
    columns = dict(zip("abcd", values, strict=True))
    match file.suffix:
        case ".csv":
            pyarrow.csv.write_csv(pyarrow.table(columns), file)
        case ".parquet":
            pyarrow.parquet.write_table(pyarrow.table(columns), file, use_dictionary=False)
        case ".h5":
            with h5py.File(file, "w") as stored:
                stored.update(columns)
        case ".tdms":
            with TdmsWriter(file) as stored:
                stored.write_segment([ChannelObject("g", *each) for each in columns.items()])
        case ".mat":
            scipy.io.savemat(file, columns)
        case ".npz":
            np.savez(file, **columns)
        case ".wav":
            soundfile.write(file, values.T, 25_600, "FLOAT")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for suffix in ("csv", "parquet", "h5", "tdms", "mat", "npz", "wav"):
        file, results = folder / f"noise.{suffix}", []
        for size in (1e8, 1e9):
            apart(write, file, size)
            results.append(measured(["inspect", file], folder / "cache"))
            file.unlink()
        print(f"{suffix:8}", *(f"{s:6.1f} s {mb:5.0f} MB" for s, mb in results), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
