"""The console's pages in the admin. They do not use the ORM, which would count the runs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import get_token
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse

from sagaflow.app.operator import Operator
from sagaflow.console import require_extra
from sagaflow.console.pages import PAGES, RENEW, Forbidden, Redirect, Right, Visit, serve
from sagaflow.console.pages.rendering import SESSION_ENDED, STATIC
from sagaflow.contrib.django import conf, models, sagas
from sagaflow.core.errors import ConfigurationError
from sagaflow.core.text.printing import printable

# Each page's model, path and name. An id goes in the query, since browsers and proxies rewrite
# paths such as "a//b" and "..".
_ROUTES: Mapping[str, tuple[Any, str, str]] = {
    "runs": (models.Run, "", "sagaflow_run_changelist"),
    "overview": (models.Run, "overview/", "sagaflow_run_overview"),
    "run": (models.Run, "show/", "sagaflow_run_show"),
    "dead_letters": (models.DeadLetter, "", "sagaflow_deadletter_changelist"),
    "bulk": (models.DeadLetter, "move/", "sagaflow_deadletter_move"),
    "providers": (models.Provider, "", "sagaflow_provider_changelist"),
}
_ASSETS = ("pages.css", "pages.js")
_NEWS = "sagaflow.news"  # In the session, for one redirect.
_operator = Operator(sagas)


class _Pages(admin.ModelAdmin):  # type: ignore[type-arg]
    """An admin with pages of its own, on which nothing is added, changed or deleted."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        pages = [
            path(route, self._guarded(page), name=name)
            for page, (model, route, name) in _ROUTES.items()
            if model is self.model
        ]
        # Not static files, so that they always belong to the release that wrote the page.
        asset = self.admin_site.admin_view(_asset)
        return [*pages, *(path(name, asset, {"name": name}) for name in _ASSETS)]

    def _guarded(self, page: str) -> Callable[[HttpRequest], HttpResponse]:
        signed_in = self.admin_site.admin_view(partial(self._page, page))

        def view(request: HttpRequest) -> HttpResponse:
            if request.method == "POST" and not self.admin_site.has_permission(request):
                messages.warning(request, SESSION_ENDED)
            return signed_in(request)

        with suppress(ConfigurationError):  # A system check reports it.
            for alias in set(connections) - {conf.alias()}:  # Their transactions refuse a move.
                view = transaction.non_atomic_requests(using=alias)(view)
        return view

    def _page(self, page: str, request: HttpRequest) -> HttpResponse:
        require_extra("jinja2", "django")
        request.current_app = self.admin_site.name
        visit = Visit(
            _operator,
            f"{request.user.get_username()} (admin)",
            may=partial(self._may, request),
            path_of=self._path_of,
            query=request.GET.dict(),
            form=request.POST.dict() if request.method == "POST" else None,
            csrf=("csrfmiddlewaretoken", get_token(request)),
            news="" if RENEW in request.GET else request.session.pop(_NEWS, ""),
        )
        try:
            answer = serve(page, visit)
        except Forbidden as refusal:
            raise PermissionDenied(str(refusal)) from None
        if isinstance(answer, Redirect):
            if answer.news:
                request.session[_NEWS] = answer.news
            return HttpResponseRedirect(answer.url)
        context = {
            **self.admin_site.each_context(request),
            **answer._asdict(),
            "title": printable(answer.title),
            "opts": self.opts,
            "assets": self._reverse(f"sagaflow_{self.opts.model_name}_changelist"),
        }
        return TemplateResponse(request, "admin/sagaflow/page.html", context, status=answer.status)

    def _may(self, request: Any, right: Right) -> bool:
        """A page is read as its model's admin says, and by nobody if this site lacks that."""
        for page, (model, _, _) in _ROUTES.items():
            if PAGES[page].right is right:
                site = self.admin_site
                own = site.is_registered(model) and site.get_model_admin(model)
                return bool(own and own.has_view_permission(request))
        return bool(request.user.has_perm(f"sagaflow.{right}"))

    def _path_of(self, page: str) -> str:
        return self._reverse(_ROUTES[page][2])

    def _reverse(self, name: str) -> str:
        return reverse(f"admin:{name}", current_app=self.admin_site.name)


def _asset(request: HttpRequest, name: str) -> Any:
    return FileResponse((STATIC / name).open("rb"))


@admin.register(models.Run)
class RunAdmin(_Pages):
    """The overview, the list of runs, and the page of each."""


@admin.register(models.DeadLetter)
class DeadLetterAdmin(_Pages):
    """The open dead letters, and the bulk moves."""


@admin.register(models.Provider)
class ProviderAdmin(_Pages):
    """The providers."""
