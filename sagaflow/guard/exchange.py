"""One request to a guarded view, in any framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Generic, TypeVar
from uuid import UUID

from sagaflow.core.declare.outcomes import Rejected
from sagaflow.core.errors import InvalidValue
from sagaflow.guard import rules
from sagaflow.guard.errors import KeyInFlight, KeyPruned, KeyReused
from sagaflow.guard.requests import KEY_HEADER, STEP_KEY_HEADER, Request, read_key
from sagaflow.guard.responses import StoredResponse, problem, verdict
from sagaflow.guard.transactions import Transaction
from sagaflow.store.db.faults import is_write_conflict
from sagaflow.store.guard_keys import Key, Row

Response = TypeVar("Response")
Caller = str | int | UUID | None

# Each asks for the same request again: elsewhere, later or with other credentials.
_NOT_AN_OUTCOME = (307, 308, 401, 403, 405, 407, 408, 425, 429)
_NOTHING_TO_UNDO = StoredResponse(204)


class Unstored(Exception):
    """Rolls everything back, leaves the key free, and sends `response`."""

    def __init__(self, response: Any) -> None:
        self.response = response


class Exchange(ABC, Generic[Response]):
    """A framework supplies the abstract methods."""

    def __init__(self, caller: Caller) -> None:
        if isinstance(caller, bool) or not isinstance(caller, Caller):
            raise TypeError(
                "caller= must return the id of whoever is calling (a str, int or UUID), or None "
                f"to refuse them, not {type(caller).__name__}."
            )
        self._caller = "" if caller is None else str(caller)
        self._fresh: Response | None = None

    @abstractmethod
    def header(self, name: str) -> str | None: ...

    @abstractmethod
    def request(self) -> Request: ...

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Transaction]:
        """Commits unless its block raises."""

    @abstractmethod
    def call(self, view: Callable[[], Any]) -> Response: ...

    @abstractmethod
    def status(self, response: Response) -> int: ...

    @abstractmethod
    def capture(self, response: Response) -> StoredResponse: ...

    @abstractmethod
    def build(self, stored: StoredResponse) -> Response: ...

    def step(self, operation: str, view: Callable[[], Any]) -> Response:
        def answer() -> Response:
            key = self._key(operation, KEY_HEADER)
            fingerprint = self.request().fingerprint(None)
            with self.transaction() as transaction:
                row = rules.run_step(
                    transaction, key, fingerprint, lambda: self._handle(view), wait=False
                )
            return self._reply(key, row)

        return self._or_problem(answer)

    def compensation(self, operation: str, of: str, view: Callable[..., Any]) -> Response:
        def undo(outcome: str) -> str:
            return self._handle(lambda: view(step=StoredResponse.load(outcome)))

        def answer() -> Response:
            key, step = self._key(operation, KEY_HEADER), self._key(of, STEP_KEY_HEADER)
            fingerprint = self.request().fingerprint(step.key)
            with self.transaction() as transaction:
                row = rules.run_compensation(transaction, key, step, fingerprint, undo, wait=False)
            return self._reply(key, row)

        return self._or_problem(answer)

    def verify(self, operation: str) -> Response:
        def answer() -> Response:
            key = self._key(operation, KEY_HEADER)
            with self.transaction() as transaction:
                row = rules.look_up(transaction, key)
            if row is None or row.state in ("rejected", "barred"):
                return self._send(verdict(None))
            return self._send(verdict(_stored(key, row)))

        return self._or_problem(answer)

    def _key(self, operation: str, header: str) -> Key:
        if not self._caller:
            raise Unstored(self._problem(403, "unknown_caller", "Authenticate, then try again."))
        try:
            key = read_key(header, self.header(header))
        except InvalidValue as error:
            raise Unstored(self._problem(400, "bad_key", error)) from None
        return rules.key_of(operation, self._caller, key)

    def _handle(self, view: Callable[[], Any]) -> str:
        try:
            response = self.call(view)
        except Rejected as rejected:
            response = self._problem(422, "rejected", rejected.reason)
        status = self.status(response)
        if not 200 <= status < 500 or status in _NOT_AN_OUTCOME:
            raise Unstored(response)
        outcome = self.capture(response).dump()
        self._fresh = response
        if status >= 400:
            raise rules.Rejection(outcome)
        return outcome

    def _reply(self, key: Key, row: Row) -> Response:
        if self._fresh is not None:
            return self._fresh
        if row.state == "barred":
            return self._problem(410, "already_compensated", rules.BARRED)
        if row.state == "skipped":
            return self._send(_NOTHING_TO_UNDO)
        return self._send(_stored(key, row), {"idempotent-replayed": "true"})

    def _or_problem(self, answer: Callable[[], Response]) -> Response:
        try:
            return answer()
        except Unstored as unstored:
            response: Response = unstored.response
            return response
        except KeyInFlight as error:
            return self._problem(409, "in_flight", error)
        except KeyReused as error:
            return self._problem(422, "key_reused", error)
        except KeyPruned as error:
            return self._problem(410, "pruned", error)
        except Exception as error:
            if not is_write_conflict(error):
                raise
            return self._problem(409, "in_flight", "It raced with another request. Try again.")

    def _problem(self, status: int, code: str, detail: object) -> Response:
        return self._send(problem(status, code, str(detail)))

    def _send(self, stored: StoredResponse, headers: dict[str, str] | None = None) -> Response:
        # A cache knows neither the key nor the caller.
        headers = {**stored.headers, **(headers or {}), "cache-control": "no-store"}
        return self.build(replace(stored, headers=headers))


def _stored(key: Key, row: Row) -> StoredResponse:
    if row.state == "skipped":
        return _NOTHING_TO_UNDO
    return StoredResponse.load(rules.outcome_of(key, row))
