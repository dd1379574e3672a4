"""What may identify a run, or tie a signal or an answer to one."""

from uuid import UUID

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.printing import brief

MAX_ID_LENGTH = 255
_NOT_VERSION = UUID("ffffffff-ffff-0fff-3fff-ffffffffffff").int
_VERSION_4 = UUID(int=0, version=4).int


def uuid_text(bits: int) -> str:
    """`str(UUID(int=bits, version=4))`, with less work. Each step needs two."""
    text = f"{bits & _NOT_VERSION | _VERSION_4:032x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def check_id(id: object, what: str = "A run id") -> str:
    if not isinstance(id, str):
        raise InvalidValue(f"{what} must be a str, not {type(id).__name__}. Pass str(...) of it.")
    if not 0 < len(id) <= MAX_ID_LENGTH:
        size = f"{len(id)} characters long" if id else "empty"
        raise InvalidValue(f"{what} must have 1 to {MAX_ID_LENGTH} characters; this one is {size}.")
    if id != id.strip():
        raise InvalidValue(
            f"{what} must not be blank, or begin or end with white space, as {id!r} does: "
            "it would differ from the same id without it. Strip it."
        )
    if not id.isascii() or "\0" in id:
        for char in id:
            if char == "\0" or "\ud800" <= char <= "\udfff":
                raise InvalidValue(f"{what} cannot hold {char!r}, as {id!r} does. Remove it.")
    return str.__str__(id)


def check_match(match: object) -> str:
    """As the text by which it is compared."""
    if isinstance(match, bool) or not isinstance(match, str | int | UUID):
        raise InvalidValue(
            f"A match must be a str, int or UUID, not {type(match).__name__}. "
            "Join several parts into one string."
        )
    text = match if isinstance(match, str) else str(int(match) if isinstance(match, int) else match)
    return check_id(text.strip(), "A match")


def check_key(key: object) -> str:
    """As it is stored, even if it comes in a header's quotes or in capitals."""
    try:
        return str(UUID(str(key).strip().strip('"')))
    except ValueError:
        raise InvalidValue(
            f"key must be an action's ctx.key, which is a UUID, not {brief(repr(key), 60)}. "
            "For the provider's own id, use match=."
        ) from None
