-- The lanes in which wakes wait, so that a worker behind a backlog can choose (rule 20).

-- new: the run has not begun. next: it goes on at once. due: a retry or a timer. held: its
-- provider has given it a turn. A wake that names no saga is a lapsed lease's or a lock's.
ALTER TABLE sagaflow.wake
    ADD saga text COLLATE "C" NOT NULL DEFAULT '',
    ADD lane text COLLATE "C" NOT NULL DEFAULT 'due';
UPDATE sagaflow.wake SET saga = r.saga, lane = CASE r.version WHEN 0 THEN 'new' ELSE 'due' END
FROM sagaflow.run r WHERE r.id = run_id;
CREATE INDEX wake_lane ON sagaflow.wake (queue, lane, saga, due_at);

-- Until then, a wake is left to its message.
CREATE FUNCTION sagaflow.late_after() RETURNS interval LANGUAGE sql IMMUTABLE
AS $$ SELECT interval '0.5 s' $$;

-- The queue's lanes that have a late wake, at one index entry each, as [[lane, saga], ...].
-- NULL if there is none but the one that _run_id is in.
CREATE FUNCTION sagaflow.late_lanes(_queue text, _run_id text) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    _late timestamptz := sagaflow.now() - sagaflow.late_after();
BEGIN
    RETURN (
        WITH RECURSIVE head AS (
            (SELECT lane, saga, due_at FROM sagaflow.wake WHERE queue = _queue
             ORDER BY lane, saga, due_at LIMIT 1)
            UNION ALL
            SELECT next.* FROM head, LATERAL (
                SELECT lane, saga, due_at FROM sagaflow.wake
                WHERE queue = _queue AND (lane, saga) > (head.lane, head.saga)
                ORDER BY lane, saga, due_at LIMIT 1
            ) next
        )
        SELECT json_agg(json_build_array(lane, saga)) FROM head WHERE due_at <= _late
        HAVING bool_or((lane, saga) IS DISTINCT FROM (
            SELECT (lane, saga) FROM sagaflow.wake
            WHERE run_id = _run_id AND queue = _queue AND due_at <= _late + sagaflow.late_after()
        ))
    );
END $$;

-- Gives the caller the run that has waited longest in a lane, as if it had got its message. It
-- passes over one that a transaction holds, or whose message waits behind Celery's rate limit.
CREATE FUNCTION sagaflow.take_turn(_queue text, _lane text, _saga text) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    _now timestamptz := sagaflow.now();
    _run_id text;
BEGIN
    SET LOCAL synchronous_commit = off;
    UPDATE sagaflow.wake SET due_at = _now, sent_at = _now WHERE ctid = (
        SELECT ctid FROM sagaflow.wake w
        WHERE (queue, lane, saga) = (_queue, _lane, _saga)
        AND due_at <= _now - sagaflow.late_after() AND coalesce(sent_at <= _now, true)
        AND EXISTS (SELECT FROM sagaflow.run WHERE id = w.run_id FOR SHARE SKIP LOCKED)
        ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
    )
    RETURNING run_id INTO _run_id;
    RETURN _run_id;
END $$;
