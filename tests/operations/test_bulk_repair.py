"""`dlq list`, and the moves on many dead letters at once."""

import json
import os
import pty
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest
from celery import Celery

from sagaflow import Sagaflow, each, optional
from sagaflow.app.operator import Operator
from sagaflow.core.changes.moves import Request
from sagaflow.core.move import Move
from tests.flows.payees import Bank
from tests.support.database import query
from tests.support.on_call import (
    HOSTILE_IDS,
    as_bash_reads,
    command_line,
    park,
    park_while_search_is_down,
)
from tests.support.provider import APPLY_THEN_500, FAIL_WITH_500, PATIENCE
from tests.support.worker import ROOT

RESOLVE = ("resolve", "--not-applied")


@pytest.fixture
def office(database_url):
    """Runs park as they start, with the errors in `faults`. Nothing takes them up again."""
    celery = Celery(broker="memory://", set_as_current=False)
    sagas, faults = Sagaflow(celery, database_url), []

    def paying(name, settle):
        def pay(ctx) -> None:
            if faults and (fault := faults.pop(0)):
                raise fault("down")

        options = {"idempotent": False, "irreversible": True, "attempts": 1}
        return sagas.step(name=name, settle=settle, **options)(pay)

    pay = paying("pay", 0)
    declared = {
        "single": sagas.saga("single", pay),
        "slow": sagas.saga("slow", paying("pay_slowly", 3600)),
        "batch": sagas.saga("batch", each(optional(pay), over=lambda ctx: range(ctx.input))),
    }

    def failing(errors, act):
        faults[:], celery.conf.task_always_eager = errors, True
        run = act().wait(PATIENCE)
        celery.conf.task_always_eager = False
        return run

    def start(saga, *errors, id=None):
        return failing(errors, lambda: declared[saga].start(len(errors), id=id))

    office = SimpleNamespace(app=SimpleNamespace(sagas=sagas), operator=Operator(sagas))
    office.start, office.failing = start, failing
    office.query = lambda *statement: query(database_url, *statement)
    yield office
    sagas.close()


def dlq(deployment, *arguments):
    return command_line(deployment, "dlq", *arguments)


def listed(deployment, *filters):
    return json.loads(dlq(deployment, "list", "--json", *filters).stdout)


def suggested(text, directory):
    return as_bash_reads(text.splitlines()[-1], directory)


def test_workers_apply_each_effect_once_after_bulk_repair(deploy):
    shop = deploy()
    shop.worker(pool="solo")
    unpaid = [park(shop, "payout", "pay_out", FAIL_WITH_500)[0] for _ in range(2)]
    traced, _ = park_while_search_is_down(shop)
    unsettled, _ = park(shop, "slow_payout", "pay_slowly", APPLY_THEN_500)

    said = dlq(shop, "verify").stdout
    assert said.startswith("Verifying 1. Left 3.\n  3 without a verify")
    assert shop.wait(traced).state == "completed"
    planned = dlq(shop, *RESOLVE, "--dry-run").stdout
    assert planned.startswith("Would resolve 2. Left 1.\n  1 not settled")
    assert "sagaflow dlq" not in planned
    report = json.loads(dlq(shop, *RESOLVE, "--count=3", "--json", "--note=not in the file").stdout)

    assert report["resolved"] == [ledger.run_id for ledger in unpaid]
    assert [(d["run_id"], d["why"]) for d in report["left"]] == [(unsettled.run_id, "not settled")]
    for ledger in unpaid:
        run = shop.wait(ledger)
        assert (run.state, ledger.effects) == ("completed", ["charge", "pay_out", "pack"])
        assert any("not in the file" in entry.text for entry in run.history)
    assert len(traced.calls("pay_traceably")) == traced.effects.count("pay_traceably") == 1
    assert unsettled.called == ["pay_slowly"]


def test_every_chosen_item_is_paid_once(deploy):
    parts = deploy("tests.apps.parts", celery={"task_always_eager": True})
    names = ["ann", "bob", "cy", "dan"]
    bank = Bank(parts, names, ann=[FAIL_WITH_500], bob=[APPLY_THEN_500], dan=[FAIL_WITH_500])
    run = bank.start().wait(PATIENCE)
    run.resolve(applied=True, result="by-hand", action="transfer[1]").wait(PATIENCE)

    said = dlq(parts, *RESOLVE, "--action=transfer", "--yes").stdout

    assert said == "Resolved 2. Left 0. 1 run had these 2 dead letters.\n"
    assert (parts.wait(bank.ledger).state, bank.paid) == ("completed", dict.fromkeys(names, 1))


