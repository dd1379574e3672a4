"""The pages that the console and the Django admin both show. They need no web framework.

Each host turns its request into a `Visit`, and puts the HTML that comes back in its own frame.
"""

from collections.abc import Callable
from typing import NamedTuple

from sagaflow.console.pages import dead_letters, providers, run, runs
from sagaflow.console.pages.rendering import render
from sagaflow.console.pages.visit import Forbidden, Page, Redirect, Right, Said, Visit
from sagaflow.core.errors import InvalidValue, RunNotFound, SagaflowError, Unreadable

# pages.js adds this parameter, as "page" or "banner". Such a request takes no news.
RENEW = "renew"


class Route(NamedTuple):
    """A page, with its path in the console and what it takes to read it."""

    path: str
    right: Right
    view: Callable[[Visit], Page | Redirect]
    label: str | None = None  # In the menu.


PAGES = {
    "overview": Route("/", Right.VIEW_RUNS, runs.overview, "Overview"),
    "runs": Route("/runs", Right.VIEW_RUNS, runs.listing, "Runs"),
    "run": Route("/run", Right.VIEW_RUNS, run.show),
    "dead_letters": Route(
        "/dead-letters", Right.VIEW_LETTERS, dead_letters.listing, "Dead letters"
    ),
    "bulk": Route("/dead-letters/move", Right.VIEW_LETTERS, dead_letters.bulk),
    "providers": Route("/providers", Right.VIEW_PROVIDERS, providers.listing, "Providers"),
}


class Shown(NamedTuple):
    """A page as HTML, for a host's frame."""

    title: str
    status: int
    menu: str
    body: str


def serve(name: str, visit: Visit) -> Shown | Redirect:
    """Raises `Forbidden`."""
    visit.require(PAGES[name].right)
    try:
        only_banner = visit.query.get(RENEW) == "banner"
        page = Page("layout.html", "") if only_banner else PAGES[name].view(visit)
    except SagaflowError as error:
        page = _explain(error, visit)
    if isinstance(page, Redirect):
        return page
    health = visit.operator.health() if page.status < 500 else None
    links = [(each, route.label) for each, route in PAGES.items() if route.label]
    menu = [link for link in links if visit.may(PAGES[link[0]].right)]
    common = {"visit": visit, "page": page, "Right": Right}
    return Shown(
        page.title,
        page.status,
        render("menu.html", **common, menu=menu, current=name),
        render(page.template, **common, **page.context, health=health),
    )


def _explain(error: SagaflowError, visit: Visit) -> Page:
    if isinstance(error, Unreadable):
        words = f"This process cannot read it, though others may. {error}"
        title = visit.query.get("id") or "Not readable here"
        if visit.form is None:
            return Page("layout.html", title, said=Said(words, calm=True))
        said = Said(f"Nothing was done. {words}").with_unsaved(visit.form)
        return Page("layout.html", title, status=409, said=said)
    if isinstance(error, RunNotFound):
        return Page("layout.html", "Not found", status=404, said=Said(str(error)))
    if isinstance(error, InvalidValue):
        return Page("layout.html", "Not understood", status=400, said=Said(str(error)))
    return Page("layout.html", "Unavailable", status=503, said=Said(str(error)))


__all__ = ["PAGES", "RENEW", "Forbidden", "Redirect", "Right", "Shown", "Visit", "serve"]
