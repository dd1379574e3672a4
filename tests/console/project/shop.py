"""The sagas, which the test declares too, so that it can start them."""

from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace

from sagaflow import Rejected, TryAgain, each, first_of, optional, parallel, repeat, wait_for

TOKEN = "a token for the tests"
ONCE = {"attempts": 1, "settle": 0}


@dataclass
class Label:
    number: str
    price: Decimal
    pieces: int = 1


class ServiceUnavailable(Exception):
    pass


def declare(sagas, provider=None):
    def step(name, result=None, undo=None, **options):
        def call(ctx):
            return provider.call(ctx, name) if result else provider.call(ctx, name) and None

        call.__annotations__["return"] = result
        declared = sagas.step(name=name, **{"idempotent": False, **ONCE, **options})(call)
        if undo:
            compensation = declared.compensation(name=undo, idempotent=True, **ONCE)
            compensation(lambda ctx: provider.call(ctx, undo))
        return declared

    psp = sagas.provider("psp")
    reserve = step("reserve", undo="release")
    charge = step("charge", str, undo="refund", provider=psp)
    ship = step("ship", str, irreversible=True)
    book = step("book", str, undo="unbook", if_fails="park")
    label = step("print_label", Label, irreversible=True)
    email = step("email", harmless=True)
    later = step("ask_later", harmless=True, attempts=3, backoff=3600, backoff_max=3600)
    unstaffed = step("archive", harmless=True, queue="nobody")

    @sagas.step(idempotent=True, harmless=True, if_fails="park", **ONCE)
    def sync(ctx) -> None:
        """Its input is how many items there are, and which of them meets a 503."""
        if ctx.item == ctx.input[1] and ctx.attempt == 1:
            raise ServiceUnavailable("503")

    @sagas.step(idempotent=True, harmless=True, if_fails="park", **ONCE)
    def notify(ctx) -> None:
        if ctx.attempt == 1:
            raise TryAgain()

    @sagas.step(idempotent=True, harmless=True, if_fails="rollback", **ONCE)
    def pay(ctx) -> str:
        if ctx.item.endswith("-37"):
            raise Rejected("the account is closed")
        return f"receipt of {ctx.item}"

    @sagas.step(idempotent=False, irreversible=True, **ONCE)
    def complain(ctx) -> None:
        raise RuntimeError(ctx.input)

    def items(ctx):
        return ctx.input

    gateways = first_of(step("card", undo="void_card"), step("wallet", undo="void_wallet"))
    polls = repeat(step("poll", harmless=True), until=lambda ctx: ctx.round == 2, at_most=3)
    flows = {
        "checkout": reserve | charge | ship | email,
        "approval": reserve
        | wait_for("approved", timeout=3600)
        | book
        | wait_for("sent", timeout=3600),
        "delivery": ship | wait_for("arrived", timeout=3600),
        "booking": reserve | book,
        "labelling": label,
        "patient": later,
        "archiving": unstaffed,
        "syncing": each(sync, over=lambda ctx: range(ctx.input[0])),
        "notifying": notify,
        "payouts": each(pay, over=items),
        "complaint": reserve | complain,
        "market": parallel(reserve, each(optional(gateways | email), over=items)) | polls,
    }
    declared = {name: sagas.saga(name, flow) for name, flow in flows.items()}
    tagged = sagas.saga("tagged", email, tags=lambda input: {"customer": input})
    return SimpleNamespace(**declared, tagged=tagged, ship=ship, print_label=label)
