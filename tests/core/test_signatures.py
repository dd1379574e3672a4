"""Steps as programs really write them: decorated, and with imports for the type checker alone."""

import sys
from functools import wraps
from textwrap import dedent
from types import ModuleType
from typing import Any

import pytest

from sagaflow import Context, DefinitionError
from sagaflow.core.declare.definitions import Step, require_input_type

PRELUDE = """
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sagaflow
    from sagaflow import Context, Context as Ctx
    from elsewhere import Client, Hidden

@dataclass
class Order:
    total: int
"""
STYLES = ["postponed", "quoted", *(["deferred"] if sys.version_info >= (3, 14) else [])]


def step_of(function):
    return Step(function, {"idempotent": True, "harmless": True}, lambda action: None)


@pytest.fixture(params=STYLES)
def module_with(request, monkeypatch):
    """Annotations are written «so», and spelled in each of the ways that Python allows."""

    def build(source):
        quote = '"' if request.param == "quoted" else ""
        future = "from __future__ import annotations" if request.param == "postponed" else ""
        module = ModuleType("declared")
        monkeypatch.setitem(sys.modules, "declared", module)
        source = dedent(source).replace("«", quote).replace("»", quote)
        exec(future + PRELUDE + source, vars(module))
        return module

    return build


@pytest.mark.parametrize("context", ["Context", "Ctx", "sagaflow.Context"])
def test_the_input_type_is_found_without_context(module_with, context):
    module = module_with(f"def pay(ctx: «{context}[list[Order]]») -> «Order»: ...")
    step = step_of(module.pay)
    assert (step.input_type, step.codec.annotation) == (list[module.Order], module.Order)


def test_a_bare_context_names_no_type(module_with):
    step = step_of(module_with("def pay(ctx: «Context»): ...").pay)
    require_input_type([step], "Saga 'shop'")
    assert step.input_type is Any


@pytest.mark.parametrize("imports", ["", "from sagaflow import Context"])
def test_an_input_type_that_is_not_found_must_come_from_elsewhere(module_with, imports):
    module = module_with(f"""
        {imports}
        def pay(ctx: «Context[Hidden]»): ...
        def ship(ctx: «Context[Order]»): ...
    """)
    require_input_type([step_of(module.pay), step_of(module.ship)], "Saga 'shop'")
    with pytest.raises(DefinitionError, match=r"step 'pay' cannot be found .*Hidden.*input="):
        require_input_type([step_of(module.pay)], "Saga 'shop'")


@pytest.mark.parametrize("result", ["Hidden", "list[Hidden]", "Hidden | None"])
def test_a_result_type_that_is_not_found_is_refused(module_with, result):
    with pytest.raises(DefinitionError, match=r"result type cannot be found .*Hidden"):
        step_of(module_with(f"def pay(ctx) -> «{result}»: ...").pay)


@pytest.mark.parametrize(
    "parameters",
    ["client: «Client[int]», c: «Context[Order]»", "c: «Context[Order]», *, client: «Client»"],
)
def test_a_decorator_may_fill_in_an_argument(module_with, parameters):
    module = module_with(f"def pay({parameters}) -> int: return client + c")

    @wraps(module.pay)
    def with_client(ctx):
        return module.pay(client=40, c=ctx)

    step = step_of(with_client)
    assert (step(2), step.input_type, step.codec.annotation) == (42, module.Order, int)


def test_it_is_the_decorator_that_must_take_the_context():
    def pay(ctx: Context[int]): ...

    with pytest.raises(DefinitionError, match="one argument"):
        step_of(wraps(pay)(lambda client, ctx: None))
