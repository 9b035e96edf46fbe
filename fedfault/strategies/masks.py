"""Numbers that only their total over a cohort of sites gives away.

Each pair of sites shares a secret, from which one adds a stream of random words and the other
subtracts it. Numbers are fixed-point integers of several 32-bit words, half of them behind the
point. Flower's own `quantize` and `pseudo_rand_gen` are not used: the first keeps 22 bits, and the
second folds its seed to 32, which a cloud could try out.
"""

from collections.abc import Iterable, Mapping
from hashlib import sha256

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedfault.codec import Array
from fedfault.errors import Refusal
from fedfault.strategies.sealing import Keys, PublicKeys

_BITS = 32


def masked(
    values: Array, words: int, keys: Keys, own: str, cohort: Mapping[str, PublicKeys], purpose: str
) -> Array:
    """(words, values). `purpose` must be the same at each site, and never come again."""
    if not (np.abs(values) < 2.0 ** (_BITS * words // 2 - 1) / len(cohort)).all():
        raise Refusal("its reply holds NaN, or a number too large to mask")
    digits = _digits(values, words)
    for name, public in cohort.items():
        if name != own:
            key = sha256(keys.secret_with(f"edge {name}", public) + purpose.encode()).digest()
            stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
            mask = np.frombuffer(stream.update(bytes(4 * digits.size)), "<u4").reshape(digits.shape)
            (np.add if own < name else np.subtract)(digits, mask, out=digits)
    return _carried(digits).astype(np.uint32)


def total_of(parts: Iterable[Array]) -> Array:
    """Noise, unless it has the part of every site in the cohort."""
    digits = _carried(np.asarray(sum(part.astype(np.int64) for part in parts)))
    sign = np.where(digits[-1] >> (_BITS - 1), -1, 1)
    return np.asarray(sign * (_places(len(digits)) @ _carried(digits * sign)))


def _places(words: int) -> Array:
    return 2.0 ** (_BITS * (np.arange(words) - words // 2))


def _digits(values: Array, words: int) -> Array:
    digits, rest = np.empty((words, len(values)), np.int64), values.astype(np.float64)
    for position, place in reversed(list(enumerate(_places(words)))):
        digits[position] = whole = np.trunc(rest / place)
        rest -= whole * place  # exact, as `place` is a power of two
    return digits


def _carried(digits: Array) -> Array:
    for position in range(1, len(digits)):
        digits[position] += digits[position - 1] >> _BITS
    return np.asarray(digits & (2**_BITS - 1))
