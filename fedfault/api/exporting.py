"""`export`."""

from pathlib import Path

from fedfault.diagnosis.export import exported
from fedfault.diagnosis.run import Run
from fedfault.errors import InputError
from fedfault.storage import StrPath, write_atomically


def export(
    run: StrPath, out: StrPath | None = None, *, site: str = "", condition: str = ""
) -> Path:
    """Write the run's model as one ONNX file, by default model.onnx in its folder."""
    opened = Run(run)
    file = opened.path / "model.onnx" if out is None else Path(out)
    if file.suffix.lower() != ".onnx":
        raise InputError(f"{file}: name the file .onnx.")
    if out is not None and file.exists():
        raise InputError(f"{file}: already exists. Delete it, or choose another file with --out.")
    write_atomically(file, exported(opened.model, site, condition))
    return file
