"""Encrypts what users supply, just before it is stored.

A stored text is `enc:`, a key's id, `:`, and AES-256-SIV in base64. SIV has no nonce to run out of
or to repeat after a fork. Each value is bound to its place, such as a column and a row: it cannot
be moved to another, and equal values in two places do not look alike.
"""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sagaflow.core.errors import MissingKey

MAKE_KEY = "Make one with: openssl rand -base64 32"
UNREADABLE = "[encrypted with a key that this process lacks]"
_KEY_BYTES = 32
_MARK = "enc:"
# With no id, it is a clear value that would itself have looked like this.
_HEAD = re.compile(rb"enc:([0-9a-f]{8})?:")

Text = TypeVar("Text", str, str | None)


class Keys:
    """The first encrypts, and all decrypt. With none, values are stored in clear."""

    def __init__(self, secrets: Sequence[bytes] = ()) -> None:
        derived = [HKDF(SHA256(), 68, None, b"sagaflow values").derive(each) for each in secrets]
        self._ciphers = {each[:4].hex().encode(): AESSIV(each[4:]) for each in derived}
        self._first = next(iter(self._ciphers), None)

    def __bool__(self) -> bool:
        return self._first is not None

    @property
    def ids(self) -> list[str]:
        """They say nothing of the keys."""
        return [each.decode() for each in self._ciphers]

    def encrypt(self, text: Text, *place: object) -> Text:
        if not text or not (self._first or text.startswith(_MARK)):
            return text
        return _text(self.encrypt_bytes(_bytes(text), *place))

    def decrypt(self, stored: Text, *place: object) -> Text:
        """What was stored in clear comes back as it is. Raises `MissingKey`."""
        if not (stored and stored.startswith(_MARK)):
            return stored
        return _text(self.decrypt_bytes(_bytes(stored), *place))

    def shown(self, stored: Text, *place: object) -> Text:
        """For a list, where one text that cannot be read must not hide the others."""
        try:
            return self.decrypt(stored, *place)
        except MissingKey:
            return UNREADABLE

    def encrypt_bytes(self, data: bytes, *place: object) -> bytes:
        if not (data and self._first):
            return b"enc::" + data if _HEAD.match(data) else data
        encrypted = self._ciphers[self._first].encrypt(data, _bound_to(place))
        return b"enc:%s:%s" % (self._first, base64.b64encode(encrypted))

    def decrypt_bytes(self, stored: bytes, *place: object) -> bytes:
        if not (head := _HEAD.match(stored)):
            return stored
        id, rest = head[1], stored[head.end() :]
        if id is None:
            return rest
        if id not in self._ciphers:
            raise MissingKey(
                f"A stored value is encrypted with key {id.decode()}, and this process has "
                f"{', '.join(self.ids) or 'none'}. Add that key to SAGAFLOW_ENCRYPTION_KEYS."
            )
        try:
            return self._ciphers[id].decrypt(base64.b64decode(rest), _bound_to(place))
        except (InvalidTag, ValueError):
            raise MissingKey(
                f"A stored value does not decrypt with its key, {id.decode()}. It was changed or "
                "moved in the database. Restore its row from a backup."
            ) from None

    def is_current(self, stored: bytes | str | None) -> bool:
        """Whether it is empty, or encrypted with the first key."""
        start = _bytes(stored[:16]) if isinstance(stored, str) else stored
        return not start or bool((head := _HEAD.match(start)) and head[1] == self._first)


@lru_cache(maxsize=16)
def read_keys(text: str) -> Keys:
    """Raises a `ValueError` that quotes no key."""
    return Keys([_secret(*each) for each in enumerate(re.findall(r"[^\s,]+", text), 1)])


def _secret(number: int, written: str) -> bytes:
    with suppress(ValueError):
        secret = base64.b64decode(written.rstrip("=") + "=", altchars="-_", validate=True)
        if len(secret) == _KEY_BYTES:
            return secret
    raise ValueError(
        f"each key must be {_KEY_BYTES} bytes in base64, with commas between keys, and number "
        f"{number} is not. {MAKE_KEY}"
    )


def _bound_to(place: tuple[object, ...]) -> list[bytes]:
    return [_bytes("\0".join(map(str, place)))]


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
