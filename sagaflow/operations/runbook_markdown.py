"""Writes a runbook as Markdown, in which names stay text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sagaflow.core.log.states import Reason
from sagaflow.core.text.times import span
from sagaflow.operations.runbook import Contract, Runbook
from sagaflow.operations.runbook_states import ITEMS, DeadEnd, Option

# Names hold no square brackets, and an underscore inside a word means nothing.
_MARKUP = re.compile(r"[\\`*<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")
_CONTRACT_HEADERS = "Action, Key, Timeout, Settle, Attempts, Backoff, Verify, In a rollback"


def markdown(book: Runbook) -> str:
    return "\n\n".join(_blocks(book)) + "\n"


def _blocks(book: Runbook) -> Iterator[str]:
    yield f"# Runbook: {_text(book.saga)}"
    yield (
        "Start with `sagaflow show RUN`. It gives the run's keys (KEY below), what stands, and "
        "the commands that are safe at that moment. `resolve --not-applied` takes effect only "
        "once the action has settled."
    )
    yield f"```mermaid\n{book.diagram}\n```"
    if book.deadline:
        yield f"After {span(book.deadline)}, the saga's deadline acts like a cancel."
    if book.locks:
        yield "A parked run keeps its lock, and holds up every run that needs it."

    yield "## Contracts"
    yield "Each action has one key in a run, or one for each item, the same on every attempt."
    yield _table(_CONTRACT_HEADERS.split(", "), map(_contract_row, book.contracts))

    yield "## What the run does by itself"
    yield (
        "An action **fails** when it was rejected or ran out of attempts, and is known to have "
        "applied nothing. It **stays indeterminate** when it may have been applied, and no "
        "repeat or verify could tell."
    )
    if any("[" in ending.fault for ending in book.endings):
        yield f"An `each` is shown with {ITEMS} items."
    if any("other branches" in ending.fault for ending in book.endings):
        yield "Other branches are shown fully behind and fully ahead. They can be in between."
    rows = (
        _cells(ending.fault, ", ".join(ending.rollback) or "nothing", ending.state, ending.standing)
        for ending in book.endings
    )
    yield _table(("If", "It calls", "The run is", "What stands"), rows)

    for heading in ("Indeterminate", "Failed", "Applied, but the result was not stored"):
        if dead_ends := [each for each in book.dead_ends if _heading(each) == heading]:
            yield f"## {heading}"
            for dead_end in dead_ends:
                yield from _dead_end(dead_end)

    yield "## A late report"
    yield (
        "A worker that was given up for lost can still report a success. If its effect may then "
        "stand, or stand twice, a dead letter says so, even after the run has ended. Put it "
        "right at the provider, then run `sagaflow close RUN`. That resolves this dead letter "
        "alone: a parked run stays parked."
    )


def _contract_row(contract: Contract) -> list[str]:
    return _cells(
        contract.action,
        contract.key,
        span(contract.timeout),
        "" if contract.settle is None else span(contract.settle),
        contract.attempts,
        " to ".join(map(span, contract.backoff)),
        "yes" if contract.verify else "no",
        contract.in_a_rollback,
    )


def _heading(dead_end: DeadEnd) -> str:
    if dead_end.reason is Reason.UNSTORABLE_RESULT:
        return "Applied, but the result was not stored"
    return "Indeterminate" if dead_end.in_doubt else "Failed"


def _dead_end(dead_end: DeadEnd) -> Iterator[str]:
    when = ", in a rollback" if dead_end.during_rollback else ""
    yield f"### {_text(dead_end.action)}{when} (`{dead_end.reason}`)"
    yield _table(("How", "What stands"), (_cells(c.story, c.standing) for c in dead_end.cases))
    for safe, headers in ((True, ("Safe move", "What it does")), (False, ("Refused", "Why"))):
        options = [option for option in dead_end.moves if option.safe is safe]
        yield _table(headers, ([_move(option), _text(option.reason)] for option in options))


def _move(option: Option) -> str:
    return f"`{option.command if option.safe else option.move}` {option.condition}".strip()


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


def _cells(*values: object) -> list[str]:
    return [_text(str(value)) for value in values]


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
