-- Functions, because PL/pgSQL keeps their plans even behind a transaction pooler, where we can
-- prepare nothing. Times cross as seconds since the epoch.
-- Some forbid sequential scans, or a plan kept from when `wake` was empty would meet a backlog.
-- Locks are always taken in this order: run, attempt, wake.

-- The one clock. Write (SELECT sagaflow.now()) in a condition, or no index will be used.
CREATE FUNCTION sagaflow.now() RETURNS timestamptz LANGUAGE sql VOLATILE
AS 'SELECT clock_timestamp()';

-- How many recent wake-ups wait on a queue, counted up to _most. Only recent ones, so that dead
-- index entries which a long transaction pins cannot slow it down.
CREATE FUNCTION sagaflow.waiting(_queue text, _most integer) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    _since timestamptz := sagaflow.now() - interval '10 s';
BEGIN
    RETURN (SELECT count(*) FROM (
        SELECT FROM sagaflow.wake WHERE queue = _queue AND sent_at > _since
        ORDER BY sent_at DESC LIMIT _most
    ) recent);
END $$;

-- The caller is to send the wake-up unless _backlog of them wait already (NULL: whatever waits).
-- Returns the time, and 1 if it is to send; or NULL if the id is taken.
CREATE FUNCTION sagaflow.start(
    _id text, _saga text, _plan text, _input text, _secret text, _queue text,
    _deadline double precision, _backlog integer, _trace text, _lock text
) RETURNS double precision[] LANGUAGE plpgsql AS $$
DECLARE
    _sent boolean := _backlog IS NULL;
    _now timestamptz := sagaflow.now();
BEGIN
    INSERT INTO sagaflow.run (
        id, created_at, updated_at, idle_since, deadline, secret,
        saga, queue, plan, input, trace, lock
    )
    VALUES (_id, _now, _now, _now, _now + make_interval(secs => _deadline), _secret::uuid,
            _saga, _queue, _plan, _input, _trace, _lock)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF _backlog > 0 AND current_setting('transaction_isolation') = 'serializable' THEN
        _sent := true; -- Counting would make any two starts conflict.
    ELSIF _backlog > 0 THEN
        _sent := sagaflow.waiting(_queue, _backlog) < _backlog;
    END IF;
    INSERT INTO sagaflow.wake VALUES (_id, _queue, _now, CASE WHEN _sent THEN _now END);
    IF _lock IS NOT NULL THEN
        INSERT INTO sagaflow.lock (run_id, key) VALUES (_id, _lock);
    END IF;
    RETURN ARRAY[date_part('epoch', _now), _sent::integer];
END $$;

-- _runs is [[id, input, secret, lock], ...]. Returns {id: time} for those whose id was free.
CREATE FUNCTION sagaflow.start_many(
    _saga text, _plan text, _queue text, _deadline double precision, _trace text, _runs text
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _run record;
    _at double precision;
    _ids text[] := '{}';
    _times double precision[] := '{}';
BEGIN
    -- In the order of their ids, so that two calls with ids in common cannot deadlock.
    FOR _run IN SELECT r FROM json_array_elements(_runs::json) r ORDER BY r->>0 LOOP
        _at := (sagaflow.start(_run.r->>0, _saga, _plan, _run.r->>1, _run.r->>2, _queue,
                               _deadline, 0, _trace, NULL))[1];
        IF _at IS NOT NULL THEN
            _ids := array_append(_ids, _run.r->>0);
            _times := array_append(_times, _at);
        END IF;
    END LOOP;
    -- But in line for their locks in the order given.
    WITH locked AS (
        INSERT INTO sagaflow.lock (run_id, key)
        SELECT r->>0, r->>3 FROM json_array_elements(_runs::json) WITH ORDINALITY given (r, n)
        WHERE r->>3 IS NOT NULL AND r->>0 IN (SELECT unnest(_ids)) ORDER BY n
        RETURNING run_id, key
    )
    UPDATE sagaflow.run SET lock = locked.key FROM locked WHERE id = locked.run_id;
    RETURN (SELECT coalesce(json_object_agg(id, at), '{}') FROM unnest(_ids, _times) s (id, at));
END $$;

-- One statement, so one snapshot. The rows are positional; store/runs.py names the fields.
-- A reader that has the log up to version _since gets only what is newer, and the attempts
-- in _again.
CREATE FUNCTION sagaflow.load(_id text, _since integer DEFAULT 0, _again integer[] DEFAULT '{}')
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        SELECT json_build_array(
            date_part('epoch', sagaflow.now()),
            CASE WHEN _since = 0 THEN json_build_array(
                r.saga, r.plan, r.input, r.secret, r.queue, date_part('epoch', r.created_at),
                date_part('epoch', r.deadline), r.trace, r.lock
            ) END,
            json_build_array(
                coalesce(r.ended_as, r.state), date_part('epoch', r.updated_at), r.version,
                date_part('epoch', r.idle_since), date_part('epoch', r.pruned_at),
                CASE WHEN r.lock IS NOT NULL
                THEN (SELECT run_id FROM sagaflow.lock WHERE key = r.lock AND held) END
            ),
            (SELECT json_agg(json_build_array(
                queue, date_part('epoch', due_at), date_part('epoch', sent_at)
            )) FROM sagaflow.wake WHERE run_id = _id),
            CASE WHEN r.version > 0 THEN (SELECT json_agg(json_build_array(
                seq, id, step, side, kind, action, number, key, terms, queue, worker,
                date_part('epoch', started_at), date_part('epoch', lease_until), overdue,
                date_part('epoch', lost_at), outcome, end_seq, date_part('epoch', ended_at),
                result, error_type, error_text, retry_after, conclusive
            ) ORDER BY seq) FROM (
                SELECT * FROM sagaflow.attempt WHERE run_id = _id AND seq > _since
                UNION ALL
                -- One by one: for `= ANY`, a plan made for short runs reads all of a long one.
                SELECT a.* FROM unnest(_again) again, LATERAL (
                    SELECT * FROM sagaflow.attempt WHERE run_id = _id AND seq = again OFFSET 0
                ) a
            ) news) END,
            CASE WHEN r.version > 0 THEN (SELECT json_agg(json_build_array(
                seq, date_part('epoch', at), type, step, side, data
            ) ORDER BY seq) FROM sagaflow.event WHERE run_id = _id AND seq > _since) END,
            CASE WHEN r.version > 0 THEN (SELECT json_agg(json_build_array(
                seq, step, side, action, reason, detail, parks,
                date_part('epoch', opened_at), date_part('epoch', resolved_at)
            ) ORDER BY seq) FROM sagaflow.dead_letter WHERE run_id = _id) END
        )::text
        FROM sagaflow.run r WHERE r.id = _id
    );
