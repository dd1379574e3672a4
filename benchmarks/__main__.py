"""Runs the benchmarks on throwaway servers, with fsync and synchronous_commit on."""

import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from benchmarks import chart, compare, scale
from benchmarks.systems import Servers
from sagaflow.testing.servers import Postgres, Redis

_NAMES = [*compare.CASES, *scale.CASES]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*_NAMES, "all"]))
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="build/bench", show_default=True)
def main(names: tuple[str, ...], rounds: int, out: Path) -> None:
    chosen = _NAMES if "all" in names else list(names) or [*compare.CASES, "cost"]
    report: dict[str, Any] = {
        "machine": f"{os.cpu_count()} cores, {platform.machine()}",
        "versions": {name: version(name) for name in ("celery", "dbos", "psycopg")},
        "comparisons": [],
        "scale": {},
    }
    with Postgres(durable=True) as postgres, Redis() as redis:
        servers = Servers(postgres, redis)
        for case in compare.compare(servers, [n for n in chosen if n in compare.CASES], rounds):
            report["comparisons"].append(case)
            click.echo(f"{case['title']} ({case['unit']})")
            for name, figures in case["systems"].items():
                line = "  {:14}{median:8}   {min} to {max}   sagaflow is {sagaflow_ratio} x"
                click.echo(line.format(name, **figures))
        for name in (name for name in chosen if name in scale.CASES):
            click.echo(name)
            for label, figure in scale.CASES[name](servers):
                report["scale"].setdefault(name, {})[label] = round(figure, 3)
                click.echo(f"  {figure:12,.2f}  {label}")
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps(report, indent=2) + "\n")
    if report["comparisons"]:
        chart.draw(report["comparisons"], out / "results.png")
    click.echo(f"Saved in {out}.")


main()
