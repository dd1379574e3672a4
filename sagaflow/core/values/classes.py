"""What annotations and model classes say about the values that they stand for."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import pydantic
from pydantic import AliasPath, BaseModel, Json, JsonValue, RootModel, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined
from typing_extensions import NotRequired, ReadOnly, Required, get_type_hints, is_typeddict  # noqa: UP035

T = TypeVar("T")
ABSENT: Any = PydanticUndefined
SEQUENCES = (list, tuple, deque)


def _per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return cache(function)


class Field(NamedTuple):
    """A declared field of a model, a named tuple or a TypedDict."""

    annotation: Any
    # Where a dict may have it: under an alias, which may be a path, or under its name.
    keys: tuple[AliasPath, ...]
    default: object = ABSENT
    factory: Callable[..., object] | None = None
    init: bool = True

    def given_in(self, data: Mapping[Any, object]) -> object:
        found = (key.search_dict_for_path(data) for key in self.keys)  # type: ignore[arg-type]
        return next((each for each in found if each is not ABSENT), ABSENT)


def is_model(kind: object) -> bool:
    """Whether it is a dataclass or a pydantic model."""
    return isinstance(kind, type) and (
        hasattr(kind, "__dataclass_fields__") or BaseModel in kind.__mro__
    )


def fields_of(value: object, *, derived: bool = False) -> Mapping[str, object] | None:
    """What a dataclass or pydantic model is built from; None for anything else.

    With `derived`, also the fields that it sets for itself.
    """
    if isinstance(value, BaseModel):
        # A None that was never set stays unset, or `exclude_unset` would turn it into "erase".
        given = {name: getattr(value, name) for name in type(value).model_fields}
        kept = {k: v for k, v in given.items() if v is not None or k in value.model_fields_set}
        return {**kept, **(value.model_extra or {})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        wanted = (field for field in dataclasses.fields(value) if field.init or derived)
        return {field.name: getattr(value, field.name, None) for field in wanted}
    return None


@_per_class
def declared_fields(kind: type) -> Mapping[str, Field]:
    """Of a model, a named tuple or a TypedDict. Any other class has none."""
    if infos := getattr(kind, "__pydantic_fields__", None):
        return {name: _pydantic_field(name, info) for name, info in infos.items()}
    if not (dataclasses.is_dataclass(kind) or is_typeddict(kind) or hasattr(kind, "_fields")):
        return {}
    try:
        hints = get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    except NameError:
        hints = {}
    if not dataclasses.is_dataclass(kind):
        names = getattr(kind, "_fields", None) or kind.__annotations__
        return {name: Field(hints.get(name, Any), (AliasPath(name),)) for name in names}
    return {
        each.name: Field(
            hints.get(each.name, Any),
            (AliasPath(each.name),),
            ABSENT if each.default is dataclasses.MISSING else each.default,
            None if each.default_factory is dataclasses.MISSING else each.default_factory,
            each.init,
        )
        for each in dataclasses.fields(kind)
    }


def _pydantic_field(name: str, info: FieldInfo) -> Field:
    aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
    return Field(
        Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation,
        tuple(AliasPath(key) if isinstance(key, str) else key for key in (*aliases, name) if key),
        info.default,
        info.default_factory,
        info.init is not False,
    )


def needs_its_class(value: object) -> bool:
    """Whether it would be of no use as the plain data that it is stored as."""
    if isinstance(value, Enum):
        return not isinstance(value, str | int)
    return fields_of(value) is not None or (isinstance(value, tuple) and hasattr(value, "_fields"))


def classes_in(annotations: Iterable[Any]) -> dict[str, type]:
    """Models, enums and named tuples by name, which unlike a path survives moving the module."""
    found: dict[str, type] = {}
    for kind in parts_of(*annotations):
        if isinstance(kind, type) and (
            is_model(kind) or issubclass(kind, Enum) or hasattr(kind, "_fields")
        ):
            found.setdefault(kind.__qualname__, kind)
    return found


def unwrap(annotation: Any) -> tuple[Any, tuple[object, ...]]:
    """The type under any aliases and qualifiers, and what `Annotated` says about it."""
    origin = get_origin(annotation)
    if origin in (Annotated, Required, NotRequired, ReadOnly):
        inner, *metadata = get_args(annotation)
    elif hasattr(annotation, "__supertype__"):  # A NewType.
        inner, metadata = annotation.__supertype__, []
    elif type(annotation).__name__ == "TypeAliasType":
        inner, metadata = annotation.__value__, []
    else:
        return type(None) if annotation is None else annotation, ()
    inner, more = unwrap(inner)
    return inner, (*more, *metadata)


def members_of(annotation: Any) -> tuple[Any, ...]:
    """Those of a union. Any other type has none."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else ()


