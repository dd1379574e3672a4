"""A declared saga, from which runs are started."""

from typing import TYPE_CHECKING, Generic, TypeVar
from uuid import uuid4

from sagaflow.app.run import Run
from sagaflow.core.catalog import SagaDefinition
from sagaflow.core.ids import check_id
from sagaflow.store.transactions import SessionLike

if TYPE_CHECKING:
    from sagaflow.app.sagaflow import Sagaflow

In = TypeVar("In")


class Saga(Generic[In]):
    def __init__(self, app: "Sagaflow", definition: SagaDefinition) -> None:
        self._app = app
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
        id = str(uuid4()) if id is None else check_id(id)
        stored = self._definition.codec.encode(input)
        joined = self._app._transaction(session)
        return Run(self._app, self._app._engine.start(self._definition, id, stored, joined), joined)

    def __repr__(self) -> str:
        return f"<Saga {self.name!r}>"
