"""The searches that `large_tables` times, and what they cost a start."""

import random
import statistics
from collections import defaultdict
from datetime import timedelta
from time import perf_counter
from uuid import uuid4

from sagaflow.core.log.log import FORMAT
from sagaflow.core.log.states import RunState
from sagaflow.store.db.database import Database
from sagaflow.store.db.hot import Hot
from sagaflow.store.finding import RunFilters, list_runs

PAGE = 51  # As the console asks, to learn whether there are more than 50.
PART_LENGTHS = (2, 3, 4, 5, 6, 8)
_PARTS = 30
_ROUNDS, _STARTS = 7, 1000
_START = Hot(
    "SELECT sagaflow.start(%s, 'rare', %s, '1', %s, 'celery', NULL, 0, NULL, NULL, %s, NULL, %s)",
    str,
)


def searches(database: Database) -> dict[str, RunFilters]:
    [old] = list_runs(database, 1, saga="saga_3", older_than=timedelta(days=180))
    key = database.scalar("SELECT key FROM sagaflow.attempt WHERE run_id = %s", (old.id,))
    common, rare = "order-", old.id[-4:]
    return {
        "a whole id, in capitals": {"search": old.id.upper()},
        "one character": {"search": "e"},
        "a part of most ids": {"search": common},
        "the same, half way down": {"search": common, "after": old.id},
        "a part of the oldest tenth": {"search": "legacy"},
        "a part of a number": {"search": "-777"},
        "Cyrillic, in another case": {"search": "зАКАЗ-5"},
        "a miss of one character": {"search": "%"},
        "a miss of common pieces": {"search": "order-order"},
        "a miss of 32 digits": {"search": "0123456789abcdef" * 2},
        "an idempotency key": {"search": str(key)},
        "name=value, of ten runs": {"search": "customer=77"},
        "name=value, of a third": {"search": "region=r1"},
        "--tag, of ten runs": {"tags": {"customer": "77"}},
        "--tag, of a third": {"tags": {"region": "r1"}},
        "--tag, both": {"tags": {"region": "r1", "customer": "77"}},
        "--tag of a third, --state parked": {"tags": {"region": "r1"}, "state": RunState.PARKED},
        "--tag of a third, --saga (rare)": {"tags": {"region": "r1"}, "saga": "rare"},
        "common part, --saga (common)": {"search": common, "saga": "saga_3"},
        "common part, --saga that lacks it": {"search": common, "saga": "saga_9"},
        "common part, --saga (rare)": {"search": common, "saga": "rare"},
        "common part, --state closed (rare)": {"search": common, "state": RunState.CLOSED},
        "common part, --state compensated": {"search": common, "state": RunState.COMPENSATED},
        "common part, --state parked": {"search": common, "state": RunState.PARKED},
        "common part, --state running": {"search": common, "state": RunState.RUNNING},
        "common part, --tag of ten runs": {"search": common, "tags": {"customer": "77"}},
        "common part, --tag of a third": {"search": common, "tags": {"region": "r1"}},
        "rare part, --state compensated": {"search": rare, "state": RunState.COMPENSATED},
        "rare part, --tag of a third": {"search": rare, "tags": {"region": "r1"}},
    }


def random_parts(length: int) -> list[str]:
    """Hexadecimal, which is the hardest: every block has most of the short pieces."""
    digits = random.Random(length)
    return ["".join(digits.choices("0123456789abcdef", k=length)) for _ in range(_PARTS)]


def timed(database: Database, filters: RunFilters) -> tuple[float, int]:
    """Milliseconds, and how many runs it found."""
    began = perf_counter()
    found = list_runs(database, PAGE, **filters)
    return (perf_counter() - began) * 1000, len(found)


def bytes_per_run(database: Database) -> dict[str, float]:
    size = "SELECT pg_total_relation_size(%s::text)::float8 / count(*) FROM sagaflow.run"
    tables = {"the index of ids": "sagaflow.id_block", "two tags": "sagaflow.tag"}
    return {what: database.scalar(size, (table,)) for what, table in tables.items()}


def start_costs(database: Database, plan: str) -> dict[str, tuple[float, float]]:
    """Microseconds and bytes of WAL, as medians of alternating rounds."""
    kinds = {
        "without the index of ids": ("DISABLE", False),
        "as it is": ("ENABLE", False),
        "with two tags": ("ENABLE", True),
    }
    rounds = defaultdict(list)
    for _ in range(_ROUNDS):
        for name, (switch, tagged) in kinds.items():
            database.rows(f"ALTER TABLE sagaflow.run {switch} TRIGGER index_later")
            rounds[name].append(_starts(database, plan, tagged=tagged))
    return {
        name: (statistics.median(t for t, _ in each), statistics.median(wal for _, wal in each))
        for name, each in rounds.items()
    }


def _starts(database: Database, plan: str, *, tagged: bool) -> tuple[float, float]:
    before, times = database.scalar("SELECT pg_current_wal_insert_lsn()::text"), []
    for _ in range(_STARTS):
        tags = f'{{"customer":"{random.randrange(100_000)}","region":"r1"}}' if tagged else None
        given, began = (f"order-{uuid4().hex}", plan, str(uuid4()), FORMAT, tags), perf_counter()
        database.scalar(_START, given)
        times.append(perf_counter() - began)
    wal = database.scalar("SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", (before,))
    return statistics.median(times) * 1e6, float(wal) / _STARTS
