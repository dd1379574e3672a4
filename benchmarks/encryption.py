"""What a key costs, and how fast `reencrypt` and `erase` are."""

import base64
import os
from collections.abc import Iterator
from contextlib import closing
from statistics import median
from time import monotonic
from timeit import timeit

from celery import Celery

import sagaflow
from benchmarks import measures
from benchmarks.systems import Sagaflow, Servers
from benchmarks.timings import drained_from_cold
from sagaflow.app.operator import Operator
from sagaflow.core.values.encryption import read_keys

Figures = Iterator[tuple[str, float]]
_KEY = base64.b64encode(os.urandom(32)).decode()
_COUNT, _ROUNDS = 2000, 5
_ENDED = """
SELECT date_part('epoch', created_at), date_part('epoch', updated_at) FROM sagaflow.run r
WHERE state = 'completed' AND saga = %s AND 4 = (
    SELECT count(*) FROM sagaflow.attempt WHERE run_id = r.id AND (result ^@ 'enc:') = %s
)
"""
_STORED = """
SELECT (SELECT sum(pg_column_size(r)) FROM sagaflow.run r)
     + (SELECT sum(pg_column_size(a)) FROM sagaflow.attempt a)
"""


class _WithKey(Sagaflow):
    def __init__(self, servers: Servers, key: str) -> None:
        super().__init__(servers)
        self.env["SAGAFLOW_ENCRYPTION_KEYS"] = self._key = key

    def spans(self, saga: str) -> measures.Spans:
        return self.query(_ENDED, saga, bool(self._key))


def encryption(servers: Servers) -> Figures:
    """Medians of alternating rounds."""
    samples: dict[str, list[float]] = {}
    for _ in range(_ROUNDS):
        for label, key in (("in clear", ""), ("with a key", _KEY)):
            for name, figure in _round(servers, key):
                samples.setdefault(f"{name}, {label}", []).append(figure)
    yield from ((label, median(figures)) for label, figures in sorted(samples.items()))
    keys = read_keys(_KEY)
    for size, times in ((200, 10_000), (1 << 20, 50)):
        text = "x" * size
        took = timeit(lambda text=text: keys.decrypt(keys.encrypt(text, "a"), "a"), number=times)
        yield f"µs to encrypt and decrypt {size:,} bytes", 1e6 * took / times


def _round(servers: Servers, key: str) -> Figures:
    with _WithKey(servers, key) as system:
        yield "sagas/s", drained_from_cold(system, _COUNT)
        yield "bytes of rows a saga", float(system.query(_STORED)[0][0]) / _COUNT
        system.enqueue(100, pause=0.02)
        yield "ms for a saga on idle workers", measures.median_milliseconds(system.finish(100))
        system.stop_workers()
        celery = Celery(set_as_current=False)
        with closing(sagaflow.Sagaflow(celery, system.url, encryption_keys=_KEY)) as sagas:
            data, began = Operator(sagas).data, monotonic()
            sum(page.converted for page in data.reencrypt())
            yield "runs/s for reencrypt to go through", (_COUNT + 100) / (monotonic() - began)
            ids, began = [id for (id,) in system.query("SELECT id FROM sagaflow.run")], monotonic()
            erased = sum(outcome is True for _, outcome in data.erase(ids[:200]))
            yield "ms to erase a run", 1000 * (monotonic() - began) / erased
