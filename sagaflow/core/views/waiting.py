"""What a live run waits for, and until when."""

from collections.abc import Iterator
from operator import attrgetter

from sagaflow.core.log.log import Attempt
from sagaflow.core.log.states import FINAL, EntryType, Kind, Role
from sagaflow.core.rules.decide import next_for
from sagaflow.core.rules.decision import Decision, Situation
from sagaflow.core.rules.verdict import Work
from sagaflow.core.text.printing import literal
from sagaflow.core.text.times import clock_time, span

_MOST = 3


def waits_of(run: Situation) -> list[str]:
    """A sentence for each of the first few. A hold and a lock are told of elsewhere."""
    log = run.log
    if log.state in FINAL:
        return []
    decision, held = next_for(run), log.waiting_holds()
    work = decision.work if isinstance(decision, Decision) else ()
    work = sorted((w for w in work if w.address.whole not in held), key=attrgetter("at"))
    running, later = log.attempts.running(), [each for each in work if each.at > run.now]
    due = next((each for each in work if each.at <= run.now), None)
    said = [
        *(_for_a_worker(run, due) if due or not (running or held) else ()),
        *(_running(run, attempt) for attempt in running[:_MOST]),
        *(_later(run, each) for each in later[:_MOST]),
    ]
    if due and not said:  # This program lacks the action, and so cannot tell why.
        wakes = (wake.due_at for wake in log.wakes.values())
        said = [f"Waits until {_when(run, at)}." for at in sorted(wakes)[:1]]
    if more := len(running[_MOST:]) + len(later[_MOST:]):
        said.append(f"{more:,} more action{'s are' if more > 1 else ' is'} running or waiting.")
    passed = log.first(EntryType.ROLLBACK) or log.first(EntryType.DEADLINE_MISSED)
    if log.deadline is not None and not passed:
        said.append(f"The run's deadline is {_when(run, log.deadline)}.")
    return said


def _for_a_worker(run: Situation, work: Work | None) -> Iterator[str]:
    what = f" to run {run.evidence(work.address).name}" if work else ""
    for queue, wake in run.log.wakes.items():
        if wake.due_at <= run.now:
            yield (
                f"Waits for a worker on queue {literal(queue)}{what}, since "
                f"{_when(run, wake.due_at)}, and until one takes it."
            )


def _running(run: Situation, attempt: Attempt) -> str:
    name = attempt.address.label(attempt.action)
    what = f"{'attempt' if attempt.kind is Kind.CALL else 'verify'} {attempt.number} of {name}"
    limit = "times" if run.now < attempt.deadline else "timed"
    return (
        f"Waits for {what}, on {attempt.worker}. It {limit} out at {_when(run, attempt.deadline)}."
    )


def _later(run: Situation, work: Work) -> str:
    action, until = run.evidence(work.address), f"until {_when(run, work.at)}"
    name, role = action.name, work.address.role
    if pause := run.log.plan.pauses.get(work.address.name):
        return f"Waits for signal {name} {until}." if pause.for_signal else f"Sleeps {until}."
    if work.awaits_answer and (accepted := action.accepted()):
        return f"Waits for the answer about {name} until {_when(run, action.answer_by(accepted))}."
    if role is Role.UNTIL and work.kind is None:
        return f"Waits for round {work.address.indexes[-1] + 1:,} {until}."
    if work.kind is Kind.VERIFY:
        return f"Waits to verify {name} {until}."
    if work.kind is Kind.CALL and action.calls:
        return f"Backs off {until}, and then makes attempt {len(action.calls) + 1} of {name}."
    if role is Role.PART:
        return f"Waits {until}, when no slow call of its failed part can land any more."
    step = work.address.step if work.kind else name
    return f"Waits {until}, when no slow call of {step} can land any more."


def _when(run: Situation, at: float) -> str:
    distance = span(round(abs(at - run.now)))
    return f"{clock_time(at)} ({f'in {distance}' if at > run.now else f'{distance} ago'})"