def parts_of(*annotations: Any, into_models: bool = True) -> list[Any]:
    """Every class, union and piece of metadata that the annotations mention, at any depth."""
    found: list[Any] = []
    seen: dict[int, object] = {}

    def visit(annotation: Any) -> None:
        if id(annotation) in seen or annotation is JsonValue:  # That is only plain data.
            return
        seen[id(annotation)] = annotation
        annotation, metadata = unwrap(annotation)
        origin, arguments = get_origin(annotation), get_args(annotation)
        found.extend(metadata)
        for argument in arguments:
            visit(type(argument) if origin is Literal else argument)
        if members_of(annotation):
            found.append(annotation)
        elif origin is not None and origin is not Literal:
            visit(origin)
        elif isinstance(annotation, type):
            found.append(annotation)
            if into_models or not is_model(annotation):
                for field in declared_fields(annotation).values():
                    visit(field.annotation)

    for each in annotations:
        visit(each)
    return found


def is_coding(part: object) -> bool:
    """Base64 and Json, whose valid values are not valid input."""
    codings = pydantic.EncodedBytes, pydantic.EncodedStr, Json
    return part is Json or isinstance(part, codings)


def is_validator(part: object) -> bool:
    return is_coding(part) or (
        not isinstance(part, type)
        and hasattr(part, "__get_pydantic_core_schema__")
        and (type(part).__name__.endswith("Validator") or not _is_pydantics(type(part)))
    )


def _is_pydantics(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "pydantic"


@_per_class
def has_validators(kind: type) -> bool:
    """Whether building it runs code that may change what it is given."""
    found = getattr(kind, "__pydantic_decorators__", None)
    if found and any(
        (found.validators, found.field_validators, found.root_validators, found.model_validators)
    ):
        return True
    hooks = ("__post_init__", "__pydantic_post_init__", "__pydantic_custom_init__")
    fields = (field.annotation for field in declared_fields(kind).values())
    return any(getattr(kind, hook, None) for hook in hooks) or any(
        map(is_validator, parts_of(*fields, into_models=False))
    )


def mentions_validators(annotation: Any) -> bool:
    """Whether it is, or holds, a model that has some."""
    return any(is_model(part) and has_validators(part) for part in parts_of(annotation))


def validate(annotation: Any, value: object) -> Any:
    with suppress(TypeError):  # Not every annotation can be hashed.
        hash(annotation)
        annotation = _adapter(annotation, repr(annotation))
    adapter = annotation if isinstance(annotation, TypeAdapter) else TypeAdapter(annotation)
    return adapter.validate_python(value, strict=False, by_name=True)


@cache
def _adapter(annotation: Any, spelling: str) -> TypeAdapter[Any]:
    """By `spelling` too, since unions are equal in any order."""
    return TypeAdapter(annotation)


def children(given: object, value: object) -> Iterator[tuple[Any, object, object]]:
    """Each key or index of `value`, the part of `given` that was made into it, and its item."""
    if (fields := fields_of(value, derived=True)) is not None:
        declared, sources = declared_fields(type(value)), fields_of(given, derived=True)
        for name, item in fields.items():
            if sources is not None:
                yield name, sources.get(name, ABSENT), item
            elif isinstance(value, RootModel):
                yield name, given, item
            elif isinstance(given, Mapping) and name in declared:
                yield name, declared[name].given_in(given), item
            else:
                yield name, ABSENT, item
    elif isinstance(value, Mapping):
        source = given if isinstance(given, Mapping) else fields_of(given) or {}
        in_order = list(source.values()) if len(source) == len(value) else [ABSENT] * len(value)
        for (key, item), at_its_place in zip(value.items(), in_order, strict=True):
            yield key, source.get(key, at_its_place), item  # The key may have been converted.
    elif isinstance(value, SEQUENCES):
        lined_up = isinstance(given, SEQUENCES) and len(given) == len(value)
        sources_in_order: Any = given if lined_up else [ABSENT] * len(value)
        yield from zip(range(len(value)), sources_in_order, value, strict=True)