END $$;

-- Writes everything or nothing. Returns the time, or NULL if the run is no longer at _expected.
CREATE FUNCTION sagaflow.save(
    _id text, _expected integer, _version integer, _state text, _changes text,
    _idle_since double precision, _same_stall boolean
) RETURNS double precision LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _c jsonb := _changes::jsonb;
    _claim jsonb := _c->'claim';
    _report jsonb := _c->'report';
    _now timestamptz := sagaflow.now();
BEGIN
    UPDATE sagaflow.run SET version = _version, state = _state, updated_at = _now,
        idle_since = to_timestamp(_idle_since), stuck = stuck AND _same_stall
    WHERE id = _id AND version = _expected;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF _c ? 'ended' THEN
        INSERT INTO sagaflow.untallied VALUES (_id);
    END IF;
    IF _claim IS NOT NULL THEN
        INSERT INTO sagaflow.attempt (
            run_id, seq, id, step, side, kind, action, number, key, terms, queue, worker,
            started_at, lease_until
        ) VALUES (
            _id, (_claim->0)::integer, (_claim->>1)::uuid, _claim->>2,
            _claim->>3, _claim->>4, _claim->>5, (_claim->6)::integer,
            (_claim->>7)::uuid, _claim->>8, _claim->>9, _claim->>10,
            to_timestamp((_claim->11)::float8), to_timestamp((_claim->12)::float8)
        );
    END IF;
    IF _report IS NOT NULL THEN
        UPDATE sagaflow.attempt SET
            outcome = _report->>1, end_seq = (_report->2)::integer,
            ended_at = to_timestamp((_report->3)::float8), result = _report->>4,
            error_type = _report->>5, error_text = _report->>6,
            retry_after = (_report->>7)::float8, conclusive = (_report->8)::boolean
        WHERE run_id = _id AND seq = (_report->0)::integer
        AND id = (_report->>9)::uuid;
        IF NOT FOUND THEN -- After a failover the same version can stand for another log.
            RAISE serialization_failure USING MESSAGE = 'the log no longer holds this attempt';
        END IF;
    END IF;
    IF _c ? 'wakes' THEN
        DELETE FROM sagaflow.wake WHERE run_id = _id;
        IF _c->'wakes' <> '[]' THEN
            INSERT INTO sagaflow.wake
            SELECT _id, w->>0, to_timestamp((w->1)::float8), to_timestamp((w->>2)::float8)
            FROM jsonb_array_elements(_c->'wakes') w;
        END IF;
    END IF;
    IF _c ? 'events' THEN
        INSERT INTO sagaflow.event
        SELECT _id, (e->0)::integer, to_timestamp((e->1)::float8), e->>2, e->>3, e->>4,
               (e->>5)::json
        FROM jsonb_array_elements(_c->'events') e;
    END IF;
    IF _c ? 'letters' THEN
        INSERT INTO sagaflow.dead_letter
        SELECT _id, (l->0)::integer, l->>1, l->>2, l->>3, l->>4, l->>5, (l->6)::boolean,
               to_timestamp((l->7)::float8), to_timestamp((l->>8)::float8)
        FROM jsonb_array_elements(_c->'letters') l
        ON CONFLICT (run_id, seq) DO UPDATE SET resolved_at = excluded.resolved_at;
    END IF;
    IF _c ? 'alerts' THEN
        INSERT INTO sagaflow.alert (run_id, type, letter, data, created_at)
        SELECT _id, a->>0, (a->>1)::integer, (a->>2)::json, _now
        FROM jsonb_array_elements(_c->'alerts') a;
    END IF;
    RETURN date_part('epoch', sagaflow.now());
