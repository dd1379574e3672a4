"""Runs the benchmarks on throwaway servers, with fsync and synchronous_commit on."""

import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from benchmarks import chart, compare, restate, scale
from benchmarks.systems import Chain, Dbos, Sagaflow, Servers, System
from sagaflow.testing.servers import Postgres, Redis

_NAMES = [*compare.CASES, *scale.CASES]
_SYSTEMS = {"sagaflow": Sagaflow, "dbos": Dbos, "restate": restate.Restate, "chain": Chain}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*_NAMES, "all"]))
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="build/bench", show_default=True)
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(list(_SYSTEMS), case_sensitive=False),
    help="Compare only this system. Can be repeated.",
)
@click.option("--no-restate", is_flag=True, help="Neither install nor run Restate.")
def main(
    names: tuple[str, ...], rounds: int, out: Path, only: tuple[str, ...], no_restate: bool
) -> None:
    chosen = _NAMES if "all" in names else list(names) or list(compare.CASES)
    if not names and not only:
        chosen.append("cost")
    cases = [compare.CASES[name] for name in chosen if name in compare.CASES]
    systems = _systems(cases, only, no_restate)
    report: dict[str, Any] = {
        "machine": f"{os.cpu_count()} cores, {platform.machine()}",
        "versions": {name: version(name) for name in ("celery", "dbos", "psycopg")},
        "comparisons": [],
        "scale": {},
    }
    if restate.Restate in systems:
        report["versions"] |= {"restate": restate.VERSION, "restate-sdk": version("restate-sdk")}
    with Postgres(durable=True) as postgres, Redis() as redis:
        servers = Servers(postgres, redis)
        for case in compare.compare(servers, cases, systems, rounds, click.echo):
            report["comparisons"].append(case)
            click.echo(f"{case['title']} ({case['unit']})")
            for name, figures in case["systems"].items():
                click.echo(_row(name, figures))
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


def _systems(
    cases: list[compare.Case], only: tuple[str, ...], no_restate: bool
) -> set[type[System]]:
    systems = {trial.system for case in cases for trial in case.trials}
    systems &= {_SYSTEMS[name] for name in only or _SYSTEMS}
    if restate.Restate in systems:
        try:
            if no_restate:
                raise restate.Unavailable("--no-restate was given")
            restate.install()
        except restate.Unavailable as reason:
            click.echo(f"Going on without Restate: {reason}.")
            systems.remove(restate.Restate)
    return systems


def _row(name: str, figures: dict[str, Any]) -> str:
    row = "  {:14}{median:8}   {min} to {max}".format(name, **figures)
    if "sagaflow_ratio" in figures:
        row += f"   sagaflow is {figures['sagaflow_ratio']} x"
    if cpu := figures["cpu_seconds_per_1000"]:
        parts = ", ".join(f"{part} {seconds:.2f}" for part, seconds in cpu.items())
        row += f"\n{'':18}CPU seconds per 1,000: {parts}"
    return row


main()
