"""Each run's input and, written apart from the sagas, the effects that it should have."""

from dataclasses import dataclass
from random import Random

SAGAS = ("checkout", "payout", "trip", "subscription", "account", "rush")
NAP = 1  # A subscription's sleep.
PAYMENT_TIMEOUT = 5
DEADLINE = 4  # Of a rush.
HOOKS = {"trip": ("apologize", "archive")}  # On rollback, and on compensated.


@dataclass(frozen=True)
class Order:
    id: str
    saga: str
    account: str
    travellers: int
    insured: bool
    overdrawn: bool
    pays_after: float | None
    cancels_after: float | None


def make_order(seed, number):
    random = Random(f"{seed}:order:{number}")
    saga = SAGAS[number % len(SAGAS)]
    pays = saga == "subscription" and random.random() < 0.9
    return Order(
        id=f"{saga}-{number}",
        saga=saga,
        account=f"account-{number // 60}-{random.randrange(3)}",
        travellers=random.randrange(4),
        insured=random.random() < 0.5,
        overdrawn=random.random() < 0.2,
        pays_after=random.uniform(0, 7) if pays else None,
        cancels_after=random.expovariate(2) if random.random() < 0.12 else None,
    )


def paths(order):
    """Every effect of a completed run. Those on one path must come in that order."""
    match order.saga:
        case "checkout":
            return [["reserve", "charge", "ship", "invoice"]]
        case "payout":
            return [["debit", "transfer", "wire", "email"]]
        case "trip":
            seats = [[f"seat[{n}]", f"voucher[{n}]"] for n in range(order.travellers)]
            branches = [*seats, ["insure"] * order.insured, ["authorize"]]
            return [["reserve", *branch, "charge"] for branch in branches]
        case "subscription":
            return [["authorize", "transfer"]]
        case "account":
            return [["reserve", "hold", "book"]]
        case "rush":
            return [["charge", "transfer", "ship"], ["charge", "hold", "ship"]]
