"""`load`, `predict` and `evaluate`."""

from collections.abc import Sequence
from typing import Any

from fedfault.diagnosis.evaluation import Evaluation
from fedfault.diagnosis.model import Verdict
from fedfault.diagnosis.run import Run
from fedfault.storage import StrPath


def load(run: StrPath) -> Run:
    """Open a finished run."""
    return Run(run)


def predict(run: StrPath, sources: StrPath | Sequence[StrPath], **given: Any) -> list[Verdict]:
    """`load(run).predict(sources, ...)`. To diagnose often, load the run once."""
    return Run(run).predict(sources, **given)


def evaluate(
    run: StrPath, manifest: StrPath, *, sample_rate: float | None = None, rpm: float | None = None
) -> Evaluation:
    """Score a run on labelled recordings."""
    return Run(run).evaluate(manifest, sample_rate=sample_rate, rpm=rpm)
