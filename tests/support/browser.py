"""Headless Chromium for tests of web pages. tests/conftest.py offers these fixtures everywhere."""

import os
import threading
from contextlib import contextmanager
from xml.sax.saxutils import escape

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from sagaflow.testing.binaries import Program, cache_directory, find
from tests.support.provider import PATIENCE

CHROMIUM = Program("chromium", "chromium", "chromium", ("usr/lib/chromium",))


# Playwright runs an event loop in this thread, which breaks asyncio.run and Django's ORM. So it
# lives for one module, not the session; in that module Django needs DJANGO_ALLOW_ASYNC_UNSAFE.
@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    binary = find(CHROMIUM)
    env = {**os.environ, **binary.env}
    if binary.env:
        env |= _unpacked_environment(env, tmp_path_factory.mktemp("fonts"))
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=binary.path, env=env, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def page(browser):
    """A tab with no cookies."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        yield context.new_page()


@contextmanager
def serving(application):
    """Serves a WSGI application on loopback, and yields its address."""
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


def _unpacked_environment(env, directory):
    """What Chromium looks for by absolute path: one of PulseAudio's libraries, and fonts."""
    root = cache_directory() / CHROMIUM.package
    libraries = [env["LD_LIBRARY_PATH"], *map(str, root.glob("usr/lib/*/pulseaudio"))]
    fonts = directory / "fonts.conf"
    fonts.write_text(
        f"<fontconfig><dir>/usr/share/fonts</dir><dir>{escape(str(root))}/usr/share/fonts</dir>"
        f"<cachedir>{escape(str(directory))}</cachedir>"
        "<alias><family>sans</family><prefer><family>DejaVu Sans</family></prefer></alias>"
        "</fontconfig>"
    )
    return {"LD_LIBRARY_PATH": os.pathsep.join(libraries), "FONTCONFIG_FILE": str(fonts)}
