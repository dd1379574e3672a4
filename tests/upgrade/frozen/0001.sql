SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA sagaflow;
CREATE DOMAIN sagaflow.state AS text
	CONSTRAINT state_check CHECK ((VALUE = ANY ('{running,compensating,parked,completed,compensated,closed,pruned}'::text[])));
CREATE FUNCTION sagaflow.duration_bounds() RETURNS double precision[]
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT '{0.01,0.025,0.05,0.1,0.25,0.5,1,2.5,5,10,30,60,300,1800}'::double precision[] $$;
CREATE FUNCTION sagaflow.fan_out(_id text, _event text, _envelope text, _relay boolean, _known text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _now timestamptz := sagaflow.now();
    _body bytea := convert_to(_envelope, 'UTF8');
BEGIN
    INSERT INTO sagaflow.inbox (sha256, saga, event, queue, arrived_at, body)
    SELECT sha256(_body), saga, _event, queue, _now, _body FROM (
        SELECT saga, queue FROM sagaflow.subscription WHERE event = _event
        UNION SELECT * FROM json_each_text(_known::json)
    ) subscribers
    ON CONFLICT DO NOTHING;
    IF _relay OR EXISTS (SELECT FROM sagaflow.transport) THEN
        -- On a replay, the count makes a relay that is under way leave the row.
        INSERT INTO sagaflow.unrelayed AS u (id, since, due_at) VALUES (_id, _now, _now)
        ON CONFLICT (id) DO UPDATE SET due_at = _now, attempts = u.attempts + 1;
    END IF;
END $$;
CREATE FUNCTION sagaflow.guard_claim(_operation text, _caller text, _key text, _fingerprint text, _wait boolean) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    _lock bigint := hashtextextended(json_build_array(_operation, _caller, _key)::text, 0);
BEGIN
    -- The primary key alone keeps duplicates out. The lock tells of one without waiting for it.
    IF _wait THEN
        PERFORM pg_advisory_xact_lock(_lock);
    ELSIF NOT pg_try_advisory_xact_lock(_lock) THEN
        RETURN '{"state": "claimed"}';
    END IF;
    SET CONSTRAINTS sagaflow.guard_key_has_outcome DEFERRED;
    -- A write, because a read would miss a row newer than the snapshot, where this fails to
    -- serialize. The empty update locks the row against pruning.
    INSERT INTO sagaflow.guard_key (operation, caller, key, fingerprint)
    VALUES (_operation, _caller, _key, _fingerprint)
    ON CONFLICT (operation, caller, key) DO UPDATE SET state = excluded.state WHERE false;
    IF FOUND THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT json_build_object(
            'state', state, 'compensated', compensated,
            'fingerprint', fingerprint, 'outcome', outcome
        )::text
        FROM sagaflow.guard_key WHERE (operation, caller, key) = (_operation, _caller, _key)
    );
END $$;
CREATE FUNCTION sagaflow.guard_refuse_early_commit() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF EXISTS (
        SELECT FROM sagaflow.guard_key
        WHERE (operation, caller, key) = (NEW.operation, NEW.caller, NEW.key) AND state = 'claimed'
    ) THEN
        RAISE EXCEPTION 'The guarded handler of % must not commit', quote_literal(NEW.operation)
        USING ERRCODE = 'invalid_transaction_termination',
              HINT = 'Commit after the guarded call has returned.';
    END IF;
    RETURN NULL;
