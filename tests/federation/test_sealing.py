"""Envelopes open for their recipient, in their place, and for nobody else."""

import stat

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite
from hypothesis import given
from hypothesis import strategies as st

from fedfault import InputError
from fedfault.errors import Refusal
from fedfault.models.discriminant import Linear
from fedfault.strategies.sealing import Address, Keys

EDGE, ANCHOR, STRANGER = Keys.new(), Keys.new(), Keys.new()
SECRET = Linear(weights=np.arange(12.0).reshape(3, 4), bias=np.ones(3))
ADDRESS = Address(run="r", round=3, purpose="update", sender="edge a", recipient="anchor b")
SEALED = EDGE.seal(SECRET, ADDRESS, ANCHOR.public())

addresses = st.builds(Address, round=st.integers(0, 99_999))


@given(addresses)
def test_it_opens_as_it_was_sealed(address):
    envelope = EDGE.seal(SECRET, address, ANCHOR.public())
    assert ANCHOR.open(envelope, address, EDGE.public(), Linear).to_bytes() == SECRET.to_bytes()


def test_it_is_plain_hpke():
    key = X25519PrivateKey.from_private_bytes(bytes.fromhex(ANCHOR.sealing))
    suite = Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.AES_256_GCM)
    assert suite.decrypt(SEALED.ciphertext.tobytes(), key, ADDRESS.context()) == SECRET.to_bytes()


@given(st.integers(0, 8 * len(SEALED.ciphertext) - 1))
def test_any_flipped_bit_is_refused(bit):
    ciphertext = SEALED.ciphertext.copy()
    ciphertext[bit // 8] ^= 1 << bit % 8
    with pytest.raises(Refusal, match="altered"):
        ANCHOR.open(
            SEALED.model_copy(update={"ciphertext": ciphertext}), ADDRESS, EDGE.public(), Linear
        )


@pytest.mark.parametrize("field", Address.model_fields)
def test_another_place_is_refused_even_if_the_address_is_rewritten(field):
    elsewhere = ADDRESS.model_copy(update={field: getattr(ADDRESS, field) * 2})
    with pytest.raises(Refusal, match=f"another {field}"):
        ANCHOR.open(SEALED, elsewhere, EDGE.public(), Linear)
    with pytest.raises(Refusal, match="altered"):
        ANCHOR.open(
            SEALED.model_copy(update={"address": elsewhere}), elsewhere, EDGE.public(), Linear
        )


def test_other_keys_neither_open_nor_forge():
    with pytest.raises(Refusal):
        STRANGER.open(SEALED, ADDRESS, EDGE.public(), Linear)
    with pytest.raises(Refusal):
        ANCHOR.open(STRANGER.seal(SECRET, ADDRESS, ANCHOR.public()), ADDRESS, EDGE.public(), Linear)


def test_keys_last_and_are_private(tmp_path):
    file = tmp_path / "keys" / "k.json"
    assert Keys.kept_in(file) == Keys.kept_in(file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_text("{")
    with pytest.raises(InputError, match="damaged"):
        Keys.kept_in(file)
