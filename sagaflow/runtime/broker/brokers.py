"""A broker's failover list. We go through it ourselves: kombu does so only between retries."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import monotonic
from typing import Any, Self, TypeVar

import kombu
from celery import Celery

from sagaflow.core.text import broker_urls
from sagaflow.runtime.broker import broker_internals
from sagaflow.runtime.broker.connection_errors import Explained, explain

T = TypeVar("T")
Use = Callable[[kombu.Connection], T]
Connect = Callable[[Sequence[str], int], kombu.Connection]  # To the URL at that place.

TIMEOUT = 1

# For each list, the place of the URL that last worked for any connection of this process.
_preferred: dict[tuple[str, ...], int] = {}


class Brokers:
    """One thread's connections to a failover list, opened when needed, each within `timeout`."""

    def __init__(self, urls: str | Sequence[str], connect: Connect, timeout: float) -> None:
        self.urls = tuple(broker_urls.split(urls)) or ("",)  # kombu has a default.
        self._connect = connect
        self._timeout = timeout
        self._connections: dict[int, kombu.Connection] = {}
        self._shunned_until: dict[int, float] = {}

    @classmethod
    def of(cls, celery: Celery, **options: object) -> Self:
        """Connections of our own, so that the host's patience with its broker stays its own."""
        connect = partial(broker_internals.to_one_of, celery, options)
        return cls(celery.conf.broker_write_url or "", connect, TIMEOUT)

    def on_any(self, use: Use[T]) -> T:
        """Tries the URL that last worked, then the others. Raises `Explained` if all fail."""
        _preferred[self.urls], result = next(self._answers(use))
        return result

    def on_each(self, use: Use[T]) -> list[T]:
        """For when the other party may be on any of them. It skips those that have just failed."""
        results, failures = [], {}
        for index in [] if self._is_one_server else self._in_order():
            if monotonic() >= self._shunned_until.get(index, 0):
                try:
                    results.append(self.on(index, use))
                except Exception as error:
                    failures[index] = error
        if len(failures) == len(self.urls):
            raise Explained(self.describe(failures))
        return results or [self.on_any(use)]

    def prefer(self, suits: Use[bool]) -> None:
        """Has `on_any` begin with the first URL that suits, or else the first that answers."""
        answered = []
        for index, suitable in self._answers(suits):
            if suitable:
                _preferred[self.urls] = index
                return
            answered.append(index)
            self._drop(index)  # Behind a Sentinel, it may lead to a master that was replaced.
        _preferred[self.urls] = answered[0]

    def on(self, index: int, use: Use[T]) -> T:
        while True:
            was_open, began = index in self._connections, monotonic()
            try:
                return use(self._connection(index))
            except Exception:
                self._drop(index)
                took = monotonic() - began
                if not was_open or took > self._timeout / 4:  # If not, it had only gone stale.
                    self._shunned_until[index] = monotonic() + 1 + 5 * took
                    raise

    def describe(self, failures: dict[int, Exception]) -> str:
        """By its place in the list, since even a host name may be a part of a misread password."""
        if len(self.urls) == 1:
            return explain(failures[0])
        return "; ".join(
            f"URL {index + 1}: {explain(failures[index])}" for index in sorted(failures)
        )

    def close(self) -> None:
        for index in list(self._connections):
            self._drop(index)

    @property
    def _is_one_server(self) -> bool:
        return len(self.urls) == 1 or self.urls[0].startswith("sentinel://")

    def _answers(self, use: Use[T]) -> Iterator[tuple[int, T]]:
        """From each URL that answers, with its place. Raises `Explained` if none does."""
        failures, answered = {}, False
        for index in self._in_order():
            try:
                result = self.on(index, use)
            except Exception as error:
                failures[index] = error
                # The next Sentinel would name the same master. A silent one raises another error.
                if self._is_one_server and broker_internals.redis_timed_out(error):
                    break
            else:
                answered = True
                yield index, result
        if not answered:
            raise Explained(self.describe(failures))

    def _in_order(self) -> list[int]:
        first, count = _preferred.get(self.urls, 0), len(self.urls)
        return [(first + step) % count for step in range(count)]

    def _connection(self, index: int) -> kombu.Connection:
        if index not in self._connections:
            # Later URLs take what they leave out from the first.
            if not all(broker_urls.is_readable(self.urls[each]) for each in (0, index)):
                raise Explained(broker_urls.UNREADABLE)
            try:
                connection = self._connect(self.urls, index)
            except (KeyError, TypeError, ValueError):  # An unknown scheme or parameter.
                raise Explained(broker_urls.UNREADABLE) from None
            broker_internals.make_impatient(connection, self._timeout)
            self._connections[index] = connection
        return self._connections[index]

    def _drop(self, index: int) -> None:
        if (connection := self._connections.pop(index, None)) is not None:
            broker_internals.drop(connection)


def refuse_unreadable_url(conf: Any, **_: object) -> None:
    """For `celeryd_init`. Celery would end the worker on reaching it, and quote the password."""
    for given in (conf.broker_read_url, conf.broker_write_url):
        for place, url in enumerate(broker_urls.split(given or ""), 1):
            if not broker_urls.is_readable(url):
                which = f"Broker {place} of the failover list" if place > 1 else "The broker"
                raise SystemExit(f"{which} cannot be used: {broker_urls.UNREADABLE}.")
