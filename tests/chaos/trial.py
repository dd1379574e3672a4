"""One whole trial: load and faults, then calm, then the evidence."""

import importlib
import logging
import os
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random

import psycopg

from sagaflow import RunNotFound
from tests.chaos import limits, on_call, provider, recovery
from tests.chaos.cluster import DEPOT, SHOP, Cluster
from tests.chaos.contracts import PACE, provider_of, undo_of
from tests.chaos.customers import CANCEL, Customers
from tests.chaos.databases import NEED_A_STANDBY
from tests.chaos.events import Events, judge_events
from tests.chaos.faults import FREEZE_AFTER_LAST_CHECK, Faults, poll
from tests.chaos.judge import Case, Violation, judge
from tests.chaos.ledger import STALE, Effect
from tests.chaos.orders import POSTED, SAGAS
from tests.chaos.outages import Outages
from tests.chaos.upgrade import UPGRADE, upgrade
from tests.chaos.webhooks import SEEN, Endpoint

_WORK = (
    *("wake", "lock", "hold", "unrelayed", "early", "inbox"),
    "run WHERE state IN ('running', 'compensating')",
    "attempt WHERE outcome IS NULL",
    "delivery WHERE sink = 'webhook'",
    "provider WHERE outage_since IS NOT NULL AND (outage IS NULL OR NOT down)",
)
_WORK_LEFT = " UNION ALL ".join(
    f"(SELECT '{rows.split()[0]} ' || to_json({rows.split()[0]}) FROM sagaflow.{rows} LIMIT 3)"
    for rows in _WORK
)
_WRITTEN_TWICE = "SELECT FROM journal GROUP BY run_id, slot HAVING count(*) > 1"
_ENDINGS = "SELECT DISTINCT saga, state FROM sagaflow.run"
_ATTEMPTS = """
SELECT run_id, step, side, count(*) FILTER (WHERE kind = 'verify' AND NOT free),
       count(*) FILTER (WHERE kind = 'call' AND free),
       min(started_at)
FROM sagaflow.attempt,
LATERAL (SELECT (trial OR outcome IS NOT DISTINCT FROM 'unavailable') AND lost_at IS NULL) _(free)
GROUP BY 1, 2, 3
"""
_UNREPORTED = """
SELECT run_id, step, side, number FROM sagaflow.attempt
WHERE outcome = 'lost' AND kind = 'call' AND side IN ('step', 'compensation')
"""
_GAVE_WAY = "SELECT run_id, step FROM sagaflow.event WHERE type = 'gave_way'"
_PENDING = """
SELECT run_id, step, side, started_at, result::json FROM sagaflow.attempt WHERE outcome = 'pending'
"""
_SIGNALLED = "SELECT run_id, step FROM sagaflow.event WHERE type = 'signal'"
# A worker may be killed between taking one and saying so. The sweeper forgets those after a day.
_KEPT = """
SELECT value FROM sagaflow.match m WHERE kept_at IS NOT NULL AND NOT EXISTS (
    SELECT FROM sagaflow.event e WHERE (e.run_id, e.step, e.side) = (m.run_id, m.step, m.side)
    AND e.type IN ('signal', 'answer')
)
"""
_CRASH = re.compile(
    r"raised unexpected: .*|Unrecoverable error: .*|Exception in thread .*"
    r"|Unhandled on the event loop: .*|will be woken again: .*"
)


@dataclass
class Result:
    seconds: float
    faults: dict
    seen: dict  # The provider's other counts.
    cases: list
    recovery: dict
    slowest: list
    diary: list
    violations: list