END $$;

-- Takes an attempt's lease away and wakes its run. The caller holds the run's lock.
CREATE FUNCTION sagaflow.lose(_run_id text, _seq integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz := sagaflow.now();
    _queue text;
BEGIN
    UPDATE sagaflow.attempt SET outcome = 'lost', lost_at = _now
    WHERE run_id = _run_id AND seq = _seq AND outcome IS NULL AND (overdue OR _now > greatest(
        lease_until, (SELECT until FROM sagaflow.renewal WHERE run_id = _run_id AND seq = _seq)
    ))
    RETURNING queue INTO _queue;
    IF FOUND THEN
        UPDATE sagaflow.run SET version = version + 1, updated_at = _now WHERE id = _run_id;
        INSERT INTO sagaflow.wake VALUES (_run_id, _queue, _now, NULL)
        ON CONFLICT (run_id, queue) DO UPDATE SET due_at = _now, sent_at = NULL;
    END IF;
END $$;

-- An attempt is still running after its deadline. It loses its lease, but has not ended. The
-- version moves, so that nobody acts on a reading in which it had settled.
CREATE FUNCTION sagaflow.still_running(_run_id text, _seq integer, _lease double precision)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE sagaflow.attempt
    SET overdue = true, lease_until = sagaflow.now() + make_interval(secs => _lease)
    WHERE run_id = _run_id AND seq = _seq AND end_seq IS NULL;
    -- Without waiting: a caller's transaction may hold the run, and other leases are due.
    UPDATE sagaflow.run SET version = version + 1
    WHERE id = (SELECT id FROM sagaflow.run WHERE id = _run_id FOR UPDATE SKIP LOCKED);
    IF FOUND THEN
        PERFORM sagaflow.lose(_run_id, _seq);
    END IF;
END $$;

-- Adds an event to a run's log from outside its load, decide, save.
CREATE FUNCTION sagaflow.note(_run_id text, _type text) RETURNS void LANGUAGE sql AS $$
    WITH run AS (
        UPDATE sagaflow.run SET version = version + 1 WHERE id = _run_id RETURNING version
    )
    INSERT INTO sagaflow.event
    SELECT _run_id, version, sagaflow.now(), _type, NULL, NULL, '{}' FROM run
$$;

-- A live run asks for its lock; a final one leaves the line. Then, if the lock is free, the
-- first in line gets it, and is returned if it is another run. Until this has been called the
-- run keeps a wake, so a crash cannot strand the line.
CREATE FUNCTION sagaflow.pass_lock(_run_id text, _key text)
RETURNS TABLE (holder text, holder_queue text) LANGUAGE plpgsql AS $$
DECLARE
    _ended boolean;
    _now timestamptz := sagaflow.now();
BEGIN
    -- Taken before any run's lock, and by nothing else, so it cannot deadlock with a save.
    PERFORM pg_advisory_xact_lock(hashtext('sagaflow.lock'), hashtext(_key));
    SELECT state IN ('completed', 'compensated', 'closed') INTO _ended
    FROM sagaflow.run WHERE id = _run_id;
    -- Above this level our snapshot is older than that lock. Writing the holder's row makes one of
    -- two calls fail and start afresh, or a run could leave without seeing the one that waits.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        UPDATE sagaflow.lock SET held = true WHERE key = _key AND held;
    END IF;
    IF _ended THEN
        DELETE FROM sagaflow.lock WHERE run_id = _run_id;
        IF FOUND THEN
            PERFORM sagaflow.note(_run_id, 'lock_released');
        END IF;
    END IF;
    UPDATE sagaflow.lock SET held = true
    WHERE run_id = (SELECT run_id FROM sagaflow.lock WHERE key = _key ORDER BY place LIMIT 1)
    AND NOT EXISTS (SELECT FROM sagaflow.lock WHERE key = _key AND held)
    RETURNING run_id INTO holder;
    IF holder IS NOT NULL THEN
        PERFORM sagaflow.note(holder, 'lock_taken');
    END IF;
    IF holder <> _run_id THEN
        INSERT INTO sagaflow.wake SELECT id, queue, _now, _now FROM sagaflow.run WHERE id = holder
        ON CONFLICT (run_id, queue) DO UPDATE SET due_at = _now, sent_at = _now
        RETURNING queue INTO holder_queue;
        RETURN NEXT;
    END IF;
    IF NOT _ended AND NOT EXISTS (
        SELECT FROM sagaflow.event WHERE run_id = _run_id AND type IN ('lock_taken', 'lock_wait')
    ) THEN
        PERFORM sagaflow.note(_run_id, 'lock_wait');
    END IF;
END $$;

CREATE FUNCTION sagaflow.refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'an atomic action cannot commit: sagaflow commits when the action returns';
END $$;
