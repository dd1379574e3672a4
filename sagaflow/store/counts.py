"""How many runs there are."""

from sagaflow.core.states import RunState
from sagaflow.store.database import Database


def counts_by_saga_and_state(database: Database) -> dict[tuple[str, RunState], int]:
    """The runs that are stored now. A pair with none is left out."""
    rows = database.rows("SELECT saga, state, count(*) FROM sagaflow.run GROUP BY saga, state")
    return {(saga, RunState(state)): count for saga, state, count in rows}
