"""A real streaming standby, for failovers and switchovers."""

from sagaflow.testing.processes import wait_until
from tests.support.database import query, unique_name
from tests.support.provider import PATIENCE
from tests.support.servers import Postgres


class Standby(Postgres):
    """A base backup of `primary`, which it then follows. `stop` and `start` keep its data.

    With `synchronous`, the primary's commits wait for it, also while it is stopped. They wait
    only where `synchronous_commit` is on, as it is in the fixture `private_postgres`.
    """

    def __init__(self, primary, *, synchronous=False):
        super().__init__(settings=primary._settings)
        self._primary = primary
        self._synchronous = synchronous
        self._name = unique_name("standby")

    def __enter__(self):
        super().__enter__()
        if self._synchronous:
            _set(self._primary, "synchronous_standby_names", self._name)
        state = "sync" if self._synchronous else "async"
        self._wait_for(f"state = 'streaming' AND sync_state = '{state}'", "the standby to stream")
        return self

    def same_database(self, url):
        """The primary's URL, pointed at this server."""
        return url.replace(str(self._primary.directory), str(self.directory))

    def either(self, url):
        """The primary's URL with both hosts in it, the primary first."""
        primary = str(self._primary.directory)
        return url.replace(primary, f"{primary},{self.directory}")

    def catch_up(self):
        [(written,)] = query(self._primary.url(), "SELECT pg_current_wal_insert_lsn()")
        query(self._primary.url(), "SELECT pg_switch_wal()")  # Flushes it.
        self._wait_for(f"replay_lsn >= '{written}'", "the standby to catch up")

    def promote(self):
        """Stop the primary first, or there will be two. A stopped standby is started for this."""
        self.start()
        assert query(self.url(), "SELECT pg_promote(true, %s)", int(PATIENCE)) == [(True,)]

    def switch_over(self):
        """Swaps the roles with nothing lost. The old primary is back first, as a read-only node."""
        old = self._primary
        _set(old, "synchronous_standby_names", "")
        _set(old, "primary_conninfo", f"host={self.directory} user=postgres")
        old.stop()  # Which sends all that it has written.
        (old.directory / "data/standby.signal").touch()
        old.start()
        self.promote()

    def _prepare(self, scratch):
        _set(self._primary, "wal_keep_size", "256MB")
        backup = self._binary.path.resolve().with_name("pg_basebackup")
        source = f"--dbname={self._primary.url()}&application_name={self._name}"
        options = ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        with self._spawn(backup, source, *options) as process:
            assert process.wait(PATIENCE) == 0, process.output()

    def _wait_for(self, condition, what):
        follower = f"SELECT FROM pg_stat_replication WHERE application_name = %s AND {condition}"
        wait_until(lambda: query(self._primary.url(), follower, self._name), PATIENCE, what)


def check_no_call_follows_a_cancelled_wait(primary, url, ledger, start):
    """`start` begins a saga of an atomic step that calls "pause", and one that calls "charge"."""

    def waiting(what, statement):
        backends = "pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE %s"
        return query(url, f"SELECT {what} FROM {backends}", statement)

    with Standby(primary, synchronous=True) as standby:
        hold = ledger.hold("pause")
        start()
        hold.wait()
        standby.stop()
        hold.release()
        wait_until(lambda: waiting("pg_cancel_backend(pid)", "COMMIT"), PATIENCE, "the commit")
        wait_until(
            lambda: ledger.calls("charge") or waiting("pid", "%sagaflow.save%"),
            PATIENCE,
            "the worker to make sure of its claim",
        )
        assert ledger.called == ["pause"]

        standby.start()
        wait_until(lambda: ledger.calls("charge"), PATIENCE, "the charge")
        _set(primary, "synchronous_standby_names", "")
    assert ledger.called == ["pause", "charge"]


def _set(server, name, value):
    query(server.url(), f"ALTER SYSTEM SET {name} = '{value}'")
    query(server.url(), "SELECT pg_reload_conf()")
