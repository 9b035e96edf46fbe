"""On real recordings, which are not part of the project. FEDFAULT_DATA names their folder."""

import os
from pathlib import Path
from statistics import mean

import pytest

import fedfault
from fedfault.strategies import OPTIMISERS

DATA = os.environ.get("FEDFAULT_DATA")
pytestmark = [
    pytest.mark.recordings,
    pytest.mark.skipif(not DATA, reason="FEDFAULT_DATA is not set"),
]


def score(task, strategy, folder):
    return mean(
        fedfault.train(train, folder / task.name / train.stem, strategy=strategy)
        .evaluate(train.with_name(train.name.replace("-train", "-test")))
        .macro_f1
        for train in sorted(task.glob("*-train.csv"))
    )


def test_exact_on_every_task(tmp_path):
    assert mean(score(task, "exact", tmp_path) for task in Path(DATA, "tasks").iterdir()) >= 0.80


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_optimiser_on_a_new_load(tmp_path, name):
    assert score(Path(DATA, "tasks", "cwru-new-load"), name, tmp_path) >= 0.95
