-- Events: tags for their runs, and the links by which erasing a run finds its events.

-- The run that published it, if one did.
ALTER TABLE sagaflow.outbox ADD run_id text COLLATE "C";
-- The row of the outbox that it is a copy of, if it was published here.
ALTER TABLE sagaflow.inbox ADD event_id text COLLATE "C";
ALTER TABLE sagaflow.bad_event ADD event_id text COLLATE "C";

-- An envelope begins with its attributes, each as Python writes it in JSON.
CREATE TEMPORARY TABLE published ON COMMIT DROP AS
SELECT id, event, published_at, sha256(convert_to(envelope, 'UTF8')), (head[2]::json #>> '{}') AS source,
       (head[4]::json #>> '{}') COLLATE "C" AS correlation, head[3] AS time,
       left(encode(sha256(convert_to(format('[%s, %s]', head[2], head[1]), 'UTF8')), 'hex'), 32)
       AS ends_run_id
FROM sagaflow.outbox, regexp_match(left(envelope, 8000),
    '^{"specversion":"1.0","id":("(?:[^"\\]|\\.)*"),"source":("[^"\\]*"),"type":"[^"]*",'
    '"time":"([^"]*)","datacontenttype":"[^"]*","correlationid":("(?:[^"\\]|\\.)*")'
) head
WHERE head IS NOT NULL;

-- An earlier event belongs to the run, among those of its correlation, that last began an atomic
-- action before it.
WITH related AS (
    SELECT correlation, correlation AS run_id FROM published
    UNION
    SELECT correlation, run_id FROM sagaflow.received
    WHERE correlation IN (SELECT correlation FROM published)
), line AS (
    SELECT correlation, started_at AS at, run_id, NULL AS id
    FROM related JOIN sagaflow.attempt USING (run_id)
    WHERE outcome = 'applied' AND terms::jsonb ? 'atomic'
    UNION ALL
    SELECT correlation, published_at, NULL, id FROM published
), turns AS (
    SELECT *, count(run_id) OVER (PARTITION BY correlation ORDER BY at) AS turn FROM line
), owned AS (
    SELECT id, max(run_id) OVER (PARTITION BY correlation, turn) AS run_id FROM turns
)
UPDATE sagaflow.outbox o SET run_id = owned.run_id FROM owned
WHERE o.id = owned.id AND owned.run_id IS NOT NULL;

UPDATE sagaflow.inbox i SET event_id = p.id FROM published p WHERE i.sha256 = p.sha256;
UPDATE sagaflow.bad_event b SET event_id = p.id FROM published p WHERE sha256(b.body) = p.sha256;

UPDATE sagaflow.received r SET event = json_build_array(p.id, p.source, p.event, p.time)::text
FROM published p
WHERE r.event IS NULL AND right(r.run_id, 32) = p.ends_run_id
AND EXISTS (SELECT FROM sagaflow.run WHERE id = r.run_id);

CREATE INDEX outbox_by_run ON sagaflow.outbox (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX inbox_by_event ON sagaflow.inbox (event_id) WHERE event_id IS NOT NULL;
CREATE INDEX bad_event_by_event ON sagaflow.bad_event (event_id);

CREATE OR REPLACE FUNCTION sagaflow.fan_out(
    _id text, _event text, _envelope text, _relay boolean, _known text
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz := sagaflow.now();
    _body bytea := convert_to(_envelope, 'UTF8');
BEGIN
    INSERT INTO sagaflow.inbox (sha256, saga, event, queue, arrived_at, body, event_id)
    SELECT sha256(_body), saga, _event, queue, _now, _body, _id FROM (
        SELECT saga, queue FROM sagaflow.subscription WHERE event = _event
        UNION SELECT * FROM json_each_text(_known::json)
    ) subscribers
    ON CONFLICT DO NOTHING;
    IF _relay OR EXISTS (SELECT FROM sagaflow.transport) THEN
        -- On a replay, the count makes a relay that is under way leave the row.
        INSERT INTO sagaflow.unrelayed AS u (id, since, due_at) VALUES (_id, _now, _now)
        ON CONFLICT (id) DO UPDATE SET due_at = _now, attempts = u.attempts + 1, again = false;
    END IF;
END $$;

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
