"""Copies of a large stored value, for the items of an `each`, at less than the cost of decoding.

The value is decoded once, and that original is never handed out. A copy shares with it only what
cannot be changed. The rest is built anew, a group of like objects at a time, so that the loops
run in C. Most items only read their copy, and then it serves the next one too.

A list that copied each element only when asked for it would be faster still, and is not safe:
pydantic and `heapq` read a list's storage without calling any method of a subclass.
"""

import gc
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from itertools import chain, repeat
from operator import is_, setitem
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from pydantic import BaseModel

from sagaflow.core.values import tagged
from sagaflow.core.values.classes import is_model
from sagaflow.core.values.codec import Codec

Decode = Callable[[Codec, str], Any]

_LARGE = 1000  # Characters. Less is decoded in a small part of the time that an attempt takes.
_MOST_KEPT = 8
_MANY_MODELS = 50
# An original costs up to this many decodings to prepare, and its run may soon leave this process.
_PLAIN_READINGS = 8
_MAPPINGS = (dict, OrderedDict, defaultdict, Counter)
_SCALARS = frozenset(tagged.TAGGED) - {dict, list, tuple, set, frozenset}
_OTHER_SCALARS = (Enum, *tagged.SPELLED_AS_TEXT)


class Copies:
    """The large values that one run's items have read lately."""

    def __init__(self) -> None:
        # How often each was read, and what makes its next copy. The latest is last.
        self._kept: dict[tuple[Codec, str], tuple[int, Callable[[], Any]]] = {}

    def decode(self, codec: Codec, text: str) -> Any:
        """Gives what `codec.decode` would."""
        if len(text) < _LARGE:
            return codec.decode(text)
        readings, make = self._kept.pop((codec, text), (0, partial(codec.decode, text)))
        if readings == _PLAIN_READINGS:
            # A validator may have put anything in it, such as a lock or a link to its parent.
            with suppress(TypeError, RecursionError):
                make = _Original(codec.decode(text)).copy
        self._kept[codec, text] = readings + 1, make
        for oldest in list(self._kept)[:-_MOST_KEPT]:
            self._kept.pop(oldest, None)
        return make()


class _Shape(NamedTuple):
    """What the objects of one group have in common."""

    height: int  # Above that of all their parts, which are therefore built first.
    kind: Any
    attributes: tuple[str, ...] | None  # Of a model.


class _Place(NamedTuple):
    """Where an object is among the originals, and so where its copy is among the copies."""

    shape: _Shape
    position: int


class _Group:
    """Objects of one shape."""

    def __init__(self, shape: _Shape) -> None:
        self._shape = shape
        self.size = 0
        # For a model, the values of each attribute. For containers, one column of themselves.
        self._columns: list[list[Any]] = [[] for _ in shape.attributes or (None,)]
        # By the group of the part: its owner's position, its key there, and its own position.
        self._links: dict[_Shape, tuple[list[int], list[Any], list[int]]] = {}

    def add(self, row: Iterable[object], parts: dict[Any, _Place]) -> _Place:
        for column, cell in zip(self._columns, row, strict=False):
            column.append(cell)
        for key, part in parts.items():
            owners, keys, positions = self._links.setdefault(part.shape, ([], [], []))
            owners.append(self.size)
            keys.append(key)
            positions.append(part.position)
        self.size += 1
        return _Place(self._shape, self.size - 1)

    def copy(self, made: dict[_Shape, list[Any]]) -> list[Any]:
        _, kind, attributes = self._shape
        put: Callable[[Any, Any, Any], None] = setitem
        if attributes is None:
            copies = list(map(list if issubclass(kind, tuple) else kind.copy, self._columns[0]))
        else:
            copies, put = list(map(object.__new__, repeat(kind, self.size))), object.__setattr__
            for name, column in zip(attributes, self._columns, strict=False):
                _exhaust(map(put, copies, repeat(name), column))
        for shape, (owners, keys, positions) in self._links.items():
            parts = map(made[shape].__getitem__, positions)
            _exhaust(map(put, map(copies.__getitem__, owners), keys, parts))
        if issubclass(kind, tuple):
            return list(map(tuple.__new__, repeat(kind), copies))
        return copies


class _Spare:
    """The copy that was last handed out, with what shows that it is as good as new."""

    def __init__(self, made: dict[_Shape, list[Any]]) -> None:
        def objects(wanted: Callable[[_Shape], bool]) -> tuple[Any, ...]:
            return tuple(chain.from_iterable(made[shape] for shape in made if wanted(shape)))

        self.made = made
        self._all = objects(lambda shape: True)
        self._sized = objects(lambda shape: shape.attributes is None)
        # Their keys and bytes are not among what an object refers to.
        self._keyed = objects(lambda shape: shape.kind in (*_MAPPINGS, bytearray))
        self._referents, self._layout = gc.get_referents(*self._all), self._read_layout()
        self._holders = list(map(sys.getrefcount, self._all))

    def is_as_new(self) -> bool:
        """Nothing in it has changed, and whoever had it has let go of all of it."""
        return (
            self._holders == list(map(sys.getrefcount, self._all))
            and self._layout == self._read_layout()
            and len(referents := gc.get_referents(*self._all)) == len(self._referents)
            and all(map(is_, referents, self._referents))
        )

    def _read_layout(self) -> tuple[list[int], list[object]]:
        return list(map(len, self._sized)), list(chain.from_iterable(self._keyed))


