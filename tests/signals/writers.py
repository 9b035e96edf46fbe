"""Each format's file from an array of (samples, channels), by other libraries than read them."""

import h5py
import hdf5storage
import numpy as np
import openpyxl
import pandas
import scipy.io
import soundfile
from nptdms import ChannelObject, TdmsWriter


def tdms(path, x, segments=3, **properties):
    with TdmsWriter(path) as file:
        for part in np.array_split(x, segments):
            file.write_segment(
                [
                    ChannelObject("g", f"c{n}", each.copy(), properties)
                    for n, each in enumerate(part.T)
                ]
            )


def uff(path, x, binary=False, function=1, step=1 / 5120):
    """Field by field, as the definition of data set 58 lays it out."""
    with path.open("wb") as file:
        for n, values in enumerate(x.T):
            kind = f"    58b{1:6}{2:6}{11:12}{4 * len(values):12}{0:6}{0:6}{0:12}{0:12}"
            lines = ["    -1", kind if binary else "    58", *["NONE"] * 5]
            lines += [
                f"{function:5}{0:10}{0:5}{0:10} {f'P{n}':10}{n:10}{3:4} {'NONE':10}{0:10}{0:4}"
            ]
            lines += [f"{2:10}{len(values):10}{1:10}{0:13.5e}{step:13.5e}{0:13.5e}"]
            for code, label, unit in [
                (17, "Time", "s"),
                (12, "Acc", "g"),
                *[(0, "NONE", "NONE")] * 2,
            ]:
                lines += [f"{code:10}{0:5}{0:5}{0:5} {label:20} {unit:20}"]
            if not binary:
                rows = (values[start : start + 6] for start in range(0, len(values), 6))
                lines += ["".join(f"{value:13.5e}" for value in row) for row in rows]
            file.write("\n".join([*lines, ""]).encode())
            file.write(binary * values.astype("<f4").tobytes() + b"    -1\n")


def lvm(path, x, segments=2, decimal=",", times=True):
    lines, done = (
        ["LabVIEW Measurement\t", f"Decimal_Separator\t{decimal}", "***End_of_Header***\t"],
        0,
    )
    for part in np.array_split(x, segments):
        lines += ["\t", f"Channels\t{x.shape[1]}", "Y_Unit_Label" + "\tg" * x.shape[1]]
        lines += ["Delta_X" + f"\t1{decimal}953125E-4" * x.shape[1], "***End_of_Header***\t"]
        lines += ["\t".join(["X_Value", *(f"c{n}" for n in range(x.shape[1])), "Comment"])]
        for row in part:
            cells = [f"{done / 5120:.6f}" * times, *(f"{value:.6f}" for value in row)]
            lines.append("\t".join(cells).replace(".", decimal) + "\t2nd try" * (done == 5))
            done += 1
    path.write_text("\n".join(lines) + "\n", newline="\r\n")


def hdf5(path, x):
    with h5py.File(path, "w") as file:
        file.create_dataset("run/data", data=x, compression="gzip", fletcher32=True)


def mat73(path, content):
    hdf5storage.savemat(str(path), content, store_python_metadata=False, truncate_existing=True)


def excel(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    book.save(path)


def frame(x):
    return pandas.DataFrame(x, columns=[f"c{n}" for n in range(x.shape[1])])


WRITERS = {
    "a.csv": lambda path, x: np.savetxt(path, x, delimiter=","),
    "a.lvm": lvm,
    "a.npy": np.save,
    "rows.npy": lambda path, x: np.save(path, np.ascontiguousarray(x.T)),
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x).astype(">f4")),
    "a.npz": lambda path, x: np.savez_compressed(path, signal=x),
    "named.npz": lambda path, x: np.savez(path, **{f"c{i}": c for i, c in enumerate(x.T)}),
    "a.mat": lambda path, x: scipy.io.savemat(path, {"data": x}),
    "zipped.mat": lambda path, x: scipy.io.savemat(path, {"data": x}, do_compression=True),
    "new.mat": lambda path, x: mat73(path, {"data": x}),
    "a.h5": hdf5,
    "a.parquet": lambda path, x: frame(x).to_parquet(path),
    "a.xlsx": lambda path, x: excel(path, data=x.tolist()),
    "a.tdms": tdms,
    "a.uff": uff,
    "binary.uff": lambda path, x: uff(path, x, binary=True),
    "A.WAV": lambda path, x: soundfile.write(path, x, 8000, "FLOAT"),
    "a.flac": lambda path, x: soundfile.write(path, x, 8000, "PCM_24"),
}


def noise(samples, channels, seed=0):
    return np.random.default_rng(seed).uniform(-0.9, 0.9, (samples, channels))
