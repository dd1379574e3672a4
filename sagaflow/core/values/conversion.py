"""Turns what was given into its annotated type, and refuses what pydantic would misread."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime
from functools import cached_property
from typing import Any, get_args, get_origin

from pydantic import BaseModel, RootModel, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from sagaflow.core.errors import InvalidValue
from sagaflow.core.values import classes, tagged
from sagaflow.core.values.exact import Exact, fits
from sagaflow.core.values.fidelity import require_same
from sagaflow.core.values.json_input import TypedObject

USE_DASHES = "Write a date with dashes, as in 2026-03-01 or 2026-03-01T09:30:00Z."

_NUMBER = re.compile(r"[+-]?(\d+)(\.\d*)?")
_DATE_AS_DIGITS = re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?")
_DIGITS_OF_A_TIMESTAMP = (9, 10, 13)


class Converter:
    """The conversion of what was given, such as a dict, into one annotation's type."""

    def __init__(
        self, annotation: Any, adapter: TypeAdapter[Any], exact: Exact, subject: str
    ) -> None:
        self._annotation = annotation
        self._adapter = adapter
        self._exact = exact
        self._subject = subject
        self._parts = classes.parts_of(annotation)

    def convert(self, given: object) -> Any:
        """Raises `ValidationError` or `InvalidValue`."""
        if self._is_only_a_type and fits(given, self._annotation):
            return given
        try:
            value = self._validate(self._copy(given))
        except Exception:  # A Path may yet do for a str, or a model for a dict.
            value = self._validate(tagged.load(tagged.dump(given, self._subject)))
        if self.has_choices or self._has_validators:
            value = self._choose(given, value, self._annotation)
        require_same(given, value, (self._subject,))
        self._check(given, given, value, (self._subject,), set())
        return value

    @cached_property
    def has_choices(self) -> bool:
        return any(map(_is_choice, self._parts))

    @cached_property
    def _has_validators(self) -> bool:
        return classes.mentions_validators(self._annotation)

    @cached_property
    def _is_only_a_type(self) -> bool:
        """With no constraint or validator, but for those inside its models."""
        outer = classes.parts_of(self._annotation, into_models=False)
        return all(isinstance(part, type) or classes.members_of(part) for part in outer)

    def _validate(self, data: object) -> Any:
        return self._adapter.validate_python(data, strict=False, by_name=True)

    def _copy(self, value: Any, spoil: tuple[object, object] = (classes.ABSENT, None)) -> object:
        """For validators to work on. `spoil` is a dict in it and a key, whose value is replaced."""
        is_model = classes.is_model(type(value))
        if is_model and self._has_validators and self._exact.knows(type(value)):
            return deepcopy(value)  # Pydantic runs a model's own validators on an instance too.
        if isinstance(value, float) or self._exact.knows(type(value)):
            return value
        if type(value) in (list, tuple):
            return type(value)(self._copy(item, spoil) for item in value)
        if type(value) in tagged.TAGGED and type(value) is not dict:
            return value
        if (fields := value if isinstance(value, Mapping) else classes.fields_of(value)) is None:
            return tagged.load(tagged.dump(value, self._subject))
        if isinstance(value, RootModel):
            return self._copy(value.root, spoil)
        copy = {key: self._copy(item, spoil) for key, item in fields.items()}
        return {**copy, spoil[1]: object()} if value is spoil[0] else copy

    def _choose(self, given: object, value: Any, annotation: Any) -> Any:
        """Takes back what pydantic did to the parts that already had their declared type.

        In a union it prefers a model to the dict that was given, and it validates a model again.
        """
        annotation, metadata = classes.unwrap(annotation)
        if given is value or given is classes.ABSENT or any(map(classes.is_validator, metadata)):
            return value
        if classes.is_model(type(given)) and type(given) is type(value):
            return given
        if members := classes.members_of(annotation):
            if _is_choice(annotation) and not self._exact.identical(given, value):
                # A string may have been changed on purpose, as by `str_strip_whitespace`.
                for member in () if type(given) is str and type(value) is str else members:
                    with suppress(Exception):  # Whatever its validators raise.
                        other = self._choose(
                            given, classes.validate(member, self._copy(given)), member
                        )
                        if self._exact.identical(given, other):
                            return other
            return self._choose(given, value, next((m for m in members if fits(value, m)), Any))
        kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if not isinstance(kind, type) or (
            classes.is_model(kind) and classes.has_validators(type(value))
        ):
            return value
        fields = classes.declared_fields(kind)
        chosen = {}
        for key, source, item in classes.children(given, value):
            if fields:
                name = list(fields)[key] if isinstance(value, tuple) else key
                inner = fields[name].annotation if name in fields else Any
            elif kind is tuple and arguments and arguments[-1] is not ...:
                inner = arguments[key]
            else:
                inner = arguments[-1 if isinstance(value, Mapping) else 0] if arguments else Any
            if (other := self._choose(source, item, inner)) is not item:
                chosen[key] = other
        return _with_items(value, chosen) if chosen else value

    def _check(
        self, root: object, given: object, value: object, path: tagged.Path, read: set[object]
    ) -> None:
        """`read` has the keys that no field has, but which a validator was found to read."""
        if given is value or given is classes.ABSENT:
            return
        if isinstance(value, date):
            _require_no_timestamp_by_mistake([given], [value], path)
        elif isinstance(value, dict | set | frozenset) and isinstance(given, Collection):
            _require_no_timestamp_by_mistake(given, value, (*path, "key"))
        if isinstance(value, BaseModel) and value.model_extra:
            _require_no_field_among_extras(value, path)
        if isinstance(given, Mapping):
            for key, names in self._keys_without_a_field(given, value):
                meant = next((name for name in names if _bare(name) == _bare(key)), None)
                if not isinstance(given, TypedObject) and (
                    meant is None or given.get(meant, classes.ABSENT) == given[key]
                ):
                    continue
                if (type(value), key) not in read and not self._reads(root, given, key):
                    fix = f"Write it as {meant!r}." if meant else f"It has: {', '.join(names)}."
                    raise InvalidValue(f"{tagged.spell(path)} has no field {key!r:.80}. {fix}")
                read.add((type(value), key))
        for key, source, item in classes.children(given, value):
            self._check(
                root, source, item, path if isinstance(value, RootModel) else (*path, key), read
            )

    def _keys_without_a_field(
        self, given: Mapping[Any, object], value: Any
    ) -> list[tuple[object, list[str]]]:
        """Each with the keys that there are fields for."""
        if isinstance(value, RootModel):
            return []
        if (fields := classes.fields_of(value)) is not None:
            kinds, kept = [type(value)], fields.keys()
        elif isinstance(value, dict) and len(value) < len(given):
            kinds, kept = [k for k in self._typed_dicts if fits(value, k)], value.keys()
        else:
            return []
        declared = (f for kind in kinds for f in classes.declared_fields(kind).values() if f.init)
        names = list(dict.fromkeys(str(key.path[0]) for field in declared for key in field.keys))
        return [(key, names) for key in given if key not in kept and key not in names]

    @cached_property
    def _typed_dicts(self) -> list[type]:
        return list(filter(is_typeddict, self._parts))

    def _reads(self, root: object, given: object, key: object) -> bool:
        """A validator may take a key that no field has. Then nonsense under that key shows."""
        try:
            tagged.dump(self._validate(self._copy(root, (given, key))), self._subject)
        except Exception:
            return True
        return False


