"""Sagas of every shape, for the property tests."""

from datetime import timedelta
from functools import reduce
from operator import or_

from sagaflow import each, first_of, optional, parallel, repeat, sleep, wait_for, when
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.definitions import Step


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
    if not action.contract.atomic and random.random() < 0.6:
        action.verify(nothing)


def random_step(random, catalog, roles=(6, 1, 1)):
    name = f"step{len(catalog.actions)}"
    role = random.choices(["undone", "harmless", "irreversible"], roles)[0]
    options = {"name": name, **_contract(random)}
    if random.random() < 0.1:
        options["when"] = nothing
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


def random_flow(random, catalog, depth, in_each=False):
    def part():
        shape = random.choices(["step", "each", "parallel", "pause"], [6, depth, depth, depth])[0]
        if shape == "each":
            body = random_step(random, catalog) | random_flow(random, catalog, depth - 1, True)
            return each(body, over=nothing, concurrency=random.choice([1, 1, 3]))
        if shape == "parallel":
            count = random.randint(2, 3)
            return parallel(
                *(random_flow(random, catalog, depth - 1, in_each) for _ in range(count))
            )
        if shape == "pause" and not in_each and random.random() < 0.6:
            return wait_for(f"wait{random.getrandbits(40)}", timeout=300)
        return sleep(50) if shape == "pause" else random_step(random, catalog)

    return reduce(or_, [part() for _ in range(random.randint(1, 2 + (not in_each)))])


def random_nest(random, catalog, depth, in_loop=False):
    """Mostly parts, choices and loops, inside each other and the other flows."""

    def inner(in_loop=in_loop):
        return random_nest(random, catalog, depth - 1, in_loop)

    def link():
        shapes = ["step", "optional", "first_of", "when", "repeat", "each", "parallel", "pause"]
        match random.choices(shapes, [4, 3, 3, 1, 1.5, 2, 1.5, 0.5])[0] if depth else "step":
            case "optional":
                return optional(inner())
            case "first_of":
                return first_of(*(inner() for _ in range(random.choice([2, 2, 3]))))
            case "when":
                return when(nothing, inner(), inner() if random.random() < 0.5 else None)
            case "repeat":
                return repeat(inner(True), until=nothing, at_most=random.choice([1, 2, 6, 6]))
            case "each":
                body = inner(True) | random_step(random, catalog, (12, 1, 1))
                body = optional(body) if random.random() < 0.7 else body
                return each(body, over=nothing, concurrency=random.choice([1, 1, 2]))
            case "parallel":
                return parallel(inner(), inner())
            case "pause" if not in_loop and random.random() < 0.6:
                return wait_for(f"wait{random.getrandbits(40)}", timeout=300)
            case "pause":
                return sleep(50)
        return random_step(random, catalog, (12, 1, 1))

    return reduce(or_, [link() for _ in range(random.choice([1, 1, 2]))])


def random_saga(random, parts=False):
    catalog = Catalog()
    if parts:
        flow = random_nest(random, catalog, depth=random.choice([1, 2, 2, 3]))
        links = [flow, random_step(random, catalog, (2, 1, 2))]
        flow = reduce(or_, random.sample(links, 2))
    else:
        flow = random_flow(random, catalog, depth=random.choice([0, 0, 1, 2]))
    hooks = {
        hook: random_step(random, catalog, roles=(0, 1, 0))
        for hook in ("on_rollback", "on_compensated")
        if random.random() < 0.3
    }
    deadline = random.choice([None, None, None, None, 20, 200])
    return catalog, catalog.add_saga("saga", flow, None, deadline, **hooks)
