"""The keys of the receiver's guard, read and written in the receiver's own transaction."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sagaflow.core.values.encryption import Keys
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.encrypted import guard_place

State = Literal["claimed", "applied", "rejected", "barred", "skipped"]

_BATCH = 1000
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')
_THIS_KEY = "(operation, caller, key) = (%s, %s, %s)"

_RECORD = f"""
UPDATE sagaflow.guard_key
SET state = %s, outcome = %s, updated_at = clock_timestamp(), any_tenant = false
WHERE {_THIS_KEY} AND state = 'claimed' RETURNING true
"""
_COMPENSATE = f"""
UPDATE sagaflow.guard_key
SET compensated = true, updated_at = clock_timestamp(),
    state = CASE state WHEN 'claimed' THEN 'barred' ELSE state END,
    any_tenant = any_tenant AND state <> 'claimed'
WHERE {_THIS_KEY} RETURNING true
"""
_IN_EITHER_SPELLING = "(operation, caller) = (%s, %s) AND key IN (%s, %s)"
_STANDS_FOR = f"""
SELECT true FROM sagaflow.guard_key WHERE {_IN_EITHER_SPELLING} AND any_tenant
AND NOT EXISTS (SELECT FROM sagaflow.guard_key WHERE {_IN_EITHER_SPELLING}) FOR UPDATE
"""
# Walks the primary key, so that claims need not keep up an index by age.
_PRUNE = """
WITH page AS (
    SELECT operation, caller, key FROM sagaflow.guard_key
    WHERE (operation, caller, key) > (%(operation)s, %(caller)s, %(key)s)
    ORDER BY operation, caller, key LIMIT %(limit)s
), due AS (
    SELECT operation, caller, key, %(forget)s AND NOT compensated AS goes
    FROM sagaflow.guard_key k JOIN page USING (operation, caller, key)
    WHERE updated_at < clock_timestamp() - make_interval(secs => %(age)s)
      AND (outcome IS NOT NULL OR %(forget)s AND NOT compensated)
    FOR UPDATE OF k SKIP LOCKED
), deleted AS (
    DELETE FROM sagaflow.guard_key
    WHERE (operation, caller, key) IN (SELECT operation, caller, key FROM due WHERE goes)
), emptied AS (
    UPDATE sagaflow.guard_key SET outcome = NULL
    WHERE (operation, caller, key) IN (SELECT operation, caller, key FROM due WHERE NOT goes)
)
SELECT operation, caller, key, (SELECT count(*) FROM due) FROM page
ORDER BY operation DESC, caller DESC, key DESC LIMIT 1
"""


class Key(NamedTuple):
    """An idempotency key, with the operation and the caller that it belongs to."""

    operation: str
    caller: str
    key: str

    @property
    def twin(self) -> "Key":
        """The same key as a header may also spell it: with quotes if it has none, else without."""
        if quoted := _QUOTED.fullmatch(self.key):
            return self._replace(key=re.sub(r"\\(.)", r"\1", quoted[1]))
        return self._replace(key='"' + re.sub(r'["\\]', r"\\\g<0>", self.key) + '"')

    def of_tenant(self, tenant: str) -> "Key":
        """No caller's id begins with a space, so none can pass for a tenant's."""
        return self._replace(caller=f" {json.dumps(tenant, ensure_ascii=False)} {self.caller}")


@dataclass(frozen=True)
class Row:
    """What is stored under a key."""

    state: State
    outcome: str | None = None
    fingerprint: str = ""
    compensated: bool = False


def claim(executor: Executor, keys: Keys, key: Key, fingerprint: str, *, wait: bool) -> Row | None:
    """None if the key was free. Either way it is held until the transaction or savepoint ends."""
    place = guard_place(*key)
    found = executor.scalar(
        "SELECT sagaflow.guard_claim_either(%s, %s, %s, %s, %s, %s)",
        (*key, key.twin.key, keys.encrypt(fingerprint, "fingerprint", *place), wait),
    )
    if found is None:
        return None
    row = json.loads(found)
    read = {c: keys.decrypt(row[c], c, *place) for c in ("fingerprint", "outcome") if c in row}
    return Row(**row | read)


def stands_for(executor: Executor, key: Key, tenants: Key) -> bool:
    """Whether `key` may be any tenant's, and `tenants` is not stored. If so, it is locked."""
    return bool(executor.scalar(_STANDS_FOR, (*key, key.twin.key, *tenants, tenants.twin.key)))


def record(executor: Executor, keys: Keys, key: Key, row: Row) -> bool:
    """False if the claim is gone."""
    outcome = keys.encrypt(row.outcome, "outcome", *guard_place(*key))
    return bool(executor.scalar(_RECORD, (row.state, outcome, *key)))


def mark_compensated(executor: Executor, step: Key) -> None:
    if not executor.scalar(_COMPENSATE, step):
        executor.scalar(_COMPENSATE, step.twin)


def prune(database: Database, age: float, *, forget: bool) -> Iterator[int]:
    """Yields the number of keys that each commit pruned."""
    options = {"age": age, "forget": forget, "limit": _BATCH}
    after = Key("", "", "")
    while rows := database.rows(_PRUNE, {**after._asdict(), **options}):
        [(*last, count)] = rows
        after = Key(*last)
        yield count