def _is_choice(part: object) -> bool:
    return len([member for member in classes.members_of(part) if member is not type(None)]) > 1


def _bare(key: object) -> str:
    return re.sub(r"[\W_]", "", str(key)).casefold()


def _with_items(value: Any, items: Mapping[Any, object]) -> object:
    if isinstance(value, tuple):
        merged = [items.get(index, item) for index, item in enumerate(value)]
        return value._make(merged) if hasattr(value, "_make") else tuple(merged)
    for key, item in items.items():
        if isinstance(value, (dict, *classes.SEQUENCES)):
            value[key] = item  # type: ignore[index]
        else:
            object.__setattr__(value, key, item)
    return value


def _require_no_field_among_extras(model: BaseModel, path: tagged.Path) -> None:
    """A model that keeps unknown keys would keep `dryRun`, and leave `dry_run` at its default."""
    extras = {_bare(key): key for key in model.model_extra or ()}
    for name, field in classes.declared_fields(type(model)).items():
        for meant in () if name in model.model_fields_set else field.keys:
            if (key := extras.get(_bare(meant.path[0]))) not in (None, meant.path[0]):
                raise InvalidValue(
                    f"{tagged.spell(path)} has no field {key!r:.80}. Write it as {meant.path[0]!r}."
                )


def _require_no_timestamp_by_mistake(
    sources: Iterable[object], values: Iterable[object], path: tagged.Path
) -> None:
    """To pydantic, "20260301" is a number of seconds, and so a day in 1970."""
    days = {value.timetuple()[:3] for value in values if isinstance(value, date)}
    for given in filter(_is_no_timestamp, sources if days else ()):
        with suppress(ValidationError):  # Then a validator of the user's has read it.
            if (read := classes.validate(datetime, given)).timetuple()[:3] in days:
                raise InvalidValue(
                    f"{tagged.spell(path)} is only digits, and would be read as a Unix time in "
                    f"{read.year}. {USE_DASHES}"
                )


def _is_no_timestamp(given: object) -> bool:
    """Whether it is a number, and yet hardly meant as a Unix time."""
    if isinstance(given, date) or not (number := _NUMBER.fullmatch(str(given).strip())):
        return False
    unlikely = isinstance(given, str) and len(number[1]) not in _DIGITS_OF_A_TIMESTAMP
    return unlikely or bool(_DATE_AS_DIGITS.fullmatch(number[1]))
