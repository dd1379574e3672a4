-- A live run asks for its lock. A final one leaves the line, and gives the lock to the first in
-- it, who is returned. Until that has been done the run keeps a wake, so neither a crash nor a
-- call that gives up can strand the line.
CREATE OR REPLACE FUNCTION sagaflow.pass_lock(_run_id text, _key text)
RETURNS TABLE (holder text, holder_queue text) LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
    _ended boolean;
    _now timestamptz := sagaflow.now();
BEGIN
    -- Taken before any run's lock, and by nothing else, so it cannot deadlock with a save.
    PERFORM pg_advisory_xact_lock(hashtext('sagaflow.lock'), hashtext(_key));
    -- A caller's open transaction may hold a run for long, and the whole line is waiting for us.
    SET LOCAL lock_timeout = '250ms';
    SELECT state IN ('completed', 'compensated', 'closed') INTO _ended
    FROM sagaflow.run WHERE id = _run_id;
    -- Above this level our snapshot is older than that lock. Writing the first rows of the line
    -- makes one of two calls fail and start afresh, or a run could leave without seeing the one
    -- that waits, or wait behind one that has left.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        UPDATE sagaflow.lock SET held = held WHERE run_id IN (
            SELECT run_id FROM sagaflow.lock WHERE key = _key AND held
            UNION (SELECT run_id FROM sagaflow.lock WHERE key = _key ORDER BY place LIMIT 1)
        );
    END IF;
    IF _ended THEN
        DELETE FROM sagaflow.lock WHERE run_id = _run_id;
        IF FOUND THEN
            PERFORM sagaflow.note(_run_id, 'lock_released');
        END IF;
    END IF;
    -- One that asks touches no other run. Whoever is ahead of it has yet to ask, or to leave.
    UPDATE sagaflow.lock SET held = true
    WHERE run_id = (SELECT run_id FROM sagaflow.lock WHERE key = _key ORDER BY place LIMIT 1)
    AND (_ended OR run_id = _run_id)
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
EXCEPTION WHEN lock_not_available THEN
    RETURN;
END $$;
