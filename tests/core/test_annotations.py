from __future__ import annotations

import asyncio
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from operator import attrgetter
from typing import Any

from werkzeug.local import LocalProxy

from sagaflow import Context
from sagaflow.core.declare.annotations import input_type, is_awaitable, result_type


def test_a_proxy_is_awaitable_only_if_what_it_wraps_is():
    coroutine = asyncio.sleep(0)
    assert is_awaitable(coroutine)
    assert is_awaitable(LocalProxy(lambda: coroutine))
    assert not is_awaitable(LocalProxy(lambda: True))
    coroutine.close()


def test_postponed_annotations_of_partials_instances_and_local_classes():
    @dataclass
    class Order:
        id: int

    def charge(rate, ctx: Context[Order]) -> Decimal: ...

    class Refund:
        def __call__(self, ctx: Context[Order]) -> Decimal: ...

    for function in (partial(charge, 2), Refund()):
        assert (input_type(function), result_type(function, "It")) == (Order, Decimal)
    assert (input_type(attrgetter("key")), result_type(attrgetter("key"), "It")) == (Any, Any)
