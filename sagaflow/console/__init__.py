"""The web console, as a WSGI application. The Django admin shows the same `pages`."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING
from wsgiref.types import WSGIApplication

from sagaflow.core.errors import ConfigurationError

if TYPE_CHECKING:
    from sagaflow.app.sagaflow import Sagaflow
    from sagaflow.console.access import Authorize

__all__ = ["create_app"]


def create_app(
    sagas: "Sagaflow",
    *,
    token: str | None = None,
    authorize: "Authorize | None" = None,
    values: bool | Callable[[str], bool] = False,
) -> WSGIApplication:
    """The console, to serve at the root or under any prefix. Give one of the two keywords.

    With `token`, people sign in with it. `authorize(environ)` leaves that to the host: it
    returns the user's name, or None to refuse the request. `values` shows runs' inputs, items and
    results. With `authorize`, it may be a function of the user's name.
    """
    require_extra("flask")
    from sagaflow.console.application import build

    return build(sagas, token, authorize, values)


def require_extra(module: str, extra: str = "console") -> None:
    if find_spec(module) is None:
        raise ConfigurationError(
            f"The console needs {module}. Install sagaflow with its `{extra}` extra: "
            f"in its source directory, pip install '.[{extra}]'."
        )
