"""The model world with providers that are paused, down, at their limits or `Unavailable`.

Here nothing looks at the run unless a wake row asks for it, and every claim is the coordinator's.
So a run that is left with no wake stays where it is, as it would in the database.
"""

import math
from collections import Counter
from functools import partial
from zlib import crc32

from sagaflow.core.changes.claims import Claimant
from sagaflow.core.changes.coordinate import Program, coordinate
from sagaflow.core.changes.reports import Reported
from sagaflow.core.changes.simulation import LEASE
from sagaflow.core.changes.wakeups import COORDINATE, Message, Route
from sagaflow.core.log.log import Report, Wake
from sagaflow.core.log.states import MOVING, Kind, Outcome, Stake
from sagaflow.core.rules.decision import Bookmarks
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.printing import ErrorInfo
from tests.core.world import ERROR, World

UNAVAILABLE = Report(Outcome.UNAVAILABLE, error=ErrorInfo("Unavailable", "429"))
_SPELLS = ("paused", "down", "limited", "unavailable")
_MOST_SPELLS = 12  # So that together they stay far below `hold_for`.


def _route_of(log, work):
    return Route(log.queue if crc32(work.address.name.encode()) % 3 else "other")


class HeldWorld(World):
    """Plays the store's `admit`, the sweeper's releases and the workers of two queues."""

    def __init__(self, catalog, saga, seed, trouble):
        super().__init__(catalog, saga, seed, trouble)
        self.seen = Counter()  # The verdicts on claims, each with its stake.
        self._program = Program(catalog, _route_of)
        self._spells = {}  # By provider: what is wrong with it, and until when.
        self._spells_left = _MOST_SPELLS
        self._expected = set()  # The wakes and releases that are on the agenda.
        self._woken_on = None
        self._wake(self.log.queue)

    def tell(self, news=None):
        """As the writer does: it asks again, until no provider refuses."""
        claimant, refused = self._claimant(news), {}
        while True:
            answer = self._ask(news, claimant, refused)
            claim, changes = answer.claim, answer.changes
            verdict = claim and self._admit(claim, changes.request.stake)
            if verdict in (None, "call", "trial"):
                break
            assert claim.address.whole not in refused, "it asks again for what was refused"
            refused[claim.address.whole] = verdict
        if claim:
            changes.claim = claim._replace(trial=verdict == "trial")
        changes.apply_to(self.log)
        self.bookmarks = answer.bookmarks or self.bookmarks
        if answer.refusal:
            raise answer.refusal
        if claim:
            self._check_rule_3(claim)
            self._start(changes.claim)
        return answer.decision

    def amend(self, attempt, **fields):
        super().amend(attempt, **fields)
        if fields.get("outcome") is Outcome.LOST:
            self._wake(attempt.queue)

    def _claimant(self, news):
        queue, self._woken_on = self._woken_on, None
        just_woken = queue is not None
        if isinstance(news, Reported):
            queue = news.attempt.queue
        until = self.random.choice([math.inf, math.inf, None])
        return queue and Claimant(
            *("worker", Message(COORDINATE, self.log.id, queue), just_woken, until),
            *(f"attempt-{self.log.version}", LEASE, lambda log, address: None, math.inf),
        )

    def _ask(self, news, claimant, refused):
        ask = partial(coordinate, self.log, news, self.now, self._program, claimant)
        answer = ask(self.bookmarks, refused)
        if refused or self.log.holds:
            afresh = ask(Bookmarks(), refused)
            assert (afresh.changes, afresh.decision) == (answer.changes, answer.decision), (
                "bookmarks changed the answer"
            )
        return answer

    def _spell(self, provider):
        why, until = self._spells.get(provider, (None, 0))
        return why if self.now < until else None

    def _admit(self, claim, stake):
        if not self._spell(claim.provider) and self._spells_left and self.random.random() < 0.25:
            self._spells_left -= 1
            until = self.now + self.random.uniform(0, self.random.choice([3, 100, 4000]))
            self._spells[claim.provider] = self.random.choice(_SPELLS), until
        verdict = self._spell(claim.provider)
        if verdict in (None, "unavailable") or (verdict == "down" and stake is Stake.URGENT):
            verdict = "call"
        elif verdict == "down" and self.random.random() < 0.4:
            verdict = "trial"
        self.seen[verdict, stake] += 1
        return verdict

    def _check_rule_3(self, claim):
        action, contract = Evidence(self.log, claim.address, None, self.now), claim.contract
        if claim.kind is Kind.CALL and action.doubts():
            closes_at = action.calls[0].started_at + contract.window
            assert self.now + contract.timeout + contract.settle <= closes_at + 1e-6, (
                "a repeat was claimed outside its window"
            )

    def _start(self, attempt):
        spell = self._spell(attempt.provider)
        if spell not in ("down", "unavailable"):
            super()._start(attempt)
        elif attempt.trial and self.random.random() < self.trouble:
            super()._start(attempt)  # It may hang, be lost, or be applied after all.
        else:
            took = self.random.uniform(0, attempt.contract.timeout)
            always_safe = not attempt.contract.leaves_doubt or attempt.contract.window == math.inf
            self._report(attempt, took, ERROR if attempt.trial and always_safe else UNAVAILABLE)

    def _decide(self):
        log = self.log
        self._call_operator()
        busy = log.wakes or log.attempts.running()
        waits = [hold for hold in log.holds.values() if hold.released_at is None]
        assert log.state not in MOVING or busy or waits or log.parking_letters(), (
            "nothing will wake the run"
        )
        for queue, wake in log.wakes.items():
            late = self.random.choice([0.001, 0.001, 0.001, 5, 500])
            self._expect(max(wake.due_at - self.now, 0) + late, self._deliver, queue, wake.due_at)
        for address, hold in log.holds.items():
            if review_at := hold.review_at:
                first = min((wake.due_at for wake in log.wakes.values()), default=math.inf)
                assert first <= max(review_at, self.now) + 0.001, "its window would close unseen"
            if hold.released_at is None:
                left = max(self._spells.get(hold.provider, (None, 0))[1] - self.now, 0)
                # A turn may come early, for a trial or for a slot that another run then takes.
                self._expect(left * self.random.uniform(0.2, 1.5) + 0.1, self._release, address)

    def _expect(self, delay, happening, *about):
        def happen():
            self._expected.remove(about)
            happening(*about)

        if about not in self._expected:
            self._expected.add(about)
            self.after(delay, happen)

    def _deliver(self, queue, due_at):
        """Also for a wake that has since been replaced, as a stale message is."""
        self._woken_on = queue
        self.tell()

    def _release(self, address):
        hold = self.log.holds.get(address)
        if hold and hold.released_at is None:
            self.log.holds = {**self.log.holds, address: hold._replace(released_at=self.now)}
            self._wake(hold.queue)

    def _wake(self, queue):
        self.log.version += 1
        self.log.wakes = {**self.log.wakes, queue: Wake(self.now, self.now)}