END $$;
CREATE FUNCTION sagaflow.load(_id text, _since integer DEFAULT 0, _again integer[] DEFAULT '{}'::integer[]) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
CREATE FUNCTION sagaflow.lose(_run_id text, _seq integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION sagaflow.note(_run_id text, _type text) RETURNS void
    LANGUAGE sql
    AS $$
    WITH run AS (
        UPDATE sagaflow.run SET version = version + 1 WHERE id = _run_id RETURNING version
    )
    INSERT INTO sagaflow.event
    SELECT _run_id, version, sagaflow.now(), _type, NULL, NULL, '{}' FROM run
$$;
CREATE FUNCTION sagaflow.now() RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$SELECT clock_timestamp()$$;
CREATE FUNCTION sagaflow.owe_alert() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO sagaflow.delivery (alert_id, sink, due_at)
    SELECT NEW.id, name, NEW.created_at FROM sagaflow.sink;
    RETURN NULL;
END $$;
CREATE FUNCTION sagaflow.pass_lock(_run_id text, _key text) RETURNS TABLE(holder text, holder_queue text)
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION sagaflow.prunable(_age double precision, _limit bigint, _only_tallied boolean) RETURNS TABLE(id text, version integer, bytes integer)
    LANGUAGE plpgsql STABLE
    SET jit TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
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
CREATE FUNCTION sagaflow.prune(_chosen text[], _versions integer[], _digests text[]) RETURNS integer
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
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
CREATE FUNCTION sagaflow.publish(_id text, _event text, _digest text, _envelope text, _relay boolean, _known text) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO sagaflow.outbox VALUES (_id, sagaflow.now(), _event, _digest, _envelope)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        PERFORM FROM sagaflow.outbox WHERE id = _id AND digest = _digest;
        RETURN CASE WHEN FOUND THEN 'repeat' ELSE 'conflict' END;
    END IF;
    PERFORM sagaflow.fan_out(_id, _event, _envelope, _relay, _known);
    RETURN 'new';
END $$;
CREATE FUNCTION sagaflow.receive(_run_id text, _digest text, _correlation text, _unless text) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF EXISTS (SELECT FROM sagaflow.bad_event WHERE run_id = _unless) THEN
        RETURN NULL;
    END IF;
    INSERT INTO sagaflow.received VALUES (_run_id, _digest, _correlation) ON CONFLICT DO NOTHING;
    RETURN (SELECT digest FROM sagaflow.received WHERE run_id = _run_id);
END $$;
CREATE FUNCTION sagaflow.refuse_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE EXCEPTION 'an atomic action cannot commit: sagaflow commits when the action returns';
END $$;
CREATE FUNCTION sagaflow.sagas_in(_state text) RETURNS SETOF text
    LANGUAGE plpgsql STABLE ROWS 5
    AS $$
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
CREATE FUNCTION sagaflow.save(_id text, _expected integer, _version integer, _state text, _changes text, _idle_since double precision, _same_stall boolean) RETURNS double precision
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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
CREATE FUNCTION sagaflow.start(_id text, _saga text, _plan text, _input text, _secret text, _queue text, _deadline double precision, _backlog integer, _trace text, _lock text) RETURNS double precision[]
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION sagaflow.start_many(_saga text, _plan text, _queue text, _deadline double precision, _trace text, _runs text) RETURNS text
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION sagaflow.still_running(_run_id text, _seq integer, _lease double precision) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION sagaflow.tally(_limit integer) RETURNS integer
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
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
CREATE FUNCTION sagaflow.waiting(_queue text, _most integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
DECLARE
    _since timestamptz := sagaflow.now() - interval '10 s';
BEGIN
    RETURN (SELECT count(*) FROM (
        SELECT FROM sagaflow.wake WHERE queue = _queue AND sent_at > _since
        ORDER BY sent_at DESC LIMIT _most
    ) recent);
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.journal (
    id integer NOT NULL,
    run_id text,
    entry text
);
CREATE SEQUENCE public.journal_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.journal_id_seq OWNED BY public.journal.id;
CREATE TABLE sagaflow.alert (
    id bigint NOT NULL,
    uid uuid DEFAULT gen_random_uuid() NOT NULL,
    run_id text NOT NULL COLLATE pg_catalog."C",
    letter integer,
    type text NOT NULL,
    data json NOT NULL,
    created_at timestamp with time zone NOT NULL
);
ALTER TABLE sagaflow.alert ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sagaflow.alert_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE sagaflow.attempt (
    run_id text NOT NULL COLLATE pg_catalog."C",
    seq integer NOT NULL,
    id uuid NOT NULL,
    step text NOT NULL,
    side text NOT NULL,
    kind text NOT NULL,
    action text NOT NULL,
    number integer NOT NULL,
    key uuid NOT NULL,
    terms text NOT NULL,
    queue text NOT NULL,
    worker text NOT NULL,
    started_at timestamp with time zone NOT NULL,
    lease_until timestamp with time zone NOT NULL,
    overdue boolean DEFAULT false NOT NULL,
    lost_at timestamp with time zone,
    outcome text,
    end_seq integer,
    ended_at timestamp with time zone,
    result text,
    error_type text,
    error_text text,
    retry_after double precision,
    conclusive boolean DEFAULT false NOT NULL,
    CONSTRAINT reported_once_ended CHECK (((end_seq IS NULL) = ((outcome IS NULL) OR (outcome = 'lost'::text))))
);
CREATE TABLE sagaflow.attempt_tally (
    saga text NOT NULL,
    action text NOT NULL,
    kind text NOT NULL,
    outcome text NOT NULL,
    bucket integer NOT NULL,
    attempts bigint NOT NULL,
    took interval NOT NULL
);
CREATE TABLE sagaflow.bad_event (
    run_id text NOT NULL COLLATE pg_catalog."C",
    body bytea
);
CREATE TABLE sagaflow.dead_letter (
    run_id text NOT NULL COLLATE pg_catalog."C",
    seq integer NOT NULL,
    step text NOT NULL,
    side text NOT NULL,
    action text NOT NULL,
    reason text NOT NULL,
    detail text NOT NULL,
    parks boolean NOT NULL,
    opened_at timestamp with time zone NOT NULL,
    resolved_at timestamp with time zone
);
CREATE TABLE sagaflow.delivery (
    alert_id bigint NOT NULL,
    sink text NOT NULL,
    due_at timestamp with time zone NOT NULL,
    held_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text
);
CREATE TABLE sagaflow.event (
    run_id text NOT NULL COLLATE pg_catalog."C",
    seq integer NOT NULL,
    at timestamp with time zone NOT NULL,
    type text NOT NULL,
    step text,
    side text,
    data json NOT NULL
);
CREATE TABLE sagaflow.guard_key (
    operation text NOT NULL COLLATE pg_catalog."C",
    caller text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    updated_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    state text DEFAULT 'claimed'::text NOT NULL,
    compensated boolean DEFAULT false NOT NULL,
    fingerprint text NOT NULL,
    outcome text,
    CONSTRAINT guard_key_check CHECK (((outcome IS NULL) OR (state = ANY (ARRAY['applied'::text, 'rejected'::text])))),
    CONSTRAINT guard_key_check1 CHECK ((compensated OR (state <> 'barred'::text))),
    CONSTRAINT guard_key_state_check CHECK ((state = ANY (ARRAY['claimed'::text, 'applied'::text, 'rejected'::text, 'barred'::text, 'skipped'::text])))
);
CREATE TABLE sagaflow.heartbeat (
    seen_at timestamp with time zone
);
CREATE TABLE sagaflow.inbox (
    sha256 bytea NOT NULL,
    saga text NOT NULL,
    event text NOT NULL,
    queue text NOT NULL,
    arrived_at timestamp with time zone NOT NULL,
    held_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    takes integer DEFAULT 0 NOT NULL,
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000');
CREATE TABLE sagaflow.subscription (
    event text NOT NULL,
    saga text NOT NULL,
    queue text NOT NULL,
    error text
);
CREATE VIEW sagaflow.inbox_head AS
 WITH RECURSIVE head AS (
        ( SELECT inbox.saga,
            inbox.event,
            inbox.queue,
            inbox.arrived_at
           FROM sagaflow.inbox
          ORDER BY inbox.saga, inbox.event, inbox.arrived_at
         LIMIT 1)
        UNION ALL
         SELECT next.saga,
            next.event,
            next.queue,
            next.arrived_at
           FROM head head_1,
            LATERAL ( SELECT inbox.saga,
                    inbox.event,
                    inbox.queue,
                    inbox.arrived_at
                   FROM sagaflow.inbox
                  WHERE (ROW(inbox.saga, inbox.event) > ROW(head_1.saga, head_1.event))
                  ORDER BY inbox.saga, inbox.event, inbox.arrived_at
                 LIMIT 1) next
        )
 SELECT head.saga,
    head.event,
    COALESCE(s.queue, head.queue) AS queue,
    head.arrived_at
   FROM (head
     LEFT JOIN sagaflow.subscription s USING (saga, event));
CREATE TABLE sagaflow.inbox_wake (
    saga text NOT NULL,
    event text NOT NULL,
    sent_at timestamp with time zone NOT NULL
);
CREATE TABLE sagaflow.lock (
    run_id text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    place bigint NOT NULL,
    held boolean DEFAULT false NOT NULL
);
ALTER TABLE sagaflow.lock ALTER COLUMN place ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sagaflow.lock_place_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE VIEW sagaflow.measured_attempt AS
 SELECT attempt.run_id,
    attempt.action,
    attempt.kind,
        CASE
            WHEN (attempt.lost_at IS NULL) THEN attempt.outcome
            ELSE 'lost'::text
        END AS outcome,
    width_bucket((date_part('epoch'::text, measured.took) - (0.0000001)::double precision), sagaflow.duration_bounds()) AS bucket,
    measured.took
   FROM sagaflow.attempt,
    LATERAL ( SELECT GREATEST(
                CASE
                    WHEN (attempt.lost_at IS NULL) THEN (attempt.ended_at - attempt.started_at)
                    ELSE NULL::interval
                END, '00:00:00'::interval) AS took) measured
  WHERE (attempt.outcome IS NOT NULL);
CREATE TABLE sagaflow.outbox (
    id text NOT NULL COLLATE pg_catalog."C",
    published_at timestamp with time zone NOT NULL,
    event text NOT NULL,
    digest text NOT NULL,
    envelope text
);
CREATE TABLE sagaflow.probe (
    queue text NOT NULL COLLATE pg_catalog."C",
    sent_at timestamp with time zone NOT NULL,
    unanswered integer DEFAULT 1 NOT NULL,
    drained_to timestamp with time zone,
    arrived_at timestamp with time zone
);
CREATE TABLE sagaflow.received (
    run_id text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL,
    correlation text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE sagaflow.renewal (
    run_id text NOT NULL COLLATE pg_catalog."C",
    seq integer NOT NULL,
    until timestamp with time zone NOT NULL
);
CREATE TABLE sagaflow.run (
    id text NOT NULL COLLATE pg_catalog."C",
    created_at timestamp with time zone NOT NULL,
    updated_at timestamp with time zone NOT NULL,
    deadline timestamp with time zone,
    idle_since timestamp with time zone,
    secret uuid NOT NULL,
    version integer DEFAULT 0 NOT NULL,
    stuck boolean DEFAULT false NOT NULL,
    state sagaflow.state DEFAULT 'running'::text NOT NULL,
    ended_as text,
    pruned_at timestamp with time zone,
    saga text NOT NULL,
    queue text NOT NULL,
    plan text NOT NULL,
    input text NOT NULL,
    lock text,
    trace text
)
WITH (fillfactor='80');
CREATE TABLE sagaflow.run_tally (
    saga text NOT NULL,
    state text NOT NULL,
    ended bigint NOT NULL,
    pruned bigint DEFAULT 0 NOT NULL
);
CREATE TABLE sagaflow.sink (
    name text NOT NULL,
    seen_at timestamp with time zone
);
CREATE TABLE sagaflow.transport (
    in_use boolean NOT NULL,
    source text NOT NULL,
    CONSTRAINT transport_in_use_check CHECK (in_use)
);
CREATE TABLE sagaflow.unrelayed (
    id text NOT NULL COLLATE pg_catalog."C",
    since timestamp with time zone NOT NULL,
    due_at timestamp with time zone NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000');
CREATE TABLE sagaflow.untallied (
    run_id text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000');
CREATE TABLE sagaflow.version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE sagaflow.wake (
    run_id text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    due_at timestamp with time zone NOT NULL,
    sent_at timestamp with time zone
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000');
ALTER TABLE ONLY public.journal ALTER COLUMN id SET DEFAULT nextval('public.journal_id_seq'::regclass);
INSERT INTO public.journal VALUES (1, 'pruned', 'record');
INSERT INTO public.journal VALUES (2, 'completed', 'record');
INSERT INTO public.journal VALUES (3, 'refunding', 'record');
INSERT INTO public.journal VALUES (4, 'backing-off', 'record');
INSERT INTO public.journal VALUES (5, 'compensated', 'record');
INSERT INTO public.journal VALUES (6, 'verifying', 'record');
INSERT INTO public.journal VALUES (7, 'refund-refused', 'record');
INSERT INTO public.journal VALUES (8, 'compensated', 'erase 19.90');
INSERT INTO public.journal VALUES (9, 'in-keyed-call', 'record');
INSERT INTO public.journal VALUES (10, 'in-unkeyed-call', 'record');
INSERT INTO public.journal VALUES (11, 'guard', 'booked');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (1, '640d5a30-1c77-42df-8d85-3c715678f9c5', 'ruled-early-and-went-on', 6, 'dead_letter.opened', '{"run_id":"ruled-early-and-went-on","saga":"quick_payout","action":"pay_soon","reason":"indeterminate","detail":"pay_soon may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show ruled-early-and-went-on","sagaflow resolve ruled-early-and-went-on --applied --result JSON --seen 1","sagaflow resolve ruled-early-and-went-on --not-applied --seen 1","sagaflow close ruled-early-and-went-on --seen 1"]}', '2026-12-31 19:13:48.891841+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (2, '26367dd1-9e82-4a8a-9a71-53c911373c81', 'ruled-early-and-went-on', 6, 'dead_letter.resolved', '{"run_id":"ruled-early-and-went-on","saga":"quick_payout","action":"pay_soon","reason":"indeterminate","detail":"pay_soon may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show ruled-early-and-went-on"]}', '2026-12-31 19:13:48.896932+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (3, '015302f7-4af0-49f1-aff9-8ff365558f12', 'in-doubt', 8, 'dead_letter.opened', '{"run_id":"in-doubt","saga":"payout","action":"pay","reason":"indeterminate","detail":"pay may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show in-doubt","sagaflow resolve in-doubt --applied --result JSON --seen 1","sagaflow resolve in-doubt --not-applied --seen 1","sagaflow close in-doubt --seen 1"]}', '2026-12-31 19:13:49.017683+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (4, 'c4bb97e4-00fd-4662-b4e5-bfb2b3d5444f', 'refund-refused', 13, 'dead_letter.opened', '{"run_id":"refund-refused","saga":"checkout","action":"refund","reason":"compensation_failed","detail":"refund failed after 1 attempt: refund was refused","commands":["sagaflow show refund-refused","sagaflow retry refund-refused","sagaflow resolve refund-refused --applied --seen 1","sagaflow resolve refund-refused --not-applied --seen 1","sagaflow skip refund-refused --seen 1","sagaflow close refund-refused --seen 1"]}', '2026-12-31 19:13:49.028857+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (5, '43278b22-b7cb-4947-b211-1233b8928451', 'closed', 8, 'dead_letter.opened', '{"run_id":"closed","saga":"payout","action":"pay","reason":"indeterminate","detail":"pay may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show closed","sagaflow resolve closed --applied --result JSON --seen 1","sagaflow resolve closed --not-applied --seen 1","sagaflow close closed --seen 1"]}', '2026-12-31 19:13:49.033529+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (6, '4aaeb5ca-7502-4924-a095-45fba9a53446', 'ruled-early', 6, 'dead_letter.opened', '{"run_id":"ruled-early","saga":"slow_payout","action":"pay_slowly","reason":"indeterminate","detail":"pay_slowly may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show ruled-early","sagaflow resolve ruled-early --applied --result JSON --seen 1","sagaflow resolve ruled-early --not-applied --seen 1","sagaflow close ruled-early --seen 1"]}', '2026-12-31 19:13:49.049826+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (7, 'f59be734-542a-4577-aaf0-638520998c4c', 'past-return', 9, 'dead_letter.opened', '{"run_id":"past-return","saga":"payout","action":"pack","reason":"irreversible","detail":"pack failed after 1 attempt: pack was refused; pay cannot be undone","commands":["sagaflow show past-return","sagaflow retry past-return","sagaflow resolve past-return --applied --result JSON --seen 1","sagaflow resolve past-return --not-applied --seen 1","sagaflow skip past-return --seen 1","sagaflow compensate past-return --seen 1","sagaflow close past-return --seen 1"]}', '2026-12-31 19:13:49.049927+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (8, '73e0e33f-dd12-4e64-9c27-f96a77e0e535', 'new-key', 8, 'dead_letter.opened', '{"run_id":"new-key","saga":"payout","action":"pay","reason":"indeterminate","detail":"pay may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show new-key","sagaflow resolve new-key --applied --result JSON --seen 1","sagaflow resolve new-key --not-applied --seen 1","sagaflow close new-key --seen 1"]}', '2026-12-31 19:13:49.05813+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (9, '73898c2d-fe3c-4fd5-865b-62163c049462', 'failed', 7, 'dead_letter.opened', '{"run_id":"failed","saga":"invoicing","action":"invoice","reason":"failed","detail":"invoice failed after 1 attempt: invoice was refused","commands":["sagaflow show failed","sagaflow retry failed","sagaflow resolve failed --applied --result JSON --seen 1","sagaflow resolve failed --not-applied --seen 1","sagaflow skip failed --seen 1","sagaflow compensate failed --seen 1","sagaflow close failed --seen 1"]}', '2026-12-31 19:13:49.066418+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (10, 'd584a6ed-efa3-4348-ad41-738d3f866d53', 'undo-in-doubt', 12, 'dead_letter.opened', '{"run_id":"undo-in-doubt","saga":"booking","action":"unbook","reason":"compensation_indeterminate","detail":"unbook may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show undo-in-doubt","sagaflow resolve undo-in-doubt --applied --seen 1","sagaflow resolve undo-in-doubt --not-applied --seen 1","sagaflow skip undo-in-doubt --seen 1","sagaflow close undo-in-doubt --seen 1"]}', '2026-12-31 19:13:49.070717+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (11, 'e17b6118-0cc6-4b81-a5c3-d005489b469b', 'unstorable', 5, 'dead_letter.opened', '{"run_id":"unstorable","saga":"receipt","action":"print_receipt","reason":"unstorable_result","detail":"print_receipt was applied, but its result was not stored: result is of type object, which cannot be stored. Use its id, or a dataclass, pydantic model or dict of plain values.","commands":["sagaflow show unstorable","sagaflow resolve unstorable --applied --seen 1","sagaflow compensate unstorable --seen 1","sagaflow close unstorable --seen 1"]}', '2026-12-31 19:13:49.082379+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (12, 'c40ee2db-71f9-437e-8af8-9b3578745c16', 'hook-failed', 12, 'dead_letter.opened', '{"run_id":"hook-failed","saga":"hooked","action":"apologise","reason":"hook_failed","detail":"apologise failed after 1 attempt: apologise was refused","commands":["sagaflow show hook-failed","sagaflow retry hook-failed","sagaflow resolve hook-failed --applied --result JSON --seen 1","sagaflow resolve hook-failed --not-applied --seen 1","sagaflow skip hook-failed --seen 1","sagaflow close hook-failed --seen 1"]}', '2026-12-31 19:13:49.19027+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (13, 'a4faa5d4-6e7c-40d8-b88b-dc4faed0e9e1', 'greeting:bad:e4c6fde473d4f2d69d7faabddced373f', 5, 'dead_letter.opened', '{"run_id":"greeting:bad:e4c6fde473d4f2d69d7faabddced373f","saga":"greeting.event","action":"greeting.receive","reason":"failed","detail":"greeting.receive failed after 1 attempt: the event is unusable: event ''unusable'' from ''local'': input does not fit Approval. input.by: Input should be a valid string","commands":["sagaflow show greeting:bad:e4c6fde473d4f2d69d7faabddced373f","sagaflow retry greeting:bad:e4c6fde473d4f2d69d7faabddced373f","sagaflow resolve greeting:bad:e4c6fde473d4f2d69d7faabddced373f --applied --seen 1","sagaflow resolve greeting:bad:e4c6fde473d4f2d69d7faabddced373f --not-applied --seen 1","sagaflow skip greeting:bad:e4c6fde473d4f2d69d7faabddced373f --seen 1","sagaflow compensate greeting:bad:e4c6fde473d4f2d69d7faabddced373f --seen 1","sagaflow close greeting:bad:e4c6fde473d4f2d69d7faabddced373f --seen 1"]}', '2026-12-31 19:13:49.585004+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (14, '24dd300e-d286-40fa-bbd4-e10374f3465b', 'closed', 8, 'dead_letter.resolved', '{"run_id":"closed","saga":"payout","action":"pay","reason":"indeterminate","detail":"pay may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show closed"]}', '2026-12-31 19:13:57.06287+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (15, 'f3386cbb-71d7-4222-997e-20485e163f57', 'ruled-early', 6, 'dead_letter.resolved', '{"run_id":"ruled-early","saga":"slow_payout","action":"pay_slowly","reason":"indeterminate","detail":"pay_slowly may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show ruled-early"]}', '2026-12-31 19:13:57.065033+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (16, '75136374-f2d1-4750-8a35-cfc948169800', 'late-report', 8, 'dead_letter.opened', '{"run_id":"late-report","saga":"payout","action":"pay","reason":"indeterminate","detail":"pay may have been applied after 1 attempt: its worker was lost","commands":["sagaflow show late-report","sagaflow resolve late-report --applied --result JSON --seen 1","sagaflow resolve late-report --not-applied --seen 1","sagaflow close late-report --seen 1"]}', '2026-12-31 19:14:07.157638+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (17, '2136e272-701b-45a1-ae80-b24d2cc3e35d', 'late-report', 8, 'dead_letter.resolved', '{"run_id":"late-report","saga":"payout","action":"pay","reason":"indeterminate","detail":"pay may have been applied after 1 attempt: its worker was lost","commands":["sagaflow show late-report"]}', '2026-12-31 19:14:07.3325+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (19, 'f26e0026-5b4d-4cfc-a972-e14fe5f201f0', 'new-key', 8, 'dead_letter.resolved', '{"run_id":"new-key","saga":"payout","action":"pay","reason":"indeterminate","detail":"pay may have been applied after 1 attempt: ProviderError: HTTP 500","commands":["sagaflow show new-key"]}', '2026-12-31 19:14:08.968742+00');
INSERT INTO sagaflow.alert OVERRIDING SYSTEM VALUE VALUES (18, '1a82e82b-0c89-4c05-9ea6-58a574510f6a', 'late-report', 14, 'dead_letter.opened', '{"run_id":"late-report","saga":"payout","action":"pay","reason":"late_report","detail":"pay (attempt 1) succeeded after the run was closed","commands":["sagaflow show late-report","sagaflow close late-report --seen 3"]}', '2026-12-31 19:14:07.336926+00');
INSERT INTO sagaflow.attempt VALUES ('ruled-early-and-went-on', 1, '1eaeef7d-be8d-4eb8-852e-650c42a83f7f', 'pay_soon', 'step', 'call', 'pay_soon', 1, 'afc3a734-a676-4be4-859d-5079a6eae022', '{"timeout":30.0,"settle":2.0,"attempts":1,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:48.887103+00', '2026-12-31 19:13:56.887103+00', false, NULL, 'error', 3, '2026-12-31 19:13:48.890253+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('completed', 1, '9e599779-e596-4f4e-92c4-d1f2527dbf79', 'record', 'step', 'call', 'record', 1, '74f717eb-13e7-498e-baf7-98f8da4b87fa', '{"timeout":30.0,"settle":60.0,"attempts":10,"atomic":true,"compensation":"erase"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:48.901955+00', '2026-12-31 19:13:56.901955+00', false, NULL, 'applied', 3, '2026-12-31 19:13:48.907502+00', '{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('completed', 4, '2557300e-f505-446e-97cd-b7cd5eba09bb', 'charge', 'step', 'call', 'charge', 1, '2f1e0fd8-38c6-4da5-aed8-5a4da3f02724', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:48.907502+00', '2026-12-31 19:13:56.907502+00', false, NULL, 'applied', 5, '2026-12-31 19:13:48.913487+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('completed', 6, '0fae6cfa-b3d3-4235-903b-552710c5bf88', 'ship', 'step', 'call', 'ship', 1, '1fd722c1-9462-482e-a08d-b1d3713602b5', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:48.913487+00', '2026-12-31 19:13:56.913487+00', false, NULL, 'applied', 7, '2026-12-31 19:13:48.927722+00', '"ship-2"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('refunding', 1, 'ad65b3ed-67fa-4936-83df-743ce1550d44', 'record', 'step', 'call', 'record', 1, '78abd6bf-aeed-4116-a581-463f355975c5', '{"timeout":30.0,"settle":60.0,"attempts":10,"atomic":true,"compensation":"erase"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:48.935989+00', '2026-12-31 19:13:56.935989+00', false, NULL, 'applied', 3, '2026-12-31 19:13:48.953025+00', '{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('refunding', 4, '857242d7-0e23-46e0-9ce1-8369f36f9927', 'charge', 'step', 'call', 'charge', 1, '67d1d5df-0ed6-4ae4-a1e5-dc92951bd079', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:48.953025+00', '2026-12-31 19:13:56.953025+00', false, NULL, 'applied', 5, '2026-12-31 19:13:48.962965+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('backing-off', 1, 'c7f1877d-ed75-4aaa-99fa-d4fd8070cff5', 'record', 'step', 'call', 'record', 1, '82a6862e-e8e1-49bb-8ba1-4ddb3b77ea18', '{"timeout":30.0,"settle":60.0,"attempts":10,"atomic":true,"compensation":"erase"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:48.938985+00', '2026-12-31 19:13:56.938985+00', false, NULL, 'applied', 3, '2026-12-31 19:13:48.964878+00', '{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('refunding', 6, 'd8133533-aafb-4ef7-a682-70e85a2a3449', 'ship', 'step', 'call', 'ship', 1, '73d62e9c-3841-4328-8f4e-c4ea86606233', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:48.962965+00', '2026-12-31 19:13:56.962965+00', false, NULL, 'rejected', 7, '2026-12-31 19:13:48.970654+00', NULL, 'Rejected', 'ship was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('compensated', 1, '32eb3d33-d5a1-47c7-b7f9-91ee2097844b', 'record', 'step', 'call', 'record', 1, '3aa8bdd7-1d0c-427b-ac82-37c17b6511a2', '{"timeout":30.0,"settle":60.0,"attempts":10,"atomic":true,"compensation":"erase"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:48.952479+00', '2026-12-31 19:13:56.952479+00', false, NULL, 'applied', 3, '2026-12-31 19:13:48.979826+00', '{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('compensated', 4, 'cbe2bb99-50fb-4137-b527-e89a5ea60362', 'charge', 'step', 'call', 'charge', 1, '169c2485-6b16-4ead-95a2-f1fa4280facc', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:48.979826+00', '2026-12-31 19:13:56.979826+00', false, NULL, 'applied', 5, '2026-12-31 19:13:48.985487+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('refunding', 10, '02f7c04d-5982-4b3e-a575-85613e7812b2', 'charge', 'compensation', 'call', 'refund', 1, '5b0d865d-6936-496e-9229-8a15963948d8', '{"timeout":30.0,"settle":60.0,"attempts":20,"window":2592000.0}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:48.970654+00', '2026-12-31 19:13:56.970654+00', false, NULL, 'error', 11, '2026-12-31 19:13:48.9855+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('compensated', 6, 'efb52817-1e43-4c58-820a-023b05792dcf', 'ship', 'step', 'call', 'ship', 1, '70607e89-571f-45e2-85e7-2da64d137882', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:48.985487+00', '2026-12-31 19:13:56.985487+00', false, NULL, 'rejected', 7, '2026-12-31 19:13:48.990427+00', NULL, 'Rejected', 'ship was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('verifying', 1, '903d72e5-8000-4eb7-a567-2f36b8e83f28', 'record', 'step', 'call', 'record', 1, 'a4d0377e-9540-4067-9010-4dcab2fc287d', '{"timeout":30.0,"settle":60.0,"attempts":10,"atomic":true,"compensation":"erase"}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:48.957404+00', '2026-12-31 19:13:56.957404+00', false, NULL, 'applied', 3, '2026-12-31 19:13:48.991273+00', '{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('backing-off', 4, '79909fcb-fe64-4e3e-92fe-f29fe8ebf2dd', 'charge', 'step', 'call', 'charge', 1, 'e353df64-24f9-4531-8f45-74bfcc4bb9a9', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:48.964878+00', '2026-12-31 19:13:56.964878+00', false, NULL, 'error', 5, '2026-12-31 19:13:48.99152+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('verifying', 4, '289d00f6-ea53-4523-91a9-078265d2eb6a', 'charge', 'step', 'call', 'charge', 1, '5feb0a28-64a5-4170-b612-630834b0eb6e', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:48.991273+00', '2026-12-31 19:13:56.991273+00', false, NULL, 'applied', 5, '2026-12-31 19:13:48.999374+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('compensated', 10, 'df60e137-400f-4a35-81a8-9e0396a1f9c7', 'charge', 'compensation', 'call', 'refund', 1, '08f63ae6-45a6-44d5-81a7-88cafa0ab405', '{"timeout":30.0,"settle":60.0,"attempts":20,"window":2592000.0}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:48.990427+00', '2026-12-31 19:13:56.990427+00', false, NULL, 'applied', 11, '2026-12-31 19:13:49.000471+00', 'null', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('verifying', 6, 'f9af4c29-e2cb-4316-aa0a-4b7a8820401e', 'ship', 'step', 'call', 'ship', 1, '510731f0-2bd3-4cf7-b219-5e452c3312e1', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:48.999374+00', '2026-12-31 19:13:56.999374+00', false, NULL, 'error', 7, '2026-12-31 19:13:49.004894+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-doubt', 1, '53fe5f86-b7b8-4a32-85a0-24c2fd85eda5', 'charge', 'step', 'call', 'charge', 1, 'b0915047-ec4a-4f34-aafe-0e08d17cc4f4', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.004472+00', '2026-12-31 19:13:57.004472+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.007982+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('refund-refused', 1, 'ad80522c-4e6f-4078-893e-67543d2794d6', 'record', 'step', 'call', 'record', 1, '2fcd7f97-dc93-450d-ae58-d50c2271674f', '{"timeout":30.0,"settle":60.0,"attempts":10,"atomic":true,"compensation":"erase"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:48.999786+00', '2026-12-31 19:13:56.999786+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.008904+00', '{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('compensated', 12, '35cbdb0d-698e-4271-8e40-f1ba12fd183c', 'record', 'compensation', 'call', 'erase', 1, '368017fd-7717-4472-8d33-e6ed7c930a59', '{"timeout":30.0,"settle":60.0,"attempts":20,"atomic":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.000471+00', '2026-12-31 19:13:57.000471+00', false, NULL, 'applied', 13, '2026-12-31 19:13:49.014823+00', 'null', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('refund-refused', 4, '75f788d3-a7af-4c73-a3c4-f11dedb816e9', 'charge', 'step', 'call', 'charge', 1, '83f5be25-0a11-4061-9d58-2a8038f94ae8', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.008904+00', '2026-12-31 19:13:57.008904+00', false, NULL, 'applied', 5, '2026-12-31 19:13:49.014164+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-doubt', 4, '0ad71fb7-624e-4d80-80e0-96f28429e100', 'pay', 'step', 'call', 'pay', 1, 'b4f4fd02-99ac-4aad-92e7-5520c51bb5e7', '{"timeout":30.0,"settle":0.0,"attempts":1,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.007982+00', '2026-12-31 19:13:57.007982+00', false, NULL, 'error', 5, '2026-12-31 19:13:49.01385+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('verifying', 8, '78e42dc5-72ef-40a9-9a84-eac613852d7f', 'ship', 'step', 'verify', 'ship', 1, '510731f0-2bd3-4cf7-b219-5e452c3312e1', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:49.004894+00', '2026-12-31 19:13:57.004894+00', false, NULL, 'not_applied', 9, '2026-12-31 19:13:49.01646+00', NULL, NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('refund-refused', 6, '3ac369e1-0cef-4d7c-af4a-dd6c0f687f63', 'ship', 'step', 'call', 'ship', 1, '886c3949-ba56-4b0a-8b49-5c1739a18581', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.014164+00', '2026-12-31 19:13:57.014164+00', false, NULL, 'rejected', 7, '2026-12-31 19:13:49.019397+00', NULL, 'Rejected', 'ship was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('closed', 1, 'c08b9018-2735-4562-b344-5b0967a5b03e', 'charge', 'step', 'call', 'charge', 1, 'aeb9b916-2ce3-407b-be71-5427ddef7d6a', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.024838+00', '2026-12-31 19:13:57.024838+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.027287+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('past-return', 1, '1f6aa436-6eff-4071-a7b0-7fbff564d8f0', 'charge', 'step', 'call', 'charge', 1, '03606db8-e5a5-4f91-8e83-e319c4321fb5', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:49.026013+00', '2026-12-31 19:13:57.026013+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.029778+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('past-return', 4, '0c364470-c790-4761-8c47-360d6c863446', 'pay', 'step', 'call', 'pay', 1, '529968fb-3e11-47ed-87d7-37c30532068b', '{"timeout":30.0,"settle":0.0,"attempts":1,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:49.029778+00', '2026-12-31 19:13:57.029778+00', false, NULL, 'applied', 5, '2026-12-31 19:13:49.041179+00', '"pay-2"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('past-return', 6, 'c2d056c5-b87c-40d2-a9ae-631c5eda2914', 'pack', 'step', 'call', 'pack', 1, '438f7478-65a3-4248-b0e5-aefb983fa697', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"harmless":true}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:49.041179+00', '2026-12-31 19:13:57.041179+00', false, NULL, 'rejected', 7, '2026-12-31 19:13:49.045443+00', NULL, 'Rejected', 'pack was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('unanswered-put', 1, '88296cf4-efdd-47a5-84c1-588902bdd752', 'suspend', 'step', 'call', 'suspend', 1, 'c952da3c-bd51-42cd-a232-4e430906e352', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":"inf","compensation":"resume"}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:49.073847+00', '2026-12-31 19:13:57.073847+00', false, NULL, 'error', 3, '2026-12-31 19:13:49.078847+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('waiting', 1, 'fbea0601-637d-48c5-b453-d45c02200ffe', 'charge', 'step', 'call', 'charge', 1, 'ff4d1689-e136-452a-9d96-7bfa908fdb79', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:49.10408+00', '2026-12-31 19:13:57.10408+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.108015+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('cancelled', 1, '2b6dc20a-e659-43fc-8192-6ff0954c085d', 'charge', 'step', 'call', 'charge', 1, 'f9520041-51e2-48c8-aa8e-0d5cc1bdd261', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:49.111557+00', '2026-12-31 19:13:57.111557+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.117594+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('signalled-early', 1, 'cccf0386-1806-441a-9319-9ec5fdcd38ea', 'charge', 'step', 'call', 'charge', 1, '4f8a8b58-1658-453b-8e9b-df51fd2f1351', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7046', '2026-12-31 19:13:49.121882+00', '2026-12-31 19:13:57.121882+00', false, NULL, 'try_again', 3, '2026-12-31 19:13:49.130423+00', NULL, 'TryAgain', '', 0, false);
INSERT INTO sagaflow.attempt VALUES ('closed', 4, '8433fae4-9e98-4a69-bba6-d3936757e6dc', 'pay', 'step', 'call', 'pay', 1, '8e7b5b63-bd7b-422f-8035-7e32aa62fb94', '{"timeout":30.0,"settle":0.0,"attempts":1,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.027287+00', '2026-12-31 19:13:57.027287+00', false, NULL, 'error', 5, '2026-12-31 19:13:49.032116+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('ruled-early', 1, 'a308db6b-ff8a-42c2-adb8-7ab8cfc742ab', 'pay_slowly', 'step', 'call', 'pay_slowly', 1, '75d1fb7f-7380-47ad-bc45-6b536f9f7efd', '{"timeout":30.0,"settle":259200.0,"attempts":1,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.041142+00', '2026-12-31 19:13:57.041142+00', false, NULL, 'error', 3, '2026-12-31 19:13:49.046968+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('failed', 1, 'fb2fb4a9-9576-46d2-bc3b-9e5a5bba2f01', 'charge', 'step', 'call', 'charge', 1, '1a4192e0-5de4-4e16-8fa4-b9dd48236004', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.057369+00', '2026-12-31 19:13:57.057369+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.062922+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('failed', 4, 'e51f9eb8-a4b1-4eff-a848-183247f42d60', 'invoice', 'step', 'call', 'invoice', 1, '5cf315b5-a9c8-4f99-86b4-5552b745c325', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"if_fails":"park","compensation":"withdraw"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.062922+00', '2026-12-31 19:13:57.062922+00', false, NULL, 'rejected', 5, '2026-12-31 19:13:49.065429+00', NULL, 'Rejected', 'invoice was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('unstorable', 1, '8dcc655c-3d7f-42ae-b700-fc400f6c6878', 'print_receipt', 'step', 'call', 'print_receipt', 1, '75860ca3-5b73-4231-9e58-e24ddeb11570', '{"timeout":30.0,"settle":60.0,"attempts":1,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.073084+00', '2026-12-31 19:13:57.073084+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.078715+00', NULL, 'InvalidValue', 'result is of type object, which cannot be stored. Use its id, or a dataclass, pydantic model or dict of plain values.', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('sleeping', 1, '83310f35-9c8f-41a3-bab5-b3fa018fd819', 'charge', 'step', 'call', 'charge', 1, '545d0ae8-3a9a-42da-8248-f48ebb1fae14', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.094865+00', '2026-12-31 19:13:57.094865+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.134105+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('sleeping', 4, 'd186c894-b4e2-438e-b4ee-dae28ea793fd', 'wrap', 'condition', 'call', 'wrap.when', 1, '404fb03c-6c10-4824-9add-7221e4b85626', '{"timeout":30.0,"settle":0,"attempts":10,"read_only":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.134105+00', '2026-12-31 19:13:57.134105+00', false, NULL, 'applied', 6, '2026-12-31 19:13:49.136622+00', 'false', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('sleeping', 7, 'bfe05eda-e222-4352-b034-d21d1dd7959e', 'mail', 'step', 'call', 'mail', 1, 'e60d1ed7-b0e7-40fc-a3b2-94c324dc57c6', '{"timeout":30.0,"settle":60.0,"attempts":1,"harmless":true,"if_fails":"continue"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.136622+00', '2026-12-31 19:13:57.136622+00', false, NULL, 'rejected', 8, '2026-12-31 19:13:49.144964+00', NULL, 'Rejected', 'mail was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('with-deadline', 1, 'b68d6e91-9f0f-4658-b816-7c83772b550d', 'charge', 'step', 'call', 'charge', 1, 'dfdf3422-d576-44a2-ac0d-1e1b6fbe4310', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.152557+00', '2026-12-31 19:13:57.152557+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.154729+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('hook-failed', 1, 'f7b7fe97-7255-48d5-a8da-ae6e6ed91b86', 'charge', 'step', 'call', 'charge', 1, '7b54df24-d4db-4cc8-9f99-28d99eeaa7f6', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.15872+00', '2026-12-31 19:13:57.15872+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.161203+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('hook-failed', 4, 'a941a07a-0d85-4698-bc8b-8795184f2af1', 'pack', 'step', 'call', 'pack', 1, '8a230ecc-1623-4ef9-a458-c8a6a25bc651', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"harmless":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.161203+00', '2026-12-31 19:13:57.161203+00', false, NULL, 'rejected', 5, '2026-12-31 19:13:49.165681+00', NULL, 'Rejected', 'pack was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('hook-failed', 8, '1a8d2432-eee2-4fa9-a2a4-e96450b8e2cf', 'apologise', 'step', 'call', 'apologise', 1, '89d09d4d-9a22-4b85-98f6-5387472b8a37', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"harmless":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.165681+00', '2026-12-31 19:13:57.165681+00', false, NULL, 'rejected', 10, '2026-12-31 19:13:49.186087+00', NULL, 'Rejected', 'apologise was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('hook-failed', 13, '0f05a51c-017a-429e-a58b-55cd06394f31', 'charge', 'compensation', 'call', 'refund', 1, '43876b84-62a1-44e0-9ce5-622e7682ffbc', '{"timeout":30.0,"settle":60.0,"attempts":20,"window":2592000.0}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.186087+00', '2026-12-31 19:13:57.186087+00', false, NULL, 'applied', 15, '2026-12-31 19:13:49.199987+00', 'null', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('hook-failed', 16, '27f51278-057e-46e3-833f-6e8532f18839', 'archive', 'step', 'call', 'archive', 1, 'ac633ffa-f4da-4a1f-904d-e4b46b4b41f4', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"harmless":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.199987+00', '2026-12-31 19:13:57.199987+00', false, NULL, 'applied', 17, '2026-12-31 19:13:49.202718+00', '"archive-3"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('greeting:bad:e4c6fde473d4f2d69d7faabddced373f', 1, '777a1b1c-7659-42f8-b8fd-59dce0b4259f', 'greeting.receive', 'step', 'call', 'greeting.receive', 1, '68b6cf19-7c48-4b23-8832-87a1f2a88e41', '{"timeout":30.0,"settle":60.0,"attempts":3,"window":"inf","harmless":true,"if_fails":"park"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:13:49.581263+00', '2026-12-31 19:13:57.581263+00', false, NULL, 'rejected', 3, '2026-12-31 19:13:49.583751+00', NULL, 'Rejected', 'the event is unusable: event ''unusable'' from ''local'': input does not fit Approval. input.by: Input should be a valid string', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('verifying', 23, 'f019e46f-d8c2-45fd-a4e3-43560dbd2ddd', 'ship', 'step', 'verify', 'ship', 5, '510731f0-2bd3-4cf7-b219-5e452c3312e1', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:14:07.156577+00', '2026-12-31 19:14:15.156577+00', false, NULL, 'not_applied', 25, '2026-12-31 19:14:07.159081+00', NULL, NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-unkeyed-call', 1, '17dc23b8-a0ec-4662-9d1b-5bf8f68cd188', 'record', 'step', 'call', 'record', 1, 'd955baba-7aaf-42ed-b7d9-9388d180b85d', '{"timeout":30.0,"settle":60.0,"attempts":10,"atomic":true,"compensation":"erase"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:14:08.920243+00', '2026-12-31 19:14:16.920243+00', false, NULL, 'applied', 3, '2026-12-31 19:14:08.922995+00', '{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-unkeyed-call', 6, '2035ce61-0012-4705-88bb-a3a7725bc6f6', 'ship', 'step', 'call', 'ship', 1, '176b133c-a19c-403e-9d15-10a7c2c6aafa', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:14:08.925298+00', '2026-12-31 19:14:16.925298+00', false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-unkeyed-call', 4, '0fa8e426-f38d-4d0e-bcb7-cd219a11327c', 'charge', 'step', 'call', 'charge', 1, 'f21eba2e-a16e-438f-a9fe-72ebabb66774', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7047', '2026-12-31 19:14:08.922995+00', '2026-12-31 19:14:16.922995+00', false, NULL, 'applied', 5, '2026-12-31 19:14:08.925298+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('refund-refused', 10, '578745f3-aab7-4cb1-8242-c4a86b5c31b7', 'charge', 'compensation', 'call', 'refund', 1, 'e253d1e2-04ea-4aef-acae-9b20a16b87fd', '{"timeout":30.0,"settle":60.0,"attempts":20,"window":2592000.0}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.019397+00', '2026-12-31 19:13:57.019397+00', false, NULL, 'rejected', 11, '2026-12-31 19:13:49.027755+00', NULL, 'Rejected', 'refund was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('new-key', 1, 'bfb3a24a-85e5-40c5-8ed8-1aa7cdfced38', 'charge', 'step', 'call', 'charge', 1, '38db389c-2a38-4c8f-a280-86a363c9a879', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.041257+00', '2026-12-31 19:13:57.041257+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.047321+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('new-key', 4, 'd1d15452-a4f1-4131-8621-cd79a0c8cac2', 'pay', 'step', 'call', 'pay', 1, 'a30c0c76-6ccf-49c4-9250-7d6e36720d26', '{"timeout":30.0,"settle":0.0,"attempts":1,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.047321+00', '2026-12-31 19:13:57.047321+00', false, NULL, 'error', 5, '2026-12-31 19:13:49.056098+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('settling', 1, '2a8da6c2-b770-49b9-88ee-4d12d30c4836', 'charge', 'step', 'call', 'charge', 1, 'a52d5a26-32d9-4ffc-adce-b44ea7bab55d', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.069561+00', '2026-12-31 19:13:57.069561+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.073936+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('settling', 4, 'b2e44cbe-dd84-4285-856e-d341f0c52cbd', 'hold', 'step', 'call', 'hold', 1, '5ca4ba6c-2822-4062-8201-417aa8df3cc4', '{"timeout":30.0,"settle":3600.0,"attempts":1,"compensation":"free","safe_if_absent":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.073936+00', '2026-12-31 19:13:57.073936+00', false, NULL, 'error', 5, '2026-12-31 19:13:49.079518+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 1, 'd3ae77c8-1bb4-4191-8aad-344f3f46b07c', 'basket.reserve.over', 'items', 'call', 'basket.reserve.over', 1, '3063cbb3-85b7-4aa5-8293-514b636bba4c', '{"timeout":30.0,"settle":0,"attempts":10,"read_only":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.09274+00', '2026-12-31 19:13:57.09274+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.10679+00', '[{"$":"class","v":["Line",{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}]},{"$":"class","v":["Line",{"sku":"pen","price":{"$":"decimal","v":"2"}}]}]', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 4, '50b8b1fe-c8a6-41cb-90b1-9fce8aa0f4bd', 'reserve[0]', 'step', 'call', 'reserve', 1, 'c18f83e3-273b-4927-8b33-de689cc999d3', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"release"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.10679+00', '2026-12-31 19:13:57.10679+00', false, NULL, 'applied', 5, '2026-12-31 19:13:49.110893+00', '"reserve-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 6, 'dadae762-22b4-4de6-b589-e1339dc68afa', 'basket.label.over2[0]', 'items', 'call', 'basket.label.over2', 1, '6ac544e3-ab98-4020-80eb-1449166f630a', '{"timeout":30.0,"settle":0,"attempts":10,"read_only":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.110893+00', '2026-12-31 19:13:57.110893+00', false, NULL, 'applied', 7, '2026-12-31 19:13:49.119207+00', '[1,2]', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 8, '7a36ca87-c50f-41dc-a01f-084c429e1408', 'label[0][0]', 'step', 'call', 'label', 1, 'f01b97e2-821f-4243-b99a-b5108f751a0b', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"void"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.119207+00', '2026-12-31 19:13:57.119207+00', false, NULL, 'applied', 9, '2026-12-31 19:13:49.127203+00', '"label-2"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 10, '41093281-ed7d-4c02-8c7c-0bf362139e1d', 'label[0][1]', 'step', 'call', 'label', 1, '5452241c-747c-4c95-861c-c65096f59d90', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"void"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.127203+00', '2026-12-31 19:13:57.127203+00', false, NULL, 'applied', 11, '2026-12-31 19:13:49.13275+00', '"label-3"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 12, 'c85e90b2-1ec3-4e25-8d25-ef3bf3381b8b', 'reserve[1]', 'step', 'call', 'reserve', 1, 'd263dc6f-99c0-498d-9d04-5f7548658dab', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"release"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.13275+00', '2026-12-31 19:13:57.13275+00', false, NULL, 'applied', 13, '2026-12-31 19:13:49.136589+00', '"reserve-4"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 14, 'b71aca5b-0bbe-439e-abe6-619ee38464ca', 'basket.label.over2[1]', 'items', 'call', 'basket.label.over2', 1, 'ec428e35-bff2-4725-b868-4bb0055eb14d', '{"timeout":30.0,"settle":0,"attempts":10,"read_only":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.136589+00', '2026-12-31 19:13:57.136589+00', false, NULL, 'applied', 15, '2026-12-31 19:13:49.138557+00', '[1,2]', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 16, 'd6181889-82ca-44b2-93d3-385800d5ea63', 'label[1][0]', 'step', 'call', 'label', 1, 'b245b154-fb4f-4514-977e-89fd8d2b0f7e', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"void"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.138557+00', '2026-12-31 19:13:57.138557+00', false, NULL, 'applied', 17, '2026-12-31 19:13:49.145695+00', '"label-5"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 18, '349857ea-8b58-4ce7-ba3f-cd31d1dfa297', 'label[1][1]', 'step', 'call', 'label', 1, '1190233b-b19a-4219-85e1-24f0184d3b44', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"void"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.145695+00', '2026-12-31 19:13:57.145695+00', false, NULL, 'applied', 19, '2026-12-31 19:13:49.156626+00', '"label-6"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 20, 'e1c17f53-efb4-4d4f-b967-0f0630defae9', 'pack', 'step', 'call', 'pack', 1, 'e077e86f-9908-4e2b-a2dc-e30976b68ede', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"harmless":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.156626+00', '2026-12-31 19:13:57.156626+00', false, NULL, 'rejected', 21, '2026-12-31 19:13:49.162005+00', NULL, 'Rejected', 'pack was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 24, '8334342f-220d-417d-a078-8484d4446293', 'label[1][1]', 'compensation', 'call', 'void', 1, '3f0ae914-5f3d-47e1-9c86-1bd56ff6cf61', '{"timeout":30.0,"settle":60.0,"attempts":20,"window":2592000.0}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.162005+00', '2026-12-31 19:13:57.162005+00', false, NULL, 'applied', 25, '2026-12-31 19:13:49.180036+00', 'null', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undoing-items', 26, 'e68b027d-b6d6-48a9-8290-891b68fa50c2', 'label[1][0]', 'compensation', 'call', 'void', 1, '155f238d-a23d-454f-8f49-122838edd928', '{"timeout":30.0,"settle":60.0,"attempts":20,"window":2592000.0}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:49.180036+00', '2026-12-31 19:13:57.180036+00', false, NULL, 'try_again', 27, '2026-12-31 19:13:49.187376+00', NULL, 'TryAgain', '', 0, false);
INSERT INTO sagaflow.attempt VALUES ('verifying', 11, 'b6b13d72-f2b5-4699-9ddf-c19e62fe5ad7', 'ship', 'step', 'verify', 'ship', 2, '510731f0-2bd3-4cf7-b219-5e452c3312e1', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:50.376123+00', '2026-12-31 19:13:58.376123+00', false, NULL, 'not_applied', 13, '2026-12-31 19:13:50.378284+00', NULL, NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('ruled-early-and-went-on', 11, '93a5a5e4-c525-47ad-a7ae-6bb41f923843', 'pay_soon', 'step', 'call', 'pay_soon', 2, 'afc3a734-a676-4be4-859d-5079a6eae022', '{"timeout":30.0,"settle":2.0,"attempts":1,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:50.983892+00', '2026-12-31 19:13:58.983892+00', false, NULL, 'applied', 13, '2026-12-31 19:13:50.98596+00', '"pay_soon-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('verifying', 15, '1c28ee3f-9151-423d-9862-8ad287b9adda', 'ship', 'step', 'verify', 'ship', 3, '510731f0-2bd3-4cf7-b219-5e452c3312e1', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:52.603142+00', '2026-12-31 19:14:00.603142+00', false, NULL, 'not_applied', 17, '2026-12-31 19:13:52.608896+00', NULL, NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('verifying', 19, 'b0237b66-8890-485b-92ab-f549b47f3471', 'ship', 'step', 'verify', 'ship', 4, '510731f0-2bd3-4cf7-b219-5e452c3312e1', '{"timeout":30.0,"settle":60.0,"attempts":10,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:57.049464+00', '2026-12-31 19:14:05.049464+00', false, NULL, 'not_applied', 21, '2026-12-31 19:13:57.051634+00', NULL, NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('cancelled', 9, '6915b5be-0e38-4200-adc5-286435a90b5a', 'charge', 'compensation', 'call', 'refund', 1, '860100cc-ba29-4d17-b7a1-45165806e632', '{"timeout":30.0,"settle":60.0,"attempts":20,"window":2592000.0}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:57.069438+00', '2026-12-31 19:14:05.069438+00', false, NULL, 'try_again', 11, '2026-12-31 19:13:57.071495+00', NULL, 'TryAgain', '', 0, false);
INSERT INTO sagaflow.attempt VALUES ('late-report', 1, '8f0f5b6b-70a1-4a52-ac47-f5518eab5995', 'charge', 'step', 'call', 'charge', 1, '158d672b-26ed-42b3-a978-420ff91d83c9', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:58.896472+00', '2026-12-31 19:14:06.896472+00', false, NULL, 'applied', 3, '2026-12-31 19:13:58.898368+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('late-report', 4, 'ba26a310-f27a-40ed-b534-670744904903', 'pay', 'step', 'call', 'pay', 1, 'b342147b-d988-45a7-8f75-d3028e06311a', '{"timeout":30.0,"settle":0.0,"attempts":1,"irreversible":true}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:13:58.898368+00', '2026-12-31 19:14:06.898368+00', false, '2026-12-31 19:14:07.150508+00', 'applied', 13, '2026-12-31 19:14:07.336238+00', '"pay-2"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-keyed-call', 4, 'a3262fa2-f1ad-41f7-97ea-a4df65d3c591', 'charge', 'step', 'call', 'charge', 1, '88b0e140-c487-4b79-b8b7-f683712a378c', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:14:08.90095+00', '2026-12-31 19:14:16.90095+00', false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undo-in-doubt', 1, 'ba7d172c-5f35-4651-9ef6-8df9a20f2ee3', 'book', 'step', 'call', 'book', 1, 'c1ed0469-8d34-40b3-aa65-1bf67ef534cb', '{"timeout":30.0,"settle":60.0,"attempts":10,"compensation":"unbook"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.040937+00', '2026-12-31 19:13:57.040937+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.046542+00', '"book-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undo-in-doubt', 4, '9922e029-cc5c-4118-bfc7-5211c444c07e', 'pack', 'step', 'call', 'pack', 1, 'ad977cd4-1822-44ef-8bee-6f56173e0bfd', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"harmless":true}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.046542+00', '2026-12-31 19:13:57.046542+00', false, NULL, 'rejected', 5, '2026-12-31 19:13:49.052475+00', NULL, 'Rejected', 'pack was refused', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('undo-in-doubt', 8, 'e620a28c-3c07-4adc-933e-4c4aa0685514', 'book', 'compensation', 'call', 'unbook', 1, '442326c5-9db6-40d8-9076-aec9db491997', '{"timeout":30.0,"settle":60.0,"attempts":1}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.052475+00', '2026-12-31 19:13:57.052475+00', false, NULL, 'error', 9, '2026-12-31 19:13:49.069811+00', NULL, 'ProviderError', 'HTTP 500', NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-items', 1, '370196af-4262-44a3-b115-663214296baa', 'basket.reserve.over', 'items', 'call', 'basket.reserve.over', 1, '63035017-3694-4d6e-b302-4c3b3fe1fb21', '{"timeout":30.0,"settle":0,"attempts":10,"read_only":true}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.076058+00', '2026-12-31 19:13:57.076058+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.080125+00', '[{"$":"class","v":["Line",{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}]},{"$":"class","v":["Line",{"sku":"pen","price":{"$":"decimal","v":"2"}}]}]', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-items', 4, '0b9e8b09-0e35-4777-9f38-cecf2428346c', 'reserve[0]', 'step', 'call', 'reserve', 1, 'b0b37ec2-16b1-4de1-a21c-0fea83e5c11b', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"release"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.080125+00', '2026-12-31 19:13:57.080125+00', false, NULL, 'applied', 5, '2026-12-31 19:13:49.085967+00', '"reserve-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-items', 6, '1de74387-115b-441e-9ab8-7f98c63c4d88', 'basket.label.over2[0]', 'items', 'call', 'basket.label.over2', 1, 'f268a637-a48f-4f3b-bf6e-0fbe4ea83ee0', '{"timeout":30.0,"settle":0,"attempts":10,"read_only":true}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.085967+00', '2026-12-31 19:13:57.085967+00', false, NULL, 'applied', 7, '2026-12-31 19:13:49.096932+00', '[1,2]', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-items', 8, '1dd85c24-0d9e-4c0c-abb1-d9a2c17c2974', 'label[0][0]', 'step', 'call', 'label', 1, 'e720d0e1-8577-45c2-89d1-142e87b6f42f', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"void"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.096932+00', '2026-12-31 19:13:57.096932+00', false, NULL, 'applied', 9, '2026-12-31 19:13:49.110185+00', '"label-2"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-items', 10, '283d0337-f892-493b-a239-2d1ae35dcf25', 'label[0][1]', 'step', 'call', 'label', 1, '36354ee1-726e-47fb-abe1-437f948c0551', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"void"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.110185+00', '2026-12-31 19:13:57.110185+00', false, NULL, 'applied', 11, '2026-12-31 19:13:49.118282+00', '"label-3"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-items', 12, '9a64e02f-941a-47f6-8c98-2871f779d208', 'reserve[1]', 'step', 'call', 'reserve', 1, '0c158435-45ac-4d82-8d38-5fee001fe707', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"release"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.118282+00', '2026-12-31 19:13:57.118282+00', false, NULL, 'applied', 13, '2026-12-31 19:13:49.126941+00', '"reserve-4"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-items', 14, '5a3eb1fb-ba07-4c07-9579-df8d8a5cbc99', 'basket.label.over2[1]', 'items', 'call', 'basket.label.over2', 1, 'ff5b11d4-b48a-4644-adfa-decfc4d8e6b1', '{"timeout":30.0,"settle":0,"attempts":10,"read_only":true}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.126941+00', '2026-12-31 19:13:57.126941+00', false, NULL, 'applied', 15, '2026-12-31 19:13:49.129147+00', '[1,2]', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-items', 16, '76b44b38-390c-404c-8263-8685f962f577', 'label[1][0]', 'step', 'call', 'label', 1, 'bbe4260d-794f-470b-a88a-7a560e8d6c27', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"void"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.129147+00', '2026-12-31 19:13:57.129147+00', false, NULL, 'try_again', 17, '2026-12-31 19:13:49.133961+00', NULL, 'TryAgain', '', 0, false);
INSERT INTO sagaflow.attempt VALUES ('lock-holder', 2, '84d5b612-9066-4980-bd25-0d72c5d9b5bc', 'charge', 'step', 'call', 'charge', 1, 'c36d57e1-045f-4cde-8e31-2f363fb86b08', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"compensation":"refund"}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.149225+00', '2026-12-31 19:13:57.149225+00', false, NULL, 'applied', 4, '2026-12-31 19:13:49.160231+00', '"charge-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('announced', 1, 'a90980a2-18e2-466c-a325-c81a1475684c', 'announce', 'step', 'call', 'announce', 1, 'ec922ba9-2872-4e65-8c66-247e0c4dedb7', '{"timeout":30.0,"settle":60.0,"attempts":10,"atomic":true,"harmless":true}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.16831+00', '2026-12-31 19:13:57.16831+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.188583+00', 'null', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('greeting:b7f5c5c766f7db0e7e051e760f5b8a67', 1, '2387262a-fd6b-4581-83ca-b51da236afad', 'welcome', 'step', 'call', 'welcome', 1, 'ad90e8ac-101c-4fe7-aa72-c2f87a47a7d8', '{"timeout":30.0,"settle":60.0,"attempts":10,"window":2592000.0,"harmless":true}', 'celery', 'worker_811f3239701a@test:7048', '2026-12-31 19:13:49.584939+00', '2026-12-31 19:13:57.584939+00', false, NULL, 'applied', 3, '2026-12-31 19:13:49.587699+00', '"welcome-1"', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt VALUES ('in-keyed-call', 1, 'c4f3abb2-88f2-4636-ba1b-3293fb0a5973', 'record', 'step', 'call', 'record', 1, '14b6e8cc-102d-4943-b6b0-ead95c8fee90', '{"timeout":30.0,"settle":60.0,"attempts":10,"atomic":true,"compensation":"erase"}', 'celery', 'worker_811f3239701a@test:7049', '2026-12-31 19:14:08.898223+00', '2026-12-31 19:14:16.898223+00', false, NULL, 'applied', 3, '2026-12-31 19:14:08.90095+00', '{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}', NULL, NULL, NULL, false);
INSERT INTO sagaflow.attempt_tally VALUES ('checkout', 'record', 'call', 'applied', 1, 1, '00:00:00.013083');
INSERT INTO sagaflow.attempt_tally VALUES ('checkout', 'ship', 'call', 'applied', 0, 1, '00:00:00.002938');
INSERT INTO sagaflow.attempt_tally VALUES ('announcing', 'announce', 'call', 'applied', 1, 1, '00:00:00.020273');
INSERT INTO sagaflow.attempt_tally VALUES ('checkout', 'charge', 'call', 'applied', 0, 3, '00:00:00.017078');
INSERT INTO sagaflow.attempt_tally VALUES ('checkout', 'erase', 'call', 'applied', 1, 1, '00:00:00.014352');
INSERT INTO sagaflow.attempt_tally VALUES ('checkout', 'record', 'call', 'applied', 0, 1, '00:00:00.005547');
INSERT INTO sagaflow.attempt_tally VALUES ('checkout', 'record', 'call', 'applied', 2, 1, '00:00:00.027347');
INSERT INTO sagaflow.attempt_tally VALUES ('checkout', 'refund', 'call', 'applied', 1, 1, '00:00:00.010044');
INSERT INTO sagaflow.attempt_tally VALUES ('checkout', 'ship', 'call', 'applied', 1, 1, '00:00:00.014235');
INSERT INTO sagaflow.attempt_tally VALUES ('checkout', 'ship', 'call', 'rejected', 0, 1, '00:00:00.00494');
INSERT INTO sagaflow.attempt_tally VALUES ('greeting', 'welcome', 'call', 'applied', 0, 1, '00:00:00.00276');
INSERT INTO sagaflow.attempt_tally VALUES ('hooked', 'apologise', 'call', 'rejected', 1, 1, '00:00:00.020406');
INSERT INTO sagaflow.attempt_tally VALUES ('hooked', 'archive', 'call', 'applied', 0, 1, '00:00:00.002731');
INSERT INTO sagaflow.attempt_tally VALUES ('hooked', 'charge', 'call', 'applied', 0, 1, '00:00:00.002483');
INSERT INTO sagaflow.attempt_tally VALUES ('hooked', 'pack', 'call', 'rejected', 0, 1, '00:00:00.004478');
INSERT INTO sagaflow.attempt_tally VALUES ('hooked', 'refund', 'call', 'applied', 1, 1, '00:00:00.0139');
INSERT INTO sagaflow.attempt_tally VALUES ('payout', 'pay', 'call', 'error', 0, 1, '00:00:00.004829');
INSERT INTO sagaflow.attempt_tally VALUES ('payout', 'charge', 'call', 'applied', 0, 2, '00:00:00.004345');
INSERT INTO sagaflow.attempt_tally VALUES ('payout', 'pay', 'call', 'lost', 0, 1, '00:00:00');
INSERT INTO sagaflow.bad_event VALUES ('greeting:bad:e4c6fde473d4f2d69d7faabddced373f', '\x7b227370656376657273696f6e223a22312e30222c226964223a22756e757361626c65222c22736f75726365223a226c6f63616c222c2274797065223a226f726465722e706c61636564222c2274696d65223a22323032362d31322d33315431393a31333a34382e3937373537382b30303a3030222c2264617461636f6e74656e7474797065223a226170706c69636174696f6e2f6a736f6e222c22636f7272656c6174696f6e6964223a22756e757361626c65222c2264617461223a7b226279223a5b226e6f74222c2261222c226e616d65225d7d7d');
INSERT INTO sagaflow.dead_letter VALUES ('ruled-early-and-went-on', 6, 'pay_soon', 'step', 'pay_soon', 'indeterminate', 'pay_soon may have been applied after 1 attempt: ProviderError: HTTP 500', true, '2026-12-31 19:13:48.890253+00', '2026-12-31 19:13:48.895488+00');
INSERT INTO sagaflow.dead_letter VALUES ('in-doubt', 8, 'pay', 'step', 'pay', 'indeterminate', 'pay may have been applied after 1 attempt: ProviderError: HTTP 500', true, '2026-12-31 19:13:49.01385+00', NULL);
INSERT INTO sagaflow.dead_letter VALUES ('refund-refused', 13, 'charge', 'compensation', 'refund', 'compensation_failed', 'refund failed after 1 attempt: refund was refused', true, '2026-12-31 19:13:49.027755+00', NULL);
INSERT INTO sagaflow.dead_letter VALUES ('past-return', 9, 'pack', 'step', 'pack', 'irreversible', 'pack failed after 1 attempt: pack was refused; pay cannot be undone', true, '2026-12-31 19:13:49.045443+00', NULL);
INSERT INTO sagaflow.dead_letter VALUES ('failed', 7, 'invoice', 'step', 'invoice', 'failed', 'invoice failed after 1 attempt: invoice was refused', true, '2026-12-31 19:13:49.065429+00', NULL);
INSERT INTO sagaflow.dead_letter VALUES ('undo-in-doubt', 12, 'book', 'compensation', 'unbook', 'compensation_indeterminate', 'unbook may have been applied after 1 attempt: ProviderError: HTTP 500', true, '2026-12-31 19:13:49.069811+00', NULL);
INSERT INTO sagaflow.dead_letter VALUES ('unstorable', 5, 'print_receipt', 'step', 'print_receipt', 'unstorable_result', 'print_receipt was applied, but its result was not stored: result is of type object, which cannot be stored. Use its id, or a dataclass, pydantic model or dict of plain values.', true, '2026-12-31 19:13:49.078715+00', NULL);
INSERT INTO sagaflow.dead_letter VALUES ('hook-failed', 12, 'apologise', 'step', 'apologise', 'hook_failed', 'apologise failed after 1 attempt: apologise was refused', false, '2026-12-31 19:13:49.186087+00', NULL);
INSERT INTO sagaflow.dead_letter VALUES ('greeting:bad:e4c6fde473d4f2d69d7faabddced373f', 5, 'greeting.receive', 'step', 'greeting.receive', 'failed', 'greeting.receive failed after 1 attempt: the event is unusable: event ''unusable'' from ''local'': input does not fit Approval. input.by: Input should be a valid string', true, '2026-12-31 19:13:49.583751+00', NULL);
INSERT INTO sagaflow.dead_letter VALUES ('closed', 8, 'pay', 'step', 'pay', 'indeterminate', 'pay may have been applied after 1 attempt: ProviderError: HTTP 500', true, '2026-12-31 19:13:49.032116+00', '2026-12-31 19:13:57.061857+00');
INSERT INTO sagaflow.dead_letter VALUES ('ruled-early', 6, 'pay_slowly', 'step', 'pay_slowly', 'indeterminate', 'pay_slowly may have been applied after 1 attempt: ProviderError: HTTP 500', true, '2026-12-31 19:13:49.046968+00', '2026-12-31 19:13:57.064131+00');
INSERT INTO sagaflow.dead_letter VALUES ('late-report', 8, 'pay', 'step', 'pay', 'indeterminate', 'pay may have been applied after 1 attempt: its worker was lost', true, '2026-12-31 19:14:07.156487+00', '2026-12-31 19:14:07.33152+00');
INSERT INTO sagaflow.dead_letter VALUES ('late-report', 14, 'pay', 'step', 'pay', 'late_report', 'pay (attempt 1) succeeded after the run was closed', false, '2026-12-31 19:14:07.336238+00', NULL);
INSERT INTO sagaflow.dead_letter VALUES ('new-key', 8, 'pay', 'step', 'pay', 'indeterminate', 'pay may have been applied after 1 attempt: ProviderError: HTTP 500', true, '2026-12-31 19:13:49.056098+00', '2026-12-31 19:14:08.967575+00');
INSERT INTO sagaflow.delivery VALUES (1, 'webhook', '2026-12-31 19:13:48.891841+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (1, 'slack', '2026-12-31 19:13:48.891841+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (1, 'pagerduty', '2026-12-31 19:13:48.891841+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (1, 'queue', '2026-12-31 19:13:48.891841+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (2, 'webhook', '2026-12-31 19:13:48.896932+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (2, 'slack', '2026-12-31 19:13:48.896932+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (2, 'pagerduty', '2026-12-31 19:13:48.896932+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (2, 'queue', '2026-12-31 19:13:48.896932+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (3, 'webhook', '2026-12-31 19:13:49.017683+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (3, 'slack', '2026-12-31 19:13:49.017683+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (3, 'pagerduty', '2026-12-31 19:13:49.017683+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (3, 'queue', '2026-12-31 19:13:49.017683+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (4, 'webhook', '2026-12-31 19:13:49.028857+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (4, 'slack', '2026-12-31 19:13:49.028857+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (4, 'pagerduty', '2026-12-31 19:13:49.028857+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (4, 'queue', '2026-12-31 19:13:49.028857+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (5, 'webhook', '2026-12-31 19:13:49.033529+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (5, 'slack', '2026-12-31 19:13:49.033529+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (5, 'pagerduty', '2026-12-31 19:13:49.033529+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (5, 'queue', '2026-12-31 19:13:49.033529+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (6, 'webhook', '2026-12-31 19:13:49.049826+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (6, 'slack', '2026-12-31 19:13:49.049826+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (6, 'pagerduty', '2026-12-31 19:13:49.049826+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (6, 'queue', '2026-12-31 19:13:49.049826+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (7, 'webhook', '2026-12-31 19:13:49.049927+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (7, 'slack', '2026-12-31 19:13:49.049927+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (7, 'pagerduty', '2026-12-31 19:13:49.049927+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (7, 'queue', '2026-12-31 19:13:49.049927+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (8, 'webhook', '2026-12-31 19:13:49.05813+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (8, 'slack', '2026-12-31 19:13:49.05813+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (8, 'pagerduty', '2026-12-31 19:13:49.05813+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (8, 'queue', '2026-12-31 19:13:49.05813+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (9, 'webhook', '2026-12-31 19:13:49.066418+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (9, 'slack', '2026-12-31 19:13:49.066418+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (9, 'pagerduty', '2026-12-31 19:13:49.066418+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (9, 'queue', '2026-12-31 19:13:49.066418+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (10, 'webhook', '2026-12-31 19:13:49.070717+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (10, 'slack', '2026-12-31 19:13:49.070717+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (10, 'pagerduty', '2026-12-31 19:13:49.070717+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (10, 'queue', '2026-12-31 19:13:49.070717+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (11, 'webhook', '2026-12-31 19:13:49.082379+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (11, 'slack', '2026-12-31 19:13:49.082379+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (11, 'pagerduty', '2026-12-31 19:13:49.082379+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (11, 'queue', '2026-12-31 19:13:49.082379+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (12, 'webhook', '2026-12-31 19:13:49.19027+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (12, 'slack', '2026-12-31 19:13:49.19027+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (12, 'pagerduty', '2026-12-31 19:13:49.19027+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (12, 'queue', '2026-12-31 19:13:49.19027+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (13, 'webhook', '2026-12-31 19:13:49.585004+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (13, 'slack', '2026-12-31 19:13:49.585004+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (13, 'pagerduty', '2026-12-31 19:13:49.585004+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (13, 'queue', '2026-12-31 19:13:49.585004+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (14, 'webhook', '2026-12-31 19:13:57.06287+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (14, 'slack', '2026-12-31 19:13:57.06287+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (14, 'pagerduty', '2026-12-31 19:13:57.06287+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (14, 'queue', '2026-12-31 19:13:57.06287+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (15, 'webhook', '2026-12-31 19:13:57.065033+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (15, 'slack', '2026-12-31 19:13:57.065033+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (15, 'pagerduty', '2026-12-31 19:13:57.065033+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (15, 'queue', '2026-12-31 19:13:57.065033+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (16, 'webhook', '2026-12-31 19:14:07.157638+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (16, 'slack', '2026-12-31 19:14:07.157638+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (16, 'pagerduty', '2026-12-31 19:14:07.157638+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (16, 'queue', '2026-12-31 19:14:07.157638+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (17, 'webhook', '2026-12-31 19:14:07.3325+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (17, 'slack', '2026-12-31 19:14:07.3325+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (17, 'pagerduty', '2026-12-31 19:14:07.3325+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (17, 'queue', '2026-12-31 19:14:07.3325+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (18, 'webhook', '2026-12-31 19:14:07.336926+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (18, 'slack', '2026-12-31 19:14:07.336926+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (18, 'pagerduty', '2026-12-31 19:14:07.336926+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (18, 'queue', '2026-12-31 19:14:07.336926+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (19, 'webhook', '2026-12-31 19:14:08.968742+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (19, 'slack', '2026-12-31 19:14:08.968742+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (19, 'pagerduty', '2026-12-31 19:14:08.968742+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.delivery VALUES (19, 'queue', '2026-12-31 19:14:08.968742+00', '-infinity', 0, NULL);
INSERT INTO sagaflow.event VALUES ('ruled-early-and-went-on', 4, '2026-12-31 19:13:48.890253+00', 'left_in_doubt', 'pay_soon', 'step', '{}');
INSERT INTO sagaflow.event VALUES ('ruled-early-and-went-on', 7, '2026-12-31 19:13:48.895488+00', 'resolve_not_applied', 'pay_soon', 'step', '{"by":"ada"}');
INSERT INTO sagaflow.event VALUES ('refunding', 8, '2026-12-31 19:13:48.970654+00', 'rollback', 'ship', 'step', '{"cause":"rejected","reason":"ship was refused"}');
INSERT INTO sagaflow.event VALUES ('compensated', 8, '2026-12-31 19:13:48.990427+00', 'rollback', 'ship', 'step', '{"cause":"rejected","reason":"ship was refused"}');
INSERT INTO sagaflow.event VALUES ('in-doubt', 6, '2026-12-31 19:13:49.01385+00', 'left_in_doubt', 'pay', 'step', '{}');
INSERT INTO sagaflow.event VALUES ('refund-refused', 8, '2026-12-31 19:13:49.019397+00', 'rollback', 'ship', 'step', '{"cause":"rejected","reason":"ship was refused"}');
INSERT INTO sagaflow.event VALUES ('closed', 6, '2026-12-31 19:13:49.032116+00', 'left_in_doubt', 'pay', 'step', '{}');
INSERT INTO sagaflow.event VALUES ('ruled-early', 4, '2026-12-31 19:13:49.046968+00', 'left_in_doubt', 'pay_slowly', 'step', '{}');
INSERT INTO sagaflow.event VALUES ('undo-in-doubt', 6, '2026-12-31 19:13:49.052475+00', 'rollback', 'pack', 'step', '{"cause":"rejected","reason":"pack was refused"}');
INSERT INTO sagaflow.event VALUES ('new-key', 6, '2026-12-31 19:13:49.056098+00', 'left_in_doubt', 'pay', 'step', '{}');
INSERT INTO sagaflow.event VALUES ('undo-in-doubt', 10, '2026-12-31 19:13:49.069811+00', 'left_in_doubt', 'book', 'compensation', '{}');
INSERT INTO sagaflow.event VALUES ('settling', 6, '2026-12-31 19:13:49.079518+00', 'left_in_doubt', 'hold', 'step', '{}');
INSERT INTO sagaflow.event VALUES ('settling', 7, '2026-12-31 19:13:49.079518+00', 'rollback', 'hold', 'step', '{"cause":"indeterminate","reason":"ProviderError: HTTP 500"}');
INSERT INTO sagaflow.event VALUES ('waiting', 4, '2026-12-31 19:13:49.108015+00', 'waiting', 'approval', 'step', '{"until":1801336429.108015}');
INSERT INTO sagaflow.event VALUES ('cancelled', 4, '2026-12-31 19:13:49.117594+00', 'waiting', 'approval', 'step', '{"until":1801336429.117594}');
INSERT INTO sagaflow.event VALUES ('lock-holder', 1, '2026-12-31 19:13:49.146571+00', 'lock_taken', NULL, NULL, '{}');
INSERT INTO sagaflow.event VALUES ('lock-waiter', 1, '2026-12-31 19:13:49.146871+00', 'lock_wait', NULL, NULL, '{}');
INSERT INTO sagaflow.event VALUES ('sleeping', 9, '2026-12-31 19:13:49.144964+00', 'passed', 'mail', 'step', '{}');
INSERT INTO sagaflow.event VALUES ('sleeping', 10, '2026-12-31 19:13:49.144964+00', 'waiting', 'sleep', 'step', '{"until":1798748029.144964}');
INSERT INTO sagaflow.event VALUES ('with-deadline', 4, '2026-12-31 19:13:49.154729+00', 'waiting', 'approval', 'step', '{"until":1801336429.154729}');
INSERT INTO sagaflow.event VALUES ('lock-holder', 5, '2026-12-31 19:13:49.160231+00', 'waiting', 'approval', 'step', '{"until":1801336429.160231}');
INSERT INTO sagaflow.event VALUES ('hook-failed', 6, '2026-12-31 19:13:49.165681+00', 'rollback', 'pack', 'step', '{"cause":"rejected","reason":"pack was refused"}');
INSERT INTO sagaflow.event VALUES ('undoing-items', 22, '2026-12-31 19:13:49.162005+00', 'rollback', 'pack', 'step', '{"cause":"rejected","reason":"pack was refused"}');
INSERT INTO sagaflow.event VALUES ('hook-failed', 11, '2026-12-31 19:13:49.186087+00', 'hook_failed', 'apologise', 'step', '{}');
INSERT INTO sagaflow.event VALUES ('ruled-early-and-went-on', 14, '2026-12-31 19:13:50.98596+00', 'waiting', 'approval', 'step', '{"until":1801336430.98596}');
INSERT INTO sagaflow.event VALUES ('closed', 9, '2026-12-31 19:13:57.061857+00', 'close', 'pay', 'step', '{"by":"ada","note":"paid by hand"}');
INSERT INTO sagaflow.event VALUES ('ruled-early', 7, '2026-12-31 19:13:57.064131+00', 'resolve_not_applied', 'pay_slowly', 'step', '{"by":"ada"}');
INSERT INTO sagaflow.event VALUES ('cancelled', 6, '2026-12-31 19:13:57.066176+00', 'rollback', NULL, NULL, '{"cause":"cancelled","reason":"cancelled","by":"ada"}');
INSERT INTO sagaflow.event VALUES ('signalled-early', 5, '2026-12-31 19:13:57.068276+00', 'signal', 'approval', 'step', '{"result":"{\"by\":\"ada\"}"}');
INSERT INTO sagaflow.event VALUES ('late-report', 6, '2026-12-31 19:14:07.156487+00', 'left_in_doubt', 'pay', 'step', '{}');
INSERT INTO sagaflow.event VALUES ('late-report', 10, '2026-12-31 19:14:07.33152+00', 'close', 'pay', 'step', '{"by":"ada"}');
INSERT INTO sagaflow.event VALUES ('new-key', 9, '2026-12-31 19:14:08.967575+00', 'resolve_not_applied', 'pay', 'step', '{"by":"ada","new_key":true}');
INSERT INTO sagaflow.guard_key VALUES ('book-room', 'shop', 'booked', '2026-12-31 19:14:08.981505+00', 'applied', false, '8964cb7d761b33c17aa0babbbf9e2cdb', '{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}}');
INSERT INTO sagaflow.guard_key VALUES ('book-room', 'shop', 'barred', '2026-12-31 19:14:08.982949+00', 'barred', true, '', NULL);
INSERT INTO sagaflow.guard_key VALUES ('free-room', 'shop', 'freed', '2026-12-31 19:14:08.983162+00', 'skipped', false, '7b70bdbaf20caafc9ac21596f7daa04b', NULL);
INSERT INTO sagaflow.heartbeat VALUES ('2026-12-31 19:14:07.155408+00');
INSERT INTO sagaflow.inbox VALUES ('\xa26e54fce92c59da0960ceb8d39951194fe0e90a2d93c15b2114753825b2fcd7', 'greeting', 'order.placed', 'celery', '2026-12-31 19:14:08.970984+00', '-infinity', 0, '\x7b227370656376657273696f6e223a22312e30222c226964223a22756e64656c697665726564222c22736f75726365223a226c6f63616c222c2274797065223a226f726465722e706c61636564222c2274696d65223a22323032362d31322d33315431393a31343a30382e3937303633372b30303a3030222c2264617461636f6e74656e7474797065223a226170706c69636174696f6e2f6a736f6e222c22636f7272656c6174696f6e6964223a22756e64656c697665726564222c2264617461223a7b226279223a22616461227d7d');
INSERT INTO sagaflow.inbox_wake VALUES ('greeting', 'order.placed', '2026-12-31 19:13:49.08409+00');
INSERT INTO sagaflow.lock OVERRIDING SYSTEM VALUE VALUES ('lock-waiter', '00000000-0000-0000-0000-000000000007', 2, false);
INSERT INTO sagaflow.lock OVERRIDING SYSTEM VALUE VALUES ('lock-holder', '00000000-0000-0000-0000-000000000007', 1, true);
INSERT INTO sagaflow.outbox VALUES ('unusable', '2026-12-31 19:13:48.978035+00', 'order.placed', '800d48927724606d611987ffdf201b67', '{"specversion":"1.0","id":"unusable","source":"local","type":"order.placed","time":"2026-12-31T19:13:48.977578+00:00","datacontenttype":"application/json","correlationid":"unusable","data":{"by":["not","a","name"]}}');
INSERT INTO sagaflow.outbox VALUES ('announced', '2026-12-31 19:13:49.185277+00', 'order.placed', '6bfccd9b4b4281f7566b49df3da95f44', '{"specversion":"1.0","id":"announced","source":"local","type":"order.placed","time":"2026-12-31T19:13:49.184266+00:00","datacontenttype":"application/json","correlationid":"announced","data":{"by":"shop"}}');
INSERT INTO sagaflow.outbox VALUES ('undelivered', '2026-12-31 19:14:08.970922+00', 'order.placed', 'c90cc86fee6e6a92e96f96e1d7fea373', '{"specversion":"1.0","id":"undelivered","source":"local","type":"order.placed","time":"2026-12-31T19:14:08.970637+00:00","datacontenttype":"application/json","correlationid":"undelivered","data":{"by":"ada"}}');
INSERT INTO sagaflow.received VALUES ('greeting:b7f5c5c766f7db0e7e051e760f5b8a67', '6bfccd9b4b4281f7566b49df3da95f44', 'announced');
INSERT INTO sagaflow.renewal VALUES ('late-report', 4, '2026-12-31 19:14:15.340511+00');
INSERT INTO sagaflow.run VALUES ('completed', '2026-12-31 19:13:48.898875+00', '2026-12-31 19:13:48.928638+00', NULL, NULL, '845e2ebf-da29-4576-9868-2b62f52a58da', 8, false, 'completed', NULL, NULL, 'checkout', 'celery', '{"steps":["record","charge","ship"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('pruned', '2026-12-31 19:13:46.882061+00', '2026-12-31 19:13:46.960767+00', NULL, NULL, '674caec5-6a34-4111-8c12-0072c4f1bfd0', 9, false, 'pruned', 'completed', '2026-12-31 19:13:48.881179+00', 'checkout', 'celery', '{"steps":[]}', 'f5e68577719b579fc056baca39e4a523', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('compensated', '2026-12-31 19:13:48.901044+00', '2026-12-31 19:13:49.015707+00', NULL, NULL, '376dc55c-cf78-463e-8055-e53972952e60', 14, false, 'compensated', NULL, NULL, 'checkout', 'celery', '{"steps":["record","charge","ship"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('ruled-early-and-went-on', '2026-12-31 19:13:48.883738+00', '2026-12-31 19:13:50.986325+00', NULL, NULL, 'd890488b-ae47-40c7-a50e-b25a768adbcb', 15, false, 'running', NULL, NULL, 'quick_payout', 'celery', '{"steps":["pay_soon",{"wait_for":"approval","seconds":2592000.0}]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('refund-refused', '2026-12-31 19:13:48.909891+00', '2026-12-31 19:13:49.028857+00', NULL, NULL, 'e173471d-df8f-4e80-8c6e-2036fea3bb68', 13, false, 'parked', NULL, NULL, 'checkout', 'celery', '{"steps":["record","charge","ship"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('refunding', '2026-12-31 19:13:48.908456+00', '2026-12-31 19:13:48.988488+00', NULL, '2026-12-31 19:13:48.971013+00', '6ca821e8-eb75-4fe3-87bc-2e8c974be258', 12, false, 'compensating', NULL, NULL, 'checkout', 'celery', '{"steps":["record","charge","ship"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('backing-off', '2026-12-31 19:13:48.902986+00', '2026-12-31 19:13:48.99352+00', NULL, '2026-12-31 19:13:48.965135+00', '1b2b6bac-7f73-4eea-ab1c-6b026a2d2fa6', 6, false, 'running', NULL, NULL, 'checkout', 'celery', '{"steps":["record","charge","ship"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('in-doubt', '2026-12-31 19:13:48.911173+00', '2026-12-31 19:13:49.017683+00', NULL, NULL, '2b8ee8bb-1ee5-4ee5-8cad-8a6c5c44e1ec', 8, false, 'parked', NULL, NULL, 'payout', 'celery', '{"steps":["charge","pay","pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('verifying', '2026-12-31 19:13:48.906426+00', '2026-12-31 19:14:07.159546+00', NULL, '2026-12-31 19:14:49.004894+00', 'cb99e632-8a40-4436-bc4c-77805c1c1d1d', 26, false, 'running', NULL, NULL, 'checkout', 'celery', '{"steps":["record","charge","ship"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('past-return', '2026-12-31 19:13:48.914745+00', '2026-12-31 19:13:49.049927+00', NULL, NULL, '0b5fd2d9-c7e3-406c-8588-8a5afa5414b4', 9, false, 'parked', NULL, NULL, 'payout', 'celery', '{"steps":["charge","pay","pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('failed', '2026-12-31 19:13:48.930823+00', '2026-12-31 19:13:49.066418+00', NULL, NULL, '887eb7e7-647a-47f3-8527-eae0d65d6cf3', 7, false, 'parked', NULL, NULL, 'invoicing', 'celery', '{"steps":["charge","invoice"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('undo-in-doubt', '2026-12-31 19:13:48.926667+00', '2026-12-31 19:13:49.070717+00', NULL, NULL, '1450a6d9-c393-4e86-adc8-93dd73716b4e', 12, false, 'parked', NULL, NULL, 'booking', 'celery', '{"steps":["book","pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('settling', '2026-12-31 19:13:48.935493+00', '2026-12-31 19:13:49.080111+00', NULL, '2026-12-31 20:13:49.079518+00', 'b9f7c3b1-ab53-4fd7-ad2c-0bece7c85d6f', 9, false, 'compensating', NULL, NULL, 'holding', 'celery', '{"steps":["charge","hold"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('closed', '2026-12-31 19:13:48.912805+00', '2026-12-31 19:13:57.06287+00', NULL, NULL, '319391cf-f83e-48f3-b52c-cad3f09d6ec1', 11, false, 'closed', NULL, NULL, 'payout', 'celery', '{"steps":["charge","pay","pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('ruled-early', '2026-12-31 19:13:48.923046+00', '2026-12-31 19:13:57.065033+00', NULL, '2027-01-03 19:13:49.046968+00', '9ea7ce8c-96a9-4f9b-a032-c3fad46d5a94', 10, false, 'running', NULL, NULL, 'slow_payout', 'celery', '{"steps":["pay_slowly"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('new-key', '2026-12-31 19:13:48.92147+00', '2026-12-31 19:14:08.968742+00', NULL, '2026-12-31 19:14:08.968435+00', 'e4798ac0-821f-4c78-8fdf-a6a6c6c3e27e', 12, false, 'running', NULL, NULL, 'payout', 'celery', '{"steps":["charge","pay","pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('in-items', '2026-12-31 19:13:48.945496+00', '2026-12-31 19:13:49.134351+00', NULL, '2026-12-31 19:13:49.129633+00', '1c718dd8-77c9-4448-aacd-867fd24d32c3', 18, false, 'running', NULL, NULL, 'basket', 'celery', '{"steps":[{"each":"basket.reserve.over","do":["reserve",{"each":"basket.label.over2","do":["label"],"concurrency":1}],"concurrency":1},"pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('unanswered-put', '2026-12-31 19:13:48.937633+00', '2026-12-31 19:13:49.085439+00', NULL, '2026-12-31 19:13:48.937633+00', 'b66578f5-9ba6-43a9-92b2-8adbddf4d773', 4, false, 'running', NULL, NULL, 'suspension', 'celery', '{"steps":["suspend","pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('lock-waiter', '2026-12-31 19:13:48.968356+00', '2026-12-31 19:13:49.182743+00', NULL, NULL, 'a422f033-5361-4f2e-b32a-76ea48a5faa6', 2, false, 'running', NULL, NULL, 'locked', 'celery', '{"steps":["charge",{"wait_for":"approval","seconds":2592000.0}]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', '00000000-0000-0000-0000-000000000007', NULL);
INSERT INTO sagaflow.run VALUES ('lock-holder', '2026-12-31 19:13:48.965376+00', '2026-12-31 19:13:49.161065+00', NULL, NULL, 'd790baff-3b98-426e-8daf-60213eb923fb', 6, false, 'running', NULL, NULL, 'locked', 'celery', '{"steps":["charge",{"wait_for":"approval","seconds":2592000.0}]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', '00000000-0000-0000-0000-000000000007', NULL);
INSERT INTO sagaflow.run VALUES ('unstorable', '2026-12-31 19:13:48.941501+00', '2026-12-31 19:13:49.082379+00', NULL, NULL, 'eba57e18-6fe9-429a-9b8b-4ef35dbf50a3', 5, false, 'parked', NULL, NULL, 'receipt', 'celery', '{"steps":["print_receipt","pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('signalled-early', '2026-12-31 19:13:48.962869+00', '2026-12-31 19:13:57.06876+00', NULL, '2026-12-31 19:13:48.962869+00', '55467c47-9307-4449-b602-d8093f21c7aa', 5, false, 'running', NULL, NULL, 'approved', 'celery', '{"steps":["charge",{"wait_for":"approval","seconds":2592000.0},"pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('waiting', '2026-12-31 19:13:48.957268+00', '2026-12-31 19:13:49.108683+00', NULL, NULL, '16a1963b-c986-4a86-9edf-3f1d32f5467e', 5, false, 'running', NULL, NULL, 'approved', 'celery', '{"steps":["charge",{"wait_for":"approval","seconds":2592000.0},"pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('sleeping', '2026-12-31 19:13:48.954721+00', '2026-12-31 19:13:49.148472+00', NULL, NULL, '3041edff-5cfd-414b-b7fb-8bb79da1df7d', 11, false, 'running', NULL, NULL, 'branches', 'celery', '{"steps":[{"parallel":[["charge"],["wrap","mail",{"sleep":"sleep","seconds":3600.0},"pack"]]}]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('with-deadline', '2026-12-31 19:13:48.970123+00', '2026-12-31 19:13:49.155487+00', '2026-12-31 20:13:48.970123+00', NULL, '5ba1bcb4-11b7-41f6-934f-5ff8840dabc2', 4, false, 'running', NULL, NULL, 'hurried', 'celery', '{"steps":["charge",{"wait_for":"approval","seconds":2592000.0}]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('cancelled', '2026-12-31 19:13:48.960479+00', '2026-12-31 19:13:57.072032+00', NULL, '2026-12-31 19:13:57.066324+00', '5540eeb4-aa61-472d-9574-58d9cb7dd760', 12, false, 'compensating', NULL, NULL, 'approved', 'celery', '{"steps":["charge",{"wait_for":"approval","seconds":2592000.0},"pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('undoing-items', '2026-12-31 19:13:48.952893+00', '2026-12-31 19:13:49.191237+00', NULL, '2026-12-31 19:13:49.180267+00', '308f736e-403d-4ae9-b8ea-062eec92353d', 28, false, 'compensating', NULL, NULL, 'basket', 'celery', '{"steps":[{"each":"basket.reserve.over","do":["reserve",{"each":"basket.label.over2","do":["label"],"concurrency":1}],"concurrency":1},"pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('announced', '2026-12-31 19:13:48.976073+00', '2026-12-31 19:13:49.195904+00', NULL, NULL, '6779070f-9e10-4bca-a040-36ab89ceb73f', 4, false, 'completed', NULL, NULL, 'announcing', 'celery', '{"steps":["announce"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('hook-failed', '2026-12-31 19:13:48.972491+00', '2026-12-31 19:13:49.204036+00', NULL, NULL, 'c0d3ff1a-a812-4f39-948e-904a54e6316c', 18, false, 'compensated', NULL, NULL, 'hooked', 'celery', '{"steps":["charge","pack"],"on_rollback":["apologise"],"on_compensated":["archive"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('greeting:bad:e4c6fde473d4f2d69d7faabddced373f', '2026-12-31 19:13:49.569707+00', '2026-12-31 19:13:49.585004+00', NULL, NULL, '78e86e59-c997-46da-8fe0-395d63a814e0', 5, false, 'parked', NULL, NULL, 'greeting.event', 'celery', '{"steps":["greeting.receive"]}', 'null', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('late-report', '2026-12-31 19:13:58.893661+00', '2026-12-31 19:14:07.336926+00', NULL, NULL, 'cce68976-575e-4f50-af62-831854c78d28', 14, false, 'closed', NULL, NULL, 'payout', 'celery', '{"steps":["charge","pay","pack"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('greeting:b7f5c5c766f7db0e7e051e760f5b8a67', '2026-12-31 19:13:49.580968+00', '2026-12-31 19:13:49.588065+00', NULL, NULL, 'd49214cb-4545-4f98-9cfe-d2a5195fc54e', 4, false, 'completed', NULL, NULL, 'greeting', 'celery', '{"steps":["welcome"]}', '{"by":"shop"}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('in-keyed-call', '2026-12-31 19:14:08.895074+00', '2026-12-31 19:14:08.901381+00', NULL, '2026-12-31 19:14:08.90108+00', 'a8323de3-3315-47d8-918b-f797b6979e46', 4, false, 'running', NULL, NULL, 'checkout', 'celery', '{"steps":["record","charge","ship"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('in-unkeyed-call', '2026-12-31 19:14:08.917119+00', '2026-12-31 19:14:08.925925+00', NULL, '2026-12-31 19:14:08.92548+00', 'e5035b24-fc01-4a4d-949d-ffe39a99dd3a', 6, false, 'running', NULL, NULL, 'checkout', 'celery', '{"steps":["record","charge","ship"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run VALUES ('not-begun', '2026-12-31 19:14:08.965629+00', '2026-12-31 19:14:08.965629+00', NULL, '2026-12-31 19:14:08.965629+00', '9e460ee3-3184-4820-a9f2-596e08a66579', 0, false, 'running', NULL, NULL, 'checkout', 'celery', '{"steps":["record","charge","ship"]}', '{"customer":{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},"placed":{"$":"zoned","v":["2026-03-01T09:30:00+01:00","Europe/Oslo"]},"speed":1,"lines":[{"sku":"bøk\u0000","price":{"$":"decimal","v":"19.90"}},{"sku":"pen","price":{"$":"decimal","v":"2"}}],"marks":{"$":"set","v":["fragile"]},"note":{"$":"bytes","v":"/w=="},"gift":false}', NULL, NULL);
INSERT INTO sagaflow.run_tally VALUES ('announcing', 'completed', 1, 0);
INSERT INTO sagaflow.run_tally VALUES ('checkout', 'compensated', 1, 0);
INSERT INTO sagaflow.run_tally VALUES ('checkout', 'completed', 2, 1);
INSERT INTO sagaflow.run_tally VALUES ('greeting', 'completed', 1, 0);
INSERT INTO sagaflow.run_tally VALUES ('hooked', 'compensated', 1, 0);
INSERT INTO sagaflow.run_tally VALUES ('payout', 'closed', 2, 0);
INSERT INTO sagaflow.sink VALUES ('webhook', NULL);
INSERT INTO sagaflow.sink VALUES ('slack', NULL);
INSERT INTO sagaflow.sink VALUES ('pagerduty', NULL);
INSERT INTO sagaflow.sink VALUES ('queue', NULL);
INSERT INTO sagaflow.subscription VALUES ('order.placed', 'greeting', 'celery', NULL);
INSERT INTO sagaflow.version VALUES ('0001');
INSERT INTO sagaflow.wake VALUES ('refunding', 'celery', '2026-12-31 20:08:34.128495+00', NULL);
INSERT INTO sagaflow.wake VALUES ('backing-off', 'celery', '2026-12-31 20:07:38.501336+00', NULL);
INSERT INTO sagaflow.wake VALUES ('settling', 'celery', '2026-12-31 20:13:49.079518+00', NULL);
INSERT INTO sagaflow.wake VALUES ('unanswered-put', 'celery', '2026-12-31 20:07:05.540814+00', NULL);
INSERT INTO sagaflow.wake VALUES ('waiting', 'celery', '2027-01-30 19:13:49.108015+00', NULL);
INSERT INTO sagaflow.wake VALUES ('signalled-early', 'celery', '2026-12-31 20:13:13.090864+00', NULL);
INSERT INTO sagaflow.wake VALUES ('in-items', 'celery', '2026-12-31 20:09:29.017393+00', NULL);
INSERT INTO sagaflow.wake VALUES ('sleeping', 'celery', '2026-12-31 20:13:49.144964+00', NULL);
INSERT INTO sagaflow.wake VALUES ('with-deadline', 'celery', '2026-12-31 20:13:48.970123+00', NULL);
INSERT INTO sagaflow.wake VALUES ('lock-holder', 'celery', '2027-01-30 19:13:49.160231+00', NULL);
INSERT INTO sagaflow.wake VALUES ('undoing-items', 'celery', '2026-12-31 20:10:41.061245+00', NULL);
INSERT INTO sagaflow.wake VALUES ('ruled-early-and-went-on', 'celery', '2027-01-30 19:13:50.98596+00', NULL);
INSERT INTO sagaflow.wake VALUES ('ruled-early', 'celery', '2027-01-03 19:13:49.046968+00', NULL);
INSERT INTO sagaflow.wake VALUES ('cancelled', 'celery', '2026-12-31 20:03:20.868748+00', NULL);
INSERT INTO sagaflow.wake VALUES ('verifying', 'celery', '2026-12-31 19:14:26.423712+00', NULL);
INSERT INTO sagaflow.wake VALUES ('not-begun', 'celery', '2026-12-31 19:14:08.965629+00', '2026-12-31 19:14:08.965629+00');
INSERT INTO sagaflow.wake VALUES ('new-key', 'celery', '2026-12-31 19:14:08.967575+00', '2026-12-31 19:14:08.967575+00');
SELECT pg_catalog.setval('public.journal_id_seq', 11, true);
SELECT pg_catalog.setval('sagaflow.alert_id_seq', 19, true);
SELECT pg_catalog.setval('sagaflow.lock_place_seq', 2, true);
ALTER TABLE ONLY sagaflow.alert
    ADD CONSTRAINT alert_pkey PRIMARY KEY (id);
ALTER TABLE ONLY sagaflow.attempt
    ADD CONSTRAINT attempt_pkey PRIMARY KEY (run_id, seq);
ALTER TABLE ONLY sagaflow.attempt_tally
    ADD CONSTRAINT attempt_tally_pkey PRIMARY KEY (saga, action, kind, outcome, bucket);
ALTER TABLE ONLY sagaflow.bad_event
    ADD CONSTRAINT bad_event_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY sagaflow.dead_letter
    ADD CONSTRAINT dead_letter_pkey PRIMARY KEY (run_id, seq);
ALTER TABLE ONLY sagaflow.delivery
    ADD CONSTRAINT delivery_pkey PRIMARY KEY (alert_id, sink);
ALTER TABLE ONLY sagaflow.event
    ADD CONSTRAINT event_pkey PRIMARY KEY (run_id, seq);
ALTER TABLE ONLY sagaflow.guard_key
    ADD CONSTRAINT guard_key_pkey PRIMARY KEY (operation, caller, key);
ALTER TABLE ONLY sagaflow.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (sha256, saga, event);
ALTER TABLE ONLY sagaflow.inbox_wake
    ADD CONSTRAINT inbox_wake_pkey PRIMARY KEY (saga, event);
ALTER TABLE ONLY sagaflow.lock
    ADD CONSTRAINT lock_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY sagaflow.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY sagaflow.probe
    ADD CONSTRAINT probe_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY sagaflow.received
    ADD CONSTRAINT received_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY sagaflow.renewal
    ADD CONSTRAINT renewal_pkey PRIMARY KEY (run_id, seq);
ALTER TABLE ONLY sagaflow.run
    ADD CONSTRAINT run_pkey PRIMARY KEY (id);
ALTER TABLE ONLY sagaflow.run_tally
    ADD CONSTRAINT run_tally_pkey PRIMARY KEY (saga, state);
ALTER TABLE ONLY sagaflow.sink
    ADD CONSTRAINT sink_pkey PRIMARY KEY (name);
ALTER TABLE ONLY sagaflow.subscription
    ADD CONSTRAINT subscription_pkey PRIMARY KEY (event, saga);
ALTER TABLE ONLY sagaflow.transport
    ADD CONSTRAINT transport_pkey PRIMARY KEY (in_use);
ALTER TABLE ONLY sagaflow.unrelayed
    ADD CONSTRAINT unrelayed_pkey PRIMARY KEY (id);
ALTER TABLE ONLY sagaflow.version
    ADD CONSTRAINT version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY sagaflow.wake
    ADD CONSTRAINT wake_pkey PRIMARY KEY (run_id, queue);
CREATE INDEX alert_by_run ON sagaflow.alert USING btree (run_id);
CREATE INDEX attempt_running ON sagaflow.attempt USING btree (lease_until) WHERE (outcome IS NULL);
CREATE INDEX dead_letter_open ON sagaflow.dead_letter USING btree (opened_at) WHERE (resolved_at IS NULL);
CREATE INDEX delivery_due ON sagaflow.delivery USING btree (sink, due_at);
CREATE INDEX inbox_line ON sagaflow.inbox USING btree (saga, event, arrived_at);
CREATE UNIQUE INDEX lock_has_one_holder ON sagaflow.lock USING btree (key) WHERE held;
CREATE INDEX lock_line ON sagaflow.lock USING btree (key, place);
CREATE INDEX outbox_by_time ON sagaflow.outbox USING btree (published_at, id) WHERE (envelope IS NOT NULL);
CREATE INDEX received_by_correlation ON sagaflow.received USING btree (correlation);
CREATE INDEX run_by_state ON sagaflow.run USING btree (state, saga, created_at);
CREATE INDEX unrelayed_due ON sagaflow.unrelayed USING btree (due_at);
CREATE INDEX wake_sent ON sagaflow.wake USING btree (queue, sent_at) WHERE (sent_at IS NOT NULL);
CREATE INDEX wake_unsent ON sagaflow.wake USING btree (due_at) WHERE (sent_at IS NULL);
CREATE CONSTRAINT TRIGGER guard_key_has_outcome AFTER INSERT ON sagaflow.guard_key DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION sagaflow.guard_refuse_early_commit();
CREATE TRIGGER owe_alert AFTER INSERT ON sagaflow.alert FOR EACH ROW EXECUTE FUNCTION sagaflow.owe_alert();
