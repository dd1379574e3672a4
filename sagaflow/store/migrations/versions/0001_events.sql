-- Choreography. No run that is started directly touches any of this.

-- Every published event. A pruned one loses its envelope, and still guards its id.
CREATE TABLE sagaflow.outbox (
    id text COLLATE "C" PRIMARY KEY,
    published_at timestamptz NOT NULL,
    event text NOT NULL,
    digest text NOT NULL,
    envelope text
);
CREATE INDEX outbox_by_time ON sagaflow.outbox (published_at, id) WHERE envelope IS NOT NULL;

-- What the transport has yet to confirm. Rows and not a cursor, which would skip an event whose
-- transaction commits late.
CREATE TABLE sagaflow.unrelayed (
    id text COLLATE "C" PRIMARY KEY,
    since timestamptz NOT NULL,
    due_at timestamptz NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    error text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX unrelayed_due ON sagaflow.unrelayed (due_at);

-- Has a row once a worker has had a transport. A publisher that lacks the settings must not
-- keep its events from other services, nor send them under another name.
CREATE TABLE sagaflow.transport (in_use boolean PRIMARY KEY CHECK (in_use), source text NOT NULL);

-- Kept here so that a process with older code still sets events aside for a new subscriber.
CREATE TABLE sagaflow.subscription (
    event text NOT NULL,
    saga text NOT NULL,
    queue text NOT NULL,
    -- Why it cannot be read from the transport.
    error text,
    PRIMARY KEY (event, saga)
);

-- An event on its way to one subscriber, until a worker that has the saga starts its run.
CREATE TABLE sagaflow.inbox (
    sha256 bytea NOT NULL,
    saga text NOT NULL,
    event text NOT NULL,
    queue text NOT NULL,
    arrived_at timestamptz NOT NULL,
    held_until timestamptz NOT NULL DEFAULT '-infinity',
    takes integer NOT NULL DEFAULT 0,
    body bytea NOT NULL,
    PRIMARY KEY (sha256, saga, event)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX inbox_line ON sagaflow.inbox (saga, event, arrived_at);

-- When workers were last told of a subscriber's inbox.
CREATE TABLE sagaflow.inbox_wake (
    saga text NOT NULL,
    event text NOT NULL,
    sent_at timestamptz NOT NULL,
    PRIMARY KEY (saga, event)
);

-- The event behind a run. The digest is of the payload as sent: the run's input is not, since a
-- model drops some fields and fills in others.
CREATE TABLE sagaflow.received (
    run_id text COLLATE "C" PRIMARY KEY,
    digest text NOT NULL,
    correlation text COLLATE "C" NOT NULL
);
CREATE INDEX received_by_correlation ON sagaflow.received (correlation);

-- The bytes behind an event's dead letter. NULL once pruned.
CREATE TABLE sagaflow.bad_event (
    run_id text COLLATE "C" PRIMARY KEY,
    body bytea
);

-- _known is {saga: queue}: the subscribers in the caller's code, which may not be recorded yet.
CREATE FUNCTION sagaflow.fan_out(_id text, _event text, _envelope text, _relay boolean, _known text)
RETURNS void LANGUAGE plpgsql AS $$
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

-- Returns 'new', 'repeat', or 'conflict' if a different event took the id first.
CREATE FUNCTION sagaflow.publish(
    _id text, _event text, _digest text, _envelope text, _relay boolean, _known text
) RETURNS text LANGUAGE plpgsql AS $$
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

-- Binds a run's id to one content, and returns the digest that it is bound to. NULL if the event
-- has the dead letter _unless: a person may have settled that by hand.
CREATE FUNCTION sagaflow.receive(_run_id text, _digest text, _correlation text, _unless text)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM sagaflow.bad_event WHERE run_id = _unless) THEN
        RETURN NULL;
    END IF;
    INSERT INTO sagaflow.received VALUES (_run_id, _digest, _correlation) ON CONFLICT DO NOTHING;
    RETURN (SELECT digest FROM sagaflow.received WHERE run_id = _run_id);
END $$;

-- Each subscriber with events waiting, and its oldest, at one index entry each.
CREATE VIEW sagaflow.inbox_head AS
WITH RECURSIVE head AS (
    (SELECT saga, event, queue, arrived_at FROM sagaflow.inbox
     ORDER BY saga, event, arrived_at LIMIT 1)
    UNION ALL
    SELECT next.* FROM head, LATERAL (
        SELECT saga, event, queue, arrived_at FROM sagaflow.inbox
        WHERE (saga, event) > (head.saga, head.event) ORDER BY saga, event, arrived_at LIMIT 1
    ) next
)
SELECT saga, event, coalesce(s.queue, head.queue) AS queue, arrived_at
FROM head LEFT JOIN sagaflow.subscription s USING (saga, event);
