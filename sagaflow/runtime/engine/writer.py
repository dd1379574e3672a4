"""The one writer of runs. It alone knows about write conflicts, reloads and lost replies."""

import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from sagaflow.core.changes.claims import Claimant
from sagaflow.core.changes.coordinate import Answer, News, Program, coordinate
from sagaflow.core.changes.draft import Alert, Changes
from sagaflow.core.changes.reports import Reported
from sagaflow.core.errors import DatabaseRefused, DatabaseUnavailable, RunTooNew, SagaflowError
from sagaflow.core.log.address import Address
from sagaflow.core.text.printing import printable
from sagaflow.runtime.wakeups.wakers import Waker
from sagaflow.store import runs
from sagaflow.store.db.clock import Clock
from sagaflow.store.db.database import Executor
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction
from sagaflow.store.runs import Lag, Loaded
from sagaflow.store.store import Held, Store, for_one_try

logger = logging.getLogger("sagaflow")

# A claim that is forgotten is never called, and is then in doubt as if its worker had died.
_MOST_UNCONFIRMED = 16


class Writer:
    """Asks the coordinator, commits its answer, and then sends its wake-ups."""

    def __init__(self, store: Store, waker: Waker, program: Program, *, error_text: bool) -> None:
        self._store = store
        self._waker = waker
        self._program = program
        self._error_text = error_text

    def write(
        self,
        run: Loaded,
        news: News | None,
        claimant: Claimant | None = None,
        *,
        joined: CallerTransaction | None = None,
        atomic: AtomicTransaction | None = None,
    ) -> Answer:
        """On return the answer is committed, or is in `joined`, and `run` is up to date with it.

        It commits `atomic`. If it raises, write to the same `run` again to learn what became of it.
        """
        executor = atomic or joined or self._store.database
        try:
            try:
                answer, saved, clock = self._save(executor, run, news, claimant, joined)
                run.lag = Lag.NONE
            except RunTooNew:
                if not isinstance(news, Reported):
                    raise
                runs.hand_over(executor, run.log.id, news.attempt, news.report)
                saved, clock, run.lag = Changes.none_to(run.log), run.clock, Lag.UNKNOWN
                answer = Answer(saved)
            if atomic:
                self._store.commit(atomic)
        except BaseException:
            run.lag = Lag.UNKNOWN
            raise
        self._finish(run, answer, saved, clock, joined)
        return answer

    def write_patiently(self, run: Loaded, news: News | None, claimant: Claimant) -> Answer:
        """Through any outage. Giving up would make doubt of a known outcome or an unmade call."""
        pause = 0.05
        while True:
            try:
                return self.write(run, news, claimant)
            except DatabaseUnavailable as error:
                id = printable(run.log.id)
                logger.warning("Run %s: its log could not be written; trying again. %s", id, error)
                time.sleep(pause)
                pause = min(pause * 2, 2)

    def write_many(
        self, batch: Sequence[tuple[Loaded, News]], joined: CallerTransaction | None = None
    ) -> list[Answer | SagaflowError]:
        """One statement for all, each a different run. One that it leaves out is written alone."""
        answers: dict[str, Answer] = {}
        for run, news in batch:
            with suppress(SagaflowError):
                if run.lag is Lag.NONE and (answer := self._ask(run, news, None, joined)).changes:
                    answers[run.log.id] = answer
        clocks: dict[str, Clock] = {}
        lag = Lag.UNKNOWN
        with suppress(DatabaseRefused, DatabaseUnavailable):
            if changes := {id: answer.changes for id, answer in answers.items()}:
                clocks, lag = runs.save_many(joined or self._store.database, changes), Lag.NEWS
        results: list[Answer | SagaflowError] = []
        for run, news in batch:
            try:
                if clock := clocks.get(run.log.id):
                    answer = answers[run.log.id]
                    self._finish(run, answer, answer.changes, clock, joined)
                else:
                    run.lag = lag if run.log.id in answers else run.lag
                    answer = self.write(run, news, joined=joined)
                results.append(answer)
            except SagaflowError as error:
                results.append(error)
        return results

    def _save(
        self,
        executor: Executor,
        run: Loaded,
        news: News | None,
        claimant: Claimant | None,
        joined: CallerTransaction | None,
    ) -> tuple[Answer, Changes, Clock]:
        """Load, decide, save, until no other writer has come first."""
        held: dict[Address, float] = {}
        conflicts = 0
        while True:
            with for_one_try(executor, run.log.id, conflicts) as connection:
                if run.lag is not Lag.NONE:
                    runs.refresh(connection, run)
                if own := _own_save(run):
                    # A primary shows commits that its standby never got. Only a save that returns
                    # proves that this one is durable.
                    answer, changes = own, Changes.none_to(run.log)
                    changes.version += 1
                else:
                    answer = self._ask(run, news, claimant, joined, held)
                    changes = answer.changes
                if not changes:
                    if claimant is None:
                        runs.confirm(connection)  # A repeat, whose sender will not send it again.
                    return answer, changes, run.clock
                outcome = self._store.save(connection, run.log.id, changes)
            if isinstance(outcome, Clock):
                return answer, changes, outcome
            if isinstance(outcome, Held) and answer.claim:
                held[answer.claim.address] = outcome.until
                continue
            conflicts, run.lag = conflicts + 1, Lag.NEWS
            if joined and not joined.is_open():
                executor = self._store.database  # One in autocommit cannot hold the run's lock.

    def _ask(
        self,
        run: Loaded,
        news: News | None,
        claimant: Claimant | None,
        joined: CallerTransaction | None,
        held: dict[Address, float] | None = None,
    ) -> Answer:
        program = self._program
        if not self._waker.will_send(joined):
            program = program._replace(can_publish=False)
        now = run.clock.earliest()
        answer = coordinate(run.log, news, now, program, claimant, run.bookmarks, held or {})
        for alert in answer.changes.alerts if self._error_text else ():
            alert.data["detail"] = alert.full_detail or alert.data["detail"]
        run.unconfirmed = (*run.unconfirmed[-_MOST_UNCONFIRMED:], answer)
        return answer

    def _finish(
        self,
        run: Loaded,
        answer: Answer,
        saved: Changes,
        clock: Clock,
        joined: CallerTransaction | None,
    ) -> None:
        if saved:
            saved.apply_to(run.log)
            run.clock, run.log.updated_at = clock, clock.reading
            if joined and not answer.refusal:  # A caller that is refused has nothing to lose.
                joined.note_write()
        run.bookmarks, run.unconfirmed = answer.bookmarks, ()
        log_alerts(answer.changes.alerts)
        self._waker.send(answer.messages, joined)


def _own_save(run: Loaded) -> Answer | None:
    """The answer that was committed though its reply was lost, with its claim as it now stands."""
    for answer in run.unconfirmed:
        if answer.changes.are_in(run.log):
            claim = answer.claim and run.log.attempts.find(answer.claim)
            return answer._replace(claim=claim, bookmarks=None)
    return None


def log_alerts(alerts: Iterable[Alert]) -> None:
    for type, _, data, _ in alerts:
        level = logging.INFO if type == "dead_letter.resolved" else logging.ERROR
        extra = {"run_id": data["run_id"], "step": data["action"]}
        logger.log(
            level, "%s: run %s: %s", type, printable(data["run_id"]), data["detail"], extra=extra
        )
