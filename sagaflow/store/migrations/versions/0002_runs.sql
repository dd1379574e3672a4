-- Each run gets a format number and its carried values, and each error a summary.

ALTER TABLE sagaflow.run
    -- The newest format that has written to it. A reader of an older one decides nothing.
    ADD format integer NOT NULL DEFAULT 1,
    -- What sagas.carry captured, as a JSON object of stored values.
    ADD carried text;

-- What may be said of the error outside the database.
ALTER TABLE sagaflow.attempt ADD error_summary text;

-- A pruned run keeps a digest of each value, to go on guarding its id against another tenant.
CREATE FUNCTION sagaflow.forget_carried() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.carried := (
        SELECT json_object_agg(key, encode(sha256(convert_to(value, 'UTF8')), 'hex'))
        FROM json_each_text(OLD.carried::json)
    );
    RETURN NEW;
END $$;
CREATE TRIGGER forget_carried BEFORE UPDATE OF pruned_at ON sagaflow.run
FOR EACH ROW WHEN (OLD.pruned_at IS NULL AND OLD.carried IS NOT NULL)
EXECUTE FUNCTION sagaflow.forget_carried();

-- Format 1 took "not applied" early, and believed it once the action had settled. Those that
-- have settled by now stand, since their runs have gone on by them. The rest are asked again.
UPDATE sagaflow.event
SET data = (data::jsonb || jsonb_build_object('as_of', date_part('epoch', sagaflow.now())))::json
WHERE type = 'resolve_not_applied';

DROP FUNCTION sagaflow.start, sagaflow.start_many;

-- The caller is to send the wake-up unless _backlog of them wait already (NULL: whatever waits).
-- Returns the time, and 1 if it is to send; or NULL if the id is taken.
CREATE FUNCTION sagaflow.start(
    _id text, _saga text, _plan text, _input text, _secret text, _queue text,
    _deadline double precision, _backlog integer, _trace text, _lock text,
    _format integer DEFAULT 1, _carried text DEFAULT NULL
) RETURNS double precision[] LANGUAGE plpgsql AS $$
DECLARE
    _sent boolean := _backlog IS NULL;
    _now timestamptz := sagaflow.now();
