-- Events: tags for their runs, and the links by which erasing a run finds its events.

-- The run that published it, if one did.
ALTER TABLE sagaflow.outbox ADD run_id text COLLATE "C";

-- An envelope begins with its attributes, each as Python writes it in JSON.
CREATE TEMPORARY TABLE published ON COMMIT DROP AS
SELECT id, event, published_at, (head[2]::json #>> '{}') AS source,
       (head[4]::json #>> '{}') COLLATE "C" AS correlation, head[3] AS time,
       left(encode(sha256(convert_to(format('[%s, %s]', head[2], head[1]), 'UTF8')), 'hex'), 32)
       AS ends_run_id
FROM sagaflow.outbox, regexp_match(left(envelope, 8000),
    '^{"specversion":"1.0","id":("(?:[^"\\]|\\.)*"),"source":("[^"\\]*"),"type":"[^"]*",'
    '"time":"([^"]*)","datacontenttype":"[^"]*","correlationid":("(?:[^"\\]|\\.)*")'
) head
WHERE head IS NOT NULL;

-- An earlier event is the run's whose correlation it has, and in whose attempt it was published.
UPDATE sagaflow.outbox o SET run_id = a.run_id
FROM published p, LATERAL (
    SELECT p.correlation UNION SELECT run_id FROM sagaflow.received WHERE correlation = p.correlation
) related (run_id), sagaflow.attempt a
WHERE o.id = p.id AND a.run_id = related.run_id
AND p.published_at BETWEEN a.started_at AND a.ended_at + interval '50 ms';

UPDATE sagaflow.received r SET event = json_build_array(p.id, p.source, p.event, p.time)::text
FROM published p
WHERE r.event IS NULL AND right(r.run_id, 32) = p.ends_run_id
AND EXISTS (SELECT FROM sagaflow.run WHERE id = r.run_id);

CREATE INDEX outbox_by_run ON sagaflow.outbox (run_id) WHERE run_id IS NOT NULL;

DROP FUNCTION sagaflow.publish;

-- Returns 'new', 'repeat', or 'conflict' if a different event took the id first.
CREATE FUNCTION sagaflow.publish(
    _id text, _event text, _digest text, _envelope text, _relay boolean, _known text,
    _source text DEFAULT NULL, _carried text DEFAULT NULL, _run_id text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO sagaflow.outbox
    VALUES (_id, sagaflow.now(), _event, _digest, _envelope, _source, _carried, _run_id)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        PERFORM FROM sagaflow.outbox WHERE id = _id AND digest = _digest;
        RETURN CASE WHEN FOUND THEN 'repeat' ELSE 'conflict' END;
    END IF;
    PERFORM sagaflow.fan_out(_id, _event, _envelope, _relay, _known);
    RETURN 'new';
END $$;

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
            IF NOT FOUND THEN -- Format 1 wrote this row and its run apart, and never encrypted it.
                UPDATE sagaflow.received SET digest = e.digest, event = e.event
                WHERE run_id = e.id AND event IS NULL
                AND NOT EXISTS (SELECT FROM sagaflow.run WHERE id = e.id);
            END IF;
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