def test_only_the_items_that_match_are_answered(office):
    office.start("batch", OSError, None, KeyError, OSError)

    dlq(office, *RESOLVE, "--error=OSError", "--count=2")

    assert [letter["action"] for letter in listed(office)] == ["pay[2]"]


def test_a_dead_letter_that_opens_after_the_choice_is_left(office):
    run = office.start("batch", OSError, OSError)
    chosen = office.operator.select_dead_letters()
    office.failing([OSError], lambda: run.resolve(applied=False, action="pay[0]"))
    office.start("single", OSError)

    [(_, moved, [left])] = office.operator.move_all(chosen, Request(Move.NOT_APPLIED))

    assert (moved, left.why, left.dead_letters) == (1, "answered since it was chosen", 1)
    assert [letter["action"] for letter in listed(office)] == ["pay[0]", "pay"]


def test_a_call_that_settles_after_the_choice_is_left(office):
    office.start("slow", OSError)
    chosen = office.operator.select_dead_letters()
    [(clock,)] = office.query("SELECT pg_get_functiondef('sagaflow.now'::regproc)")
    office.query(clock.replace("clock_timestamp()", "clock_timestamp() + interval '2 h'"))

    [(_, moved, [left])] = office.operator.move_all(chosen, Request(Move.NOT_APPLIED))

    assert (moved, "had not settled when it was chosen" in left.reason) == (0, True)
    assert dlq(office, *RESOLVE, "--yes").stdout == "Resolved 1. Left 0.\n"


def test_a_dry_run_gives_a_command_for_what_it_saw(office, tmp_path):
    first, _ = (office.start("single", OSError) for _ in range(2))
    office.start("single", None)  # Or the provider would be down.

    def plan():
        before = listed(office)
        said = dlq(office, *RESOLVE, "--newer-than=1h", "--dry-run").stdout
        assert listed(office) == before
        listing = suggested(said.partition("To do it")[0], tmp_path)
        keys = {letter["key"] for letter in json.loads(command_line(office, *listing).stdout)}
        assert len(keys) == 2
        assert keys <= {str(key) for (key,) in office.query("SELECT key FROM sagaflow.attempt")}
        return suggested(said, tmp_path)

    stale = plan()
    office.failing([OSError], lambda: first.resolve(applied=False))
    refused = command_line(office, *stale)
    assert (refused.exit_code, len(listed(office))) == (1, 2)
    assert "--count is 2, but 1 dead letter matched" in refused.stderr
    assert {"--dry-run", stale[-2]} <= set(suggested(refused.stderr, tmp_path))

    fresh, later = plan(), office.start("single", OSError)
    assert command_line(office, *fresh).stdout == "Resolved 2. Left 0.\n"
    assert [letter["run_id"] for letter in listed(office)] == [later.id]


def test_what_is_unconfirmed_or_mistyped_changes_nothing(office):
    office.start("single", OSError)

    for arguments, message in [
        (RESOLVE, "add --count=1 or --yes"),
        ((*RESOLVE, "--count=0", "--yes"), "but 1 dead letter matched"),
        ((*RESOLVE, "--yes", "--error="), "empty"),
        ((*RESOLVE, "--yes", "--opened-until=noon"), "is not a time"),
        (("resolve", "--yes"), "Say what you found"),
        (("resolve", "--applied", "--yes"), "one at a time"),
        (("list", "--after=order-7"), "no place in the list"),
        (("list", "--summary", "--limit=5"), "no pages"),
    ]:
        result = dlq(office, *arguments)
        assert (result.exit_code > 0, message in result.stderr) == (True, True), arguments
    assert len(listed(office)) == 1


