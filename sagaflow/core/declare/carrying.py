"""Values that follow a run from its start into every attempt, such as the tenant."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from hashlib import sha256
from typing import Any, NamedTuple

from sagaflow.core.declare.definitions import checked
from sagaflow.core.declare.options import check_name
from sagaflow.core.errors import DefinitionError, InvalidValue
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.tagged import fingerprint


class _Carrier(NamedTuple):
    """What one `sagas.carry` declares."""

    capture: Callable[[], object]
    restore: Callable[[Any], AbstractContextManager[object]]
    codec: Codec
    identifies: bool


class Carriers:
    """A program's carried values. A run stores them as one JSON object, or None for none."""

    def __init__(self) -> None:
        self._by_name: dict[str, _Carrier] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def add(
        self,
        name: str,
        capture: Callable[[], object],
        restore: Callable[[Any], AbstractContextManager[object]],
        identifies: bool,
    ) -> None:
        subject = f"carry({check_name(name, 'a carried value')!r})"
        if name in self._by_name:
            raise DefinitionError(f"{subject}: that name is already used. Choose another.")
        if not callable(capture):
            raise DefinitionError(f"{subject}: capture= must be a function of no arguments.")
        checked(restore, f"{subject}: restore=", "the value, that returns a context manager")
        codec = Codec(Any, name, if_untyped="Capture its id or its name.")
        self._by_name[name] = _Carrier(capture, restore, codec, identifies)

    def capture(self) -> str | None:
        texts = {name: each.codec.encode(each.capture()) for name, each in self._by_name.items()}
        return _stored(texts)

    def lacking(self, stored: str | None) -> str | None:
        """The name of a stored value that this program cannot restore."""
        if not stored:
            return None
        return next((name for name in _texts(stored) if name not in self._by_name), None)

    def known(self, stored: str | None) -> str | None:
        """Those of another program's values that this one carries too."""
        texts = {name: text for name, text in _texts(stored).items() if name in self._by_name}
        return _stored(texts)

    def conflict(
        self, stored: str | None, other: str | None, *, pruned: bool = False
    ) -> str | None:
        """The name of an identifying value that two starts differ in."""
        first, second = _texts(stored), _texts(other)
        for name in first.keys() & second.keys():
            if pruned:
                same = _digest(second[name]).startswith(first[name])
            else:
                same = fingerprint(first[name]) == fingerprint(second[name])
            if self._by_name[name].identifies and not same:
                return name
        return None

    def are_restored(self, stored: str | None) -> bool:
        """Whether this thread has the values too. A thread-local one does not follow a context."""
        try:
            here = _texts(self.capture())
        except Exception:
            return False
        return all(fingerprint(here[n]) == fingerprint(text) for n, text in _texts(stored).items())

    def restored(self, stored: str | None) -> AbstractContextManager[None]:
        """In the order that they were declared in, the first outermost."""
        return self._restored(stored) if stored else nullcontext()

    @contextmanager
    def _restored(self, stored: str) -> Iterator[None]:
        with ExitStack() as stack:
            for name, text in _texts(stored).items():
                carrier = self._by_name[name]
                surrounding = carrier.restore(carrier.codec.decode(text))
                if not isinstance(surrounding, AbstractContextManager):
                    raise InvalidValue(
                        f"The restore= of carry({name!r}) must return a context manager, not "
                        f"{type(surrounding).__name__}. Write it with @contextmanager."
                    )
                stack.enter_context(surrounding)
            yield


def digests_of(stored: str | None, *, pruned: bool, digits: int | None = None) -> str | None:
    """What is left after pruning or erasing, to go on guarding an id against another tenant."""
    texts = _texts(stored).items()
    return _stored({name: (text if pruned else _digest(text))[:digits] for name, text in texts})


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def _stored(texts: dict[str, str]) -> str | None:
    return json.dumps(texts, ensure_ascii=False) if texts else None


def _texts(stored: str | None) -> dict[str, str]:
    return json.loads(stored) if stored else {}
