"""Recovery from a terminal: the moves, `show`, `list` and `dlq`."""

import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from sagaflow import Refused
from tests.support.database import unique_name
from tests.support.on_call import (
    HOSTILE_ERROR,
    HOSTILE_IDS,
    as_bash_reads,
    command_line,
    let_pass,
    park,
    park_while_search_is_down,
)
from tests.support.provider import APPLY_THEN_500, FAIL_WITH_500, REFUSE
from tests.support.worker import ROOT


def suggested(output, words):
    return next(line.strip() for line in output.splitlines() if re.match(rf" +{words}", line))


def test_the_74_minute_incident_ships_one_parcel(shop):
    id = f"order's {unique_name('7')}"
    ledger, _ = park(shop, "parcel", "post_parcel", APPLY_THEN_500, id=id)
    let_pass(shop, ledger, minutes=74)
    ledger.remember_keys("post_parcel", 0)

    refusal = command_line(shop, "retry", id)

    assert refusal.exit_code == 1
    assert "could apply it twice" in refusal.stderr
    assert ledger.effect("post_parcel").key in refusal.stderr
    command = suggested(refusal.stderr, "sagaflow resolve .* --applied")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-c", command.replace("JSON", "'\"L1\"'") + " --note 'carrier has it'"],
        env={**shop.env, "PATH": path, "SAGAFLOW_APP": shop.module, "LOGNAME": "ana"},
        cwd=ROOT,
        check=True,
    )
    assert shop.wait(ledger).result(shop.app.parking.post_parcel) == "L1"
    assert ledger.called == ["charge", "post_parcel"]
    shown = command_line(shop, "show", id).stdout
    assert re.search(r"declared applied by ana@\S+: carrier has it", shown)


def test_a_command_from_an_old_alert_does_not_act_on_the_next_parking(shop, tmp_path):
    ledger, run = park(shop, "payout", "pay_out", FAIL_WITH_500)
    ledger.script("pay_out", APPLY_THEN_500)
    [(alert,)] = shop.query("SELECT data FROM sagaflow.alert WHERE run_id = %s", run.id)
    command = next(each for each in alert["commands"] if "--not-applied" in each)
    arguments = as_bash_reads(command, tmp_path)
    assert command_line(shop, *arguments).exit_code == 0
    assert shop.wait(ledger).state == "parked"

    again = command_line(shop, *arguments)

    assert (again.exit_code, "another dead letter" in again.stderr) == (1, True)
    assert len(ledger.calls("pay_out")) == 2


def test_not_applied_says_when_it_is_allowed_and_may_change_the_key(shop):
    ledger, run = park(shop, "slow_payout", "pay_slowly", FAIL_WITH_500)

    arguments = ("resolve", run.id, "--not-applied", "--new-key")

    early = command_line(shop, *arguments)

    assert early.exit_code == 1
    assert re.search(r"UTC \((60|59\.\d) min from now", early.stderr)
    let_pass(shop, ledger, hours=1)
    assert command_line(shop, *arguments).exit_code == 0
    assert shop.wait(ledger).state == "completed"
    assert ledger.effect("pay_slowly").key != run.steps["pay_slowly"].key


@pytest.mark.parametrize(
    ("move", "effects"),
    [
        ("retry", ["send_invoice", "pack"]),
        ("skip", ["pack"]),
        ("compensate", ["refund"]),
        ("cancel", ["refund"]),
        ("close", []),
    ],
)
def test_each_command_makes_its_move_with_its_note(shop, move, effects):
    ledger, run = park(shop, "invoicing", "send_invoice", REFUSE)

    assert command_line(shop, move, run.id, "--note", "ticket 12").exit_code == 0

    assert any(entry.text.endswith(": ticket 12") for entry in shop.wait(ledger).history)
    assert ledger.effects[1:] == effects


def test_cancel_with_seen_is_refused_when_stale_or_repeated(shop):
    ledger, run = park(shop, "invoicing", "send_invoice", REFUSE)
    seen = re.search(r"--seen \d+", command_line(shop, "show", run.id).stdout)[0].split()

    stale = command_line(shop, "cancel", run.id, "--seen", "0")
    assert (stale.exit_code, "moved on" in stale.stderr) == (1, True)
    assert shop.wait(ledger).history == run.history

    assert command_line(shop, "cancel", run.id, *seen).exit_code == 0
    assert shop.wait(ledger).state == "compensated"
    repeat = command_line(shop, "cancel", run.id, "--seen", "2")
    assert (repeat.exit_code, "already compensated" in repeat.stderr) == (1, True)
    assert command_line(shop, "cancel", run.id).exit_code == 0
    assert ledger.effects == ["charge", "refund"]


