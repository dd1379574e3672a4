"""The parts of an action's `Context` that are worked out from its run's log."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.context import Context, Failure, HasResult
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.views.results import item_of, result_of
from sagaflow.core.views.snapshot import failure_of


@dataclass(eq=False, repr=False)
class AttemptContext(Context[Any]):
    """The context that a worker gives an action."""

    _catalog: Catalog

    @property
    def step_key(self) -> str:
        return Evidence(self._log, self._attempt.address.step, None, 0).key_in_use()

    @cached_property
    def item(self) -> Any:
        return item_of(self._log, self._catalog, self._attempt.address)

    @property
    def failure(self) -> Failure | None:
        return failure_of(self._log, self._now())

    def result(self, step: HasResult[Any]) -> Any:
        return result_of(self._log, step, self._now(), self._attempt.address)