class Trial:
    def __init__(self, *, sagas, seed, seconds, spacing, logs, only, sabotage, workers):
        """`only` is a pattern that narrows the faults, other than the provider's."""
        self._sagas, self._seed, self._only, self._sabotage = sagas, seed, only, sabotage
        self._began, self._pace = time.monotonic(), PACE * spacing
        # A cut has a process replace all its connections, and they are most of a trial's cost.
        self._light_gap = 0.2 * PACE * spacing**2
        # The last third is for the runs to finish in.
        self._faults_end, self._end = self._began + seconds * 2 / 3, self._began + seconds
        self._cluster, self._logs = Cluster(seed, logs, sabotage, workers), logs
        self._counts = Counter()
        self._counting = threading.Lock()
        self._calm, self._over = threading.Event(), threading.Event()
        self._violations, self._diary = [], []
        self._stranded = set()

    def run(self):
        with self._cluster as cluster, ThreadPoolExecutor(64) as self._threads:
            os.environ.clear()
            os.environ.update(cluster.env)
            logging.getLogger("sagaflow").setLevel(logging.CRITICAL)
            self._app = importlib.import_module("tests.chaos.app")
            self._customers = Customers(self._app, self._seed, self._counts, self._out_of_time)
            sagas = self._app.sagas
            self._on_call = on_call.OnCall(sagas, cluster, self._seed, self._counts)
            self._endpoint = Endpoint(sagas, cluster, self._counts, self._out_of_time)
            self._faults = Faults(cluster, self._calm)
            self._events = Events(sagas, cluster, self._calm)
            self._outages = Outages(sagas, cluster, self._calm, self._out_of_time)
            self._heavy = self._chosen(self._faults.heavy | self._events.faults)
            self._rare, self._light, self._spells = map(
                self._chosen, (self._faults.rare, self._faults.light, self._outages.faults)
            )
            self._open()
            jobs = (self._run_errands, self._recover, self._meddle, *[self._serve_webhooks] * 2)
            threads = [self._threads.submit(job) for job in jobs]
            try:
                calm_at = self._storm()
                drained = self._drain(*threads) - calm_at
            finally:
                self._calm.set()
                self._over.set()
            for thread in threads:
                thread.result()
            return self._result(drained)

    def _open(self):
        cluster = self._cluster
        cluster.migrate(DEPOT)
        if self._chosen({UPGRADE: None}):
            started, self._counts[UPGRADE] = upgrade(cluster, self._seed, self._logs)
            self._customers.adopt(started)
        else:
            cluster.migrate()
        self._audited_since = limits.begin_audit(cluster)
        for post in cluster.posts:
            if not post.worker:
                post.start()
        if self._rare.keys() & NEED_A_STANDBY:
            cluster.databases.add_standby()

    def _chosen(self, faults):
        return {name: each for name, each in faults.items() if re.search(self._only or "", name)}

    def _out_of_time(self):
        return time.monotonic() > self._end or self._over.is_set()

    def _storm(self):
        """Returns when it ended, once its last faults have healed."""
        dealers = [
            self._threads.submit(self._deal, "heavy", self._heavy, (1, 3)),
            self._threads.submit(self._deal, "spells", self._spells, (2, 6), self._rest),
            self._threads.submit(self._deal, "rare", self._rare, (3, 6), self._rest_for_long),
            self._threads.submit(self._deal_light),
        ]
        accepted, at_once = self._customers.accepted, min(max(self._sagas // 5, 40), 1000)
        while time.monotonic() < self._faults_end and not any(each.done() for each in dealers):
            with suppress(psycopg.OperationalError):
                if self._has_seen_enough():
                    break
                live = self._cluster.live_runs()
                # For what is still missing, no backlog: behind one a rush never meets its deadline.
                at_once = at_once if self._short else 40
                room = min(at_once - live, at_once // 10)
                for _ in range(min(room, self._sagas - len(accepted)) if self._short else room):
                    self._customers.start_one()
            self._revive_workers()
            time.sleep(0.2)
        self._calm.set()
        calm_at = time.monotonic()
        for dealer in dealers:
            dealer.result()
        return calm_at

    def _has_seen_enough(self):
        """It goes on past the number of sagas asked for, so that no verdict depends on luck."""
        if self._sabotage:
            wrongs = map(self._cluster.ask_provider, ("/repeats", "/overlaps"))
            return any(wrongs) or self._cluster.query(_WRITTEN_TWICE)
        return not self._short and not self._untried()

    @property
    def _short(self):
        return len(self._customers.accepted) < self._sagas

    def _deal(self, kind, faults, gap, between_decks=lambda: None):
        """They overlap: the next begins whether or not the last has healed."""
        random, struck = Random(f"{self._seed}:{kind}"), {}
        while not self._calm.is_set():
            deck = random.sample(list(faults), len(faults))
            if not self._short:  # What is missing is all that keeps the trial going.
                deck = [name for name in deck if not self._counts[name]] or deck
            for name in deck:
                if self._calm.wait(self._pace * random.uniform(*gap)):
                    break
                luck = Random(random.random())
                for healed in [each for each, fault in struck.items() if fault.done()]:
                    struck.pop(healed).result()
                if name not in struck:
                    struck[name] = self._threads.submit(self._strike, faults, name, luck)
            self._calm.wait(0.1)
            between_decks()
        for fault in struck.values():
            fault.result()

    def _rest(self):
        """Or else most runs would be held, and the other faults would find little to strike."""

        def is_needed():
            with suppress(psycopg.OperationalError):
                unstruck = [name for name in self._spells if not self._counts[name]]
                return not self._short and (unstruck or limits.untried(self._cluster))

        poll(is_needed, 30 * self._pace, every=0.5, unless=self._calm)

    def _rest_for_long(self):
        """A failover copies the whole database for the next standby."""

        def is_needed():
            return not self._short and not all(self._counts[name] for name in self._rare)

        poll(is_needed, 120, every=0.5, unless=self._calm)

    def _deal_light(self):
        random = Random(f"{self._seed}:light")
        while not self._calm.wait(self._light_gap):
            for name in self._light:
                self._strike(self._light, name, random)
            with suppress(psycopg.OperationalError):
                self._stranded.update(limits.stranded(self._cluster))

    def _strike(self, faults, name, random):
        began = datetime.now(UTC)
        times = 0 if self._calm.is_set() else faults[name](random)
        with self._counting:
            self._counts[name] += times
            if times:
                self._diary.append(f"{began:%T.%f} to {datetime.now(UTC):%T.%f} {name}")

    def _run_errands(self):
        while not self._over.is_set():
            self._customers.run_errand()

    def _serve_webhooks(self):
        while not self._over.is_set():
            self._endpoint.serve_one()

    def _recover(self):
        while not self._over.wait(0.5):
            self._on_call.recover()
            self._outages.hurry()

    def _meddle(self):
        while not self._over.wait(0.3):
            self._on_call.meddle()

    def _revive_workers(self):
        for post in self._cluster.posts:
            if post.busy.acquire(blocking=False):
                if not post.worker.alive:
                    how = f"exited by itself with status {post.worker.wait(0)}"
                    self._violations.append(Violation("crash", post.name, how))
                    post.stop()
                    post.start()
                post.busy.release()

    def _injected(self):
        counts = Counter(dict(self._counts)) + Counter(self._cluster.ask_provider("/counts"))
        ours = (*self._chosen({UPGRADE: None}), *self._rare, *self._heavy, *self._light)
        names = (*ours, *self._spells, CANCEL, *provider.FAULTS)
        return {name: counts.pop(name, 0) for name in names}, dict(counts)

    def _untried(self):
        """A trial proves nothing about a fault that never struck, or an ending never reached."""
        faults, seen = self._injected()
        missing = [name for name, count in faults.items() if not count]
        endings = set(self._cluster.query(_ENDINGS))
        for ending in ((saga, state) for saga in SAGAS for state in ("completed", "compensated")):
            if ending not in endings:
                missing.append("a {} that is {}".format(*ending))
        goals = (*on_call.GOALS, *SEEN, *[STALE] * (FREEZE_AFTER_LAST_CHECK in faults))
        missing += [goal for goal in goals if goal not in seen]
        if self._spells:
            missing += limits.untried(self._cluster)
        return missing

    def _drain(self, *threads):
        """Returns when the work ran out. It ends with the workers dead, so nothing changes."""

        def is_over():
            return self._is_quiet() or self._out_of_time() or any(each.done() for each in threads)

        while True:
            while not is_over():
                self._revive_workers()
                time.sleep(0.2)
            quiet_at = time.monotonic()
            for post in self._cluster.posts:
                post.stop()
            if is_over():
                return quiet_at
            for post in self._cluster.posts:  # A late report has set something going again.
                post.start()

    def _is_quiet(self):
        return not any(self._work_left())

    def _work_left(self):
        # They are asked on both sides, as a run may park, move or earn a webhook in between.
        actors = (self._customers, self._endpoint, self._on_call, self._events)
        yield from (type(each).__name__ for each in actors if not each.done)
        for service in (SHOP, DEPOT):
            for (row,) in self._cluster.query(_WORK_LEFT, service=service):
                yield f"the {service}'s {row}"
        yield from (type(each).__name__ for each in reversed(actors) if not each.done)

    def _result(self, drained):
        cluster, violations = self._cluster, self._violations
        record = cluster.ask_provider("/close")
        audit = limits.read(
            cluster, record, self._audited_since, self._outages.pauses, self._stranded
        )
        cases = self._cases(record, audit)
        violations += judge(cases) + limits.judge_providers(audit)
        violations += judge_events(cases) + self._events.dead_letters()
        if not self._has_seen_enough():
            violations.append(Violation("out of time", "the trial", f"began {len(cases)} runs"))
            violations += [Violation("untried", name, "never happened") for name in self._untried()]
        violations += [Violation("out of time", "left undone", what) for what in self._work_left()]
        for why, count in Counter(record["unverified"]).items():
            violations.append(Violation("alert", "the receiver", f"refused {count}: {why}"))
        for post in cluster.posts:
            for line in set(_CRASH.findall(post.worker.output())):
                violations.append(Violation("crash", post.name, line))
        times = recovery.times(cluster, self._faults, drained)
        seconds, slowest = time.monotonic() - self._began, recovery.slowest(cluster)
        return Result(seconds, *self._injected(), cases, times, slowest, self._diary, violations)

    def _cases(self, record, audit):
        customers, cases = self._customers, {}
        for order in customers.accepted:
            try:
                run = self._app.sagas.get(order.id)
            except RunNotFound:
                run = None
            told = customers.cancels.get(order.id), customers.signals.get(order.id)
            cases[order.id] = Case(order, run, self._app.STEPS, *told)
            cases[order.id].parkings = self._on_call.parkings[order.id]
            cases[order.id].tried = set(self._on_call.tried[order.id])
        for row in (*record["effects"], *self._cluster.query("SELECT * FROM journal")):
            effect = Effect(*row)
            case = cases[effect.run_id]
            book = case.posts if effect.slot in POSTED.values() else case.effects
            book.setdefault(effect.slot, []).append(effect)
        for run_id, slot, number in record["stale"]:
            cases[run_id].stale.add((slot, number))
        for run_id, slot, number in record["killed"]:
            cases[run_id].killed.add((slot, number))
        for run_id, step, side, number in self._cluster.query(_UNREPORTED):
            if run_id in cases:
                cases[run_id].unreported.add((step if side == "step" else undo_of(step), number))
        for run_id, slot in record["refusals"]:
            cases[run_id].refused.add(slot)
        for (run_id, slot), span in record["spans"]:
            cases[run_id].spans[slot] = span
        for alert in record["alerts"]:
            if alert["type"].startswith("dead_letter.") and alert["data"]["run_id"] in cases:
                cases[alert["data"]["run_id"]].alerts.append(alert)
            elif not alert["type"].startswith("provider."):
                self._counts[f"alerts of the type {alert['type']}"] += 1
        for run_id, step, side, asks, free, began in self._cluster.query(_ATTEMPTS):
            if run_id not in cases:  # It takes one of the depot's answers.
                continue
            cases[run_id].asks[step, side], cases[run_id].free_calls[step, side] = asks, free
            cases[run_id].began[step, side] = began
        for run_id, *report in self._cluster.query(_PENDING):
            cases[run_id].pending.append(report)
        for run_id, delivery in self._endpoint.deliveries:
            cases[run_id].deliveries.append(delivery)
        for run_id, wait in self._cluster.query(_SIGNALLED):
            cases[run_id].signalled.add(wait)
        kept = {value for (value,) in self._cluster.query(_KEPT)}
        for case in cases.values():
            case.kept = kept
        shut_out = set(map(tuple, record["shut_out"]))
        for run_id, step in self._cluster.query(_GAVE_WAY):
            case, turned_away = cases[run_id], (run_id, step) in shut_out
            case.gave_way[step] = turned_away or audit.was_shut(provider_of(step), case.run)
        return list(cases.values())
