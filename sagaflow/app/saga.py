"""A declared saga, from which runs are started."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Generic, TypeVar
from uuid import uuid4

from sagaflow.app.awaiting import AnySession, awaited
from sagaflow.app.run import Run
from sagaflow.core.declare.catalog import SagaDefinition
from sagaflow.core.declare.definitions import WholeSaga
from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.ids import check_id
from sagaflow.core.values import envelope
from sagaflow.core.values.sameness import Sending
from sagaflow.runtime.engine import starting
from sagaflow.runtime.engine.engine import Engines
from sagaflow.runtime.events.publishing import source_of
from sagaflow.store.db.transactions import SessionLike
from sagaflow.store.starts import NewRun

In = TypeVar("In")
MAX_RUNS = 100_000
MAX_BYTES = 64 << 20


class Saga(WholeSaga, Generic[In]):
    """A declared saga, as `sagas.saga(...)` returns it."""

    def __init__(self, engines: Callable[[], Engines], definition: SagaDefinition) -> None:
        """`engines` is asked at each use, since a framework binds them later, or for each app."""
        self._engines = engines
        self._definition = definition

    @property
    def name(self) -> str:
        return self._definition.name

    def start(
        self, input: In | None = None, *, id: str | None = None, session: SessionLike | None = None
    ) -> Run:
        """Stores a run and wakes a worker. The same id and input again return the same run.

        With `session`, the run exists only if that transaction commits.
        """
        engine = (engines := self._engines()).current()
        new = self._new_run(input, id, engine.catalog.carriers.capture())
        joined = engine.host.transaction(session)
        return Run(engines, starting.start(engine, self._definition, new, joined), joined)

    async def astart(
        self, input: In | None = None, *, id: str | None = None, session: "AnySession | None" = None
    ) -> Run:
        """`start` for a coroutine. `session` may be an `AsyncSession` or `AsyncConnection`."""
        return await awaited(self._engines(), partial(self.start, input, id=id), session)

    def start_many(
        self,
        inputs: Mapping[str, In] | Iterable[In],
        *,
        ids: Iterable[str] | None = None,
        session: SessionLike | None = None,
    ) -> list[Run]:
        """Starts a run for each input, in one commit. A mapping gives the inputs by id."""
        if isinstance(inputs, str | bytes) or isinstance(ids, str):
            raise InvalidValue(
                "start_many takes a list of inputs, and a list of ids, not a string."
            )
        if ids is not None and any(isinstance(each, set | frozenset) for each in (inputs, ids)):
            raise InvalidValue("A set has no order to pair inputs and ids by. Pass {id: input}.")
        if isinstance(inputs, Mapping):
            if ids is not None:
                raise InvalidValue("A mapping's keys are the ids, so leave out ids=.")
            ids, inputs = inputs.keys(), inputs.values()
        values = list(islice(inputs, MAX_RUNS + 1))
        if len(values) > MAX_RUNS:
            raise InvalidValue(
                f"start_many takes at most {MAX_RUNS:,} runs. Call it for each batch."
            )
        names = [None] * len(values) if ids is None else list(islice(ids, len(values) + 1))
        if len(names) != len(values):
            raise InvalidValue(f"ids= must have one id for each of the {len(values)} inputs.")
        engine = (engines := self._engines()).current()
        wanted, room, carried = [], MAX_BYTES, engine.catalog.carriers.capture()
        for index, (value, id) in enumerate(zip(values, names, strict=True)):
            try:
                wanted.append(self._new_run(value, id, carried))
            except InvalidValue as error:
                raise InvalidValue(f"Nothing was started. At index {index}: {error}") from None
            room -= len(wanted[-1].input.encode())
            if room < 0:
                raise InvalidValue("start_many takes at most 64 MiB of input. Use smaller batches.")
        joined = engine.host.transaction(session)
        started = starting.start_many(engine, self._definition, wanted, joined)
        return [Run(engines, loaded, joined) for loaded in started]

    def run_id_for(self, event_id: str, *, source: str | None = None) -> str:
        """The id of the run that an event starts. `source` is this service unless given."""
        if source is None:
            engine = self._engines().current()
            source = source_of(engine, engine.database)
        return envelope.run_id(self.name, source, check_id(event_id, "An event's id"))

    def _new_run(self, input: object, id: str | None, carried: str | None) -> NewRun:
        run_id = str(uuid4()) if id is None else check_id(id)
        sent = Sending(self._definition.codec, input)
        stored = sent.bare_text if id is None else sent.text  # Without an id, none is a repeat.
        return NewRun(run_id, stored, *self._definition.lock_and_tags(stored), sent, carried)

    def __repr__(self) -> str:
        return f"<Saga {self.name!r}>"
