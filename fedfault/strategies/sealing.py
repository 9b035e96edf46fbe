"""Payloads that the cloud relays between nodes and cannot read.

HPKE (RFC 9180) hides the content, and Ed25519 signs it. Both cover the address, so an envelope
opens only for its recipient, in its run and round, and for its purpose.
"""

from hashlib import sha256
from pathlib import Path

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from filelock import FileLock
from flwr.common.secure_aggregation.crypto.symmetric_encryption import generate_shared_key

from fedfault.codec import Array, Payload
from fedfault.errors import InputError, Refusal
from fedfault.storage import write_atomically

KEY_FORMAT = 1
_SUITE = Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.AES_256_GCM)
_CURVE = ec.SECP256R1()


class PublicKeys(Payload):
    """In hexadecimal."""

    sealing: str
    signing: str
    masking: str


class Address(Payload):
    run: str
    round: int
    purpose: str
    sender: str
    recipient: str

    def context(self) -> bytes:
        return f"fedfault envelope {KEY_FORMAT} {self.model_dump_json()}".encode()


class Envelope(Payload):
    address: Address
    ciphertext: Array
    signature: str


class Keys(Payload):
    """A node's private keys, in hexadecimal. They never leave it."""

    sealing: str
    signing: str
    masking: str

    @classmethod
    def new(cls) -> Keys:
        return cls(
            sealing=X25519PrivateKey.generate().private_bytes_raw().hex(),
            signing=Ed25519PrivateKey.generate().private_bytes_raw().hex(),
            masking=f"{ec.generate_private_key(_CURVE).private_numbers().private_value:x}",
        )

    @classmethod
    def kept_in(cls, file: Path) -> Keys:
        """Made on first use, and readable by their owner only."""
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(file.with_suffix(".lock")):  # two runs may start at once
                if not file.exists():
                    write_atomically(file, cls.new().model_dump_json(), private=True)
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValueError:
            raise InputError(f"{file}: damaged. Restore it, or delete it for new keys.") from None

    def public(self) -> PublicKeys:
        point = self._masking().public_key()
        return PublicKeys(
            sealing=self._sealing().public_key().public_bytes_raw().hex(),
            signing=self._signing().public_key().public_bytes_raw().hex(),
            masking=point.public_bytes(Encoding.X962, PublicFormat.CompressedPoint).hex(),
        )

    def require_known(self, party: str, keys: PublicKeys) -> None:
        """Without a roster, a node must take the cloud's word for the others' keys."""

    def secret_with(self, party: str, other: PublicKeys) -> bytes:
        """What only these two nodes can work out."""
        self.require_known(party, other)
        key = ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, bytes.fromhex(other.masking))
        return generate_shared_key(self._masking(), key)

    def seal(self, content: Payload, address: Address, recipient: PublicKeys) -> Envelope:
        self.require_known(address.recipient, recipient)
        key = X25519PublicKey.from_public_bytes(bytes.fromhex(recipient.sealing))
        ciphertext = _SUITE.encrypt(content.to_bytes(), key, address.context())
        return Envelope(
            address=address,
            ciphertext=np.frombuffer(ciphertext, np.uint8),
            signature=self._signing().sign(_signed(address, ciphertext)).hex(),
        )

    def open[P: Payload](
        self, envelope: Envelope, expected: Address, sender: PublicKeys, kind: type[P]
    ) -> P:
        """`expected` is what the recipient knows, not what the envelope claims."""
        if wrong := [name for name, value in expected if value != getattr(envelope.address, name)]:
            raise Refusal(f"its sealed payload names another {wrong[0]}")
        self.require_known(expected.sender, sender)
        ciphertext = envelope.ciphertext.tobytes()
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(sender.signing))
            key.verify(bytes.fromhex(envelope.signature), _signed(expected, ciphertext))
            return kind.from_bytes(_SUITE.decrypt(ciphertext, self._sealing(), expected.context()))
        except InvalidSignature, InvalidTag, ValueError:
            raise Refusal("its sealed payload was altered, or made with other keys") from None

    def _sealing(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(bytes.fromhex(self.sealing))

    def _masking(self) -> ec.EllipticCurvePrivateKey:
        return ec.derive_private_key(int(self.masking, 16), _CURVE)

    def _signing(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(self.signing))


def _signed(address: Address, ciphertext: bytes) -> bytes:
    return sha256(ciphertext).digest() + address.context()
