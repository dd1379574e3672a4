"""Finds runs for a program, and says why a tag found none."""

from collections.abc import Iterator, Mapping

from sagaflow.app.run import Run
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.states import RunState
from sagaflow.core.text.names import in_another_case, require_among, suggest
from sagaflow.core.text.search import read_search
from sagaflow.core.text.tags import tags_to_match
from sagaflow.runtime.engine.engine import Engine, Engines
from sagaflow.store import finding

PAGE_SIZE = 100
_OWN_TAGS = "sagaflow."


def find(
    engines: Engines, saga: object, state: object, tags: object, search: str | None
) -> Iterator[Run]:
    """Checks the filters now, and reads the runs as they are asked for."""
    engine, filters = engines.current(), finding.RunFilters(search=search)
    if search is not None and read_search(search) is None:
        # An empty form field must not select everyone's runs for the caller to erase.
        raise InvalidValue("The search is blank. Give the text to look for, or None for any run.")
    if state is not None:
        filters["state"] = _state(state)
    if saga is not None:
        filters["saga"] = _saga(engine, saga)
    if tags is not None:
        filters["tags"] = _tags(engine, tags)
    return _runs(engines, engine, filters)


def tag_hints(engine: Engine, search: str | None, tags: Mapping[str, str] | None) -> list[str]:
    """A sentence for each tag among the filters whose name no run has."""
    typed = read_search(search or "")
    names = [*(tags or ()), *(typed.tag if typed else ())]
    known = finding.tag_names(engine.reader()) if names else []
    return [_no_such_tag(name, known) for name in dict.fromkeys(names) if name not in known]


def _runs(engines: Engines, engine: Engine, filters: finding.RunFilters) -> Iterator[Run]:
    """A page begins below the last run of the one before, whatever has become of that run."""
    while page := finding.list_runs(engine.reader(), PAGE_SIZE, **filters):
        loaded = engine.load_many([each.id for each in page])
        for run in (Run(engines, loaded[each.id]) for each in page if each.id in loaded):
            if filters.get("state") in (None, run.state):  # It may have moved since the list.
                yield run
        if len(page) < PAGE_SIZE:
            return
        filters["after"] = page[-1].id


def _state(state: object) -> RunState:
    word = _text(state, "state").lower()
    require_among(word, "state", list(RunState))
    return RunState(word)


def _saga(engine: Engine, saga: object) -> str:
    """A name that only the database still has is known too."""
    if (name := _text(saga, "saga")) not in engine.catalog.sagas:
        require_among(name, "saga", {*engine.catalog.sagas, *finding.saga_names(engine.reader())})
    return name


def _tags(engine: Engine, tags: object) -> dict[str, str]:
    """A name that no run has is no mistake, unless runs have it in another case."""
    texts, known = tags_to_match(tags), finding.tag_names(engine.reader())
    if not texts:
        raise InvalidValue("tags= is empty. Give a tag to look for, or None for any run.")
    for name in texts:
        if name not in known and in_another_case(name, known):
            raise InvalidValue(_no_such_tag(name, known))
    return texts


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InvalidValue(f"{what}= takes the {what}'s name as a str, not {type(value).__name__}.")
    return value.strip()


def _no_such_tag(name: str, known: list[str]) -> str:
    theirs = [each for each in known if not each.startswith(_OWN_TAGS)]
    hint = suggest(name, theirs) if theirs else "A saga's tags= gives its runs their tags."
    return f"No run has a tag named {name!r}. {hint}"
