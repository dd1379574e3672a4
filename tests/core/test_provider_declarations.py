"""`sagas.provider`: its limits, the options that it gives its actions, and its name."""

from datetime import timedelta

import pytest
from celery import Celery

from sagaflow import DefinitionError, InvalidValue, Sagaflow
from sagaflow.app.pausing import provider_named

DAY = timedelta(days=1)


@pytest.fixture
def sagas():
    return Sagaflow(Celery(broker="memory://", set_as_current=False), "postgresql:///unused")


def nothing(ctx): ...


@pytest.mark.parametrize(
    ("rate", "a_second", "shown"),
    [
        ("25/s", 25, "25/s"),
        (" 120 / min ", 2, "120/min"),
        ("30/m", 0.5, "30/m"),
        ("1800/H", 0.5, "1800/H"),
        ("1/day", 1 / 86400, "1/day"),
        (".5/s", 0.5, ".5/s"),
        ("25", 25, "25/s"),
        (2.5, 2.5, "2.5/s"),
        (10_000, 10_000, "10000/s"),
    ],
)
def test_a_rate_as_people_spell_it(sagas, rate, a_second, shown):
    provider = sagas.provider("psp", rate=rate)
    assert 0.95 * a_second < 1 / provider.spacing <= a_second
    assert provider.rate_text == shown


@pytest.mark.parametrize(
    "rate",
    [0, "0/s", -1, True, "", "fast", "25/", "/s", "5/M", "1/w", "10001/s", "1,000/h", "٣/s", 1e400],
)
def test_a_rate_that_is_not_one(sagas, rate):
    with pytest.raises(DefinitionError, match=r"Provider 'psp': rate must be .*25/s"):
        sagas.provider("psp", rate=rate)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        *(({"concurrency": bad}, "whole number from 1") for bad in (0, 1.5, True, "3", 1001)),
        ({"hold_for": -1}, "hold_for must be 0 or more"),
        ({"timeout": "10s"}, "timeout must be seconds"),
        ({"backoff": None}, "backoff must be seconds"),
        ({"concurency": 3}, "Did you mean concurrency"),
        ({"irreversible": True}, "no option irreversible"),
        ({"atomic": True, "idempotent": True}, "both atomic and idempotent"),
        ({"idempotent": 3600}, "with its unit"),
    ],
)
def test_bad_options_are_refused_where_they_are_written(sagas, options, complaint):
    with pytest.raises(DefinitionError, match=f"Provider 'psp': .*{complaint}"):
        sagas.provider("psp", **options)


def test_an_action_has_its_providers_options_unless_it_gives_its_own(sagas):
    psp = sagas.provider("psp", idempotent=DAY, timeout=10, backoff=3, queue="pay", hold_for=60)
    charge = sagas.step(name="charge", provider=psp, timeout=5)(nothing)
    note = sagas.step(name="note", provider=psp, atomic=True)(nothing)
    refund = charge.compensation(name="refund", attempts=2)(nothing)

    contract = charge.contract
    assert (contract.window, contract.timeout, contract.hold_for) == (86400, 5, 60)
    assert (charge.backoff, charge.queue) == (3, "pay")
    assert (note.contract.atomic, note.contract.window, note.contract.timeout) == (True, 0, 10)
    # The provider's timeout, and not the step's.
    assert (refund.provider, refund.contract.timeout, refund.contract.attempts) == (psp, 10, 2)


def test_a_compensation_may_have_another_provider_or_none(sagas):
    psp, bank = sagas.provider("psp", idempotent=DAY), sagas.provider("bank", idempotent=False)
    first, second = (sagas.step(name=name, provider=psp)(nothing) for name in "ab")

    wire = first.compensation(name="wire", provider=bank)(nothing)
    assert (wire.provider_name, wire.contract.window) == ("bank", 0)
    with pytest.raises(DefinitionError, match="no contract"):
        second.compensation(name="credit", provider=None)(nothing)
    credit = second.compensation(name="credit", provider=None, atomic=True)(nothing)
    assert credit.provider_name == "credit"


def test_a_step_needs_a_real_provider_and_a_contract_from_somewhere(sagas):
    with pytest.raises(DefinitionError, match=r"what sagas\.provider"):
        sagas.step(provider="psp", idempotent=DAY)(nothing)
    with pytest.raises(DefinitionError, match="no contract"):
        sagas.step(provider=sagas.provider("psp", rate=5))(nothing)


def test_a_name_stands_for_one_provider(sagas):
    psp = sagas.provider("psp", idempotent=DAY)
    sagas.step(name="ship", idempotent=False)(nothing)
    with pytest.raises(DefinitionError, match="already used"):
        sagas.provider("psp")
    with pytest.raises(DefinitionError, match="names no provider"):
        sagas.provider("ship")
    with pytest.raises(DefinitionError, match="names no provider"):
        sagas.step(name="psp", idempotent=DAY)(nothing)
    assert sagas.step(name="psp", provider=psp)(nothing).provider_name == "psp"
    for name in ("", " psp", "a[0]", "two\nlines", None):
        with pytest.raises(DefinitionError, match="cannot name a provider"):
            sagas.provider(name)


def test_only_a_name_that_stops_calls_can_be_paused(sagas):
    psp = sagas.provider("psp", idempotent=DAY)
    charge = sagas.step(name="charge", provider=psp)(nothing)
    sagas.step(name="ship", idempotent=False)(nothing)

    def named(given):
        return provider_named(sagas._catalog, given, ["old", "charge"])

    assert [named(each) for each in (psp, " PSP ", "ship", "old")] == ["psp", "psp", "ship", "old"]
    for given, complaint in [
        ("charge", "calls provider 'psp'"),
        ("pspp", r"no provider 'pspp'\. Use one of: psp\."),
        ("", "no provider ''"),
        (charge, "a provider or its name"),
        (None, "a provider or its name"),
    ]:
        with pytest.raises(InvalidValue, match=complaint):
            named(given)
