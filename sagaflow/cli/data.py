"""Commands that erase runs, and that move stored values to another key."""

from collections import Counter
from collections.abc import Iterator

import click
from rich.console import Console

from sagaflow.cli import render
from sagaflow.cli.parameters import is_attended, json_option, name
from sagaflow.cli.root import main, operator
from sagaflow.cli.services import database_url_option, guard
from sagaflow.core.text.printing import printable
from sagaflow.core.text.tags import read_tags
from sagaflow.guard import key_table
from sagaflow.operations.data import Progress


@main.command()
@click.argument("run_ids", metavar="[RUN]...", nargs=-1, type=name)
@click.option(
    "--tag",
    "typed_tags",
    metavar="NAME=VALUE",
    multiple=True,
    help="Every run with this tag. Repeat it for runs with several.",
)
@click.option("--saga", type=name, metavar="NAME", help="With --tag: only runs of this saga.")
@click.option("--dry-run", is_flag=True, help="Only say what would be erased or refused.")
@click.option("--key-is-lost", is_flag=True, help="Also erase runs that cannot be decrypted.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@json_option
def erase(
    *,
    run_ids: tuple[str, ...],
    typed_tags: tuple[str, ...],
    saga: str | None,
    dry_run: bool,
    key_is_lost: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove the values, texts and tags of ended runs, for good. Their ids stay taken.

    Exits 1 if it refuses a run that is live or has an open dead letter. The others are erased.
    """
    tags = read_tags(typed_tags)
    if bool(run_ids) == bool(tags) or (saga and not tags):
        raise click.UsageError("Give either the ids of runs, or --tag with an optional --saga.")
    ids = list(dict.fromkeys(run_ids)) or _tagged(tags, saga)
    if ids and not (yes or dry_run):
        if not is_attended():
            raise click.UsageError(
                f"Nothing was done. To erase {len(ids):,} run(s) without a terminal, add --yes."
            )
        click.confirm(f"Erase {len(ids):,} run(s)? This cannot be undone.", abort=True, err=True)
    erased, already, refused = list[str](), list[str](), dict[str, str]()
    for id, outcome in operator().data.erase(ids, dry_run=dry_run, key_is_lost=key_is_lost):
        if isinstance(outcome, str):
            refused[id] = outcome
            click.echo(printable(outcome), err=True)
        else:
            (erased if outcome else already).append(id)
    words = f"{'Would erase' if dry_run else 'Erased'} {len(erased):,} run(s)."
    words += f" {len(already):,} had been erased before." * bool(already)
    words += f" Refused {len(refused):,}." * bool(refused)
    render.report(words, as_json, dry_run=dry_run, erased=erased, already=already, refused=refused)
    if refused:
        raise click.exceptions.Exit(1)


def _tagged(tags: dict[str, str], saga: str | None) -> list[str]:
    operator().sagas.find(tags=tags)  # Refuses a name that runs have only in another case.
    ids: list[str] = []
    more = True
    while more:
        page, more = operator().runs(1000, tags=tags, saga=saga, after=ids[-1] if ids else None)
        ids += (run.id for run in page)
    for hint in () if ids else operator().tag_hints(tags=tags) or ["No run has those tags."]:
        click.echo(printable(hint), err=True)
    return ids


@main.command()
@json_option
def reencrypt(as_json: bool) -> None:
    """Move every stored value to the first encryption key. Exits 1 if any is left.

    It runs beside live workers, and can be stopped and run again.
    """
    _follow(operator().data.reencrypt(), as_json)


@guard.command("reencrypt")
@database_url_option
@json_option
def reencrypt_guard(database_url: str, as_json: bool) -> None:
    """Move every stored value to the first key in SAGAFLOW_ENCRYPTION_KEYS."""
    _follow(key_table.reencrypt(database_url), as_json)


def _follow(pages: Iterator[Progress], as_json: bool) -> None:
    converted, busy, unreadable = 0, 0, Counter[str]()
    with Console(stderr=True).status("Converting") as status:
        for page in pages:
            converted, busy = converted + page.converted, busy + page.busy
            unreadable.update(page.unreadable)
            status.update(f"Converted {converted:,}")
    lines = [f"Converted {converted:,} row(s)."]
    lines += [f"Left {busy:,} that were in use. Run this again."] * bool(busy)
    lines += [f"Left {count:,}. {why}" for why, count in unreadable.items()]
    lines += ["Every value is now under the first key."] * (len(lines) == 1)
    facts = {"converted": converted, "busy": busy, "unreadable": unreadable.total()}
    render.report("\n".join(lines), as_json, **facts)
    if busy or unreadable:
        raise click.exceptions.Exit(1)