BEGIN
    -- Format 1 would start an event's run without its carried values, and so in no tenant.
    IF _format = 1 THEN
        IF EXISTS (SELECT FROM sagaflow.received WHERE run_id = _id) THEN
            RAISE undefined_function
            USING MESSAGE = 'this process has an older sagaflow than its database: upgrade it';
        END IF;
    END IF;
    INSERT INTO sagaflow.run (
        id, created_at, updated_at, idle_since, deadline, secret,
        saga, queue, plan, input, trace, lock, format, carried
    )
    VALUES (_id, _now, _now, _now, _now + make_interval(secs => _deadline), _secret::uuid,
            _saga, _queue, _plan, _input, _trace, _lock, _format, _carried)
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
    _saga text, _plan text, _queue text, _deadline double precision, _trace text, _runs text,
    _format integer DEFAULT 1, _carried text DEFAULT NULL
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
                               _deadline, 0, _trace, NULL, _format, _carried))[1];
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
-- in _again. The format comes first, so that a reader can stop there.
CREATE FUNCTION sagaflow.load_v2(
    _id text, _since integer DEFAULT 0, _again integer[] DEFAULT '{}'
)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (
        SELECT json_build_array(
            r.format,
            date_part('epoch', sagaflow.now()),
            CASE WHEN _since = 0 THEN json_build_array(
                r.saga, r.plan, r.input, r.secret, r.queue, date_part('epoch', r.created_at),
                date_part('epoch', r.deadline), r.trace, r.lock, r.carried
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
                result, error_type, error_text, retry_after, conclusive, error_summary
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
CREATE FUNCTION sagaflow.save_v2(
    _id text, _expected integer, _version integer, _state text, _changes text,
    _idle_since double precision, _same_stall boolean, _format integer
) RETURNS double precision LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _c jsonb := _changes::jsonb;
    _claim jsonb := _c->'claim';
    _report jsonb := _c->'report';
    _now timestamptz := sagaflow.now();
BEGIN
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    UPDATE sagaflow.run SET version = _version, state = _state, updated_at = _now,
        idle_since = to_timestamp(_idle_since), stuck = stuck AND _same_stall,
        format = greatest(format, _format)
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
            retry_after = (_report->>7)::float8, conclusive = (_report->8)::boolean,
            error_summary = _report->>10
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

-- For a worker that is too old for the run: records its report, decides nothing, and wakes the
-- run for another. False if the log has no such attempt. Every later revision must keep this.
CREATE FUNCTION sagaflow.hand_over(_id text, _report jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _attempt sagaflow.attempt;
    _saga text;
    _version integer;
    _now timestamptz;
    _detail text;
BEGIN
    SELECT saga INTO _saga FROM sagaflow.run WHERE id = _id FOR UPDATE;
    SELECT * INTO _attempt FROM sagaflow.attempt
    WHERE run_id = _id AND seq = (_report->0)::integer AND id = (_report->>9)::uuid;
    IF NOT FOUND OR _attempt.end_seq IS NOT NULL THEN
        RETURN FOUND;
    END IF;
    IF _attempt.lost_at IS NOT NULL AND _attempt.terms::jsonb ? 'atomic'
    AND _report->>1 = 'applied' THEN
        RAISE EXCEPTION 'the attempt''s lease lapsed before it could commit';
    END IF;
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    _now := sagaflow.now();
    -- One place in the log for the report, and one for a dead letter.
    UPDATE sagaflow.run SET version = version + 2, updated_at = _now WHERE id = _id
    RETURNING version INTO _version;
    UPDATE sagaflow.attempt SET
        outcome = _report->>1, end_seq = _version - 1, ended_at = _now, result = _report->>4,
        error_type = _report->>5, error_text = _report->>6, retry_after = (_report->>7)::float8,
        conclusive = (_report->8)::boolean, error_summary = _report->>10
    WHERE run_id = _id AND seq = _attempt.seq;
    INSERT INTO sagaflow.wake VALUES (_id, _attempt.queue, _now, NULL)
    ON CONFLICT (run_id, queue) DO UPDATE SET due_at = _now, sent_at = NULL;
    -- Nobody here can apply rule 9, so any late report that may have done harm goes to a person.
    IF _attempt.lost_at IS NOT NULL AND _report->>1 IN ('applied', 'error', 'timeout')
    AND NOT _attempt.terms::jsonb ?| '{atomic,read_only}' THEN
        _detail := format(
            '%s (attempt %s) was reported late, by a worker too old to tell if that did harm',
            _attempt.action, _attempt.number
        );
        INSERT INTO sagaflow.dead_letter (
            run_id, seq, step, side, action, reason, detail, parks, opened_at
        ) VALUES (
            _id, _version, _attempt.step, _attempt.side, _attempt.action, 'late_report', _detail,
            false, _now
        );
        INSERT INTO sagaflow.alert (run_id, type, letter, data, created_at)
        VALUES (_id, 'dead_letter.opened', _version, json_build_object(
            'run_id', _id, 'saga', _saga, 'action', _attempt.action, 'reason', 'late_report',
            'detail', _detail, 'commands', json_build_array('sagaflow dlq list')
        ), _now);
    END IF;
    RETURN true;
END $$;

-- Format 1 cannot tell that it is too old, so this holds it to the same: its report is recorded,
-- and answered as a write conflict. What it then decides is refused, with the code that it takes
-- for a wrong schema and does not retry.
CREATE OR REPLACE FUNCTION sagaflow.save(
    _id text, _expected integer, _version integer, _state text, _changes text,
    _idle_since double precision, _same_stall boolean
) RETURNS double precision LANGUAGE plpgsql AS $$
DECLARE
    _report jsonb := _changes::jsonb->'report';
BEGIN
    -- That refusal rolls an atomic action back, which must not cost it an attempt.
    IF _report->>1 = 'error' AND EXISTS (
        SELECT FROM sagaflow.attempt
        WHERE run_id = _id AND seq = (_report->0)::integer AND terms::jsonb ? 'atomic'
    ) THEN
        _report := jsonb_set(_report, '{1}', '"not_started"');
    END IF;
    IF _report IS NOT NULL AND sagaflow.hand_over(_id, _report) THEN
        RETURN NULL;
    END IF;
    RAISE undefined_function
    USING MESSAGE = 'this process has an older sagaflow than its database: upgrade it';
END $$;