def test_show_suggests_a_cancel_that_holds_for_a_run_that_was_recovered(shop):
    ledger, run = park(shop, "invoicing", "send_invoice", REFUSE)
    gate = ledger.hold("pack")
    run.retry()
    gate.wait()

    command = suggested(command_line(shop, "show", run.id).stdout, "sagaflow cancel")

    assert command.endswith("--seen 2")
    assert command_line(shop, *command.split()[1:]).exit_code == 0
    gate.release()
    assert shop.wait(ledger).state == "compensated"


def test_a_repeated_move_says_who_made_it(shop):
    ledger, run = park(shop, "invoicing", "send_invoice", REFUSE)
    gate = ledger.hold("pack")
    run.retry(by="ana")
    gate.wait()

    with pytest.raises(Refused, match="Already retried by ana"):
        run.retry(by="bo")
    for options in ((), ("--action", "send_invoice")):
        again = command_line(shop, "retry", run.id, *options)
        assert (again.exit_code, "Already retried by ana" in again.stderr) == (1, True)
    assert "Already" not in command_line(shop, "skip", run.id).stderr
    run.cancel(by="cy")
    again = command_line(shop, "cancel", run.id, "--note", "second")
    gate.release()

    assert (again.exit_code, again.stdout.startswith("Already cancelled by cy")) == (0, True)
    assert "nothing more was recorded" in again.stdout
    assert (shop.wait(ledger).state, len(ledger.calls("send_invoice"))) == ("compensated", 2)


@pytest.mark.parametrize("typed", ["LBL-123", "123"])
def test_a_text_result_needs_no_quotes(shop, typed):
    ledger, run = park(shop, "payout", "pay_out", APPLY_THEN_500)

    command_line(shop, "resolve", run.id, "--applied", "--result", f" {typed}\r\n")

    assert shop.wait(ledger).result(shop.app.parking.pay_out) == typed


def test_verify_waits_and_shows_the_outcome(shop):
    ledger, _ = park_while_search_is_down(shop)

    said = command_line(shop, "verify", ledger.run_id, "--wait", "60").stdout

    assert said.splitlines()[0].endswith("completed")
    assert "verify found it applied" in said


def test_mistyped_commands_say_what_to_type(shop):
    ledger, run = park(shop, "payout", "pay_out", APPLY_THEN_500)

    for arguments, complaint in [
        (["resolve", run.id], "either --applied or --not-applied"),
        (["resolve", run.id, "--applied", "--not-applied"], "either --applied or --not-applied"),
        (["resolve", run.id, "--applied"], "Give it with --result"),
        (["resolve", run.id, "--applied", "--result", "JSON"], "only marks the place"),
        (["retry", run.id, "--force"], "No such option"),
        (["retry", "nobody"], "There is no run 'nobody'"),
        (["show", "\udcff"], "no such run"),
        (["list", "--older-than", "5"], "Give a number and a unit"),
        (["list", "--after", "nobody"], "no run 'nobody'"),
        (["list", "--after", "\udcff"], "cannot hold"),
        (["list", "--saga", "\udcff"], "cannot hold"),
        (["dlq", "retry", "--saga", " "], "empty"),
    ]:
        result = command_line(shop, *arguments)
        assert (result.exit_code != 0, complaint in result.stderr) == (True, True), arguments

    assert shop.wait(ledger).history == run.history


def test_show_gives_keys_errors_what_stands_and_both_kinds_of_move(shop):
    ledger, run = park(shop, "payout", "pay_out", APPLY_THEN_500)

    story, _, moves = command_line(shop, "show", run.id).stdout.partition("Safe moves")
    document = json.loads(command_line(shop, "show", run.id, "--json").stdout)

    key = ledger.effect("pay_out").key
    assert "Standing: charge, possibly pay_out" in story
    assert re.search(rf"pay_out +indeterminate +1 +{key}", story)
    assert "ProviderError: HTTP 500" in story
    safe, _, refused = moves.partition("Refused")
    assert f"sagaflow close {run.id}" in safe
    assert "retry" not in safe
    assert "A retry could apply it twice" in refused
    assert document["steps"]["pay_out"]["error"] == {"type": "ProviderError", "text": "HTTP 500"}
    assert document["standing"] == {"applied": ["charge"], "in_doubt": ["pay_out"]}


