"""A Flower app that has no code of its own, and runs the fedfault that each host has installed."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import tomli_w
from flwr.app import UserConfig

from fedfault.errors import InputError
from fedfault.version import __version__

# As in pyproject.toml, which a wheel does not have.
RUN_CONFIG: UserConfig = {
    "out": "",
    "strategy": "",
    "set": "",
    "seed": -1,
    "resume": False,
    "sites": 0,
    "extend": "",
    "without": "",
}


def config_of(
    out: Path,
    strategy: str,
    assignments: Sequence[str],
    seed: int | None,
    resume: bool,
    extend: Path | None,
) -> UserConfig:
    if seed is not None and not 0 <= seed < 2**63:
        raise InputError(f"The seed {seed} is out of range. Choose one from 0 to 2**63 - 1.")
    return RUN_CONFIG | {
        "out": str(out.absolute()),
        "strategy": strategy,
        "set": shlex.join(assignments),
        "seed": -1 if seed is None else seed,
        "resume": resume,
        "extend": str(extend.absolute()) if extend else "",
    }


def pyproject() -> str:
    components = {"serverapp": "fedfault.servers.app:app", "clientapp": "fedfault.clients.app:app"}
    app = {"publisher": "fedfault", "components": components, "config": RUN_CONFIG}
    project = {"name": "fedfault", "version": __version__}
    return tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
