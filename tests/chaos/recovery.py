"""How long the runs took to get going again. Other faults strike meanwhile, and count."""

_TAKEOVERS = """
SELECT date_part('epoch', min(later.started_at) - lost.started_at), run_id
FROM sagaflow.attempt lost JOIN sagaflow.attempt later USING (run_id, step, side)
WHERE lost.lost_at IS NOT NULL AND later.seq > lost.seq
GROUP BY run_id, lost.seq, lost.started_at ORDER BY 1 DESC
"""
_FIRST_CLAIMS = """
SELECT date_part('epoch', min(started_at)) - back
FROM unnest(%s::float8[]) back JOIN sagaflow.attempt ON started_at > to_timestamp(back)
GROUP BY back
"""


def slowest(cluster):
    """The runs that waited longest for a lost worker's successor."""
    return [run_id for _, run_id in cluster.query(f"{_TAKEOVERS} LIMIT 3")]


def times(cluster, faults, drained):
    takeovers = cluster.query(_TAKEOVERS)
    first_claims = cluster.query(_FIRST_CLAIMS, faults.postgres_back_at)
    return {
        "from a claim whose worker was lost to the next attempt": [s for s, _ in takeovers],
        "from PostgreSQL's return to the first claim": [s for (s,) in first_claims],
        "from an emptied Redis until every wake-up is sent again": faults.resent_after,
        "from the end of starts and faults until no work is left": [drained],
    }
