"""Plays each scene on real servers and workers, and fails if the providers' ledger is wrong."""

import sys
from decimal import Decimal

from rich.console import Console

from sagaflow.demo.providers import Providers
from sagaflow.demo.report import print_heading, print_run, print_verdict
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
    print_run(console, run)
    return run.state


if __name__ == "__main__":
    sys.exit(main())
