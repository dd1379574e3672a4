-- Events, with tags for their runs.

-- Starts the runs of events in the order given, and so puts them in line for their locks. It is one
-- commit, since only one worker at a time can do this for a subscriber. For each it returns what
-- `receive` does, and whether the caller is to send a wake-up.
CREATE OR REPLACE FUNCTION sagaflow.start_events(
    _saga text, _plan text, _queue text, _deadline double precision, _backlog integer,
    _format integer, _events json
) RETURNS TABLE (bound_to text, send boolean) LANGUAGE plpgsql AS $$
DECLARE
    e record;
BEGIN
    FOR e IN SELECT * FROM json_to_recordset(_events) given (
        id text, digest text, correlation text, unless text, event text,
        input text, secret text, trace text, lock text, carried text, tags text
    ) LOOP
        bound_to := NULL;
        send := false;
        IF NOT EXISTS (SELECT FROM sagaflow.bad_event WHERE run_id = e.unless) THEN
            INSERT INTO sagaflow.received VALUES (e.id, e.digest, e.correlation, e.event)
            ON CONFLICT DO NOTHING;
            SELECT digest INTO bound_to FROM sagaflow.received WHERE run_id = e.id;
        END IF;
        IF bound_to = e.digest THEN
            e.secret := coalesce((
                SELECT encode(substr(sha256(convert_to(secret || e.event, 'UTF8')), 1, 16), 'hex')
                FROM sagaflow.subscription WHERE (event, saga) = (e.event::json->>2, _saga)
            ), e.secret);
            send := (sagaflow.start(e.id, _saga, _plan, e.input, e.secret, _queue, _deadline,
                                    _backlog, e.trace, e.lock, _format, e.carried, e.tags))[2] = 1;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
