"""A project with no Celery app. Run as a module, it migrates its database and serves."""

import asyncio
import json
import os
import socket
import uuid
from contextlib import suppress
from types import SimpleNamespace

import django
import pytest
import uvicorn
from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import IntegrityError, connection, models, transaction
from django.http import Http404, HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from psycopg.conninfo import conninfo_to_dict
from waitress import create_server

from sagaflow import DefinitionError, Rejected
from sagaflow.contrib.django.guard import Guard, orm
from sagaflow.guard import guarded

FRAMEWORK = os.environ["TEST_FRAMEWORK"]
options = conninfo_to_dict(os.environ["TEST_DATABASE_URL"])
database = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": options.pop("dbname"),
    "OPTIONS": options,
    "ATOMIC_REQUESTS": "ATOMIC_REQUESTS" in FRAMEWORK,
}
settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={"default": database},
    INSTALLED_APPS=["sagaflow.contrib.django.guard"],
    SAGAFLOW={"ENCRYPTION_KEYS": "A" * 43},
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [f"{__name__}.ByHeader"],
        "UNAUTHENTICATED_USER": None,
    },
    ROOT_URLCONF=__name__,
    SECRET_KEY="test",
)
django.setup()


class Effect(models.Model):
    id = models.AutoField(primary_key=True)
    what = models.TextField()

    class Meta:
        app_label = "shipping"
        db_table = "effect"


def execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


def read(request):
    """The JSON, and the label that was uploaded."""
    asked = json.loads(request.body) if request.content_type == "application/json" else {}
    return asked, request.FILES["label"].read().decode() if request.FILES else ""


def do_book(request, asked, respond=JsonResponse):
    execute("SELECT pg_advisory_xact_lock_shared(7)")
    match request.headers.get("X-Fault"):
        case "crash":
            raise RuntimeError
        case "reject":
            raise Rejected("too heavy")
        case "not found":
            raise Http404
        case "stream":
            return StreamingHttpResponse([b"a"])
        case "huge":
            return HttpResponse(b"x" * (2 << 20))
        case "sql":
            execute(request.headers["X-Sql"])
        case "swallow":
            with suppress(IntegrityError):
                Effect.objects.create(what=None)
        case "recover":
            with suppress(IntegrityError), transaction.atomic():
                Effect.objects.create(what=None)
            Effect.objects.create(what="recovered")
    response = respond(
        {"id": str(uuid.uuid4()), "fee": asked.get("fee")},
        status=int(request.headers.get("X-Status", 201)),
        headers={"Location": "/shipments/1", "X-Token": "secret"},
    )
    response.set_cookie("session", "secret")
    return response


def do_cancel(step):
    if Effect.objects.filter(what="email").exists():
        return JsonResponse({"error": "already cancelled"}, status=400)
    Effect.objects.create(what=f"refund {step.json()['fee']}")
    Effect.objects.create(what="email")
    return JsonResponse({"cancelled": step.json()["id"]})


@guarded("note")
def note(db, what) -> int:
    effect = Effect.objects.create(what=what)
    if what == "rude":
        raise Rejected("no")
    return effect.id


def notes(request, what):
    return HttpResponse(repr(note(orm, what, key=what, caller="shop")))


def routes(shipments, parcels, verify_booking, cancellations, verify_cancellation):
    return [
        path("shipments", shipments),
        path("parcels", parcels),
        path("shipments/verify", verify_booking),
        path("cancellations", cancellations),
        path("cancellations/verify", verify_cancellation),
        path("notes/<what>", notes),
    ]


def sync_views():
    guard = Guard(caller=lambda request: request.headers.get("X-Caller"))

    @guard.step("book")
    def book(request):
        asked, upload = read(request)
        Effect.objects.create(what=f"book{upload}")
        return do_book(request, asked)

    class Cancel(View):
        @method_decorator(guard.compensation("cancel", of="book"))
        def post(self, request, step):
            return do_cancel(step)

    verify = guard.verify_view
    return routes(book, book, verify("book"), Cancel.as_view(), verify("cancel"))


