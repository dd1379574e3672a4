"""A project with no Celery app. Run as a module, it migrates its database and serves."""

import json
import os
import uuid
from contextlib import suppress

import django
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import IntegrityError, connection, models, transaction
from django.http import Http404, HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from psycopg.conninfo import conninfo_to_dict
from waitress import create_server

from sagaflow import Rejected
from sagaflow.contrib.django.guard import Guard, orm
from sagaflow.guard import guarded

options = conninfo_to_dict(os.environ["TEST_DATABASE_URL"])
database = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": options.pop("dbname"),
    "OPTIONS": options,
    "ATOMIC_REQUESTS": os.environ["TEST_ATOMIC_REQUESTS"] == "True",
}
settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={"default": database},
    INSTALLED_APPS=["sagaflow.contrib.django.guard"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="test",
)
django.setup()
guard = Guard(caller=lambda request: request.headers.get("X-Caller"))


class Effect(models.Model):
    id = models.AutoField(primary_key=True)
    what = models.TextField()

    class Meta:
        app_label = "shipping"
        db_table = "effect"


def execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


@guard.step("book")
def book(request):
    asked = json.loads(request.body) if request.content_type == "application/json" else {}
    upload = request.FILES["label"].read().decode() if request.FILES else ""
    Effect.objects.create(what=f"book{upload}")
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
    response = JsonResponse(
        {"id": str(uuid.uuid4()), "fee": asked.get("fee")},
        status=int(request.headers.get("X-Status", 201)),
        headers={"Location": "/shipments/1", "X-Token": "secret"},
    )
    response.set_cookie("session", "secret")
    return response


class Cancel(View):
    @method_decorator(guard.compensation("cancel", of="book"))
    def post(self, request, step):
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


urlpatterns = [
    path("shipments", book),
    path("parcels", book),
    path("shipments/verify", guard.verify_view("book")),
    path("cancellations", Cancel.as_view()),
    path("cancellations/verify", guard.verify_view("cancel")),
    path("notes/<what>", notes),
]

if __name__ == "__main__":
    call_command("migrate", skip_checks=False)
    server = create_server(get_wsgi_application(), host="127.0.0.1", port=0)
    print(f"Serving on http://127.0.0.1:{server.effective_port} now", flush=True)
    server.run()
