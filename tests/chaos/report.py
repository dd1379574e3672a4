"""What a trial prints."""

from collections import Counter
from statistics import median

from tests.chaos.judge import fate_of_stale_call
from tests.chaos.orders import SAGAS

SHOWN = 10  # Of each kind of violation.


def lines(result):
    runs = [case.run for case in result.cases if case.run]
    effects = sum(len(each) for case in result.cases for each in case.effects.values())
    yield f"{len(result.cases):,} runs and {effects:,} effects in {result.seconds:.0f} s"
    yield from _counts("Faults injected", result.faults)
    yield from _outcomes(runs)
    letters = [letter for run in runs for letter in run.dead_letters]
    yield from _counts("Open dead letters", Counter(x.reason for x in letters if not x.resolved_at))
    alerts = sum(len(case.alerts) for case in result.cases)
    yield from _counts(
        "Also seen", {**dict(sorted(result.seen.items())), "alerts delivered": alerts}
    )
    stale = Counter(fate_of_stale_call(case) for case in result.cases if case.run and case.stale)
    needless = sum(bool(case.reported_late) for case in result.cases if case.run and not case.stale)
    stale["runs that had a late report, though no such call was made"] = needless
    yield from _counts("After a stale call, from a process frozen past its last check", stale)
    yield f"\n{'Seconds to recover':<60}{'times':>8}{'median':>8}{'worst':>8}"
    for name, times in result.recovery.items():
        if times:
            yield f"  {name:<58}{len(times):>8,}{median(times):>8.1f}{max(times):>8.1f}"
    yield from _verdict(result.violations)


def _counts(title, counts):
    yield f"\n{title}"
    for name, count in counts.items():
        yield f"  {name:<66}{count:>8,}"


def _outcomes(runs):
    counts = Counter((run.saga, run.state) for run in runs)
    counts.update(("all", run.state) for run in runs)
    states = dict.fromkeys(["completed", "compensated", "closed", *(run.state for run in runs)])
    yield f"\n{'Outcomes':<16}" + "".join(f"{state:>14}" for state in states)
    for saga in (*SAGAS, "all"):
        yield f"  {saga:<14}" + "".join(f"{counts[saga, state]:>14,}" for state in states)


def _verdict(violations):
    if not violations:
        yield "\nPASSED: no effect twice but by a stale call, no run lost or unfinished, every"
        yield "state true to the ledger, no part gone past on a guess, every webhook and event"
        yield "accounted for, every dead letter alerted, and all limits and pauses kept."
        return
    yield "\nFAILED"
    for kind, count in Counter(violation.kind for violation in violations).items():
        yield f"  {kind}: {count:,}"
        for violation in [each for each in violations if each.kind == kind][:SHOWN]:
            yield f"    {violation.subject}: {violation.detail}"


def write_evidence(result, directory):
    """What there is to debug from, since the servers do not outlive the trial."""
    cases = {case.order.id: case for case in result.cases}
    faulty = [("{}: {}: {}".format(*each), each.subject) for each in result.violations]
    stale = [
        (f"{id}: {sorted(case.stale)}: among the {fate_of_stale_call(case)}", id)
        for id, case in cases.items()
        if case.run and case.stale
    ]
    slowest = [(id, id) for id in result.slowest]
    for name, headed in (("violations", faulty), ("stale", stale), ("slowest", slowest)):
        text = [line for title, id in headed for line in (title, *_story(cases.get(id)))]
        (directory / f"{name}.txt").write_text("\n".join(text))
    (directory / "faults.txt").write_text("\n".join(sorted(result.diary)))


def _story(case):
    if case and case.run:
        for entry in case.run.history:
            yield f"  {entry.at:%T.%f} {entry.action or ''} {entry.event}: {entry.text}"
        effects = [effect for each in case.effects.values() for effect in each]
        for effect in sorted(effects, key=lambda effect: effect.at):
            yield f"  {effect}"