def async_views():
    async def caller(request):
        return request.headers.get("X-Caller")

    guard = Guard(caller=caller)

    @guard.step("book")
    async def book(request):
        asked, upload = read(request)
        await Effect.objects.acreate(what=f"book{upload}")
        return await sync_to_async(do_book)(request, asked)

    class Cancel(View):
        @method_decorator(guard.compensation("cancel", of="book"))
        async def post(self, request, step):
            return await sync_to_async(do_cancel)(step)

    tasks, answered = [], asyncio.Event()

    async def later():
        await answered.wait()
        await Effect.objects.acreate(what="later")

    @guard.step("start tasks")
    async def start_tasks(request):
        await asyncio.create_task(Effect.objects.acreate(what="awaited"))
        tasks.extend(map(asyncio.create_task, (Effect.objects.acreate(what="at once"), later())))
        return HttpResponse(status=402)

    async def end_tasks(request):
        await tasks[0]
        answered.set()
        await tasks[1]
        return HttpResponse()

    verify = guard.verify_view
    return [
        *routes(book, book, verify("book"), Cancel.as_view(), verify("cancel")),
        path("tasks", start_tasks),
        path("tasks/end", end_tasks),
    ]


class ByHeader:
    """Only Django REST framework knows this user, whose id is an int."""

    def authenticate(self, request):
        name = request.headers.get("X-Caller")
        return (SimpleNamespace(pk=len(name)), None) if name else None


def rest_views():
    from rest_framework.decorators import api_view
    from rest_framework.exceptions import ValidationError
    from rest_framework.response import Response
    from rest_framework.views import APIView
    from rest_framework.viewsets import ViewSet

    guard = Guard(caller=lambda request: request.user and request.user.pk)
    booking = guard.step("book")

    def book(request):
        upload = request.FILES["label"].read().decode() if request.FILES else ""
        Effect.objects.create(what=f"book{upload}")
        if request.headers.get("X-Fault") == "invalid":
            raise ValidationError({"fee": "too low"})
        return do_book(request, request.data, Response)

    class TextParser:
        media_type = "text/plain"

        def parse(self, stream, media_type, parser_context):
            return {"fee": stream.read().decode()}

    class Shipments(APIView):
        parser_classes = (*APIView.parser_classes, TextParser)

        def check_permissions(self, request):
            if "X-Drain" in request.headers:
                request.data  # noqa: B018

        @booking
        def post(self, request):
            return book(request)

        put = post

    class Cancellations(ViewSet):
        @method_decorator(guard.compensation("cancel", of="book"))
        def create(self, request, step):
            return do_cancel(step)

        list = guard.verify_view("cancel")

    @api_view(["POST"])
    def passing_the_header_on(request):
        key = request.headers["Idempotency-Key"]
        return Response(note(orm, "kind", key=key, caller=request.user.pk).result)

    cancellations = Cancellations.as_view({"post": "create", "get": "list"})
    parcels, verify = api_view(["POST"])(booking(book)), api_view()(guard.verify_view("book"))
    with pytest.raises(DefinitionError, match="below @api_view"):
        booking(parcels)
    return [
        *routes(Shipments.as_view(), parcels, verify, cancellations, cancellations),
        path("notes", passing_the_header_on),
    ]


if __name__ == "__main__":
    is_async = "async" in FRAMEWORK
    urlpatterns = (async_views if is_async else rest_views if "rest" in FRAMEWORK else sync_views)()
    call_command("migrate", skip_checks=False)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]} now", flush=True)
    if is_async:
        uvicorn.Server(uvicorn.Config(get_asgi_application(), lifespan="off")).run([listener])
    else:
        create_server(get_wsgi_application(), sockets=[listener]).run()
