"""Lets the runs that are in flight in one process share round trips and commits.

A batch is whatever has gathered during the one before, so nothing waits for a timer. Each saver
waits until its batch has been committed, and so a call still begins only after its claim.
"""

import logging
import threading
from collections import deque
from dataclasses import dataclass
from functools import partial

from sagaflow.core.changes.draft import Changes
from sagaflow.core.values.encryption import Keys
from sagaflow.store import runs
from sagaflow.store.db import fibers
from sagaflow.store.db.database import Database
from sagaflow.store.runs import Declined, Packed, Saved

logger = logging.getLogger("sagaflow")

# Why a save must be tried again, in a statement of its own. It may have been committed.
BATCH_FAILED = "failed"

_LARGEST = 100_000  # Characters of a result. More would hold the others up, and gain nothing.
_MOST_SAVES = 250


@dataclass(slots=True)
class _Seat:
    """One save, on its way into a batch and back."""

    save: Packed
    waiter: fibers.Waiter
    outcome: Saved | Declined | None = None


class SharedCommits:
    """One process's line of saves. One batch at a time is on its way."""

    def __init__(self, database: Database, keys: Keys, lead: float) -> None:
        self._database, self._keys, self._lead = database, keys, lead
        self._line: deque[_Seat] = deque()
        self._any_waiting = threading.Event()
        self._started = threading.Lock()
        self._is_idle = True
        self._alone = threading.Lock()

    def save(self, id: str, changes: Changes, *, alone: bool) -> Saved | Declined | None:
        """None if someone else wrote first."""
        if alone or len((changes.report and changes.report.result) or "") > _LARGEST:
            saves = [runs.pack(self._keys, id, changes)]  # A batch of one waits for no lock either.
            save = partial(runs.save_shared, self._database, saves, self._lead)
            return fibers.with_connection(save)[id]
        # With nobody to share with, a thread goes straight on. Only one, as it may meet a lock.
        if self._is_idle and not fibers.current() and self._alone.acquire(blocking=False):
            try:
                return runs.save(self._database, self._keys, id, changes, lead=self._lead)
            finally:
                self._alone.release()
        self._line.append(seat := _Seat(runs.pack(self._keys, id, changes), fibers.Waiter()))
        if not self._any_waiting.is_set():
            self._any_waiting.set()
            if self._started.acquire(blocking=False):
                threading.Thread(target=self._keep, name="sagaflow-commits", daemon=True).start()
        seat.waiter.wait()
        return seat.outcome

    def _keep(self) -> None:
        while self._any_waiting.wait():
            self._any_waiting.clear()
            self._is_idle = False
            while count := min(len(self._line), _MOST_SAVES):
                self._commit([self._line.popleft() for _ in range(count)])
            self._is_idle = True

    def _commit(self, seats: list[_Seat]) -> None:
        # Of two saves of one run, only one can be in time. The other stays a write conflict.
        firsts: dict[str, _Seat] = {}
        for seat in seats:
            firsts.setdefault(seat.save.id, seat)
        try:
            saves = [seat.save for seat in firsts.values()]
            for id, outcome in runs.save_shared(self._database, saves, self._lead).items():
                firsts[id].outcome = outcome
        except Exception as error:  # Whoever has caused it will meet it again, alone.
            logger.info("A batch of %d saves failed (%s).", len(firsts), type(error).__name__)
            for seat in firsts.values():
                seat.outcome = Declined(BATCH_FAILED)
        fibers.wake([seat.waiter for seat in seats])
