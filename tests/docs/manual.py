"""Finds the manual's code blocks, and keeps count of those that a test takes."""

import re

import pytest

from tests.support.worker import ROOT

_FENCE = re.compile(r"^```(?!mermaid)\w+\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]

BLOCKS = {str(page.relative_to(ROOT)): _FENCE.findall(page.read_text()) for page in _PAGES}
taken = set()


def block(page, words):
    """The one block on that page that has these words."""
    found = [text for text in BLOCKS[page] if words in text]
    assert len(found) == 1, f"{len(found)} blocks of {page} have {words!r}"
    taken.add((page, found[0]))
    return found[0]


def from_page(page, **arguments):
    """Gives a test each block, found by some of its words, as an argument."""
    texts = [block(page, words) for words in arguments.values()]
    return pytest.mark.parametrize(list(arguments), [texts], ids=[page])


def execute(code, **names):
    """Runs a fragment among the names that it takes for granted, and returns all of them."""
    names = {"__name__": "manual", **names}
    exec(compile(code, "<manual>", "exec", dont_inherit=True), names)
    return names
