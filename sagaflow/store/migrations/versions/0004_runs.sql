-- Starting, loading, saving and pruning a run, now with its lane, its holds and its trial calls.

-- It was made while its provider was down, to see if it still is.
ALTER TABLE sagaflow.attempt ADD trial boolean NOT NULL DEFAULT false;

-- The caller is to send the wake-up unless _backlog of them wait already (NULL: whatever waits).
-- Returns the time, and 1 if it is to send; or NULL if the id is taken.
CREATE OR REPLACE FUNCTION sagaflow.start(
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
    INSERT INTO sagaflow.wake
    VALUES (_id, _queue, _now, CASE WHEN _sent THEN _now END, _saga, 'new');
    IF _lock IS NOT NULL THEN
        INSERT INTO sagaflow.lock (run_id, key) VALUES (_id, _lock);
    END IF;
    RETURN ARRAY[date_part('epoch', _now), _sent::integer];
END $$;

-- One statement, so one snapshot. The rows are positional; store/runs.py names the fields.
-- A reader that has the log up to version _since gets only what is newer, the attempts in _again,
-- and the dead letters that can have changed. With _abridged, it gets of the rows before the last
-- past_rounds entry only those that the entry names.
CREATE FUNCTION sagaflow.load_v4(
    _id text, _abridged boolean, _since integer DEFAULT 0, _again integer[] DEFAULT '{}'
)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _after integer := _since;
    _needed integer[];
BEGIN
    IF _abridged THEN
        SELECT seq - 1, ARRAY(SELECT json_array_elements_text(data->'needed')::integer)
        INTO _after, _needed FROM sagaflow.event
        WHERE run_id = _id AND type = 'past_rounds' ORDER BY seq DESC LIMIT 1;
        _after := coalesce(_after, 0);
    END IF;
    RETURN (
        SELECT json_build_array(
            r.format,
            date_part('epoch', sagaflow.now()),
            -- Another server, or another run with this id, may hold another history.
            json_build_array(date_part('epoch', pg_postmaster_start_time()), r.secret),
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
                step, side, provider, queue, stake, lane, date_part('epoch', since),
                date_part('epoch', review_at), date_part('epoch', released_at)
            )) FROM sagaflow.hold WHERE run_id = _id) END,
            CASE WHEN r.version > 0 THEN (SELECT json_agg(json_build_array(
                seq, id, step, side, kind, action, number, key, terms, queue, worker,
                date_part('epoch', started_at), date_part('epoch', lease_until), overdue,
                trial, date_part('epoch', lost_at), outcome, end_seq, date_part('epoch', ended_at),
                result, error_type, error_text, retry_after, conclusive, error_summary
            ) ORDER BY seq) FROM (
                SELECT * FROM sagaflow.attempt WHERE run_id = _id AND seq > _after
                UNION ALL
                -- One by one: for `= ANY`, a plan made for short runs reads all of a long one.
                SELECT a.* FROM unnest(_again || _needed) again, LATERAL (
                    SELECT * FROM sagaflow.attempt WHERE run_id = _id AND seq = again OFFSET 0
                ) a
            ) news) END,
            CASE WHEN r.version > 0 THEN (SELECT json_agg(json_build_array(
                seq, date_part('epoch', at), type, step, side, data
            ) ORDER BY seq) FROM (
                SELECT * FROM sagaflow.event WHERE run_id = _id AND seq > _after
                UNION ALL
                SELECT e.* FROM unnest(_needed) needed, LATERAL (
                    SELECT * FROM sagaflow.event WHERE run_id = _id AND seq = needed OFFSET 0
                ) e
            ) news) END,
            CASE WHEN r.version > 0 THEN (SELECT json_agg(json_build_array(
                seq, step, side, action, reason, detail, parks,
                date_part('epoch', opened_at), date_part('epoch', resolved_at)
            ) ORDER BY seq) FROM sagaflow.dead_letter
            WHERE run_id = _id AND (seq > _since OR resolved_at IS NOT NULL)) END
        )::text
        FROM sagaflow.run r WHERE r.id = _id
    );
