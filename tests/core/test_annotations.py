import asyncio

from werkzeug.local import LocalProxy

from sagaflow.core.annotations import is_awaitable


def test_a_proxy_is_awaitable_only_if_what_it_wraps_is():
    coroutine = asyncio.sleep(0)
    assert is_awaitable(coroutine)
    assert is_awaitable(LocalProxy(lambda: coroutine))
    assert not is_awaitable(LocalProxy(lambda: True))
    coroutine.close()