class _Original:
    """A decoded value, with its changeable objects in groups. `TypeError` if it has no copy."""

    def __init__(self, value: object) -> None:
        self._value = value
        self._groups: dict[_Shape, _Group] = {}
        self._root = self._place(value, {})
        self._order = sorted(self._groups, key=lambda shape: shape.height)
        # Building models takes several times as long as checking them. Nothing else does.
        models = sum(group.size for s, group in self._groups.items() if s.attributes is not None)
        self._reuses = models >= _MANY_MODELS
        self._spare: _Spare | None = None
        self.copy()  # Raises for a model that is also an exception, say.

    def copy(self) -> Any:
        if self._root is None:
            return self._value
        shape, position = self._root
        if not self._reuses:
            return self._build()[shape][position]
        spare = vars(self).pop("_spare", None)  # In one step, so that no other thread has it too.
        if spare is None or not spare.is_as_new():
            spare = _Spare(self._build())
        copy, self._spare = spare.made[shape][position], spare
        return copy

    def _build(self) -> dict[_Shape, list[Any]]:
        made: dict[_Shape, list[Any]] = {}
        for shape in self._order:
            made[shape] = self._groups[shape].copy(made)
        return made

    def _place(self, value: Any, seen: dict[int, _Place]) -> _Place | None:
        """None for what can be shared. An object that occurs twice does so in the copy too."""
        kind: Any = type(value)
        if kind in _SCALARS or issubclass(kind, _OTHER_SCALARS):
            return None
        if id(value) in seen:
            return seen[id(value)]
        if is_model(kind):
            state = _state_of(value)
            if _is_frozen(kind) and self._can_share(_contents(state), seen):
                return None
            parts = self._places(state.items(), seen)
            attributes = tuple(name for name in state if name not in parts)
            row = [state[name] for name in attributes]
        else:
            keys, items = _keys_and_items(value)
            if not self._can_share(keys, seen):
                raise TypeError(f"a {kind.__name__} has a key that can be changed")
            parts, attributes, row = self._places(items, seen), None, [value]
            if not parts and isinstance(value, tuple | frozenset):
                return None
        height = max((part.shape.height + 1 for part in parts.values()), default=0)
        shape = _Shape(height, kind, attributes)
        if shape not in self._groups:
            self._groups[shape] = _Group(shape)
        place = seen[id(value)] = self._groups[shape].add(row, parts)
        return place

    def _places(
        self, items: Iterable[tuple[Any, object]], seen: dict[int, _Place]
    ) -> dict[Any, _Place]:
        return {key: place for key, item in items if (place := self._place(item, seen))}

    def _can_share(self, values: Iterable[object], seen: dict[int, _Place]) -> bool:
        return not any(self._place(value, seen) for value in values)


def _keys_and_items(value: Any) -> tuple[Iterable[object], Iterable[tuple[Any, object]]]:
    """What a container hashes, and what it holds under a key or an index."""
    kind = type(value)
    if kind in _MAPPINGS:
        return value, value.items()
    if kind in (list, deque) or (isinstance(value, tuple) and not hasattr(value, "__dict__")):
        return (), enumerate(value)
    if kind in (set, frozenset, bytearray):
        return value, ()
    raise TypeError(f"a {kind.__name__} cannot be copied")


def _state_of(model: Any) -> dict[str, Any]:
    state = {}
    for name in _storage_of(model.__class__):
        with suppress(AttributeError):
            state[name] = object.__getattribute__(model, name)
    return state


def _contents(state: dict[str, Any]) -> Iterator[object]:
    """A model's values, without the containers that Python and pydantic keep them in."""
    for name, item in state.items():
        if name in ("__dict__", "__pydantic_extra__") and item is not None:
            yield from item.values()
        elif name != "__pydantic_fields_set__":
            yield item


def _members_of(kind: type) -> Iterator[tuple[str, object]]:
    return (member for base in kind.__mro__[:-1] for member in vars(base).items())


@cache
def _storage_of(kind: type) -> tuple[str, ...]:
    slots = (name for name, item in _members_of(kind) if isinstance(item, MemberDescriptorType))
    return ("__dict__", *slots)


@cache
def _is_frozen(kind: type) -> bool:
    """Not with a `cached_property` or the like, which writes to a frozen instance too."""
    if issubclass(kind, BaseModel):
        frozen = kind.model_config.get("frozen", False)
    else:  # A plain subclass of a frozen dataclass takes new attributes.
        frozen = getattr(vars(kind).get("__dataclass_params__"), "frozen", False)
    plain = (FunctionType, classmethod, staticmethod, property, MemberDescriptorType)
    return frozen and all(
        isinstance(item, plain) or not hasattr(type(item), "__get__")
        for name, item in _members_of(kind)
        if not name.startswith("__") and name not in vars(BaseModel)
    )


def _exhaust(calls: Iterator[object]) -> None:
    deque(calls, maxlen=0)
