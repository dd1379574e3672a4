-- Pruning and erasing. Both leave a stub of the run's row, which goes on guarding its id.

-- The caller now makes the digests of the carried values, which may be encrypted.
DROP TRIGGER forget_carried ON sagaflow.run;
DROP FUNCTION sagaflow.forget_carried, sagaflow.prune;

CREATE INDEX guard_key_by_key ON sagaflow.guard_key (key);

-- The events that a run has published, and the one that started it if that was published here.
CREATE FUNCTION sagaflow.events_of(_id text) RETURNS SETOF sagaflow.outbox LANGUAGE sql STABLE AS $$
    SELECT * FROM sagaflow.outbox WHERE run_id = _id
    UNION ALL
    SELECT o.* FROM sagaflow.received r JOIN sagaflow.outbox o ON o.id = r.event::json->>0
    WHERE r.run_id = _id AND o.event = r.event::json->>2
    AND coalesce(o.source = r.event::json->>1, true)
$$;

-- The key at the end of a run's id, which is that of the command that the run serves.
CREATE FUNCTION sagaflow.key_in(_id text) RETURNS text LANGUAGE sql IMMUTABLE
AS $$ SELECT substring(_id FROM ':([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})$') $$;

-- A run, and the runs of sagaflow's own that hold copies of its values: those that are tagged with
-- its id or one of its keys, and the dead letters of its events.
CREATE FUNCTION sagaflow.with_copies(_id text) RETURNS text[] LANGUAGE plpgsql STABLE
SET jit = off SET enable_seqscan = off AS $$
DECLARE
    _ids text[] := _id || ARRAY(
        SELECT run_id FROM sagaflow.tag WHERE name = 'sagaflow.copy_of' AND value = ANY (
            ARRAY[_id, sagaflow.key_in(_id)]
            || ARRAY(SELECT DISTINCT key::text FROM sagaflow.attempt WHERE run_id = _id)
        )
    );
BEGIN
    RETURN _ids || ARRAY(
        SELECT b.run_id FROM unnest(_ids) each, sagaflow.events_of(each) e, LATERAL (
            SELECT run_id FROM sagaflow.bad_event WHERE event_id = e.id OFFSET 0
        ) b
    );
END $$;

-- Whether the run serves a command whose sender is here, and may still want it undone.
CREATE FUNCTION sagaflow.has_live_sender(_id text) RETURNS boolean LANGUAGE sql STABLE AS $$
    WITH RECURSIVE chain (id) AS (
        SELECT _id COLLATE "C"
        UNION
        SELECT run_id FROM chain, sagaflow.attempt
        WHERE key = sagaflow.key_in(chain.id)::uuid AND kind = 'call' AND outcome IS NOT NULL
    )
    SELECT EXISTS (
        SELECT FROM sagaflow.run WHERE id = ANY (ARRAY(TABLE chain)) AND id <> _id
        AND state IN ('running', 'compensating', 'parked')
    )
$$;

-- Of runs that are pruned. One keeps them, for an erasure to find it by, while it or a run with
-- copies of its values still has something stored.
CREATE FUNCTION sagaflow.forget_tags(_ids text[]) RETURNS void LANGUAGE sql SET jit = off AS $$
    WITH tagged AS MATERIALIZED (SELECT DISTINCT run_id FROM sagaflow.tag WHERE run_id = ANY (_ids))
    DELETE FROM sagaflow.tag WHERE run_id = ANY (ARRAY(
        SELECT run_id FROM tagged WHERE NOT EXISTS (
            SELECT FROM unnest(sagaflow.with_copies(run_id)) each
            WHERE (SELECT state <> 'pruned' FROM sagaflow.run WHERE id = each)
            OR EXISTS (SELECT FROM sagaflow.events_of(each) WHERE envelope IS NOT NULL)
            OR (SELECT body IS NOT NULL FROM sagaflow.bad_event b WHERE b.run_id = each)
        )
    ))
$$;

