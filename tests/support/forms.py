"""HTML forms without a browser."""

import re


def submit(session, url, **fields):
    """Fill in the page's form, whose hidden fields guard against forgery."""
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', session.get(url).text)
    response = session.post(url, dict(hidden) | fields)
    assert response.ok, response.text
    return response
