"""The one writer of runs. It alone knows about write conflicts, reloads and lost replies."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from sagaflow.core.changes.claims import Claimant
from sagaflow.core.changes.coordinate import Answer, News, Program, coordinate
from sagaflow.core.changes.draft import Alert, Changes
from sagaflow.core.changes.matches import Found, StillKept, matches_in, with_clash
from sagaflow.core.changes.reports import Reported
from sagaflow.core.errors import (
    DatabaseRefused,
    DatabaseUnavailable,
    RunNotFound,
    SagaflowError,
    Unreadable,
)
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt, Report
from sagaflow.core.log.states import Outcome
from sagaflow.core.text.printing import ErrorInfo, printable
from sagaflow.runtime.wakeups.wakers import Waker
from sagaflow.store import matches, providers, runs
from sagaflow.store.db import fibers
from sagaflow.store.db.clock import Clock, read_clock
from sagaflow.store.db.database import Executor
from sagaflow.store.db.transactions import AtomicTransaction, CallerTransaction
from sagaflow.store.runs import APART, LOCKED, Declined, Lag, Loaded, Saved
from sagaflow.store.shared_commits import BATCH_FAILED
from sagaflow.store.store import TRIES_WITHOUT_THE_LOCK, Store, for_one_try

logger = logging.getLogger("sagaflow")

_UNREAD = Report(
    Outcome.NOT_STARTED, error=ErrorInfo("Unreadable", "its worker could no longer read the run")
)


class Write(NamedTuple):
    """One run, its news, and who tells it: a worker, or a caller with its transaction."""

    run: Loaded
    news: News | None
    claimant: Claimant | None = None
    joined: CallerTransaction | None = None


class Writer:
    """What asks the coordinator, commits its answer, and then sends its wake-ups."""

    def __init__(self, store: Store, waker: Waker, program: Program, *, error_text: bool) -> None:
        self._store = store
        self._waker = waker
        self._program = program
        self._error_text = error_text

    def write(self, write: Write, atomic: AtomicTransaction | None = None) -> Answer:
        """On return the answer is committed, or is in `joined`, and the run is up to date with it.

        It commits `atomic`. If it raises, write to the same run again to learn what became of it.
        """
        run, news, executor = write.run, write.news, atomic or write.joined or self._store.database
        untold: list[Attempt] = []
        try:
            try:
                taken = news.found if isinstance(news, StillKept) else ()
                if isinstance(news, Reported) and (found := _hold_matches(executor, run, news)):
                    write = write._replace(news=news._replace(found=found))
                    taken = [each for each in found if each.is_held_by(run.log, news.attempt)]
                answer, saved, clock = self._save(executor, write, untold if atomic else None)
                if taken:
                    matches.forget_taken(executor, taken)
                run.lag = Lag.NONE
            except Unreadable:
                _hand_over(executor, run, news)
                if not isinstance(news, Reported):
                    raise
                saved, clock, run.lag = Changes.none_to(run.log), run.clock, Lag.UNKNOWN
                answer = Answer(saved)
            if atomic:
                self._store.commit(atomic)
            for attempt in untold:
                with suppress(SagaflowError):  # Its next answer will do.
                    providers.note_answer(self._store.database, run.log.id, attempt)
            return self._finish(write, answer, saved, clock)
        except BaseException:
            run.lag = Lag.UNKNOWN
            raise

    def write_patiently(self, write: Write) -> Answer:
        """Through any outage. Giving up would make doubt of a known outcome or an unmade call."""
        pause, warn_at = 0.05, 0.0
        while True:
            try:
                return self.write(write)
            except DatabaseUnavailable as error:
                if monotonic() >= warn_at:  # Seldom, since thousands may be waiting.
                    id, warn_at = printable(write.run.log.id), monotonic() + 60
                    logger.warning(
                        "Run %s: its log could not be written; trying again. %s", id, error
                    )
                fibers.sleep(pause)
                pause = min(pause * 2, 2)

    def preview(self, write: Write) -> Answer:
        """What the coordinator would answer. Nothing is written."""
        run, news, claimant, _ = write
        return coordinate(run.log, news, run.clock.earliest(), self._program, claimant)

    def write_many(self, writes: Sequence[Write]) -> Iterator[tuple[str, Answer | SagaflowError]]:
        """One statement for different runs on one connection. Gives each run's id and outcome.

        Those that it leaves out come last, each written alone, so that they hold up no other.
        """
        by_id = {write.run.log.id: write for write in writes}
        answers: dict[str, Answer] = {}
        for id, write in by_id.items():
            with suppress(SagaflowError):
                if write.run.lag is Lag.NONE and (answer := self._ask(write)).changes:
                    answers[id], write.run.lag = answer, Lag.UNKNOWN
        clocks: dict[str, Clock] = {}
        with suppress(DatabaseRefused, DatabaseUnavailable):
            if changes := {id: answer.changes for id, answer in answers.items()}:
                executor = writes[0].joined or self._store.database
                clocks = runs.save_many(executor, self._store.keys, changes)
        for id, clock in clocks.items():
            by_id[id].run.lag = Lag.NONE
            self._finish(by_id.pop(id), answers[id], answers[id].changes, clock)
        yield from ((id, answer) for id, answer in answers.items() if id in clocks)
        for id, write in by_id.items():
            try:
                yield id, self.write(write)
            except SagaflowError as error:
                yield id, error

    def _save(
        self, executor: Executor, write: Write, untold: list[Attempt] | None
    ) -> tuple[Answer, Changes, Clock]:
        """Load, decide, save, until no other writer has come first and no provider refuses.

        In an atomic action's transaction, `untold` gets an answer that its provider has not heard.
        """
        run, _, claimant, joined = write
        refused: dict[Address, str] = {}
        heard, atomic = False, untold is not None
        # What has failed before may be what fails a batch.
        alone = bool(run.unconfirmed)
        conflicts, pause = 0, 0.001

        def try_once() -> tuple[Answer, Changes, Saved | Declined | None]:
            with for_one_try(executor, run.log.id, conflicts) as connection:
                answer, changes = self._decide(connection, write, refused)
                if not changes:
                    if claimant is None:
                        runs.confirm(connection)  # A repeat, whose sender will not send it again.
                    return answer, changes, Saved(run.clock)
                if heard or not self._waker.has_sweeper:  # Nothing else would end an outage.
                    changes.answered = changes.failure = None
                if claimant and connection is self._store.database:
                    outcome = self._store.save_for_a_worker(run.log.id, changes, alone=alone)
                else:
                    outcome = self._store.save(connection, run.log.id, changes, atomic=atomic)
                return answer, changes, outcome

        while True:
            locks = conflicts >= TRIES_WITHOUT_THE_LOCK
            answer, changes, outcome = fibers.with_connection(try_once) if locks else try_once()
            if isinstance(outcome, Saved):
                if outcome.call_at and answer.claim:
                    changes.claim = answer.claim._replace(trial=outcome.trial)
                    answer = answer._replace(claim=changes.claim, call_at=outcome.call_at)
                return answer, changes, outcome.clock
            if outcome and outcome.why == BATCH_FAILED:
                alone, run.lag = True, Lag.UNKNOWN
                continue
            if outcome and outcome.why == LOCKED:  # To wait for the lock would take a connection.
                fibers.sleep(pause := min(pause * 2, 0.2))
                continue
            if outcome and outcome.why != APART and answer.claim:
                refused[answer.claim.address.whole], heard = outcome.why, True
                continue
            if outcome and untold is not None and claimant:  # A message brings the next claim.
                untold += [changes.report] if changes.answered and changes.report else []
                write, heard = write._replace(claimant=claimant._replace(until=None)), True
                continue
            if outcome:
                conflicts = TRIES_WITHOUT_THE_LOCK  # That way is at READ COMMITTED.
                continue
            conflicts, run.lag = conflicts + 1, Lag.NEWS
            if joined and not joined.is_open():
                executor = self._store.database  # One in autocommit cannot hold the run's lock.

    def _decide(
        self, connection: Executor, write: Write, refused: Mapping[Address, str]
    ) -> tuple[Answer, Changes]:
        run = write.run
        if just_read := run.lag is not Lag.NONE:
            runs.refresh(connection, run)
        if own := run.unconfirmed and _own_save(run):
            # A primary shows commits that its standby never got. Only a save that returns proves
            # that this one is durable.
            changes = Changes.none_to(run.log)
            changes.version += 1
            return own, changes
        answer = self._ask(write, refused)
        if answer.changes.begins_a_wait and not just_read:
            # Our time lags by as long as the claim took to commit, and the wait would end early.
            run.clock = read_clock(connection)
            answer = self._ask(write, refused)
        return answer, answer.changes

    def _ask(self, write: Write, refused: Mapping[Address, str] = {}) -> Answer:
        (run, news, claimant, joined), program = write, self._program
        if not self._waker.will_send(joined):
            program = program._replace(can_publish=False)
        now = run.clock.earliest()
        answer = coordinate(run.log, news, now, program, claimant, run.bookmarks, refused)
        for alert in answer.changes.alerts if self._error_text else ():
            alert.data["summary"] = alert.data["detail"]  # By which a storm's cause is known.
            alert.data["detail"] = alert.full_detail or alert.data["detail"]
        run.unconfirmed = {**run.unconfirmed, answer.changes.mark: answer}
        return answer

    def _finish(self, write: Write, answer: Answer, saved: Changes, clock: Clock) -> Answer:
        run, joined = write.run, write.joined
        if saved:
            saved.apply_to(run.log)
            run.clock, run.log.updated_at = clock, clock.reading
            if joined and not answer.refusal:  # A caller that is refused has nothing to lose.
                joined.note_write()
        if answer.changes.alerts:
            log_alerts(answer.changes.alerts)
        if answer.messages:
            self._waker.send(answer.messages, joined)
        run.bookmarks, run.unconfirmed = answer.bookmarks, {}
        return answer


def _hold_matches(executor: Executor, run: Loaded, news: Reported) -> list[Found]:
    """Before the report is saved. If it then never is, a match still leads to the right place."""
    wanted = matches_in(run.log, news.attempt, news.report)
    return matches.hold(executor, run.keys, wanted) if wanted else []


def _hand_over(executor: Executor, run: Loaded, news: News | None) -> None:
    """Records what this worker alone knows of a run that it cannot read, so that no doubt is left.

    That is its report, and that it will not call a claim which may have been committed.
    """
    log = run.log
    if isinstance(news, Reported):
        wanted = matches_in(log, news.attempt, news.report)
        found = [Found(match, matches.holder_of(executor, match)) for match, _ in wanted]
        report = with_clash(news.report, log, news.attempt, found)
        runs.hand_over(executor, run.keys, log.id, news.attempt, report)
    for claim in filter(None, (each.claim for each in run.unconfirmed.values())):
        with suppress(RunNotFound):  # It was not committed.
            runs.hand_over(executor, run.keys, log.id, claim, _UNREAD)


def _own_save(run: Loaded) -> Answer | None:
    """The answer that was committed though its reply was lost, with its claim as it now stands."""
    # Claims first: the same report may have been sent with one and without.
    for answer in sorted(run.unconfirmed.values(), key=lambda each: not each.claim):
        if answer.changes.are_in(run.log):
            claim = answer.claim and run.log.attempts.find(answer.claim)
            return answer._replace(claim=claim, bookmarks=None)
    return None


def log_alerts(alerts: Iterable[Alert]) -> None:
    for type, _, data, _ in alerts:
        level = logging.INFO if type in ("dead_letter.resolved", "provider.up") else logging.ERROR
        id, extra = printable(data["run_id"]), {"run_id": data["run_id"], "step": data["action"]}
        logger.log(level, "%s: %s%s", type, id and f"run {id}: ", data["detail"], extra=extra)
