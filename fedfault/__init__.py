"""Federated machine-fault diagnosis on Flower. docs/commands.md describes this interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from fedfault.errors import InputError, RunError
from fedfault.version import __version__

if TYPE_CHECKING:
    from fedfault.api.demonstration import demo
    from fedfault.api.deploying import (
        approve,
        join,
        ledger,
        provision,
        serve,
        status,
        stop,
        submit,
        watch,
    )
    from fedfault.api.diagnosing import evaluate, load, predict
    from fedfault.api.drifting import drift
    from fedfault.api.exporting import export
    from fedfault.api.inspection import inspect
    from fedfault.api.listing import manifest
    from fedfault.api.monitoring import monitor
    from fedfault.api.reporting import report
    from fedfault.api.studying import study
    from fedfault.api.training import train

__all__ = [
    "InputError",
    "RunError",
    "__version__",
    "approve",
    "demo",
    "drift",
    "evaluate",
    "export",
    "inspect",
    "join",
    "ledger",
    "load",
    "manifest",
    "monitor",
    "predict",
    "provision",
    "report",
    "serve",
    "status",
    "stop",
    "study",
    "submit",
    "train",
    "watch",
]

# Imported on first use, so that the command and every site's process start quickly.
_MODULES = {
    "approve": "deploying",
    "join": "deploying",
    "ledger": "deploying",
    "provision": "deploying",
    "serve": "deploying",
    "status": "deploying",
    "stop": "deploying",
    "submit": "deploying",
    "watch": "deploying",
    "demo": "demonstration",
    "drift": "drifting",
    "evaluate": "diagnosing",
    "export": "exporting",
    "inspect": "inspection",
    "load": "diagnosing",
    "manifest": "listing",
    "monitor": "monitoring",
    "predict": "diagnosing",
    "report": "reporting",
    "study": "studying",
    "train": "training",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedfault' has no attribute '{name}'")
    return getattr(import_module(f"fedfault.api.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
