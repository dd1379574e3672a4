"""Tells whether what is sent now was sent before: a start, a signal, an event or a guarded call.

What was sent twice is the same, whatever ids and times its model's defaults made each time. A
sending is known by a few digests, and two are the same if they share one. The digests are stored.
"""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import date, datetime, timedelta
from enum import Enum
from functools import cache, cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel

from sagaflow.core.errors import InvalidValue
from sagaflow.core.values import classes, tagged
from sagaflow.core.values.codec import Codec, Untyped

_JUST_NOW = timedelta(hours=1)
_A_DAY = 86400
_HEX = re.compile("[0-9a-f]+")
_ID_OR_TIME = re.compile("([A-Za-z]+[_-])?[0-9a-f:.+T -]{8,}")
_SCALARS = frozenset((str, int, float, bool, type(None)))
_CONTAINERS = (Mapping, set, frozenset, *classes.SEQUENCES)


class Sending:
    """A value that is stored with its digests: a run's input, or a signal's payload."""

    def __init__(self, codec: Codec, given: object) -> None:
        self._codec = codec
        self._given = given
        self._value, self.bare_text = codec.convert(given)

    @cached_property
    def text(self) -> str:
        if not (self._codec.hides_what_was_sent or self._made):
            return self.bare_text
        return tagged.with_digests(self.bare_text, " ".join(self._digests))

    def repeats(self, stored: str) -> bool:
        if stored == self.text or self.repeats_pruned(tagged.digest(stored)):
            return True
        if tagged.form_of(stored) == "untyped" and not isinstance(self._codec, Untyped):
            try:
                return self.repeats(typed(self._codec, stored))
            except InvalidValue:
                return False
        if tagged.recorded_digests(stored):
            return False
        try:  # It was stored without digests, and its model may have gained a field since.
            earlier = self._codec.decode(stored)
        except InvalidValue:
            return False
        fresh = {each.path for each in self._made if _is_fresh(each.factory)}
        return _digest_without(earlier, fresh) == _digest_without(self._value, fresh)

    def repeats_pruned(self, digests: str) -> bool:
        return _share_one(
            digests, self._digests, lambda: self._codec.encode_by_annotation(self._given)
        )

    @cached_property
    def _made(self) -> list["_Made"]:
        return list(_made_in(self._given, self._value, ()))

    @cached_property
    def _digests(self) -> list[str]:
        found = [tagged.digest(self.bare_text), *_digests_as_sent(self._value, self._made)]
        if isinstance(self._given, dict):  # A validator may make things afresh too.
            found.append(_digest_without(self._given, ()))
        return list(dict.fromkeys(found))


def typed(codec: Codec, stored: str) -> str:
    """As it would have been stored by a sender that had this type. Raises `InvalidValue`."""
    if tagged.form_of(stored) == "untyped":
        return Sending(codec, codec.as_sent(stored)).text
    codec.decode(stored)
    return stored


def are_same(codec: Codec | None, stored: str, other: str) -> bool:
    """For two stored values, of which either may have been written without its type."""
    if not set(tagged.digest(stored).split()).isdisjoint(tagged.digest(other).split()):
        return True
    try:
        return codec is not None and bool(codec.decode(stored) == codec.decode(other))
    except InvalidValue:
        return False


class Digested:
    """A value of which only the digests are kept: a guarded call's input, or an event's payload."""

    def __init__(self, value: object, subject: str, seal: Callable[[str], str] = str) -> None:
        """`seal` makes each digest into what is stored."""
        self._text = tagged.dump_to_digest(value, subject)
        self._seal = seal
        made = list(_made_in(value, value, ()))
        found = [tagged.digest(self._text), *(_digests_as_sent(value, made) if made else ())]
        self._digests = [seal(each) for each in dict.fromkeys(found)]
        self.digests = " ".join(self._digests)

    def repeats(self, digests: str) -> bool:
        return _share_one(
            digests, self._digests, lambda: tagged.without_clocks(self._text), self._seal
        )


def _share_one(
    stored: str,
    digests: list[str],
    earlier_form: Callable[[], str],
    seal: Callable[[str], str] = str,
) -> bool:
    """A lone digest may be from an earlier release, which stored less of some values.

    What is erased keeps only the first digits of each.
    """
    theirs = tuple(stored.split())
    if any(each.startswith(theirs) for each in digests):
        return True
    return len(theirs) == 1 and seal(tagged.digest(earlier_form())).startswith(theirs)


class _Made(NamedTuple):
    """A field that its `default_factory` filled, not the sender."""

    path: tagged.Path
    factory: Callable[..., object]
    # Taken for made because it is about now. A repeat that comes later may judge otherwise.
    by_the_clock: bool = False