-- Cuts runs down to stubs, unless they have changed since they were chosen, and returns their ids.
-- The caller has locked the tallies, and then the runs. What a run never took stays kept.
CREATE FUNCTION sagaflow.cut_down(_chosen text[], _versions integer[], _inputs text[], _carried text[])
RETURNS text[] LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _ids text[];
BEGIN
    WITH stub AS (
        UPDATE sagaflow.run r
        SET state = 'pruned', ended_as = r.state, pruned_at = sagaflow.now(), input = c.input,
            carried = c.carried, plan = '{"steps":[]}', trace = NULL, lock = NULL,
            version = r.version + 1
        FROM unnest(_chosen, _versions, _inputs, _carried) c (id, version, input, carried)
        WHERE r.id = c.id AND r.version = c.version AND r.state <> 'pruned'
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
    DELETE FROM sagaflow.match WHERE run_id = ANY (_ids) AND kept_at IS NULL;
    UPDATE sagaflow.match SET run_id = NULL, step = NULL, side = NULL, key = NULL
    WHERE run_id = ANY (_ids);
    RETURN _ids;
END $$;

CREATE FUNCTION sagaflow.delete_alerts(_run_ids text[]) RETURNS void LANGUAGE sql AS $$
    WITH gone AS (DELETE FROM sagaflow.alert WHERE run_id = ANY (_run_ids) RETURNING id)
    DELETE FROM sagaflow.delivery WHERE alert_id = ANY (ARRAY(SELECT id FROM gone))
$$;

-- Leaves the runs that are locked or have changed. Returns how many it has pruned.
CREATE FUNCTION sagaflow.prune(
    _chosen text[], _versions integer[], _digests text[], _carried text[] DEFAULT NULL
) RETURNS integer LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _ids text[];
BEGIN
    PERFORM pg_advisory_xact_lock('sagaflow.run_tally'::regclass::oid::integer, 0);
    _ids := ARRAY(SELECT id FROM sagaflow.run WHERE id = ANY (_chosen) FOR UPDATE SKIP LOCKED);
    SELECT sagaflow.cut_down(array_agg(id), array_agg(version), array_agg(input), array_agg(carried))
    INTO _ids FROM unnest(_chosen, _versions, _digests, _carried) c (id, version, input, carried)
    WHERE id IN (SELECT unnest(_ids));
    PERFORM sagaflow.delete_alerts(_ids), sagaflow.forget_tags(_ids);
    RETURN coalesce(cardinality(_ids), 0);
END $$;

-- Why a run cannot be erased now, or NULL. runtime/engine/erasure.py has the words for each.
CREATE FUNCTION sagaflow.erase_obstacle(r sagaflow.run) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
    WHEN r.state IN ('running', 'compensating', 'parked') THEN r.state
    WHEN EXISTS (SELECT FROM sagaflow.dead_letter WHERE run_id = r.id AND resolved_at IS NULL)
    THEN 'letter'
    WHEN EXISTS (
        SELECT FROM sagaflow.wake WHERE run_id = r.id
        UNION ALL
        SELECT FROM sagaflow.hold WHERE run_id = r.id
        UNION ALL
        SELECT FROM sagaflow.lock WHERE run_id = r.id
        UNION ALL
        SELECT FROM sagaflow.attempt WHERE run_id = r.id AND outcome IS NULL
    ) THEN 'busy'
    -- A frozen worker may yet report an effect, unless its provider will drop that call as a repeat.
    WHEN EXISTS (
        SELECT FROM sagaflow.attempt a WHERE run_id = r.id AND end_seq IS NULL
        AND (lease_until > sagaflow.now() OR lost_at > sagaflow.now() - interval '1 day'
            AND NOT terms::jsonb ?| '{atomic,read_only}' AND kind = 'call'
            AND NOT (terms::jsonb ? 'window' AND EXISTS (
                SELECT FROM sagaflow.attempt WHERE key = a.key AND kind = 'call' AND outcome = 'applied'
            ))
        )
    ) THEN 'silent'
    WHEN sagaflow.has_live_sender(r.id) THEN 'sender'
    WHEN EXISTS (SELECT FROM sagaflow.match WHERE run_id = r.id AND kept_at IS NOT NULL) THEN 'kept'
    WHEN EXISTS (
        SELECT FROM sagaflow.events_of(r.id) e
        WHERE EXISTS (SELECT FROM sagaflow.unrelayed WHERE id = e.id)
        OR EXISTS (SELECT FROM sagaflow.inbox WHERE event_id = e.id)
    ) THEN 'events'
    END
$$;

-- A run, and then its copies. The rows are positional; store/erasing.py names the fields.
CREATE FUNCTION sagaflow.erasable(_id text) RETURNS text LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    RETURN (
        SELECT json_agg(json_build_array(
            r.id, r.version, sagaflow.erase_obstacle(r),
            date_part('epoch', sagaflow.now() - r.updated_at), r.state = 'pruned',
            r.state = 'pruned' AND EXISTS (SELECT FROM sagaflow.event WHERE run_id = r.id),
            r.input, r.carried, (SELECT digest FROM sagaflow.received WHERE run_id = r.id),
            (SELECT coalesce(json_agg(json_build_array(id, digest, carried, envelope IS NULL)), '[]')
             FROM sagaflow.events_of(r.id))
        ) ORDER BY r.id <> _id, r.id)::text
        FROM sagaflow.run r WHERE r.id = ANY (sagaflow.with_copies(_id))
    );
END $$;

-- Empties what lies outside a run's log, while that log is still there to find it by.
CREATE FUNCTION sagaflow.erase_copies(_id text, _received text, _events json) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _matches text[] := ARRAY(SELECT value FROM sagaflow.match WHERE run_id = _id);
BEGIN
    UPDATE sagaflow.outbox SET envelope = NULL, digest = e->>1, carried = e->>2
    FROM json_array_elements(_events) e WHERE id = e->>0;
    UPDATE sagaflow.received SET digest = _received WHERE run_id = _id AND _received IS NOT NULL;
    UPDATE sagaflow.bad_event SET body = NULL WHERE run_id = _id;
    DELETE FROM sagaflow.tag WHERE run_id = _id;
    -- A receiver may have been sent a key in quotes, or with more after it.
    UPDATE sagaflow.guard_key g SET outcome = NULL, fingerprint = ''
    FROM (
        SELECT DISTINCT (quote || key) COLLATE "C" AS start
        FROM sagaflow.attempt, unnest(ARRAY['', '"']) quote WHERE run_id = _id
    ) sent, LATERAL (
        SELECT operation, caller, key FROM sagaflow.guard_key
        WHERE key >= start AND key < start || '~' OFFSET 0
    ) used
    WHERE (g.operation, g.caller, g.key) = (used.operation, used.caller, used.key);
    UPDATE sagaflow.alert
    SET data = (data::jsonb || '{"matches": [], "detail": "it named a run that is erased"}')::json
    WHERE run_id = '' AND letter IS NULL AND cardinality(_matches) > 0
    AND CASE WHEN type LIKE '%.untaken' THEN (data::jsonb->'matches') ?| _matches END;
    IF NOT EXISTS (
        SELECT FROM sagaflow.alert a JOIN sagaflow.delivery d ON d.alert_id = a.id
        JOIN sagaflow.sink s ON s.name = d.sink WHERE a.run_id = _id AND s.seen_at IS NOT NULL
    ) THEN
        PERFORM sagaflow.delete_alerts(ARRAY[_id]);
    END IF;
    -- One that a sink is owed may have an incident to close. `->>` refuses some escapes.
    UPDATE sagaflow.alert SET data = (
        SELECT json_build_object(
            'run_id', _id, 'saga', (SELECT saga FROM sagaflow.run WHERE id = _id),
            'action', d->>'action', 'reason', d->>'reason',
            'detail', 'its run has ended, and is erased', 'commands', '[]'::json
        ) FROM (SELECT replace(data::text, '\u', '\/')::json) readable (d)
    ) WHERE run_id = _id;
END $$;

-- Erases all of _runs, or none and returns false if one has changed since it was read.
CREATE FUNCTION sagaflow.erase(_runs text, _format integer) RETURNS boolean
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    e record;
BEGIN
    PERFORM sagaflow.confirm();
    PERFORM pg_advisory_xact_lock('sagaflow.run_tally'::regclass::oid::integer, 0);
    FOR e IN SELECT * FROM json_to_recordset(_runs::json) given (id text, version integer) LOOP
        PERFORM FROM sagaflow.run WHERE id = e.id AND version = e.version FOR UPDATE;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END LOOP;
    FOR e IN SELECT * FROM json_to_recordset(_runs::json) given (
        id text, version integer, input text, carried text, received text, events json, entry text
    ) LOOP
        -- The counters read a run's log until it is tallied.
        WHILE EXISTS (SELECT FROM sagaflow.untallied WHERE run_id = e.id) LOOP
            PERFORM sagaflow.tally(1000);
        END LOOP;
        PERFORM sagaflow.erase_copies(e.id, e.received, e.events);
        PERFORM sagaflow.cut_down(ARRAY[e.id], ARRAY[e.version], ARRAY[e.input], ARRAY[e.carried]);
        UPDATE sagaflow.run SET input = e.input, carried = e.carried, version = e.version + 1,
            format = greatest(format, _format)
        WHERE id = e.id;
        INSERT INTO sagaflow.event (run_id, seq, at, type, data)
        VALUES (e.id, e.version + 1, sagaflow.now(), 'erase', e.entry::json);
    END LOOP;
    RETURN true;
END $$;
