-- Saves many different runs in one statement, and waits for the lock of none.
--
-- Each of _saves is positional; store/runs.py names the fields. _providers are all that they name.
-- Returns the time and, by run id, what there is to say of each: 'locked', or what save_v4 gave.
-- A run that is not named was saved.
--
-- Most saves only report an attempt and claim the next. Those are written together, by the rows'
-- addresses, so that no plan can depend on how full a table was. The others go through save_v4.
CREATE FUNCTION sagaflow.save_many(
    _saves text, _providers text, _format integer, _lead double precision
) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_memoize = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _names text[] := ARRAY(SELECT json_array_elements_text(_providers::json));
    _all jsonb := _saves::jsonb;
    _now timestamptz := sagaflow.now();
    _watched text[];
    _plain jsonb[];
    _runs tid[];
    _reported tid[];
    _others jsonb[];
    _said jsonb;
BEGIN
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- As in save_v4, `pause` waits for these.
    PERFORM pg_try_advisory_xact_lock_shared(hashtext('sagaflow.provider'), hashtext(name))
    FROM unnest(_names) name;
    _watched := ARRAY(SELECT name FROM sagaflow.provider WHERE name = ANY (_names) AND watched);

    SELECT array_agg(s) FILTER (WHERE way = 'plain'),
           array_agg(run) FILTER (WHERE way = 'plain'),
           array_agg(reported) FILTER (WHERE way = 'plain'),
           array_agg(s) FILTER (WHERE way = 'other'),
           jsonb_object_agg(s->>0, nullif(way, 'conflict'))
           FILTER (WHERE way IN ('locked', 'conflict'))
    INTO _plain, _runs, _reported, _others, _said
    FROM (
        SELECT s, r.ctid AS run, a.ctid AS reported, CASE
            WHEN coalesce(r.version, (SELECT version FROM sagaflow.run WHERE id = s->>0))
                IS DISTINCT FROM (s->1)::integer THEN 'conflict'
            WHEN r.ctid IS NULL THEN 'locked'
            WHEN NOT (s->8)::boolean OR s->>6 = ANY (_watched) OR s->>7 = ANY (_watched)
                OR a.ctid IS NULL AND report IS NOT NULL THEN 'other'
            ELSE 'plain' END AS way
        FROM (
            SELECT s, s->9->'report' AS report FROM jsonb_array_elements(_all) s OFFSET 0
        ) given
        LEFT JOIN LATERAL (
            SELECT ctid, version FROM sagaflow.run WHERE id = s->>0 FOR UPDATE SKIP LOCKED
        ) r ON true
        LEFT JOIN LATERAL (
            SELECT ctid FROM sagaflow.attempt WHERE run_id = s->>0 AND seq = (report->0)::integer
            AND id = (report->>9)::uuid OFFSET 0
        ) a ON true
        OFFSET 0
    ) sorted;

    IF _plain IS NOT NULL THEN
        WITH given AS MATERIALIZED (
            SELECT s->>0 AS id, s, run, reported, s->9->'claim' AS claim, s->9->'report' AS report,
                   s->9 ? 'ended' AS ended, s->9 ? 'wakes' AS woken
            FROM unnest(_plain, _runs, _reported) AS each(s, run, reported)
        ), runs AS (
            UPDATE sagaflow.run r SET version = (s->2)::integer, state = s->>3, updated_at = _now,
                idle_since = to_timestamp((s->>4)::float8), stuck = stuck AND (s->5)::boolean,
                format = greatest(format, _format)
            FROM given WHERE r.ctid = run
        ), ends AS (
            INSERT INTO sagaflow.untallied SELECT id FROM given WHERE ended
        ), claims AS (
            INSERT INTO sagaflow.attempt (
                run_id, seq, id, step, side, kind, action, number, key, terms, queue, worker,
                started_at, lease_until
            )
            SELECT id, (claim->0)::integer, (claim->>1)::uuid, claim->>2, claim->>3, claim->>4,
                claim->>5, (claim->6)::integer, (claim->>7)::uuid, claim->>8, claim->>9, claim->>10,
                to_timestamp((claim->11)::float8), to_timestamp((claim->12)::float8)
            FROM given WHERE claim IS NOT NULL
        ), wakes AS (
            DELETE FROM sagaflow.wake WHERE run_id = ANY (ARRAY(SELECT id FROM given WHERE woken))
        ), reports AS (
            UPDATE sagaflow.attempt a SET
                outcome = report->>1, end_seq = (report->2)::integer,
                ended_at = to_timestamp((report->3)::float8), result = report->>4,
                error_type = report->>5, error_text = report->>6,
                retry_after = (report->>7)::float8, conclusive = (report->8)::boolean,
                error_summary = report->>10
            FROM given WHERE a.ctid = reported
            RETURNING reported
        )
        SELECT ARRAY(
            SELECT reported FROM given WHERE reported IS NOT NULL EXCEPT SELECT * FROM reports
        ) INTO _reported;
        IF _reported <> '{}' THEN -- still_running needs no lock on the run.
            RAISE serialization_failure USING MESSAGE = 'an attempt has changed meanwhile';
        END IF;
    END IF;

    IF _others IS NOT NULL THEN
        -- All at once and in order, since another process may want the same ones.
        PERFORM FROM sagaflow.provider WHERE name = ANY (ARRAY(
            SELECT unnest(ARRAY[s->>6, s->>7, s->9->'failure'->>5]) FROM unnest(_others) s
            WHERE s->9 ? 'ask' OR s->>6 = ANY (_watched) OR s->>7 = ANY (_watched)
        )) ORDER BY name FOR UPDATE;
        SELECT coalesce(_said, '{}') || jsonb_object_agg(s->>0, sagaflow.save_v4(
            s->>0, (s->1)::integer, (s->2)::integer, s->>3, s->>9, (s->>4)::float8,
            (s->5)::boolean, _format, s->>6, s->>7, false, _lead
        )) INTO _said FROM unnest(_others) s;
    END IF;
    RETURN json_build_array(date_part('epoch', sagaflow.now()), coalesce(_said, '{}'));
END $$;
