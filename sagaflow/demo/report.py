"""What the demo prints."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sagaflow import Run
from sagaflow.cli.render import print_timeline
from sagaflow.demo.ledger import OPERATIONS, Ledger
from sagaflow.demo.scenes import Scene


def print_heading(console: Console, title: str, story: str) -> None:
    console.print()
    console.rule(Text(title, style="bold"), align="left", style="dim")
    console.print(story, end="\n\n")


def print_run(console: Console, run: Run) -> None:
    print_timeline(console, run)
    for letter in run.dead_letters:
        console.print(f"\n{run.id} is {run.state}. Its {letter.action} waits for a person.")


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
