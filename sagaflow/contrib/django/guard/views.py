"""The guard's transaction and view decorators, as Django has them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import Context, copy_context
from functools import partial, wraps
from io import BytesIO
from typing import Any
from urllib.parse import parse_qs

from asgiref.sync import AsyncToSync, async_to_sync, iscoroutinefunction, sync_to_async
from django.core.exceptions import BadRequest
from django.core.handlers.exception import response_for_exception
from django.db import connections, transaction
from django.db.transaction import TransactionManagementError
from django.http import Http404, HttpRequest, HttpResponse, QueryDict, RawPostDataException
from django.http.response import HttpResponseBase
from django.template.response import SimpleTemplateResponse
from django.utils.datastructures import MultiValueDict

from sagaflow.contrib.django import conf, tenants
from sagaflow.contrib.django.joining import JoinedConnection
from sagaflow.core.errors import DefinitionError
from sagaflow.core.values.encryption import Keys
from sagaflow.guard.http import FORM_TYPES, Form, Request, StoredResponse
from sagaflow.guard.keys import find_keys
from sagaflow.guard.transactions import Transaction, join
from sagaflow.guard.views import Answer, Caller, Exchange, Unstored, View, ViewGuard


class Orm(Transaction):
    """The open `atomic()` block. With none open, each guarded call is one of its own."""

    @property
    def database(self) -> object:
        conf.require_usable_database()
        return conf.alias(), connections[conf.alias()].settings_dict["NAME"]

    @property
    def tenant(self) -> str | None:
        return tenants.current()

    @property
    def keys(self) -> Keys:
        name = connections[conf.alias()].settings_dict["NAME"]
        return find_keys(conf.given().get("ENCRYPTION_KEYS"), name)

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        return JoinedConnection(conf.alias(), in_process=False).scalar(sql, parameters)

    def savepoint(self) -> AbstractContextManager[object]:
        return transaction.atomic(conf.alias())


orm = Orm()


class Guard(ViewGuard[HttpResponseBase]):
    """The guard of a Django project's views, be they sync, async or Django REST framework's."""

    def __init__(self, *, caller: Callable[[Any], Caller | Awaitable[Caller]]) -> None:
        """`caller(request)` returns the id of the authenticated caller, or None to refuse."""
        super().__init__(caller)

    def _wrap(
        self, view: View, answer: Answer[HttpResponseBase], supplied: tuple[str, ...]
    ) -> View:
        if hasattr(view, "cls") and hasattr(view, "initkwargs"):
            raise DefinitionError(
                "Around a whole view of Django REST framework, the guard would answer a repeat "
                "before anyone is authenticated. Put it below @api_view, or on the method."
            )

        def serve(outside: Context, /, *args: Any, **kwargs: Any) -> HttpResponseBase:
            exchange = _exchange(args, _as_sync(self._caller, outside))
            return exchange.serve(answer, partial(_as_sync(view, outside), *args, **kwargs))

        def serve_sync(*args: Any, **kwargs: Any) -> HttpResponseBase:
            return serve(copy_context(), *args, **kwargs)

        # The guard's thread holds the transaction, and the view's ORM calls come back to it.
        async def serve_async(*args: Any, **kwargs: Any) -> HttpResponseBase:
            return await sync_to_async(serve)(copy_context(), *args, **kwargs)

        return wraps(view)(serve_async if iscoroutinefunction(view) else serve_sync)


def _exchange(arguments: tuple[Any, ...], caller: View) -> "_DjangoExchange":
    for request in arguments[:2]:  # A method has `self` first.
        if isinstance(request, HttpRequest):
            return _DjangoExchange(request, caller(request))
        if isinstance(getattr(request, "_request", None), HttpRequest):
            return _RestExchange(request, caller(request))
    raise TypeError("A guarded view takes the request first, or after self.")


def _as_sync(function: View, outside: Context) -> View:
    """`outside` is the context that the function would have had with no guard."""

    async def run(*args: Any, **kwargs: Any) -> Any:
        thread = _LentThread(AsyncToSync.executors.current, outside)
        AsyncToSync.executors.current = thread
        try:
            return await function(*args, **kwargs)
        finally:
            thread.guards = None

    return async_to_sync(run) if iscoroutinefunction(function) else function


class _LentThread(Executor):
    """Runs an async view's ORM calls on the guard's thread, until the view returns.

    A task that the view has started keeps this. Its later calls go where they would with no guard.
    """

    def __init__(self, guards: Executor, outside: Context) -> None:
        self.guards: Executor | None = guards
        self._outside = outside

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self.guards:
            return self.guards.submit(work, *args, **kwargs)
        call, loop = sync_to_async(work)(*args, **kwargs), asyncio.get_running_loop()
        return self._outside.copy().run(asyncio.run_coroutine_threadsafe, call, loop)


class _DjangoExchange(Exchange[HttpResponseBase]):
    """One Django request to a guarded view."""

    def __init__(self, request: Any, caller: Caller) -> None:
        super().__init__(caller)
        self._request = request

    def header(self, name: str) -> str | None:
        value: str | None = self._request.headers.get(name)
        return value

    def request(self) -> Request:
        request = self._request
        query = request.META.get("QUERY_STRING", "")
        return Request(request.method, request.path, query, self._media_type, self._body())

    @property
    def _media_type(self) -> str:
        return self._request.content_type or ""

    def _body(self) -> bytes | Form:
        return _body(self._request)

    def transaction(self) -> AbstractContextManager[Transaction]:
        return nullcontext(join(orm))  # The outermost atomic() commits, be it the guard's own.

    def call(self, view: Callable[[], Any]) -> HttpResponseBase:
        try:
            response = view()
        except (BadRequest, Http404) as error:
            response = response_for_exception(self._request, error)
        if not isinstance(response, HttpResponseBase):
            raise TypeError(f"A view must return an HttpResponse, not {type(response).__name__}.")
        return response.render() if isinstance(response, SimpleTemplateResponse) else response

    def capture(self, response: HttpResponseBase) -> StoredResponse:
        body = response.content if isinstance(response, HttpResponse) else None
        return StoredResponse.of(response.status_code, response.items(), body)

    def build(self, stored: StoredResponse) -> HttpResponseBase:
        return HttpResponse(stored.body, status=stored.status, headers=stored.headers)


class _RestExchange(_DjangoExchange):
    """One request of Django REST framework, which parses bodies and renders responses itself."""

    @property
    def _media_type(self) -> str:
        return super()._media_type.partition(";")[0].strip().lower()

    def _body(self) -> bytes | Form:
        from rest_framework.renderers import JSONRenderer

        request = self._request
        if self._media_type not in FORM_TYPES:
            with suppress(RawPostDataException):  # A permission has had the stream parsed.
                return bytes(request.body)
            if not request.FILES:
                return bytes(JSONRenderer().render(request.data))
        return _form(request.POST, request.FILES)

    def call(self, view: Callable[[], Any]) -> HttpResponseBase:
        return super().call(partial(self._respond, view))

    def _respond(self, view: Callable[[], Any]) -> Any:
        from rest_framework.exceptions import APIException

        context = self._request.parser_context
        # With ATOMIC_REQUESTS, the exception handler dooms the innermost block: this one.
        with transaction.atomic(conf.alias()):
            try:
                response = view()
            except (APIException, Http404) as error:
                response = context["view"].handle_exception(error)
                if response.status_code < 400:  # The view was cut short, whatever this answers.
                    raise Unstored(response) from None
            else:
                if connections[conf.alias()].needs_rollback and response.status_code < 400:
                    raise TransactionManagementError(
                        "A guarded view answered with success, but its transaction was broken."
                    )
        return context["view"].finalize_response(
            self._request, response, *context["args"], **context["kwargs"]
        )


def _body(request: HttpRequest) -> bytes | Form:
    if request.content_type not in FORM_TYPES:
        return request.body
    fields: QueryDict
    if request.method == "POST":  # Django parses no other method's form by itself.
        fields, files = request.POST, request.FILES
    elif request.content_type == "multipart/form-data" and request.body:
        fields, files = request.parse_file_upload(request.META, BytesIO(request.body))
    else:
        pairs = parse_qs(request.body.decode("latin-1"), keep_blank_values=True, encoding="latin-1")
        return Form(pairs.items(), [])
    return _form(fields, files)


def _form(fields: QueryDict, files: "MultiValueDict[str, Any]") -> Form:
    return Form(fields.lists(), [(name, f.name, f) for name, each in files.lists() for f in each])
