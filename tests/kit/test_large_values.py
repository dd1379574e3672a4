"""The items of an `each` read a large input and a large result."""

from dataclasses import dataclass

from sagaflow import Context, each


@dataclass
class Line:
    account: str
    notes: list[str]


def test_items_get_their_own_copies_without_decoding_for_each(sagas, saga_kit):
    built = []

    @dataclass
    class Batch:
        lines: list[Line]

        def __post_init__(self):
            built.append(None)

    @sagas.step(idempotent=True, harmless=True)
    def load(ctx: Context[Batch]) -> Batch:
        return Batch(ctx.input.lines[::-1])

    @sagas.step(idempotent=True, harmless=True)
    def pay(ctx: Context[Batch]) -> list[Line]:
        batches = ctx.input, ctx.result(load)
        for batch in batches:
            batch.lines[0].notes.append(f"by {ctx.item}")
        return [batch.lines.pop(0) for batch in batches]

    saga = sagas.saga("payouts", load | each(pay, over=lambda ctx: range(100)))

    run = saga.start(Batch([Line(f"account-{n}", []) for n in range(100)])).wait()

    assert run.result(pay) == [
        [Line("account-0", [f"by {n}"]), Line("account-99", [f"by {n}"])] for n in range(100)
    ]
    assert len(built) < 100
