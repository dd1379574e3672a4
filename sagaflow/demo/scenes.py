"""The six checkouts: what goes wrong in each, and how it has to end."""

from dataclasses import dataclass, field

from sagaflow.demo.providers import UNDELIVERABLE, Fault


@dataclass(frozen=True)
class Scene:
    """One checkout of the demo."""

    order: str
    title: str
    story: str
    state: str
    """The state that the run must reach."""
    effects: list[str]
    """What the providers' ledger must hold for the order, oldest first."""
    address: str = "12 Mill Lane, Leeds"
    faults: dict[str, Fault] = field(default_factory=dict)


SHIPPED = ["reserve", "charge", "label"]
UNDONE = ["reserve", "charge", "refund", "release"]

SCENES = [
    Scene(
        "order-1",
        "A checkout that completes",
        "Reserve the stock, charge the card, ship the parcel: see sagaflow/demo/shop.py.",
        state="completed",
        effects=SHIPPED,
    ),
    Scene(
        "order-2",
        "Rejected, and compensated",
        "The carrier refuses the address, so the earlier steps are undone, newest first.",
        address=UNDELIVERABLE,
        state="compensated",
        effects=UNDONE,
    ),
    Scene(
        "order-3",
        "A refund whose reply is lost",
        "The gateway pays the refund and the connection drops. The retry carries the same key,"
        " so the customer is paid once.",
        address=UNDELIVERABLE,
        faults={"refund": Fault.LOST_REPLY},
        state="compensated",
        effects=UNDONE,
    ),
    Scene(
        "order-4",
        "A label made despite an HTTP 500",
        "A retry would send a second parcel, and a rollback would give the first away."
        " sagaflow asks the carrier instead, and finds the label.",
        faults={"label": Fault.FALSE_ERROR},
        state="completed",
        effects=SHIPPED,
    ),
    Scene(
        "order-5",
        "A worker killed in mid-charge",
        "The card is charged, and the worker gets SIGKILL before it hears so. Its lease lapses,"
        " and the other worker repeats the call with the same key.",
        faults={"charge": Fault.CALLER_DIES},
        state="completed",
        effects=SHIPPED,
    ),
    Scene(
        "order-6",
        "A refund that keeps failing",
        "The gateway is down for every attempt. A 503 does not prove that nothing was paid, so"
        " sagaflow does not guess: it parks the run and writes a dead letter.",
        address=UNDELIVERABLE,
        faults={"refund": Fault.OUTAGE},
        state="parked",
        effects=["reserve", "charge"],
    ),
]
