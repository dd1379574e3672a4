"""Runs and dead letters in the admin. They do not use the ORM, which would count the runs."""

from collections.abc import Callable
from contextlib import suppress

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path

from sagaflow.contrib.django import admin_lists, admin_run, conf, models
from sagaflow.core import errors

View = Callable[[HttpRequest], HttpResponse]


class _ReadOnly(admin.ModelAdmin):  # type: ignore[type-arg]
    """An admin with pages of its own, on which nothing is added, changed or deleted."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def page(self, route: str, view: View, name: str) -> URLPattern:
        def permitted(request: HttpRequest) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            request.current_app = self.admin_site.name
            try:
                response = view(request)
            except errors.RunNotFound as error:
                raise Http404(str(error)) from None
            except (
                errors.DatabaseRefused,
                errors.DatabaseUnavailable,
                errors.SchemaError,
            ) as error:
                context = {"title": "Sagas cannot be read", "problem": error}
                template = "admin/sagaflow/base.html"
                response = TemplateResponse(request, template, context, status=503)
            if isinstance(response, TemplateResponse):
                common = {**self.admin_site.each_context(request), "opts": self.opts}
                response.context_data = common | (response.context_data or {})
            return response

        url_name = f"sagaflow_{self.opts.model_name}_{name}"
        wrapped = self.admin_site.admin_view(permitted)
        with suppress(errors.ConfigurationError):  # A system check reports it.
            for alias in set(connections) - {conf.alias()}:  # Their transactions refuse a move.
                wrapped = transaction.non_atomic_requests(using=alias)(wrapped)
        return path(route, wrapped, name=url_name)


@admin.register(models.Run)
class RunAdmin(_ReadOnly):
    """The list of runs, and the page of each."""

    def get_urls(self) -> list[URLPattern]:
        # The id goes in the query: browsers and proxies rewrite paths such as "a//b" and "..".
        return [
            self.page("", admin_lists.runs, "changelist"),
            self.page("show/", admin_run.run_page, "show"),
        ]


@admin.register(models.DeadLetter)
class DeadLetterAdmin(_ReadOnly):
    """The list of open dead letters."""

    def get_urls(self) -> list[URLPattern]:
        return [self.page("", admin_lists.dead_letters, "changelist")]
