"""Places three orders, and prints what the providers did for each."""

import requests

from . import providers
from .checkout import Line, Order, checkout

BOOKS = [Line("books", "atlas", 30_00), Line("books", "novel", 10_00)]
GAMES = [Line("games", "chess", 25_00), Line("games", "dice", 5_00)]
CLOSED = [Line("closed-shop", "kettle", 40_00), Line("closed-shop", "mug", 8_00)]

ORDERS = {
    "fallback": Order("beta-only", BOOKS),
    "one-declines": Order("good", BOOKS + CLOSED + GAMES),
    "all-decline": Order("good", CLOSED),
}

for id, order in ORDERS.items():
    run = checkout.start(order, id=id).wait(timeout=60)
    print(f"{id}: {run.state}", *filter(None, [run.failure]), sep=", because ")
    for failure in run.failures:
        print(f"  went on after {failure}")

    effects = requests.get(f"{providers.URL}/ledger/{id}", timeout=10).json()
    for provider in sorted({effect["provider"] for effect in effects}):
        did = (
            f"{effect['operation']} {effect.get('cents', '')}".strip()
            for effect in effects
            if effect["provider"] == provider
        )
        print(f"  {provider}: {', '.join(did)}")
