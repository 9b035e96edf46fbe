"""`report`."""

from pathlib import Path

from fedfault.diagnosis.run import Run
from fedfault.reports.page import render
from fedfault.storage import StrPath


def report(run: StrPath) -> Path:
    """Draw report.html from a finished run's folder."""
    opened = Run(run)
    return opened.folder.write("report.html", render(opened))
