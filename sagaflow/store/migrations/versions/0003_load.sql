-- One statement, so one snapshot. The rows are positional; store/runs.py names the fields.
-- A reader that has the log up to version _since gets only what is newer, the attempts in _again,
-- and the dead letters that can have changed. With _abridged, it gets of the rows before the last
-- past_rounds entry only those that the entry names.
CREATE FUNCTION sagaflow.load_v3(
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
                seq, id, step, side, kind, action, number, key, terms, queue, worker,
                date_part('epoch', started_at), date_part('epoch', lease_until), overdue,
                date_part('epoch', lost_at), outcome, end_seq, date_part('epoch', ended_at),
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