END $$;

-- Writes everything or nothing. _calls is the provider of the claim, and _answered the one whose
-- answer is reported. Returns NULL if the run is no longer at _expected, or the one word of a
-- refusal. Otherwise it returns the time, and after a space whatever else `ask_providers` said.
CREATE FUNCTION sagaflow.save_v4(
    _id text, _expected integer, _version integer, _state text, _changes text,
    _idle_since double precision, _same_stall boolean, _format integer,
    _calls text, _answered text, _atomic boolean, _lead double precision
) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _c jsonb := _changes::jsonb;
    _claim jsonb := _c->'claim';
    _report jsonb := _c->'report';
    _now timestamptz := sagaflow.now();
    _saga text;
    _said text;
BEGIN
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- `pause` waits for this lock once it has committed. So whoever cannot get it sees the pause.
    -- The result is dropped: an assignment costs less than a PERFORM.
    _said := pg_try_advisory_xact_lock_shared(hashtext('sagaflow.provider'), hashtext(_calls));
    SELECT name INTO _said FROM sagaflow.provider WHERE name IN (_calls, _answered) AND watched;
    IF FOUND OR _c ? 'ask' OR current_setting('transaction_isolation') <> 'read committed' THEN
        _said := sagaflow.ask_providers(_id, _expected, _c, _calls, _answered, _atomic, _lead);
        IF _said NOT LIKE '% %' THEN
            RETURN nullif(_said, 'conflict');
        END IF;
    END IF;
    UPDATE sagaflow.run SET version = _version, state = _state, updated_at = _now,
        idle_since = to_timestamp(_idle_since), stuck = stuck AND _same_stall,
        format = greatest(format, _format)
    WHERE id = _id AND version = _expected RETURNING saga INTO _saga;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF _c ? 'ended' THEN
        INSERT INTO sagaflow.untallied VALUES (_id);
    END IF;
    IF _claim IS NOT NULL THEN
        INSERT INTO sagaflow.attempt (
            run_id, seq, id, step, side, kind, action, number, key, terms, queue, worker,
            started_at, lease_until, trial
        ) VALUES (
            _id, (_claim->0)::integer, (_claim->>1)::uuid, _claim->>2,
            _claim->>3, _claim->>4, _claim->>5, (_claim->6)::integer,
            (_claim->>7)::uuid, _claim->>8, _claim->>9, _claim->>10,
            to_timestamp((_claim->11)::float8), to_timestamp((_claim->12)::float8),
            coalesce(_said ^@ 'trial', false)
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
            SELECT _id, w->>0, to_timestamp((w->1)::float8), to_timestamp((w->>2)::float8), _saga,
                   CASE WHEN to_timestamp((w->1)::float8) > _now THEN 'due' ELSE 'next' END
            FROM jsonb_array_elements(_c->'wakes') w;
        END IF;
    END IF;
    IF _c ? 'holds' THEN
        DELETE FROM sagaflow.hold WHERE run_id = _id;
        INSERT INTO sagaflow.hold
        SELECT _id, _saga, h->>0, h->>1, h->>2, h->>3, h->>4, h->>5, to_timestamp((h->6)::float8),
               to_timestamp((h->>7)::float8), to_timestamp((h->>8)::float8)
        FROM jsonb_array_elements(_c->'holds') h;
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
    RETURN concat_ws(' ', date_part('epoch', sagaflow.now()), _said);
END $$;

-- Oldest first for each saga and state. Whatever could make one unfit afterwards raises its
-- version. Counters read a run's log until it is tallied, so until then it must stay whole.
CREATE OR REPLACE FUNCTION sagaflow.prunable(_age double precision, _limit bigint, _only_tallied boolean)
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
            SELECT FROM sagaflow.hold WHERE run_id = r.id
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
