"""The judge finds the kinds of wrong that no planted flaw produces."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from sagaflow.core.declare.context import Failure, PartFailure
from sagaflow.core.move import Move
from sagaflow.core.views.snapshot import DeadLetter, Standing
from sagaflow.core.views.statuses import StepStatus
from tests.chaos.contracts import WITHIN, contract_of, name_of
from tests.chaos.events import judge_events
from tests.chaos.judge import Case, judge
from tests.chaos.ledger import Effect
from tests.chaos.limits import Audit, Claim, judge_providers
from tests.chaos.orders import Order
from tests.chaos.webhooks import KEPT, TAKEN, TOO_LATE, Delivery

NOW = datetime.now(UTC)
FIRST_HOLD = {("hold", 1)}


def case(saga, state, steps, effects, *, failure=None, letters=(), id="run", began=1):
    """`steps` has the states, and `effects` the slots in the order they were applied."""
    run = SimpleNamespace(
        state=state,
        steps={name: StepStatus(name, each, attempts=1) for name, each in steps.items()},
        result=lambda step: step,
        failure=failure,
        failures=(),
        dead_letters=letters,
        created_at=NOW,
        updated_at=NOW,
    )
    order = Order(id, saga, "account", 0, False, False, None, None)
    ledger = {
        slot: [Effect(id, slot, at, slot, _undone_by(slot))]
        for at, slot in enumerate(effects, began)
    }
    return Case(order, run, {name: name for name in steps}, None, None, ledger)


def _undone_by(slot):
    undoes = contract_of(slot).undoes
    return undoes and slot.replace(name_of(slot), undoes)


def completed(**options):
    steps = ["reserve", "hold", "book"]
    return case("account", "completed", dict.fromkeys(steps, "completed"), steps, **options)


def compensated():
    steps = {"reserve": "compensation_complete", "charge": "failed"}
    failure = Failure("rejected", "charge", "refused")
    made = case("checkout", "compensated", steps, ["reserve", "release"], failure=failure)
    return replace(made, refused={"charge"})


def parked(saga="payout", action="debit", before=()):
    letter = DeadLetter("run", saga, action, "indeterminate", "in doubt", NOW, None)
    steps = dict.fromkeys(before, "completed") | {action: "indeterminate"}
    data = {"action": action, "reason": "indeterminate", "dead_letter": 3}
    made = case(saga, "parked", steps, before, letters=[letter])
    return replace(made, alerts=[{"type": "dead_letter.opened", "data": data}])


def closed(*standing, tried=(Move.CLOSE, None)):
    made = case("payout", "closed", {"debit": "completed", "transfer": "failed"}, ["debit"])
    return replace(with_run(made, standing=Standing(standing, ())), tried={tried})


def skipped(*tried):
    steps = dict.fromkeys(["reserve", "charge", "ship"], "completed")
    made = case("checkout", "completed", steps | {"invoice": "skipped"}, steps)
    return replace(made, tried=set(tried))


def doubled(*reported, **facts):
    """Its hold was applied twice, and these actions have a late report."""
    letters = [DeadLetter("run", "account", x, "late_report", "", NOW, None) for x in reported]
    made = completed(letters=letters)
    made.effects["hold"] *= 2
    data = [{"action": x, "reason": "late_report", "dead_letter": x} for x in reported]
    return replace(made, alerts=[{"type": "dead_letter.opened", "data": x} for x in data], **facts)


def posted(*times, **options):
    posts = [Effect("run", "post[0]", at, "receipt", None) for at in times]
    return replace(completed(**options), posts={"post[0]": posts})


def with_parts(saga, calls, *, refused, sellers=0, **spans):
    """A completed run that made these calls, a second apart, and whose states are true."""
    calls = ["reserve", *calls.split()]
    undone = set(map(_undone_by, calls))
    steps = {slot: "completed" for slot in calls if not _undone_by(slot)}
    steps |= dict.fromkeys(undone - {None}, "compensation_complete")
    made = case(saga, "completed", steps | dict.fromkeys(refused, "failed"), calls)
    made.run.failures = [PartFailure("rejected", slot, "refused") for slot in refused]
    return replace(
        made,
        order=replace(made.order, sellers=sellers),
        effects={slot: each for slot, each in made.effects.items() if slot not in refused},
        refused=set(refused),
        spans={slot: (at, at) for at, slot in enumerate(calls, 1)} | spans,
    )


def fallback(calls="pay_a confirm_a refund_a pay_b invoice", refused=("confirm_a",), **spans):
    return with_parts("fallback", calls, refused=refused, **spans)


def market(calls="pack[0] label[0] unpack[0] pack[1] label[1] charge"):
    return with_parts("market", calls, refused=["label[0]"], sellers=2)


def dunning(refused=("collect[1]",), **spans):
    return with_parts("dunning", "collect[1] collect[2] invoice", refused=refused, **spans)


def recovered(*actions):
    """A market that the operator found with a dead letter for each of these."""
    found = [parked("market", action).run for action in actions]
    steps = {name: status for run in found for name, status in run.steps.items()}
    letters = [letter for run in found for letter in run.dead_letters]
    return replace(market(), parkings=[with_run(parked(), steps=steps, dead_letters=letters).run])


def exhausted(free_calls):
    """Its charge failed in as many calls as it has attempts."""
    made = replace(
        compensated(), refused=set(), free_calls=Counter({("charge", "step"): free_calls})
    )
    made.run.steps["charge"] = StepStatus(
        "charge", "failed", attempts=contract_of("charge").attempts
    )
    return made


def gave_way(was_shut_out):
    made = fallback("pay_a pay_b invoice", refused=["pay_a"])
    return replace(made, refused=set(), gave_way={"pay_a": was_shut_out})


def deferred(silent_for=WITHIN, **spans):
    """Its debit was declined, and its wallet was applied unheard, and then stopped."""
    made = with_parts(
        "deferred", "sepa wallet stop_wallet pay_b invoice", refused=["sepa"], **spans
    )
    made.run.failures.append(PartFailure("indeterminate", "wallet", "no answer"))
    began = {("wallet", "compensation"): NOW + timedelta(seconds=silent_for)}
    return replace(made, began=began, pending=[("wallet", "step", NOW, "wallet")])


def tender(*fates):
    made = with_parts("tender", "offer[0] label[0] invoice", refused=(), sellers=1)
    return told_of("offer[0]", replace(made, signalled={"accepted[0]"}), *fates)


def timed_out(*fates, withdrawn_at=2 + WITHIN):
    spans = {"withdraw[0]": (withdrawn_at, withdrawn_at), "invoice": (9, 9)}
    made = with_parts("tender", "offer[0] withdraw[0] invoice", refused=(), sellers=1, **spans)
    made.run.failures.append(PartFailure("timed_out", "accepted[0]", "no signal"))
    return told_of("offer[0]", made, *fates)


def told_of(slot, made, *fates):
    return replace(made, deliveries=[Delivery(slot, slot, fate, NOW.timestamp()) for fate in fates])


def with_run(made, **changes):
    vars(made.run).update(changes)
    return made


def test_true_runs_pass():
    assert judge([completed(), completed(began=9), compensated()]) == []
    assert judge([closed("debit"), skipped((Move.SKIP, "invoice"))]) == []
    assert judge([doubled("hold", stale=FIRST_HOLD)]) == []
    assert judge([doubled(stale=FIRST_HOLD, killed=FIRST_HOLD, unreported=FIRST_HOLD)]) == []
    assert judge([fallback(), market(), dunning(), recovered("label[0]", "label[1]")]) == []
    assert judge([exhausted(free_calls=0), gave_way(was_shut_out=True)]) == []
    assert judge([deferred(), tender(KEPT, TAKEN), timed_out(), timed_out(TOO_LATE)]) == []


@pytest.mark.parametrize(
    ("kind", "cases"),
    [
        ("lost", [replace(completed(), run=None)]),
        ("unfinished", [with_run(completed(), state="running")]),
        ("untrue ending", [closed()]),
        ("untrue ending", [closed("debit", "transfer")]),
        ("untrue ending", [closed("debit", tried=(Move.RETRY, "transfer"))]),
        ("untrue ending", [skipped()]),
        ("applied twice", [doubled("hold")]),  # Only a stale call is excused by a report.
        ("applied twice", [doubled(stale=FIRST_HOLD)]),
        ("applied twice", [doubled(stale=FIRST_HOLD, unreported=FIRST_HOLD)]),
        ("applied twice", [doubled(stale=FIRST_HOLD, killed=FIRST_HOLD, unreported={("hold", 2)})]),
        ("applied twice", [doubled("book", stale={("book", 1)})]),
        ("applied twice", [doubled("book", stale=FIRST_HOLD)]),
        ("alert", [replace(doubled("hold", stale=FIRST_HOLD), alerts=[])]),
        ("rollback", [replace(compensated(), refused=set())]),
        ("rollback", [replace(completed(), cancel_taken=True)]),
        ("rollback", [exhausted(free_calls=1)]),
        ("part failure", [gave_way(was_shut_out=False)]),
        ("stray effect", [replace(done := completed(), order=replace(done.order, overdrawn=True))]),
        ("lock", [completed(), completed(id="next", began=2)]),
        ("went on by a guess", [fallback("pay_a confirm_a pay_b refund_a invoice")]),
        ("went on by a guess", [fallback(refund_a=(4, 5.5))]),  # A slow call, though dropped.
        ("went on by a guess", [market("pack[0] label[0] pack[1] label[1] charge unpack[0]")]),
        ("part failure", [replace(fallback(), refused=set())]),
        ("part failure", [with_run(market(), failures=[])]),
        ("out of order", [dunning(**{"collect[2]": (2.1, 3)})]),
        ("parking", [recovered("label[0]", "pack[1]")]),  # It could have been repeated.
        ("went on by a guess", [deferred(sepa=(2, 3.5))]),  # It was declined only then.
        ("part failure", [deferred(silent_for=WITHIN / 2)]),
        ("part failure", [told_of("wallet", deferred(), KEPT)]),
        ("part failure", [timed_out(withdrawn_at=3)]),
        ("signal", [tender()]),
        ("signal", [timed_out(KEPT)]),
        ("signal", [timed_out(TAKEN, TOO_LATE)]),
        ("webhook", [tender("SignalRefused()")]),
        ("left kept", [replace(deferred(), kept={"wallet"})]),
        ("unrecovered", [parked()]),
    ],
)
def test_a_wrong_is_found(kind, cases):
    assert [violation.kind for violation in judge(cases)] == [kind]


@pytest.mark.parametrize(
    ("kind", "made"),
    [
        ("alert", replace(parked(), alerts=[])),
        ("parking", with_run(parked(), dead_letters=[])),
        ("parking", parked("checkout", "charge", ["reserve"])),  # It has a verify to ask.
        ("two alternatives", fallback("pay_a confirm_a pay_b invoice", refused=())),
        ("two alternatives", dunning(refused=())),
        ("undone part stands", fallback("pay_a confirm_a pay_b invoice")),
        ("undone part stands", market("pack[0] label[0] pack[1] label[1] charge")),
        ("untrue ending", fallback("pay_a pay_b invoice", refused=("pay_a", "pay_b"))),
        ("stray effect", market("pack[0] label[0] unpack[0] pack[1] label[1] invoice")),
    ],
)
def test_a_wrong_that_breaks_several_rules_is_named(kind, made):
    assert kind in [violation.kind for violation in judge([made])]


@pytest.mark.parametrize(
    ("cases", "wrongs"),
    [
        ([posted(20), posted(21, began=9), compensated()], 0),
        ([posted()], 1),
        ([posted(20, 21)], 1),
        ([replace(compensated(), posts=posted(20).posts)], 1),
        ([posted(21), posted(20, began=9)], 1),
    ],
    ids=["true", "lost", "repeated", "never committed", "out of order"],
)
def test_each_write_must_be_posted_once_and_in_order(cases, wrongs):
    assert len(judge_events(cases)) == wrongs


DOWN, UP = "provider.down", "provider.up"


def at_rate(rate, count, since=0):
    return [Claim("bank", since + number / rate, 1) for number in range(count)]


def told(*alerts, down=()):
    alerts = [("bank", *alert) for alert in alerts]
    return Audit(alerts=alerts, delivered=[alert[:2] for alert in alerts], down=set(down))


@pytest.mark.parametrize(
    "audit",
    [
        Audit(claims=[Claim("bank", 1, 9), Claim("gateway", 3, 3)], pauses=[("bank", 2, 4)]),
        Audit(claims=at_rate(25, 1000)),
        Audit(requests=[("gateway", 1, 2)] * 3 + [("gateway", 2, 3)] * 3),
        Audit(requests=[("gateway", 1, 3)] * 3 + [("gateway", 2, 0.5)]),  # From a frozen process.
        told((DOWN, 1), (UP, 1), (DOWN, 4), down=["bank"]),
    ],
)
def test_providers_that_were_treated_as_declared_pass(audit):
    assert judge_providers(audit) == []


@pytest.mark.parametrize(
    ("kind", "audit"),
    [
        ("claimed while paused", Audit(claims=[Claim("bank", 3, 1)], pauses=[("bank", 2, 4)])),
        ("concurrency", Audit(claims=[Claim("gateway", 1, 4)])),
        ("concurrency", Audit(requests=[("gateway", 1, 3)] * 3 + [("gateway", 2, 2)])),
        ("rate", Audit(claims=at_rate(26, 200))),
        ("rate", Audit(claims=at_rate(1, 60) + at_rate(1000, 5, since=90))),  # Nothing is saved up.
        ("outage alert", told((DOWN, 1), (DOWN, 2), (UP, 2))),
        ("outage alert", told((DOWN, 1), (UP, 1), (UP, 1))),
        ("outage alert", told((UP, 1), (DOWN, 1))),
        ("outage alert", told((DOWN, 1))),
        ("outage alert", told((DOWN, 1), (UP, 1), down=["bank"])),
        ("outage alert", told(down=["bank"])),
        ("outage alert", replace(told((DOWN, 1), (UP, 1)), delivered=[("bank", DOWN)])),
        ("hold left", Audit(held={"run"})),
        ("stranded", Audit(stranded={"run"})),
    ],
)
def test_a_wrong_to_a_provider_is_found(kind, audit):
    assert {violation.kind for violation in judge_providers(audit)} == {kind}


def test_a_provider_has_shut_out_only_the_runs_that_lived_meanwhile():
    run, now = completed().run, NOW.timestamp()
    past = [("gateway", now - 2, True), ("gateway", now - 1, False)]

    assert Audit(switches=past[:1]).was_shut("gateway", run)
    assert not Audit(switches=past[:1]).was_shut("bank", run)
    assert not Audit(switches=[*past, ("gateway", now + 1, True)]).was_shut("gateway", run)
