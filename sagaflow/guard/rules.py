"""The guard's rules: a handler runs once for a key.

Outcomes are text here. Functions and views give them meaning.
"""

import inspect
from collections.abc import Callable
from uuid import UUID

from sagaflow.core.errors import DefinitionError, InvalidValue, SagaflowError
from sagaflow.core.text.ids import check_id
from sagaflow.guard.transactions import Transaction
from sagaflow.store import guard_keys
from sagaflow.store.guard_keys import Key, Row

# With the longest caller and key, this still fits in an index entry.
_MAX_OPERATION_LENGTH = 100

BARRED = "This step's compensation has already arrived, so the step is refused."
_USE_A_NEW_KEY = "Nothing was applied, and this key stays rejected. To try again, use a new key."

Id = str | int | UUID


class KeyInFlight(SagaflowError):
    """A transaction that is still open holds the key. It may yet commit."""


class KeyTaken(SagaflowError):
    """The key has an outcome, which cannot be given to this call."""

    def __init__(self, message: str, rejected: bool = False) -> None:
        super().__init__(message)
        self.rejected = rejected


class KeyReused(KeyTaken, ValueError):
    """The key was first used with other parameters."""


class KeyPruned(KeyTaken, LookupError):
    """The key was used, but its outcome has been pruned."""


class Rejection(Exception):
    """A handler's refusal, which rolls its writes back and stores `outcome`."""

    def __init__(self, outcome: str) -> None:
        self.outcome = outcome


class _OnlyLooking(Exception):
    """The exception with which `_peek` rolls its claim back."""


def check_operation(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_OPERATION_LENGTH:
        raise DefinitionError(
            f"The guard needs the operation's name, of 1 to {_MAX_OPERATION_LENGTH} characters, "
            'as in ("book-shipment"). Keys are stored under it, so it must never change.'
        )
    return check_id(name, "An operation's name")


def check_handler(operation: str, handler: Callable[..., object]) -> None:
    lazy = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)
    if any(test(each) for test in lazy for each in (handler, inspect.unwrap(handler))):
        raise DefinitionError(
            f"The handler of {operation!r} is async or a generator, so it would run after the "
            "guard had returned. Make it a plain def."
        )


def key_of(operation: str, caller: object, key: object) -> Key:
    return Key(operation, _as_text(caller, "The caller"), _as_text(key, "A key"))


def _as_text(id: object, what: str) -> str:
    if id is None:  # str(None) would give all anonymous callers, or all keyless calls, one id.
        raise InvalidValue(f"{what} is None. Refuse a request that has none, before the guard.")
    if isinstance(id, bool) or not isinstance(id, Id):
        raise InvalidValue(f"{what} must be a str, int or UUID, not {type(id).__name__}.")
    return check_id(id if isinstance(id, str) else str(id), what)


def run_step(
    transaction: Transaction,
    key: Key,
    fingerprint: str,
    handler: Callable[[], str],
    *,
    wait: bool,
    repeats: Callable[[str], bool] | None = None,
) -> Row:
    """`repeats` tells whether another fingerprint is of the same call."""
    return _once(transaction, key, fingerprint, lambda: Row("applied", handler()), wait, repeats)


def run_compensation(
    transaction: Transaction,
    key: Key,
    step: Key,
    fingerprint: str,
    handler: Callable[[str], str],
    *,
    wait: bool,
    repeats: Callable[[str], bool] | None = None,
) -> Row:
    """`handler` gets the step's outcome, and runs only if the step's effect stands."""

    def undo() -> Row:
        # Taking the step's own key orders the two, whichever comes first.
        stored = _as_stored(transaction, step, wait)
        found = _claim(transaction, stored, "", wait)
        guard_keys.mark_compensated(transaction, stored)
        if found is None or found.state != "applied" or found.compensated:
            return Row("skipped")
        return Row("applied", handler(outcome_of(step, found)))

    return _once(transaction, key, fingerprint, undo, wait, repeats)


def look_up(transaction: Transaction, key: Key) -> Row | None:
    """None unless the key was applied or skipped."""
    found = _peek(transaction, _as_stored(transaction, key, wait=False), wait=False)
    return None if found is None or found.state in ("rejected", "barred") else found


def _peek(transaction: Transaction, key: Key, wait: bool) -> Row | None:
    """Claims the key and lets go: a mere read sees neither a call in flight nor a recent one."""
    try:
        with transaction.savepoint():
            found = _claim(transaction, key, "", wait)
            raise _OnlyLooking
    except _OnlyLooking:
        return found


def _as_stored(transaction: Transaction, key: Key, wait: bool) -> Key:
    """The tenant's own key, unless it was stored without a tenant and may be this one's."""
    if (tenant := transaction.tenant) is None:
        return key
    own = key.of_tenant(tenant)
    is_stored = _peek(transaction, key, wait) and guard_keys.stands_for(transaction, key, own)
    return key if is_stored else own


def outcome_of(key: Key, row: Row) -> str:
    if row.outcome is None:
        rejected = row.state == "rejected"
        message = f"{_spell(key)} was {row.state}, but its outcome has been pruned."
        raise KeyPruned(f"{message} {_USE_A_NEW_KEY}" if rejected else message, rejected)
    return row.outcome


def _once(
    transaction: Transaction,
    key: Key,
    fingerprint: str,
    act: Callable[[], Row],
    wait: bool,
    repeats: Callable[[str], bool] | None = None,
) -> Row:
    with transaction.savepoint():  # Any error takes the claim back too.
        key = _as_stored(transaction, key, wait)
        if found := _claim(transaction, key, fingerprint, wait):
            same = repeats(found.fingerprint) if repeats else found.fingerprint == fingerprint
            if found.fingerprint and not same:  # A barred key has none, nor has an erased one.
                rejected = found.state == "rejected"
                advice = "Repeat those exactly, or use a new key for a new request."
                raise KeyReused(
                    f"{_spell(key)} was first used with other parameters. "
                    f"{_USE_A_NEW_KEY if rejected else advice}",
                    rejected,
                )
            return found
        try:
            # Recorded inside, so that "applied" cannot outlive writes that are quietly rolled back.
            with transaction.savepoint():
                return _record(transaction, key, act())
        except Rejection as rejection:
            return _record(transaction, key, Row("rejected", rejection.outcome))


def _claim(transaction: Transaction, key: Key, fingerprint: str, wait: bool) -> Row | None:
    found = guard_keys.claim(transaction, transaction.keys, key, fingerprint, wait=wait)
    if found and found.state == "claimed":
        raise KeyInFlight(f"{_spell(key)} is in use by a call that has not ended. Try again.")
    return found


def _record(transaction: Transaction, key: Key, row: Row) -> Row:
    if not guard_keys.record(transaction, transaction.keys, key, row):
        raise SagaflowError(
            f"The handler of {key.operation!r} ended the transaction that held its key. "
            "It must neither commit nor roll back: raise an exception instead."
        )
    return row


def _spell(key: Key) -> str:
    return f"Key {key.key!r} of {key.operation!r}"
