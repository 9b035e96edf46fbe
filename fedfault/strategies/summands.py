"""Which numbers of a reply the cloud only ever adds up, and so need not see."""

from collections.abc import Callable
from typing import Any

import numpy as np
from flwr.app import RecordDict

from fedfault.codec import Array, Payload
from fedfault.models.discriminant import ClassSums
from fedfault.models.meta_learner import LogitMoments
from fedfault.strategies.panel import Judgement
from fedfault.strategies.payloads import (
    Census,
    RoundCheck,
    SiteValidation,
    Trial,
    VariateChange,
    WeightSums,
    adding,
    carries,
    unpacked,
)

_Kinds = tuple[type[Payload], ...]
_OF_WEIGHTS: _Kinds = (WeightSums, VariateChange)
_RESULTS: _Kinds = (ClassSums, Trial, LogitMoments, Judgement, SiteValidation)
_SUMMED: _Kinds = (*_RESULTS, Census, RoundCheck)
ESSENTIAL: _Kinds = (*_RESULTS, WeightSums)  # worth a second exchange if a site drops out


def summands_of(content: RecordDict) -> tuple[Array, RecordDict]:
    """All of them in one row, and the reply with zeros in their place."""
    found: list[Array] = []

    def take(values: Array) -> Array:
        found.append(values.ravel())
        return np.zeros_like(values)

    emptied = _replaced(content, take)
    return np.concatenate([np.zeros(0), *found]), emptied


def filled(emptied: RecordDict, total: Array) -> RecordDict:
    def put(zeros: Array) -> Array:
        nonlocal total
        own, total = total[: zeros.size], total[zeros.size :]
        return own.reshape(zeros.shape).astype(zeros.dtype)

    return _replaced(emptied, put)


def words_for(content: RecordDict) -> int:
    """A census is in the sensors' own units, whatever their size. All later sums are scaled."""
    return 8 if carries(content, Census) else 4


def _replaced(content: RecordDict, change: Callable[[Array], Array]) -> RecordDict:
    of_weights = _OF_WEIGHTS if carries(content, WeightSums) else ()
    kinds = [kind for kind in (*_SUMMED, *of_weights) if carries(content, kind)]
    changed = [_mapped(unpacked(content, kind), change) for kind in kinds]
    return adding(content, *changed) if changed else content


def _mapped(value: Any, change: Callable[[Array], Array]) -> Any:
    if isinstance(value, Payload):
        fields = {"summary": value.summary} if isinstance(value, Census) else dict(value)
        return value.model_copy(update=_mapped(fields, change))
    if isinstance(value, dict):
        return {key: _mapped(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_mapped(each, change) for each in value]
    if isinstance(value, np.ndarray):
        return change(value)
    return change(np.asarray(value)).item() if isinstance(value, int | float) else value
