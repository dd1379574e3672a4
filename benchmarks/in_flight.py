"""What one worker holds while thousands of async calls are in flight in it."""

from collections.abc import Iterator
from time import monotonic, sleep

from benchmarks import setups, usage
from benchmarks.systems import Sagaflow, Servers

_CALL_SECONDS = 20  # Time enough for all to begin, and within the default timeout.
_COUNTS = """
SELECT (SELECT count(*) FROM sagaflow.attempt WHERE outcome IS NULL), count(*)
FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""


def in_flight(servers: Servers, count: int = 5000) -> Iterator[tuple[str, float]]:
    """Peaks, from before the first call until after the last. The sweeper is included."""
    calls = "calls in flight"
    peaks: dict[str, float] = {}
    with Sagaflow(servers, setups.IN_FLIGHT, _CALL_SECONDS) as system:
        # The client has left before its connections could be taken for the worker's.
        system.run("benchmarks.apps.in_bulk", system.setup.saga, str(count))
        system.start_workers()
        began = monotonic()
        while system.busy():
            [(attempts, connections)] = system.query(_COUNTS)
            now = {calls: attempts, "PostgreSQL connections": connections}
            for kind, size in usage.mebibytes(worker.pid for worker in system.workers).items():
                now[f"MiB of {kind} in all of the worker's processes"] = size
            peaks = {label: max(figure, peaks.get(label, 0)) for label, figure in now.items()}
            if monotonic() - began > _CALL_SECONDS and peaks[calls] < count:
                raise RuntimeError(
                    f"At most {peaks[calls]} of {count} calls were in flight at once"
                )
            if monotonic() - began > 5 * _CALL_SECONDS:
                raise RuntimeError(f"The calls did not end:\n{system.workers[0].output()[-2000:]}")
            sleep(0.25)
        system.finish(count, system.setup.saga)
    yield from ((f"{label}, at the peak", figure) for label, figure in peaks.items())