@pytest.mark.parametrize("start", HOSTILE_IDS, ids=range(len(HOSTILE_IDS)))
def test_hostile_ids_and_errors_stay_text_in_the_terminal_and_in_bash(shop, tmp_path, start):
    ledger = shop.provider.ledger(start + unique_name(""))
    run = shop.finish("parking.outburst", ledger, HOSTILE_ERROR)

    shown = command_line(shop, "show", "--", run.id, color=True).stdout
    outputs = [
        command_line(shop, *arguments, color=True).output
        for arguments in (
            ["list", "--saga", "outburst"],
            ["dlq", "list", "--saga", "outburst"],
            ["dlq", "retry", "--saga", "outburst"],
            ["retry", "--", run.id],
            as_bash_reads(suggested(shown, "sagaflow close"), tmp_path),
        )
    ]

    assert shop.wait(ledger).state == "closed"
    assert list(tmp_path.iterdir()) == []
    assert all(line.isprintable() for text in (shown, *outputs) for line in text.split("\n"))
    assert r"\x1b[2J\x1b]0;x\x07[/bold] [link=x]y" in shown


def test_list_pages_without_gaps_and_filters(deploy, tmp_path):
    shop = deploy()
    for id in HOSTILE_IDS:
        shop.app.parking.parcel.start(id=id)
    shop.query("UPDATE sagaflow.run SET created_at = now() - interval '2 h'")  # All in a tie.
    shop.app.parking.payout.start(id="new").cancel()

    def listed(*options):
        result = command_line(shop, "list", "--json", *options)
        return [run["id"] for run in json.loads(result.stdout)], result.stderr

    seen, after = [], []
    for _ in range(7):
        page, hint = listed("--limit", "1", *after)
        seen += page
        after = as_bash_reads(f"sagaflow {hint.partition('add ')[2]}", tmp_path)

    assert (seen, hint) == (["new", *sorted(HOSTILE_IDS, reverse=True)], "")
    assert listed("--saga", "payout")[0] == listed("--state", "compensated")[0] == ["new"]
    assert listed("--newer-than", "1h")[0] == ["new"]
    assert listed("--older-than", "1h")[0] == seen[1:]


def test_dlq_retry_takes_the_safe_ones_and_counts_the_rest(deploy):
    shop = deploy()
    shop.worker(pool="solo")
    invoices = [park(shop, "invoicing", "send_invoice", REFUSE)[0] for _ in range(3)]
    fresh, stale = (park(shop, "parcel", "post_parcel", APPLY_THEN_500)[0] for _ in range(2))
    let_pass(shop, stale, minutes=74)
    payout, _ = park(shop, "payout", "pay_out", APPLY_THEN_500)

    def dlq(*arguments):
        return command_line(shop, "dlq", *arguments).stdout

    assert dlq("retry", "--dry-run").startswith("Would retry 4. Left 2")
    assert dlq("retry", "--older-than", "1h") == "No open dead letters match.\n"
    assert len(json.loads(dlq("list", "--json"))) == 6
    assert len(json.loads(dlq("list", "--json", "--reason", "failed"))) == 3
    assert dlq("retry", "--action", "send_invoice").startswith("Retried 3. Left 0")
    report = json.loads(dlq("retry", "--json", "--note", "outage over"))

    assert report["retried"] == [fresh.run_id]
    assert [each["run_id"] for each in report["left"]] == [stale.run_id, payout.run_id]
    assert {shop.wait(ledger).state for ledger in (*invoices, fresh)} == {"completed"}
    assert fresh.effects == stale.called == ["charge", "post_parcel"]
    assert payout.called == ["charge", "pay_out"]


@pytest.mark.parametrize("command", [("dlq", "list"), ("list",), ("show",)])
def test_ids_and_keys_can_be_copied_from_a_narrow_terminal(deploy, command):
    shop = deploy(celery={"task_always_eager": True})
    ledger, run = park(shop, "payout", "pay_out", APPLY_THEN_500, id=str(uuid.uuid4()))
    wanted = ledger.calls("pay_out")[0].key if command == ("show",) else run.id
    arguments = (*command, run.id) if command == ("show",) else command

    shown = command_line(shop, *arguments, env={"TTY_COMPATIBLE": "1", "COLUMNS": "70"}).output

    assert wanted in shown.partition("Safe moves")[0]


def test_a_result_saved_with_a_byte_order_mark_is_read(shop):
    ledger, run = park(shop, "payout", "pay_out", APPLY_THEN_500)

    command_line(shop, "resolve", run.id, "--applied", '--result=\ufeff"po_1"\r\n')

    assert shop.wait(ledger).result(shop.app.parking.pay_out) == "po_1"
