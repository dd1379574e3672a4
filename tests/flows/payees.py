"""Payout runs in which the bank treats each payee as a test says."""

from collections import Counter
from decimal import Decimal

from tests.support.provider import APPLY


class Bank:
    """Answers by the payee's name, with that payee's replies in order. It drops no repeats."""

    def __init__(self, deployment, names, **replies):
        self.ledger, self.paid = deployment.ledger(), Counter()
        self.payees = [{"name": name, "amount": Decimal("12.50")} for name in names]
        self._replies, self._deployment = replies, deployment
        self.ledger.remember_keys("transfer", 0)
        self.ledger.script("transfer", *[self] * (len(names) + sum(map(len, replies.values()))))

    def start(self, saga="payouts_in_turn"):
        return self._deployment.start(saga, self.ledger, self.payees)

    def serve(self, call, apply):
        def pay():
            self.paid[call.detail] += 1
            return apply()

        replies = self._replies.get(call.detail)
        return (replies.pop(0) if replies else APPLY).serve(call, pay)
