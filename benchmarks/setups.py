"""How each system's workers are run. This is the one place in which to tune them."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True, eq=False)
class Setup:
    saga: str  # steps_4 has plain steps, and async_4 has `async def` ones.
    workers: int
    options: str = ""  # For each worker's command line.
    env: dict[str, str] = field(default_factory=dict)
    flower: bool = False


# sagaflow. The chain has PREFORK too.
PREFORK = Setup("steps_4", 1)
FOUR_CHILDREN = Setup("steps_4", 1, "--concurrency=4")  # For the cases at scale.
THREADS = Setup("steps_4", 2, "--pool=threads --concurrency=128")
ASYNC = Setup("async_4", 1, "--concurrency=2", {"SAGAFLOW_ASYNC_CONCURRENCY": "500"})
ASYNC_WITH_FLOWER = replace(ASYNC, flower=True)
IN_FLIGHT = Setup("async_1", 1, "--concurrency=2", {"SAGAFLOW_ASYNC_CONCURRENCY": "2500"})

# The option is how many workflows each process runs at once. async_4 costs DBOS more CPU time.
DBOS_EMPTY = Setup("steps_4", 2, "64")
DBOS_WAITING = Setup("steps_4", 2, "64")

# The workers are granian's, and the environment is the server's.
RESTATE_BACKLOG = Setup("async_4", 2, env={"RESTATE_DEFAULT_NUM_PARTITIONS": "4"})
RESTATE_SINGLY = Setup("async_4", 1, env={"RESTATE_DEFAULT_NUM_PARTITIONS": "1"})
