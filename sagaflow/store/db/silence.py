"""Ends a wait for an answer that will never come, as when a proxy has stopped forwarding.

A proxy answers keepalives, and a deadline would also break a statement that is only slow. So after
a few seconds of silence we ask the server, on a new connection, whether it is at work on ours.
"""

import logging
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic
from typing import Any

import psycopg
from psycopg import pq
from psycopg.abc import PQGen
from psycopg.conninfo import make_conninfo

logger = logging.getLogger("sagaflow")

# A dead line is given up after the first two, which is well within a lease.
_ASK_AFTER = 3
_CONFIRM_AFTER = 1.5
_ASK_AGAIN_AFTER = 10
_ANSWER_WITHIN = 3
_LONGEST_LOCKED_OUT = 300  # The login may have expired, as a token does.

_AWAITING = pq.TransactionStatus.ACTIVE
_AGO = "statement_timestamp() - interval '1 s' *"
_AT_WORK = "wait_event_type IS DISTINCT FROM 'Client'"
# If the address has moved, the same process id may be a stranger's, who came later.
_OURS = f"pid = %(pid)s AND usename = session_user AND backend_start < {_AGO} %(age)s"
# A pooler hides which session is ours. It serves in order, so ours began before our first question.
_LIKE_OURS = f"""
usename = session_user AND datname = current_database()
AND application_name IN (%(name)s, current_setting('application_name'))
AND query_start BETWEEN {_AGO} %(silence)s AND {_AGO} %(asked)s
"""
_ASK = f"""
SELECT FROM pg_stat_activity
WHERE {_AT_WORK} AND CASE WHEN pg_backend_pid() = %(announced)s THEN {_OURS} ELSE {_LIKE_OURS} END
"""
# Frees its locks, and keeps a statement that is still on its way from running later.
_END = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {_OURS}"


def watch(connection: Any) -> None:
    """From now on, a statement on a dead line closes it and raises an OperationalError."""
    if isinstance(connection, psycopg.Connection) and "wait" not in vars(connection):
        line, opened_by = connection.pgconn, monotonic()
        _on_silence(connection, lambda: _Silence(line, opened_by).goes_on)


@contextmanager
def watched(connection: Any) -> Iterator[None]:
    """As `watch`, for a driver's connection that is only borrowed."""
    if not isinstance(connection, psycopg.Connection) or "wait" in vars(connection):
        yield
        return
    watch(connection)
    try:
        yield
    finally:
        del connection.wait


def _on_silence(
    connection: psycopg.Connection[Any], begin: Callable[[], Callable[[], None]]
) -> None:
    """Calls `begin` when a wait falls silent, and what that returns for as long as it stays so.

    psycopg wakes each wait ten times a second, so this needs no thread, and works under gevent.
    """
    plain_wait, itself = type(connection).wait, weakref.proxy(connection)

    def listening(steps: PQGen[Any]) -> PQGen[Any]:
        goes_on = None
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    goes_on = None
                else:
                    goes_on = goes_on or begin()
                    goes_on()
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value

    def wait(steps: PQGen[Any], *args: Any, **kwargs: Any) -> Any:
        return plain_wait(itself, listening(steps), *args, **kwargs)

    vars(connection)["wait"] = wait


class _Silence:
    """One wait in which the server has said nothing, and the decision whether to go on with it."""

    def __init__(self, line: pq.abc.PGconn, opened_by: float) -> None:
        self._line = line
        self._opened_by = opened_by
        self._began = self._seen_at_work = monotonic()
        self._ask_at = self._began + _ASK_AFTER
        self._first_answer: float | None = None
        self._suspect = False

    def goes_on(self) -> None:
        if monotonic() < self._ask_at or self._line.transaction_status != _AWAITING:
            return
        if self._line.parameter_status(b"in_hot_standby") == b"on":
            return  # Standbys often share an address, so we might ask the wrong one.
        if self._is_worth_waiting():
            self._suspect, self._ask_at = False, monotonic() + _ASK_AGAIN_AFTER
        elif not self._suspect:  # The answer may be on its way.
            self._suspect, self._ask_at = True, monotonic() + _CONFIRM_AFTER
        else:
            self._line.finish()
            why = f"the connection was silent for {monotonic() - self._began:.0f} s, and was closed"
            logger.warning("PostgreSQL: %s. A proxy may have stopped forwarding.", why)
            raise psycopg.OperationalError(why)

    def _is_worth_waiting(self) -> bool:
        """Also if a server or pooler is too full to say: a new statement would do no better."""
        address = _address_of(self._line)
        try:
            second = psycopg.connect(address, prepare_threshold=None)
        except psycopg.errors.ConnectionTimeout:
            return False
        except psycopg.Error:
            is_up = pq.PGconn.ping(address.encode()) == pq.Ping.OK
            patient = monotonic() - self._seen_at_work < _LONGEST_LOCKED_OUT
            return is_up and patient and self._cannot_tell()
        with closing(second):
            _on_silence(second, _impatience)
            try:
                return self._ask(second)
            except TimeoutError:
                return self._cannot_tell()
            except psycopg.Error as error:
                # A server that will not show its sessions has said nothing against ours.
                return not isinstance(error, psycopg.OperationalError)

    def _ask(self, second: psycopg.Connection[Any]) -> bool:
        # Only the role that logged in may see its sessions.
        second.execute("SET LOCAL ROLE NONE")
        now = monotonic()
        self._first_answer = self._first_answer or now
        facts = {
            "pid": self._line.backend_pid,
            "announced": second.info.backend_pid,
            "name": (self._line.parameter_status(b"application_name") or b"").decode(),
            # Each with a second to spare, for the time that messages take.
            "age": now - self._opened_by - 1,
            "silence": now - self._began + 1,
            "asked": max(now - self._first_answer - 1, 0.5),  # And no quick statement is ours.
        }
        at_work = second.execute(_ASK, facts).rowcount > 0
        if at_work:
            self._seen_at_work = now
        elif self._suspect:
            with suppress(psycopg.errors.InsufficientPrivilege):
                second.execute(_END, facts)
        second.rollback()
        return at_work

    def _cannot_tell(self) -> bool:
        logger.warning(
            "PostgreSQL has been silent for %.0f s, and has no connection to spare. Waiting.",
            monotonic() - self._began,
        )
        return True


def _impatience() -> Callable[[], None]:
    deadline = monotonic() + _ANSWER_WITHIN

    def goes_on() -> None:
        if monotonic() > deadline:
            raise TimeoutError

    return goes_on


def _address_of(line: pq.abc.PGconn) -> str:
    """The very server that the line goes to, with the same login."""
    given = {each.keyword.decode(): each.val.decode() for each in line.info if each.val is not None}
    given |= {
        "host": line.host.decode(),
        "port": line.port.decode(),
        "hostaddr": line.hostaddr.decode(),
    }
    given |= {"connect_timeout": str(_ANSWER_WITHIN), "target_session_attrs": "any"}
    return make_conninfo(**given)
