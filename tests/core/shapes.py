"""Sagas of every shape, for the property tests."""

from datetime import timedelta
from functools import reduce
from operator import or_

from sagaflow.core.catalog import Catalog
from sagaflow.core.definitions import Step


def nothing(ctx):
    pass


def _contract(random):
    timeout, settle = random.choice([1, 30]), random.choice([0, 5, 60])
    window = timedelta(seconds=timeout + settle + random.choice([1, 20, 3600]))
    kind = random.choice(
        [{"atomic": True}, {"idempotent": True}, {"idempotent": False}, {"idempotent": window}]
    )
    return {
        **kind,
        "timeout": timeout,
        "settle": settle,
        "attempts": random.choice([1, 2, 5]),
        "backoff": random.choice([0, 1, 40]),
    }


def _maybe_verified(random, action):
    if not action.terms.atomic and random.random() < 0.6:
        action.verify(nothing)


def random_step(random, catalog):
    name = f"step{len(catalog.actions)}"
    role = random.choices(["undone", "harmless", "irreversible"], [6, 1, 1])[0]
    options = {"name": name, **_contract(random)}
    options["if_fails"] = random.choices(["rollback", "park"], [9, 1])[0]
    if role != "undone":
        options[role] = True
    if role == "harmless" and random.random() < 0.5:
        options["if_fails"] = "continue"
    step = Step(nothing, options, catalog.add_action)
    _maybe_verified(random, step)
    if role == "undone":
        absent = random.random() < 0.3
        declare = step.compensation(name=f"un{name}", safe_if_absent=absent, **_contract(random))
        _maybe_verified(random, declare(nothing))
    return step


def random_saga(random):
    catalog = Catalog()
    steps = [random_step(random, catalog) for _ in range(random.randint(1, 5))]
    deadline = random.choice([None, None, None, 20, 200])
    return catalog, catalog.add_saga("saga", reduce(or_, steps), None, deadline)
