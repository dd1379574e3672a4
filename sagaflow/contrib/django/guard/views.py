"""The guard's transaction and view decorators, as Django has them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from io import BytesIO
from typing import Any
from urllib.parse import parse_qs

from django.core.exceptions import BadRequest
from django.core.handlers.exception import response_for_exception
from django.db import connections, transaction
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.template.response import SimpleTemplateResponse

from sagaflow.contrib.django import conf
from sagaflow.contrib.django.joining import JoinedConnection
from sagaflow.guard.http import FORM_TYPES, Form, Request, StoredResponse
from sagaflow.guard.transactions import Transaction, join
from sagaflow.guard.views import Caller, Exchange, ViewGuard


class Orm(Transaction):
    """The open `atomic()` block. With none open, each guarded call is one of its own."""

    @property
    def database(self) -> object:
        conf.require_usable_database()
        return conf.alias(), connections[conf.alias()].settings_dict["NAME"]

    def scalar(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        return JoinedConnection(conf.alias(), in_process=False).scalar(sql, parameters)

    def savepoint(self) -> AbstractContextManager[object]:
        return transaction.atomic(conf.alias())


orm = Orm()


class Guard(ViewGuard[HttpResponseBase]):
    """The guard of a Django project's views."""

    def __init__(self, *, caller: Callable[[HttpRequest], Caller]) -> None:
        """`caller(request)` returns the id of the authenticated caller, or None to refuse."""
        super().__init__(caller)

    def _exchange(self, *view_arguments: Any) -> Exchange[HttpResponseBase]:
        request = view_arguments[0]
        if isinstance(getattr(request, "_request", None), HttpRequest):
            raise TypeError(
                "The guard's decorators do not work inside Django REST framework, which reads the "
                "body and renders the response itself. Call a @guarded function from the view."
            )
        if not isinstance(request, HttpRequest):
            raise TypeError(
                f"A guarded view takes an HttpRequest first, not {type(request).__name__}. "
                "On a method of a class-based view, use method_decorator(guard.step(...))."
            )
        return _DjangoExchange(request, self._caller(request))


class _DjangoExchange(Exchange[HttpResponseBase]):
    """One Django request to a guarded view."""

    def __init__(self, request: HttpRequest, caller: Caller) -> None:
        super().__init__(caller)
        self._request = request

    def header(self, name: str) -> str | None:
        return self._request.headers.get(name)

    def request(self) -> Request:
        request = self._request
        query = request.META.get("QUERY_STRING", "")
        media_type = request.content_type or ""
        return Request(request.method or "", request.path, query, media_type, _body(request))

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

    def status(self, response: HttpResponseBase) -> int:
        return response.status_code

    def capture(self, response: HttpResponseBase) -> StoredResponse:
        body = response.content if isinstance(response, HttpResponse) else None
        return StoredResponse.of(response.status_code, response.items(), body)

    def build(self, stored: StoredResponse) -> HttpResponseBase:
        return HttpResponse(stored.body, status=stored.status, headers=stored.headers)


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
    return Form(fields.lists(), [(name, f.name, f) for name, each in files.lists() for f in each])