def test_a_terminal_is_asked_and_sees_progress(deploy):
    shop = deploy(celery={"task_always_eager": True})
    ledger, _ = park(shop, "payout", "pay_out", FAIL_WITH_500)

    def answering(answer):
        ours, theirs = pty.openpty()
        with open(ours, "r+b", buffering=0) as terminal, open(theirs, "wb", buffering=0) as end:
            terminal.write(answer)
            command = [sys.executable, "-m", "sagaflow.cli", "-A", shop.module, "dlq", *RESOLVE]
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), end)
            subprocess.run(command, env=shop.env, cwd=ROOT, timeout=PATIENCE, **streams)
            end.write(b"\0")
            return b"".join(iter(lambda: os.read(ours, 1), b"\0")).decode()

    assert "Resolve 1 dead letter as not applied?" in answering(b"\n")
    assert ledger.called == ["charge", "pay_out"]
    assert "1/1" in answering(b"y\n")
    assert ledger.effects == ["charge", "pay_out", "pack"]


def test_each_row_of_the_summary_is_a_filter(office):
    office.start("batch", OSError, None, OSError, None, KeyError, None, OSError, None)
    lost, named = (office.start("single", ConnectionError) for _ in range(2))
    office.query(
        "UPDATE sagaflow.attempt SET outcome = 'lost', end_seq = NULL, error_type = NULL "
        "WHERE run_id = %s",
        lost.id,
    )
    office.query(
        """UPDATE sagaflow.attempt SET terms = terms::jsonb || '{"provider": "bank"}' """
        "WHERE run_id = %s",
        named.id,
    )

    rows = [line.split()[:6] for line in dlq(office, "list", "--summary").stdout.splitlines()[1:]]

    assert [" ".join(row) for row in rows] == [
        "3 batch pay indeterminate OSError pay",
        "1 batch pay indeterminate KeyError pay",
        "1 single pay indeterminate WorkerLost pay",
        "1 single pay indeterminate ConnectionError bank",
    ]
    for count, *values in rows:
        names = ("saga", "action", "reason", "error", "provider")
        filters = [f"--{name}={value}" for name, value in zip(names, values, strict=True)]
        letters, [cause] = listed(office, *filters), listed(office, "--summary", *filters)
        assert len(letters) == cause["dead_letters"] == int(count)
        assert cause["oldest"] == letters[0]["opened_at"]
    for typed in ("connectionerror", "requests.exceptions.ConnectionError"):
        assert [letter["run_id"] for letter in listed(office, "--error", typed)] == [named.id]
    assert dlq(office, "verify", "--provider=bnak", "--error=oserror").stdout == (
        "No open dead letters match.\nNone has the provider 'bnak'. They have: bank, pay.\n"
    )
    nothing = dlq(office, "list", "--json", "--error=Nope")
    assert (nothing.stdout, "KeyError, OSError" in nothing.stderr) == ("[]\n", True)


def test_pages_have_no_gaps_while_dead_letters_are_resolved(office, tmp_path):
    for id in HOSTILE_IDS:
        office.start("single", OSError, id=id)
        office.start("single", None)
    office.start("batch", OSError, KeyError, OSError, id="zz")
    office.query("UPDATE sagaflow.dead_letter SET opened_at = now() - interval '2 h'")  # A tie.

    seen, command = [], shlex.split("dlq list --json --limit 1 --error oserror --older-than 90m")
    while command:
        result = command_line(office, *command)
        [letter] = json.loads(result.stdout)
        seen.append((letter["run_id"], letter["action"]))
        office.app.sagas.get(letter["run_id"]).resolve(applied=True, action=letter["action"])
        command = result.stderr and suggested(result.stderr, tmp_path)

    assert seen == [
        *((id, "pay") for id in sorted(HOSTILE_IDS)),
        ("zz", "pay[0]"),
        ("zz", "pay[2]"),
    ]


def test_text_stops_at_a_page_and_json_gives_all(office):
    office.start("single", OSError)
    office.query(
        "INSERT INTO sagaflow.dead_letter SELECT copy.* FROM sagaflow.dead_letter d, "
        "generate_series(100, 4199) n, jsonb_populate_record(d, jsonb_build_object('seq', n)) copy"
    )

    page = dlq(office, "list")

    assert (len(page.stdout.splitlines()), "--after=" in page.stderr) == (51, True)
    cursors = [letter["cursor"] for letter in listed(office)]
    assert len(cursors) == len(set(cursors)) == 4101
