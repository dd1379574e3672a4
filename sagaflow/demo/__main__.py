"""Plays each scene on real servers and workers, and fails if the providers' ledger is wrong."""

import sys
from decimal import Decimal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sagaflow.app.run_view import RunView
from sagaflow.cli.render import print_timeline
from sagaflow.demo.providers import OPERATIONS, Ledger, Providers
from sagaflow.demo.scenes import SCENES, Scene
from sagaflow.demo.stage import stage
from sagaflow.testing.servers import ServerUnavailable


def main() -> int:
    console = Console(highlight=False, markup=False)
    console.print("Starting PostgreSQL, Redis, three providers and two Celery workers...")
    try:
        with stage() as providers:
            states = {}
            for number, scene in enumerate(SCENES, start=1):
                print_heading(console, f"{number}. {scene.title}", scene.story)
                states[scene.order] = play(console, scene, providers)
    except (ServerUnavailable, TimeoutError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0 if print_verdict(console, SCENES, states, providers.ledger) else 1


def play(console: Console, scene: Scene, providers: Providers) -> str:
    """Run one checkout, print its timeline and return the state that it reached."""
    # The shop connects to the stage, so it cannot be imported before that is set.
    from sagaflow.demo.shop import Order, checkout

    for operation, fault in scene.faults.items():
        providers.faults[scene.order, operation] = fault
    order = Order(scene.order, sku="teapot", total=Decimal("42.50"), address=scene.address)
    run = checkout.start(order, id=order.id).wait(timeout=60)
    print_timeline(console, RunView(run))
    for dead_letter in run.dead_letters:
        console.print(f"\n{run.id} is {run.state}. Its {dead_letter.action} waits for a person.")
    return run.state


def print_heading(console: Console, title: str, story: str) -> None:
    console.print()
    console.rule(Text(title, style="bold"), align="left", style="dim")
    console.print(story, end="\n\n")


def print_verdict(
    console: Console, scenes: list[Scene], states: dict[str, str], ledger: Ledger
) -> bool:
    """Print the ledger, and return whether it and every run's state are as the scenes demand."""
    problems = ledger.discrepancies({scene.order: scene.effects for scene in scenes})
    for scene in scenes:
        if (state := states[scene.order]) != scene.state:
            problems.setdefault(scene.order, f"the run is {state}, not {scene.state}")

    table = Table("order", "run", *OPERATIONS, "", box=box.SIMPLE_HEAD, show_edge=False)
    for order, state in states.items():
        cells = [_cell(ledger, order, operation) for operation in OPERATIONS]
        verdict = Text("WRONG", "bold red") if order in problems else Text("ok", "green")
        table.add_row(order, state, *cells, verdict)

    story = 'What the providers really did. "1 of 2" is one effect from two requests.'
    print_heading(console, "The providers' ledger", story)
    console.print(table)
    console.print()
    for order, problem in problems.items():
        console.print(f"{order}: {problem}", style="bold red")
    if not problems:
        console.print("The ledger is right: nothing was charged, refunded or shipped twice.")
    return not problems


def _cell(ledger: Ledger, order: str, operation: str) -> Text:
    effects = ledger.effects.get(order, []).count(operation)
    requests = ledger.requests[order, operation]
    if effects != requests:
        return Text(f"{effects} of {requests}", "yellow")
    return Text(str(effects)) if effects else Text("-", "dim")


if __name__ == "__main__":
    sys.exit(main())
