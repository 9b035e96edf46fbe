"""Who belongs to a federation. A node that pins this need not trust the cloud with keys."""

from hashlib import sha256
from pathlib import Path
from typing import Literal, Self

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from pydantic import field_validator

from fedfault.codec import Payload
from fedfault.errors import InputError, Refusal
from fedfault.signals.manifest import spelling_key
from fedfault.strategies.sealing import Keys, PublicKeys


class _Document(Payload):
    format: Literal[1] = 1

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValueError:
            raise InputError(f"{file}: damaged, or from a newer fedfault. Copy it again.") from None

    def fingerprint(self) -> str:
        """Of the content, so that a change of line ends on the way does no harm."""
        return sha256(self.model_dump_json().encode()).hexdigest()


class Member(_Document):
    """The public halves of a node's keys."""

    name: str
    role: Literal["edge", "anchor"]
    node_key: str  # with which it connects to the SuperLink, in OpenSSH's format
    keys: PublicKeys

    @field_validator("node_key")
    @classmethod
    def _fit_for_flower(cls, text: str) -> str:
        if not isinstance(load_ssh_public_key(text.encode()), EllipticCurvePublicKey):
            raise ValueError("not an ECDSA key")
        return text


class Roster(_Document):
    federation: str
    members: list[Member]


class PinnedKeys(Keys):
    """A node's keys, which work only with those of its roster."""

    roster: Roster

    def require_known(self, party: str, keys: PublicKeys) -> None:
        role, _, name = party.partition(" ")
        if not any(
            (each.role, spelling_key(each.name), each.keys) == (role, spelling_key(name), keys)
            for each in self.roster.members
        ):
            raise Refusal(
                f"the keys of the {party} are not in the roster that it has pinned; if the roster "
                "has changed, its operator must pin the new one"
            )
