"""Guarded functions that write to the table `effect`."""

from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import text
from sqlalchemy.orm import Session

from sagaflow import Rejected
from sagaflow.guard import guarded


@dataclass
class Shipment:
    order: str
    fee: Decimal


def write(db, what):
    db.execute(text("INSERT INTO effect (what) VALUES (:what)"), {"what": what})


@guarded("book")
def book(db, order) -> Shipment:
    write(db, f"book {order}")
    if order == "too heavy":
        raise Rejected({"limit": Decimal("31.5")})
    return Shipment(order, Decimal("4.90"))


@book.compensation("cancel")
def cancel(db, shipment) -> Decimal:
    write(db, f"cancel {shipment.order}")
    if shipment.order == "collected":
        raise Rejected("it is on its way")
    return shipment.fee


def commit(engine, function, *input, key="k", caller="shop", **keys):
    with Session(engine) as session, session.begin():
        return function(session, *input, key=key, caller=caller, **keys)
