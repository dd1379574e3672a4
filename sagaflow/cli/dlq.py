"""The `dlq` commands, which list the open dead letters and make one move on many of them."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import click
from rich.padding import Padding

from sagaflow.app.bulk import Outcome, Tally
from sagaflow.cli import render
from sagaflow.cli.parameters import duration, is_attended, json_option, moment, name
from sagaflow.cli.root import main, operator
from sagaflow.core.changes.chosen import UNSETTLED
from sagaflow.core.changes.moves import Request
from sagaflow.core.log.states import Reason
from sagaflow.core.move import Move
from sagaflow.core.text.printing import printable, quote
from sagaflow.core.views.dead_letters import ListedDeadLetter, Selection

_PAGE, _JSON_PAGE = 50, 2000
_WIDE_ENOUGH_FOR_A_TABLE = 150


class _Words(NamedTuple):
    """How the commands speak of a move."""

    verb: str
    done: str
    doing: str


_WORDS = {
    Move.RETRY: _Words("retry", "retried", "Retrying"),
    Move.VERIFY: _Words("verify", "verifying", "Asking"),
    Move.NOT_APPLIED: _Words("resolve", "resolved", "Resolving"),
}


@main.group()
def dlq() -> None:
    """Dead letters: what needs a person."""


def _filters(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--opened-until", type=moment, metavar="TIME", help="Opened no later than this (UTC)."
        ),
        click.option(
            "--opened-since", type=moment, metavar="TIME", help="Opened no earlier than this (UTC)."
        ),
        click.option("--newer-than", type=duration, help="Opened less than this long ago."),
        click.option("--older-than", type=duration, help="Opened more than this long ago: 2h, 7d."),
        click.option("--provider", type=name, metavar="NAME", help="Only of this provider."),
        click.option(
            "--error", type=name, metavar="TYPE", help="The last failed call's exception."
        ),
        click.option("--reason", type=click.Choice(Reason, case_sensitive=False)),
        click.option("--action", type=name, metavar="NAME", help="Only of this action."),
        click.option("--saga", type=name, metavar="NAME", help="Only of this saga."),
    ):
        command = option(command)
    return command


def _say_none_found(filters: dict[str, Any], as_json: bool) -> None:
    hints = operator().unmatched(**filters)
    words = "No open dead letters" + (" match." if any(filters.values()) else ".")
    if hints or not as_json:
        click.echo("\n".join([words, *map(printable, hints)]), err=as_json)


def _command(words: str, **options: object) -> str:
    """To paste, for the same application."""
    root = click.get_current_context().find_root()
    typed = root.get_parameter_source("path") is click.core.ParameterSource.COMMANDLINE
    parts = ["sagaflow", *(["-A", quote(root.params["path"])] if typed else []), "dlq", words]
    for option, value in options.items():
        if isinstance(value, timedelta):
            value = f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
        elif isinstance(value, datetime):
            value = value.isoformat()
        if value is not None and value is not False:
            flag = "--" + option.replace("_", "-")
            parts.append(flag if value is True else f"{flag}={quote(str(value))}")
    return " ".join(parts)


@dlq.command("list")
@_filters
@click.option("--summary", is_flag=True, help="Count them by cause.")
@click.option(
    "--limit", type=click.IntRange(1, 100_000), help=f"A page's size: {_PAGE}, or all with --json."
)
@click.option("--after", metavar="CURSOR", help="From the end of the page before.")
@json_option
def list_dead_letters(
    summary: bool, limit: int | None, after: str | None, as_json: bool, **filters: Any
) -> None:
    """List the open dead letters, oldest first."""
    if summary:
        if limit or after is not None:
            raise click.UsageError("A summary has no pages. Leave out --limit and --after.")
        _summarize(filters, as_json)
        return
    size = limit or (_JSON_PAGE if as_json else _PAGE)
    letters, more = operator().dead_letters(size, after=after, **filters)
    if as_json and limit is None:
        render.print_json_list(_to_the_end(letters, more, filters))
        more = False
    elif as_json:
        render.print_json_list(letters)
    elif letters:
        _print_page(letters)
    if not letters:
        _say_none_found(filters if after is None else {**filters, "after": after}, as_json)
    if more:
        command = _command("list", **filters, limit=limit, json=as_json, after=letters[-1].cursor)
        click.echo(f"There are more, which --summary counts. The next page:\n  {command}", err=True)


def _to_the_end(
    page: Sequence[ListedDeadLetter], more: bool, filters: dict[str, Any]
) -> Iterator[ListedDeadLetter]:
    yield from page
    while more:
        page, more = operator().dead_letters(_JSON_PAGE, after=page[-1].cursor, **filters)
        yield from page


def _print_page(letters: Sequence[ListedDeadLetter]) -> None:
    if (console := render.console()).width < _WIDE_ENOUGH_FOR_A_TABLE:
        for d in letters:
            console.print(render.text(d.run_id), style="bold", soft_wrap=True)
            about = f"{d.action}, {d.reason}, opened {d.opened_at:%Y-%m-%d %H:%M:%S} UTC"
            for line in (about, d.detail):
                console.print(Padding.indent(render.text(line), 2))
    else:
        rows = ((d.run_id, d.action, d.reason, d.opened_at, d.detail) for d in letters)
        console.print(render.table(("Run", "Action", "Reason", "Opened (UTC)", "Detail"), rows))


def _summarize(filters: dict[str, Any], as_json: bool) -> None:
    causes = operator().dead_letter_causes(**filters)
    if as_json:
        render.print_json(causes)
    elif causes:
        headers = ("Count", "Saga", "Action", "Reason", "Error", "Provider", "Oldest (UTC)")
        rows = (
            (f"{c.dead_letters:,}", c.saga, c.action, c.reason, c.error, c.provider, c.oldest)
            for c in causes
        )
        grid = render.table(headers, rows)
        for column in grid.columns:
            column.no_wrap = True
        console = render.console()
        console.width = 10_000  # A name that is folded or cut cannot be copied into a filter.
        console.print(grid)
    if not causes:
        _say_none_found(filters, as_json)


def _bulk_move(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        json_option,
        click.option("--note", help="Why, for each run's history."),
        click.option("--yes", "-y", is_flag=True, help="Do not ask, however many match."),
        click.option(
            "--count",
            type=click.IntRange(0),
            metavar="N",
            help="Do not ask, and refuse unless exactly N dead letters match.",
        ),
        click.option("--dry-run", is_flag=True, help="Only say what would be done, and what not."),
        _filters,
    ):
        command = option(command)
    return command


@dlq.command()
@_bulk_move
def retry(note: str | None, **given: Any) -> None:
    """Retry every dead letter where that is safe, and leave the others."""
    _move_all(Request(Move.RETRY, note=note), **given)


@dlq.command()
@_bulk_move
def verify(note: str | None, **given: Any) -> None:
    """Have workers ask the provider about every action in doubt."""
    _move_all(Request(Move.VERIFY, note=note), **given)


@dlq.command()
@click.option("--not-applied", is_flag=True, help="The provider has nothing for any of the keys.")
@click.option("--new-key", is_flag=True, help="Try again under new keys.")
# Or click would answer it with "Did you mean --not-applied?".
@click.option("--applied", is_flag=True, hidden=True)
@_bulk_move
def resolve(
    not_applied: bool, applied: bool, new_key: bool, note: str | None, **given: Any
) -> None:
    """State that none of the actions was applied. Each is then tried again."""
    if applied:
        raise click.UsageError(
            "What was applied is resolved one at a time: sagaflow resolve RUN --applied."
        )
    if not not_applied:
        raise click.UsageError("Say what you found at the provider: --not-applied.")
    _move_all(Request(Move.NOT_APPLIED, note=note, new_key=new_key), **given)


def _move_all(
    request: Request, dry_run: bool, count: int | None, yes: bool, as_json: bool, **filters: Any
) -> None:
    selection, words = operator().select_dead_letters(**filters), _WORDS[request.move]
    total = len(selection)
    if not total:
        _say_none_found(filters, as_json)
    if count not in (None, total):
        again = _command(request.move, **filters, **_options_of(request), dry_run=True)
        raise click.ClickException(
            f"Nothing was done: --count is {count}, but {_dead_letters(total)} matched. "
            f"Look again, with the same filters:\n  {again}"
        )
    if total and not (dry_run or yes or count):
        _confirm(request.move, selection)
    bar: Any = click.progressbar(
        length=total,
        label="Checking" if dry_run else words.doing,
        show_pos=True,
        file=sys.stderr,
        hidden=not (total and sys.stderr.isatty()),
    )
    with closing(_Tally()) as tally:
        with bar:
            for outcome in operator().move_all(selection, request, dry_run=dry_run):
                bar.update(tally.add(outcome))
        # Once pasted, it would take in those that settled only after the person's look.
        suggest = dry_run and tally.moved and not tally.left[UNSETTLED]
        command = _tied_command(request, selection, filters) if suggest else None
        if as_json:
            facts = {"dry_run": dry_run, "count": total, words.done: tally.runs}
            tally.print_json(facts | {"command": command})
        elif total:
            verb = f"Would {words.verb}" if dry_run else words.done.capitalize()
            click.echo("\n".join(tally.lines(verb, selection)))
            if command and request.move is Move.NOT_APPLIED:
                listing = _command("list", **_tied(selection, filters), json=True)
                click.echo(f"The keys to look up at the provider:\n  {listing}")
            if command:
                click.echo(f"To do it, for these dead letters and no later one:\n  {command}")
            elif dry_run and tally.left[UNSETTLED]:
                click.echo("Look at the provider once all have settled, or add --older-than.")


def _tied_command(request: Request, selection: Selection, filters: dict[str, Any]) -> str:
    tied = _tied(selection, filters)
    return _command(request.move, **tied, **_options_of(request), count=len(selection))


def _tied(selection: Selection, filters: dict[str, Any]) -> dict[str, Any]:
    """Their ages become times, since an age would mean other dead letters by then."""
    tied = {**filters, "older_than": None, "newer_than": None, "opened_until": selection.newest}
    if filters["newer_than"] is not None:
        tied["opened_since"] = selection.oldest
    return tied


def _options_of(request: Request) -> dict[str, object]:
    return {"new_key": request.new_key, "note": request.note}


def _confirm(move: Move, selection: Selection) -> None:
    """A retry or a verify rests on the log alone, so a script need not confirm one."""
    about = _dead_letters(len(selection))
    if not is_attended():
        if move is Move.NOT_APPLIED:
            raise click.UsageError(
                f"Nothing was done. To confirm {about} without a terminal, "
                f"add --count={len(selection)} or --yes."
            )
    elif move is Move.NOT_APPLIED:
        question = f"Resolve {about} as not applied? Any that was applied may be applied twice."
        click.confirm(question, abort=True, err=True)
    else:
        question = f"{_WORDS[move].verb.capitalize()} {about}, where that is safe?"
        click.confirm(question, abort=True, err=True)


def _dead_letters(count: int) -> str:
    return f"{count:,} dead letter{'s' * (count != 1)}"


class _Tally(Tally):
    """It also keeps every refusal, in a file once they are many."""

    def __init__(self) -> None:
        super().__init__()
        self._refusals = SpooledTemporaryFile(1 << 20, "w+")  # noqa: SIM115

    def add(self, outcome: Outcome) -> int:
        for left in outcome.left:
            print(json.dumps({"run_id": outcome.run_id, **left._asdict()}), file=self._refusals)
        return super().add(outcome)

    def lines(self, verb: str, selection: Selection) -> Iterable[str]:
        line = f"{verb} {self.moved:,}. Left {self.left.total():,}."
        if len(selection) > (runs := len(selection.seqs)):
            line += f" {runs:,} run{'s' * (runs != 1)} had these {_dead_letters(len(selection))}."
        yield line
        for why, count in self.left.most_common():
            yield f"  {count:,} {why}{', such as' * (count > 1)}:"
            yield f"    {printable(self.examples[why])}"

    def print_json(self, facts: dict[str, object]) -> None:
        click.echo(json.dumps(facts, indent=2).removesuffix("\n}") + ',\n  "left": ', nl=False)
        self._refusals.seek(0)
        render.print_json_list(map(json.loads, self._refusals))
        click.echo("}")

    def close(self) -> None:
        self._refusals.close()
