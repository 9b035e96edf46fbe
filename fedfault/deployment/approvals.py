"""The app bundles that a node's operator lets it run."""

import zipfile
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from io import BytesIO
from pathlib import Path

from fedfault.deployment.kit import Kit
from fedfault.errors import InputError
from fedfault.runtime.installed_app import pyproject
from fedfault.runtime.internals import bundle_of
from fedfault.storage import write_atomically

REFUSED = "refused.fab"  # in the state folder: the last bundle that was turned down


@dataclass(frozen=True)
class Bundle:
    content: bytes

    @classmethod
    def read(cls, file: Path) -> Bundle:
        if not zipfile.is_zipfile(content := BytesIO(file.read_bytes())):
            raise InputError(
                f"{file}: not an app bundle. Give a .fab file, as `flwr build` writes."
            )
        return cls(content.getvalue())

    @property
    def hash(self) -> str:
        return sha256(self.content).hexdigest()

    @property
    def files(self) -> list[str]:
        return zipfile.ZipFile(BytesIO(self.content)).namelist()


@cache
def installed_bundle() -> Bundle:
    """What `submit` sends. It has no code, and its hash changes with fedfault's version."""
    return Bundle(bundle_of(pyproject()))


def approved(kit: Kit) -> set[str]:
    return {line.split()[0] for line in _lines(kit) if line.strip()}


def approve(kit: Kit, bundle: Bundle) -> None:
    if bundle.hash not in approved(kit):
        kit.make_state()
        line = f"{bundle.hash}  {datetime.now(UTC):%Y-%m-%d}"
        write_atomically(_file(kit), "\n".join([*_lines(kit), line, ""]))


def _file(kit: Kit) -> Path:
    return kit.state / "approved.txt"


def _lines(kit: Kit) -> list[str]:
    return _file(kit).read_text().splitlines() if _file(kit).exists() else []
