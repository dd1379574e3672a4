"""The provider keeps each contract, and is no kinder than that."""

import math
import subprocess
from collections import Counter

import pytest

from tests.chaos import ledger
from tests.chaos.contracts import SETTLE, TIMEOUT, WINDOW
from tests.chaos.provider import ends_within


def call(slot, now, key="key"):
    action = {"run_id": key, "slot": slot, "key": key, "attempt": 1}
    return action | {"undoes": None, "deadline": now + TIMEOUT}


def provider_with(monkeypatch, fault):
    monkeypatch.setattr(ledger.Ledger, "_fault", lambda *_: fault)
    return ledger.Ledger(seed=0)


@pytest.mark.parametrize(
    ("slot", "pause", "effects"),
    [("wire", 0, 2), ("charge", WINDOW - 0.01, 1), ("charge", WINDOW, 2), ("hold", 10**6, 1)],
)
def test_a_key_is_remembered_for_as_long_as_declared(monkeypatch, slot, pause, effects):
    provider = provider_with(monkeypatch, None)
    for now in (1, 1 + pause):
        provider.call(call(slot, now), now)

    assert len(provider.effects) == effects


@pytest.mark.parametrize("stopped", [False, True])
def test_an_accepted_step_is_decided_later_unless_it_was_blocked(monkeypatch, stopped):
    provider, keys = provider_with(monkeypatch, None), [str(number) for number in range(50)]
    for key in keys:
        assert provider.call(call("wallet", 1, key), 1)[0] == 202
        if stopped:
            provider.call(call("stop_wallet", 1, key) | {"key": f"stop {key}", "undoes": key}, 1)
    provider.catch_up(math.inf)

    stand = Counter(effect.slot for effect in provider.effects)
    assert (stand["wallet"] == stand["stop_wallet"]) == stopped
    assert len(provider.webhooks) == provider.webhooks_owed


@pytest.mark.parametrize(("fault", "ends"), [(ledger.LATE, 1), (ledger.SILENT, 1 + TIMEOUT)])
def test_a_late_effect_lands_after_its_attempt_and_before_settling(monkeypatch, fault, ends):
    provider = provider_with(monkeypatch, fault)
    for number in range(100):
        provider.call(call("wire", 1, key=str(number)), 1)
    provider.catch_up(math.inf)

    assert [ends < effect.at < ends + SETTLE for effect in provider.effects] == [True] * 100


@pytest.mark.parametrize(("delay", "stale"), [(SETTLE - 0.01, 0), (SETTLE, 1)])
def test_a_call_that_should_have_settled_is_applied_and_noted(monkeypatch, delay, stale):
    provider = provider_with(monkeypatch, None)
    provider.call(call("wire", 1), 1 + TIMEOUT + delay)

    assert (len(provider.effects), len(provider.stale)) == (1, stale)


def test_a_caller_counts_as_killed_only_once_it_is_gone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as caller:
        assert not ends_within(caller.pid, 0)
        caller.kill()
        assert ends_within(caller.pid, 60)
    assert ends_within(caller.pid, 0)
