import shlex

from sagaflow.testing.processes import wait_until
from tests.support.on_call import command_line
from tests.support.provider import FAIL_WITH_500, PATIENCE, REFUSE


def test_a_false_condition_skips_the_step_and_its_compensation(flows):
    ledger = flows.ledger()
    ledger.script("pack", REFUSE)
    run = flows.finish("gift", ledger, False)

    assert (run.state, run.steps["wrap"].state) == ("compensated", "skipped")
    assert ledger.called == ["charge", "ask", "pack", "uncharge"]


def test_a_condition_is_decided_once(flows):
    ledger = flows.ledger()
    ledger.script("wrap", FAIL_WITH_500)
    assert flows.finish("gift", ledger, True).state == "completed"
    assert ledger.called == ["charge", "ask", "wrap", "wrap", "pack"]


def test_a_condition_that_keeps_raising_fails_its_step_without_doubt(flows):
    ledger = flows.ledger()
    ledger.script("ask", *[FAIL_WITH_500] * 3)
    run = flows.finish("gift", ledger, True)

    assert (run.state, run.steps["wrap"].state) == ("compensated", "failed")
    assert ledger.effects == ["charge", "uncharge"]


def test_hooks_do_not_run_on_success(flows):
    ledger = flows.ledger()
    assert flows.finish("polite", ledger).state == "completed"
    assert ledger.called == ["charge", "pack"]


def test_on_rollback_runs_at_once_and_on_compensated_at_the_end(flows):
    ledger = flows.ledger()
    ledger.script("pack", REFUSE)
    refund = ledger.hold("uncharge")
    flows.start("polite", ledger)
    refund.wait()
    assert flows.wait_for_call(ledger, "mark_failed").detail == "pack rejected: pack was refused"
    assert not ledger.calls("apologise")

    refund.release()
    assert flows.wait(ledger).state == "compensated"
    assert ledger.effects[-2:] == ["uncharge", "apologise"]


def test_a_failing_hook_holds_nothing_back_and_can_be_retried_later(flows):
    ledger = flows.ledger()
    ledger.script("pack", REFUSE)
    hook = ledger.hold("mark_failed")
    flows.start("polite", ledger)
    wait_until(lambda: "uncharge" in ledger.effects, PATIENCE, "the refund")
    hook.release(REFUSE)
    run = flows.wait(ledger)
    assert run.state == "compensated"
    assert [(d.action, d.reason, d.resolved_at) for d in run.dead_letters] == [
        ("mark_failed", "hook_failed", None)
    ]

    run.retry()
    run = flows.wait_for(ledger, lambda r: r.steps["mark_failed"].state == "completed", "the hook")
    assert run.state == "compensated"
    assert run.dead_letters[0].resolved_at
    assert ledger.effects == ["charge", "uncharge", "apologise", "mark_failed"]


def test_the_moves_shown_for_a_hook_do_not_answer_the_compensation_that_parks_the_run(flows):
    ledger = flows.ledger()
    for operation in ("pack", "mark_failed", "uncharge"):
        ledger.script(operation, REFUSE)
    flows.start("polite", ledger)
    run = flows.wait_for(ledger, lambda run: len(run.dead_letters) == 2, "both dead letters")

    shown = command_line(flows, "show", run.id, "--action", "mark_failed").output
    (skip,) = (line for line in shown.splitlines() if "sagaflow skip" in line)
    assert command_line(flows, *shlex.split(skip)[1:]).exit_code == 0

    run = flows.wait(ledger)
    still_open = [letter.action for letter in run.dead_letters if letter.resolved_at is None]
    assert (run.state, still_open) == ("parked", ["uncharge"])
