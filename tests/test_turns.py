"""Threads that take turns. That they give the serial model is in test_strategies.py."""

import time
from contextlib import suppress
from threading import Barrier, Event

import pytest
import torch

import fedfault
from fedfault import turns


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)


def test_only_marked_work_overlaps():
    inside, both = [], Barrier(2, timeout=30)

    def work(item):
        with turns.overlapping():
            both.wait()  # would time out if they could not meet here
        inside.append(item)
        time.sleep(0.02)
        return item, len(inside), inside.pop()

    assert turns.in_turns(work, range(4), "") == [(n, 1, n) for n in range(4)]


def test_an_interruption_ends_the_other_threads():
    started, stopped = Event(), Event()

    def work(item):
        with turns.overlapping():
            if not item:
                started.wait(30)
                raise KeyboardInterrupt
            started.set()
            with suppress(KeyboardInterrupt):
                while True:
                    turns.stop_if_interrupted()
                    time.sleep(0.01)
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        turns.in_turns(work, range(2), "")
    assert stopped.wait(30)


def test_training_leaves_the_callers_torch_as_it_was(plants, tmp_path):
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    fedfault.train(plants.history, tmp_path, strategy="fedavg", settings={"rounds": 2})
    assert torch.equal(torch.get_rng_state(), before) and torch.get_num_threads() == threads