def _made_in(given: object, value: object, path: tagged.Path) -> Iterator[_Made]:
    if type(value) in _SCALARS:
        return
    declared = classes.declared_fields(type(value)) if classes.is_model(type(value)) else {}
    for key, source, item in classes.children(given, value):
        here, field = (*path, key), declared.get(key)
        if field is None or field.factory is None or classes.is_model(type(item)):
            yield from _made_in(source, item, here)
            continue
        if isinstance(value, BaseModel):
            left_out, known = key not in value.model_fields_set, True
        else:
            from_a_dict = isinstance(given, Mapping) and source is classes.ABSENT
            left_out = not field.init or (from_a_dict and given.keys() <= declared.keys())  # type: ignore[attr-defined]
            known = left_out or (isinstance(given, Mapping) and source is not classes.ABSENT)
        if not known and _looks_made(item, field.factory):
            yield _Made(here, field.factory, by_the_clock=isinstance(item, date | int | float))
        # A container may have been filled after it was made.
        elif left_out and (not isinstance(item, _CONTAINERS) or _is_fresh(field.factory)):
            yield _Made(here, field.factory)
        else:
            yield from _made_in(source, item, here)


class _Sample(NamedTuple):
    """Two values of a factory, and whether it makes a new one each time."""

    first: Any
    second: Any
    fresh: bool


@cache
def _sample(factory: Callable[[], object]) -> _Sample:
    try:
        first = factory()
        time.sleep(0.002)  # Or a clock might read the same twice.
        second = factory()
        return _Sample(first, second, bool(first != second) or _reads_a_slow_clock(first))
    except Exception:  # It works from the other fields, or from the request in hand.
        return _Sample(classes.ABSENT, classes.ABSENT, True)


def _is_fresh(factory: Callable[[], object]) -> bool:
    return _sample(factory).fresh


def _reads_a_slow_clock(sample: object) -> bool:
    if isinstance(sample, int | float):
        return abs(sample - time.time()) < _A_DAY
    return isinstance(sample, date) or (isinstance(sample, str) and time.strftime("%Y") in sample)


def _looks_made(item: object, factory: Callable[[], object]) -> bool:
    """A dataclass does not record which fields it was given, so this goes by their values."""
    first, second, fresh = _sample(factory)
    return fresh and _resembles(item, first, second, factory)


def _resembles(item: Any, first: Any, second: Any, make: Callable[[], Any]) -> bool:
    """Whether `make`, which made those two, could have made `item` just now."""
    if not type(item) is type(first) is type(second):
        return False
    if first == second and not _reads_a_slow_clock(first):
        return bool(item == first)
    if isinstance(item, dict | list | tuple):
        keys = [x.keys() if isinstance(x, dict) else range(len(x)) for x in (item, first, second)]
        return keys[0] == keys[1] == keys[2] and all(
            _resembles(item[key], first[key], second[key], partial(_part, make, key))
            for key in keys[0]
        )
    if isinstance(item, datetime):
        now = make()
        # A sender's time is often in whole seconds.
        alike = item.tzinfo == now.tzinfo and (item.microsecond or not now.microsecond)
        return bool(alike and abs(now - item) < _JUST_NOW)
    if isinstance(item, date):
        return bool(item == make())
    if isinstance(item, UUID):
        return bool(item.version == first.version)
    if isinstance(item, int | float) and _reads_a_slow_clock(first):
        return abs(item - time.time()) < _JUST_NOW.total_seconds()
    if isinstance(item, str):
        shapes = [_HEX.sub("0", each) for each in (item, first, second)]
        if _ID_OR_TIME.fullmatch(first) and shapes[1] == shapes[2] != shapes[0]:
            return False
        return abs(len(item) - len(first)) <= 4
    return not isinstance(item, _CONTAINERS)


def _part(make: Callable[[], Any], key: object) -> object:
    return make()[key]


def _digests_as_sent(value: object, made: list[_Made]) -> list[str]:
    """One for each choice of the clock's fields that a later repeat may take for given."""
    names = tuple(dict.fromkeys(each.path[-1] for each in made if each.by_the_clock))
    choices = dict.fromkeys([names, (), *combinations(names, 1), *combinations(names, 2)])
    return [
        _digest_without(
            value, {m.path for m in made if not (m.by_the_clock and m.path[-1] in given)}
        )
        for given in choices
    ]


def _digest_without(value: object, paths: Collection[tagged.Path]) -> str:
    """Fields that have their default are left out too, so that a model may gain some."""

    def outline(value: Any, path: tagged.Path) -> object:
        if (fields := classes.fields_of(value, derived=True)) is not None:
            declared = classes.declared_fields(type(value))
            kept = {
                name: outline(item, (*path, name))
                for name, item in fields.items()
                if (*path, name) not in paths and not _is_default(value, item, declared.get(name))
            }
            return {**kept, "its class": type(value).__name__.partition("[")[0]}
        if isinstance(value, Mapping):
            return {key: outline(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, classes.SEQUENCES) and not isinstance(value, Enum):
            items = [outline(item, (*path, index)) for index, item in enumerate(value)]
            return tuple(items) if isinstance(value, tuple) else items
        return value

    return tagged.digest(tagged.dump_outline(outline(value, ())))


def _is_default(model: object, item: object, field: classes.Field | None) -> bool:
    if field is None or (item is None and isinstance(model, BaseModel)):  # That None was set.
        return False
    default = field.default
    if field.factory in (list, dict, set) or (field.factory and not isinstance(model, BaseModel)):
        sample, _, fresh = _sample(field.factory)
        default = classes.ABSENT if fresh else sample
    return type(item) is type(default) and bool(item == default)
