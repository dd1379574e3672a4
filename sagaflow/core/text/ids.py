"""What may identify a run."""

from sagaflow.core.errors import InvalidValue

MAX_ID_LENGTH = 255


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
