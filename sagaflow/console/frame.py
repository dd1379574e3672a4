"""The console's own frame around a page."""

from flask import g, url_for

from sagaflow.console.csrf import csrf_token
from sagaflow.console.pages.rendering import render
from sagaflow.console.pages.visit import with_query


def url_of(endpoint: str, /, **query: object) -> str:
    return with_query(url_for(endpoint), query)


def framed(template: str, **context: object) -> str:
    return render(template, g=g, url_for=url_for, csrf_token=csrf_token, **context)
