"""How runs get their tags, and `sagas.find` and `sagaflow list` over them."""

import json
from decimal import Decimal
from uuid import uuid4

import pytest

from sagaflow import InvalidValue
from sagaflow.app import finding


def found(shop, **filters):
    return [run.id for run in shop.sagas.find(**filters)]


def test_each_way_of_starting_stores_tags(shop):
    one = shop.waiting.start({"customer": 7, "coupon": None, "name": " Zoë "}, id="one")
    shop.waiting.start_many({"many-1": {"customer": "7"}, "many-2": {"customer": 8}, "bare": None})
    shop.sagas.publish("signed.up", {"customer": 7})

    [welcome] = shop.sagas.find(saga="welcome")
    assert one.tags == {"customer": "7", "name": "Zoë"}
    assert (welcome.tags, shop.sagas.get("bare").tags) == ({"customer": "7"}, {})
    assert found(shop, tags={"customer": 7}) == [welcome.id, "many-1", "one"]


def test_tags_match_exactly_and_as_text(shop):
    account = uuid4()
    shop.waiting.start({"customer": 123, "account": account, "sum": Decimal("9.5")}, id="ours")
    for n, other in enumerate([1234, 12, "123%", "0123"]):
        shop.waiting.start({"customer": other, "order": 123, "sum": "9.5"}, id=f"customer=123-{n}")
    shop.waiting.start({"customer": "Ada"}, id="ada")

    for tags in (
        {"customer": 123},
        {"customer": " 123\n", "sum": 9.5},
        {"account": str(account).upper()},
    ):
        assert found(shop, tags=tags) == ["ours"]
    assert found(shop, tags={"customer": "ada"}) == found(shop, tags={"customer": "1%"}) == []
    assert found(shop, tags={"customer": 123, "order": 123}) == []
    assert found(shop, search=" customer = Ada ") == ["ada"]
    assert found(shop, search="customer=Ada", tags={"customer": 123}) == []


def test_bad_tags_start_nothing(shop):
    for tags, message in [
        (["customer"], "must be a dict"),
        ({"a b": 1}, "tag's name"),
        ({"paid": True}, "not bool"),
        ({"note": "x" * 256}, "1 to 255"),
        ({f"t{n}": n for n in range(17)}, "at most 16"),
    ]:
        with pytest.raises(InvalidValue, match=message):
            shop.waiting.start(tags)
    assert found(shop) == []


def test_find_refuses_a_wrong_filter_before_it_is_read(shop):
    shop.waiting.start({"customer": 7}, id="a")
    for filters, message in [
        ({"saga": "Waiting"}, "no saga 'Waiting'. Did you mean waiting"),
        ({"saga": shop.waiting}, "name as a str, not Saga"),
        ({"state": "stuck"}, "no state 'stuck'. There are: closed, compensated"),
        ({"tags": {"customer": None}}, "has no value"),
        ({"tags": "customer=7"}, "must be a dict"),
        ({"tags": {"Customer": 7}}, "Did you mean customer"),
        ({"search": " \n"}, "blank"),
        ({"search": 7}, "must be a str"),
    ]:
        with pytest.raises(InvalidValue, match=message):
            shop.sagas.find(**filters)
    assert found(shop, saga=" waiting\n", state=" Running ") == ["a"]
    assert found(shop, tags={"coupon": "x"}) == []


@pytest.mark.parametrize("filters", [{"state": "running"}, {"tags": {"a": 1}}, {"search": "a=1"}])
def test_find_skips_nothing_when_runs_end_and_are_pruned_on_the_way(shop, monkeypatch, filters):
    monkeypatch.setattr(finding, "PAGE_SIZE", 2)
    ids = [shop.waiting.start({"a": 1}, id=f"order-{n}").id for n in range(5)]

    seen = []
    for run in shop.sagas.find(**filters):
        seen.append(run.id)
        assert run.signal("paid").wait(1).state == "completed"
        shop.prune()

    assert seen == ids[::-1]
    assert found(shop, **filters) == []


def test_find_reads_a_page_only_when_it_is_reached(shop, monkeypatch):
    monkeypatch.setattr(finding, "PAGE_SIZE", 1)
    older, _ = (shop.waiting.start(id=id) for id in ("older", "newer"))
    runs = shop.sagas.find()

    assert next(runs).id == "newer"
    older.signal("paid").wait(1)
    assert [(run.id, run.state) for run in runs] == [("older", "completed")]


def test_list_searches_and_marks_what_is_pruned(shop):
    shop.checkout.start({"customer": 7}, id="Order-1").wait(1)
    shop.prune()
    shop.waiting.start({"customer": 7, "region": "a=b"}, id="order-2")
    shop.waiting.start({"customer": 8}, id="order-3")

    def listed(*arguments):
        rows = json.loads(shop.cli("list", "--json", *arguments).stdout)
        return [(row["id"], row["pruned"]) for row in rows]

    assert listed("ORDER") == [("order-3", False), ("order-2", False), ("Order-1", True)]
    assert listed("order", "--tag", "customer=7", "--tag", " region = a=b") == [("order-2", False)]
    assert listed("order", "--after", "order-2") == [("Order-1", True)]
    assert "completed (pruned)" in shop.cli("list", "der-1").stdout


def test_list_says_why_a_tag_finds_nothing(shop):
    assert "tags= gives" in shop.cli("list", "--tag", "customer=7").stderr
    shop.waiting.start({"customer": 7, "sagaflow.copy_of": "x"})

    for arguments, hint in [
        (["--tag", "Customer=7"], "No run has a tag named 'Customer'. Did you mean customer?\n"),
        (["client=7"], "No run has a tag named 'client'. There are: customer.\n"),
        (["--tag", "customer=8"], ""),
    ]:
        result = shop.cli("list", *arguments)
        assert (result.exit_code, result.stdout, result.stderr) == (0, "No runs match.\n", hint)
    for arguments, message in [
        (["--tag", "customer"], "NAME=VALUE"),
        (["--tag", "customer="], "no value"),
        (["--tag", "customer=7", "--tag", "customer=8"], "twice"),
        ([""], "blank"),
    ]:
        result = shop.cli("list", *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True)
