-- What alerts, counters and pruning need. None of it runs on a step's way.
-- JIT is off where many cheap look-ups add up to a plan that takes longer to compile than to run.

CREATE FUNCTION sagaflow.owe_alert() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO sagaflow.delivery (alert_id, sink, due_at)
    SELECT NEW.id, name, NEW.created_at FROM sagaflow.sink;
    RETURN NULL;
END $$;
CREATE TRIGGER owe_alert AFTER INSERT ON sagaflow.alert
FOR EACH ROW EXECUTE FUNCTION sagaflow.owe_alert();

-- The sagas that have a run in this state, at one index entry each.
CREATE FUNCTION sagaflow.sagas_in(_state text) RETURNS SETOF text
LANGUAGE plpgsql STABLE ROWS 5 AS $$
DECLARE
    _saga text := '';
BEGIN
    LOOP
        SELECT saga INTO _saga FROM sagaflow.run WHERE state = _state AND saga > _saga
        ORDER BY saga, created_at LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT _saga;
    END LOOP;
END $$;

-- In seconds. The tallies store positions in this array, so changing it needs a migration.
CREATE FUNCTION sagaflow.duration_bounds() RETURNS double precision[] LANGUAGE sql IMMUTABLE
AS $$ SELECT '{0.01,0.025,0.05,0.1,0.25,0.5,1,2.5,5,10,30,60,300,1800}'::double precision[] $$;

-- A lost attempt stays lost here whatever it reports later, or a counter would go back.
CREATE VIEW sagaflow.measured_attempt AS
SELECT run_id, action, kind, CASE WHEN lost_at IS NULL THEN outcome ELSE 'lost' END AS outcome,
       width_bucket(date_part('epoch', took) - 1e-7, sagaflow.duration_bounds()) AS bucket, took
FROM sagaflow.attempt, LATERAL (
    SELECT greatest(CASE WHEN lost_at IS NULL THEN ended_at - started_at END, '0') AS took
) measured
WHERE outcome IS NOT NULL;

-- Moves ended runs into the tallies. One commit, so that a reader counts each exactly once.
CREATE FUNCTION sagaflow.tally(_limit integer) RETURNS integer LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _ids text[];
BEGIN
    -- One writer of the tallies at a time, or two could deadlock.
    PERFORM pg_advisory_xact_lock('sagaflow.run_tally'::regclass::oid::integer, 0);
    WITH taken AS (
        DELETE FROM sagaflow.untallied
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM sagaflow.untallied LIMIT _limit))
        RETURNING run_id
    )
    SELECT array_agg(run_id) INTO _ids FROM taken;
    IF _ids IS NULL THEN
        RETURN 0;
    END IF;
    INSERT INTO sagaflow.run_tally AS t (saga, state, ended)
    SELECT saga, state, count(*) FROM sagaflow.run WHERE id = ANY (_ids) GROUP BY saga, state
    ON CONFLICT (saga, state) DO UPDATE SET ended = t.ended + excluded.ended;
    INSERT INTO sagaflow.attempt_tally AS t
    SELECT r.saga, a.action, a.kind, a.outcome, a.bucket, count(*), sum(a.took)
    FROM sagaflow.run r, LATERAL (
        SELECT * FROM sagaflow.measured_attempt WHERE run_id = r.id OFFSET 0
    ) a
    WHERE r.id = ANY (_ids) GROUP BY 1, 2, 3, 4, 5
    ON CONFLICT (saga, action, kind, outcome, bucket)
    DO UPDATE SET attempts = t.attempts + excluded.attempts, took = t.took + excluded.took;
    RETURN cardinality(_ids);
END $$;

-- Oldest first for each saga and state. Whatever could make one unfit afterwards raises its
-- version. Counters read a run's log until it is tallied, so until then it must stay whole.
CREATE FUNCTION sagaflow.prunable(_age double precision, _limit bigint, _only_tallied boolean)
RETURNS TABLE (id text, version integer, bytes integer)
LANGUAGE plpgsql STABLE SET jit = off SET enable_bitmapscan = off AS $$
DECLARE
    _now timestamptz := sagaflow.now();
    _before timestamptz := _now - make_interval(secs => _age);
BEGIN
    RETURN QUERY SELECT fit.id COLLATE "default", fit.version, fit.bytes
    FROM unnest('{completed,compensated,closed}'::text[]) ended, sagaflow.sagas_in(ended) present,
    LATERAL (
        SELECT r.id, r.version, octet_length(r.input) AS bytes FROM sagaflow.run r
        WHERE state = ended AND saga = present AND created_at < _before AND updated_at < _before
        AND (NOT _only_tallied OR r.id NOT IN (SELECT run_id FROM sagaflow.untallied))
        AND NOT EXISTS (
            SELECT FROM sagaflow.wake WHERE run_id = r.id
            UNION ALL
            SELECT FROM sagaflow.lock WHERE run_id = r.id
            UNION ALL
            SELECT FROM sagaflow.dead_letter WHERE run_id = r.id AND resolved_at IS NULL
            UNION ALL
            SELECT FROM sagaflow.attempt
            WHERE run_id = r.id AND end_seq IS NULL AND (outcome IS NULL OR lease_until > _now)
            UNION ALL
            SELECT FROM sagaflow.alert a JOIN sagaflow.delivery d ON d.alert_id = a.id
            JOIN sagaflow.sink s ON s.name = d.sink WHERE a.run_id = r.id AND s.seen_at IS NOT NULL
        )
        ORDER BY created_at LIMIT _limit
    ) fit
    LIMIT _limit;
END $$;

-- Cuts runs down to stubs, unless they have changed since they were chosen. Returns how many.
CREATE FUNCTION sagaflow.prune(_chosen text[], _versions integer[], _digests text[])
RETURNS integer LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _ids text[];
BEGIN
    PERFORM pg_advisory_xact_lock('sagaflow.run_tally'::regclass::oid::integer, 0);
    WITH free AS MATERIALIZED (
        SELECT id FROM sagaflow.run WHERE id = ANY (_chosen) FOR UPDATE SKIP LOCKED
    ), stub AS (
        UPDATE sagaflow.run r
        SET state = 'pruned', ended_as = r.state, pruned_at = sagaflow.now(), input = c.digest,
            plan = '{"steps":[]}', trace = NULL, lock = NULL, version = r.version + 1
        FROM unnest(_chosen, _versions, _digests) c (id, version, digest)
        WHERE r.id = c.id AND r.version = c.version AND r.id IN (SELECT id FROM free)
        RETURNING r.id, r.saga, r.ended_as
    ), counted AS (
        UPDATE sagaflow.run_tally t SET pruned = t.pruned + s.runs
        FROM (SELECT saga, ended_as, count(*) AS runs FROM stub GROUP BY 1, 2) s
        WHERE t.saga = s.saga AND t.state = s.ended_as
    )
    SELECT array_agg(id) INTO _ids FROM stub;
    DELETE FROM sagaflow.attempt WHERE run_id = ANY (_ids);
    DELETE FROM sagaflow.event WHERE run_id = ANY (_ids);
    DELETE FROM sagaflow.dead_letter WHERE run_id = ANY (_ids);
    WITH gone AS (DELETE FROM sagaflow.alert WHERE run_id = ANY (_ids) RETURNING id)
    DELETE FROM sagaflow.delivery WHERE alert_id = ANY (ARRAY(SELECT id FROM gone));
    RETURN coalesce(cardinality(_ids), 0);
END $$;
