"""The runbook against what runs really do, in the model and on workers."""

import json
import re
from random import Random

import pytest
from markdown_it import MarkdownIt

from sagaflow import each, parallel, sleep, wait_for
from sagaflow.core.changes.moves import explain
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.definitions import Step
from sagaflow.core.log.plan import StepNode
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.moves import first_answerable
from sagaflow.core.views.snapshot import standing
from sagaflow.operations.runbook import runbook_of
from sagaflow.operations.runbook_markdown import markdown
from tests.core.shapes import random_saga
from tests.core.world import World
from tests.support.on_call import command_line, let_pass, park, safe_moves
from tests.support.provider import APPLY_THEN_500


def never(ctx):
    raise AssertionError("a runbook must not run the saga's code")


def step(catalog, name, **options):
    made = Step(never, {"name": name, "idempotent": False, **options}, catalog.add_action)
    if not options.keys() & {"irreversible", "harmless"}:
        made.compensation(name=f"un{name}", idempotent=True)(never)
    return made


def cases(book, action, reason):
    found = (each for each in book.dead_ends if (each.action, each.reason) == (action, reason))
    return {str(case.standing) for dead_end in found for case in dead_end.cases}


@pytest.mark.parametrize("batch", range(3))
def test_wherever_a_random_run_stops_the_runbook_has_that_state_and_its_moves(batch):
    stops = 0
    for seed in range(batch * 15, batch * 15 + 15):
        catalog, saga = random_saga(Random(seed))
        if len(saga.plan.steps) > 8:
            continue
        book = runbook_of(catalog, saga)
        is_chain = all(isinstance(node, StepNode) for node in saga.plan.root.children)
        certain = all(
            step.contract.compensation and not step.contract.safe_if_absent and not step.condition
            for step in filter(None, map(catalog.step, saga.plan.steps))
        )
        for luck in range(20):
            world = World(catalog, saga, luck, trouble=0.5)
            log = world.run()
            if (letter := first_answerable(log)) is None:
                continue
            address = letter.address
            if (
                address.name in saga.plan.hooks
                and Evidence(log, address, None, world.now).success()
            ):
                continue  # A late report, after the hook was given up.
            stops += 1
            moves = {(each.move, each.safe) for each in explain(world)}
            matching = [
                each
                for each in book.dead_ends
                if (each.action, each.reason)
                == (re.sub(r"\d+]", "i]", letter.action), letter.reason)
                and moves <= {(option.move, option.safe) for option in each.moves}
            ]
            assert matching, (seed, luck, letter)
            if is_chain and certain and letter.parks:
                listed = [case.standing for each in matching for case in each.cases]
                assert standing(log, world.now) in listed, (seed, luck)
    assert stops > 20


def test_it_agrees_with_a_real_run_on_both_sides_of_the_window(shop):
    ledger, fresh = park(shop, "parcel", "post_parcel", APPLY_THEN_500)
    let_pass(shop, ledger, seconds=51)

    book = json.loads(command_line(shop, "runbook", "parcel", "--json").stdout)

    [state] = (s for s in book["dead_ends"] if s["action"] == "post_parcel" and s["in_doubt"])
    safe = [(move["move"], move["condition"]) for move in state["moves"] if move["safe"]]
    assert safe[0] == ("retry", "until 10 s before the key is 60 s old")
    assert [move for move, _ in safe] == safe_moves(fresh)
    assert ("resolve --not-applied", "once it has settled") in safe
    assert [move for move, _ in safe[1:]] == safe_moves(shop.wait(ledger))
    assert state["cases"][0]["standing"] == {"applied": ["charge"], "in_doubt": ["post_parcel"]}


def test_the_command_prints_contracts_and_failed_apart_from_indeterminate(shop):
    text = command_line(shop, "runbook", "checkout").stdout

    assert "| charge | repeats dropped for 24 h | 30 s | 60 s | 10 |" in text
    assert "| ship fails | refund, release | compensated | nothing |" in text
    assert (
        "| ship stays indeterminate | nothing | parked | reserve, charge, possibly ship |" in text
    )
    in_doubt, _, failed = text.partition("\n## Indeterminate")[2].partition("\n## Failed")
    assert "### ship (`indeterminate`)" in in_doubt
    assert "A retry could apply it twice" in in_doubt
    assert "### release, in a rollback (`compensation_failed`)" in failed
    assert "This application has: " in command_line(shop, "runbook", "nothing").stderr


def test_items_branches_waits_conditions_and_hooks():
    catalog = Catalog()
    hold, charge, book_van = (step(catalog, name) for name in ("hold", "charge", "book_van"))
    wire = step(catalog, "wire", irreversible=True, when=never)
    flow = each(hold, over=never) | parallel(charge, sleep(60) | book_van) | wire
    mail = step(catalog, "mail", harmless=True, attempts=10**9)
    saga = catalog.add_saga("order", flow | wait_for("approval", timeout=60), on_rollback=mail)

    book = runbook_of(catalog, saga)

    assert "hold[0], possibly hold[1]" in cases(book, "hold[i]", "indeterminate")
    assert cases(book, "book_van", "indeterminate") >= {
        "hold[0], hold[1], possibly book_van",
        "hold[0], hold[1], charge, possibly book_van",
    }
    timeouts = {each.state for each in book.endings if each.fault.startswith("approval times out")}
    assert timeouts == {"parked", "compensated"}  # With the wire, and without.
    assert "hold[0], wire" in cases(book, "unhold[i]", "compensation_failed")
    assert cases(book, "mail", "hook_failed")
    ids = {label: id for id, label in re.findall(r'(n\d+)[\[({]+"([^"]*)"', book.diagram)}
    joined = ids["wire (irreversible, conditional)"]
    assert set(re.findall(rf"(n\d+) --> {joined}\b", book.diagram)) == {
        ids["charge"],
        ids["book_van"],
    }


def test_names_stay_text_in_markdown_and_mermaid():
    name = '_a_ | *b* `c` <i>&amp; "; end\\ ``` #'
    catalog = Catalog()
    book = runbook_of(catalog, catalog.add_saga(name, step(catalog, name)))

    tokens = MarkdownIt("commonmark").enable("table").parse(markdown(book))

    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert {name, f"Runbook: {name}", f"undone by un{name}"} <= {child.content for child in inline}
    labels = re.findall(r'"([^"]*)"', book.diagram)
    assert all(re.fullmatch(r"([a-z ]|n_a|#\d+;)+", label) for label in labels)
    assert name in [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), each) for each in labels]
