-- Storms. A sink that people read gets one message for the alerts that share a cause.
--
-- Such an alert's delivery is held from the start, until `gather` counts it into a storm. A storm
-- keeps one of its deliveries for as long as it has alerts to tell of, and one more to say that it
-- is cleared. Those are taken, retried and ordered as any delivery is. The others are deleted.

-- The least time between two messages about a storm. NULL for a sink that gets every alert.
ALTER TABLE sagaflow.sink ADD COLUMN storm_gap interval;
UPDATE sagaflow.sink SET storm_gap = '15 min' WHERE name = 'slack';
UPDATE sagaflow.sink SET storm_gap = '1 min' WHERE name = 'pagerduty';

CREATE TABLE sagaflow.storm (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sink text NOT NULL,
    type text NOT NULL,
    cause text NOT NULL,
    -- The uid of its first alert.
    incident uuid NOT NULL,
    -- Its alerts: all of them, those that the sink has been told of, and its open dead letters.
    total integer NOT NULL DEFAULT 0,
    told integer NOT NULL DEFAULT 0,
    unresolved integer NOT NULL DEFAULT 0,
    -- The ids of its first few runs.
    examples text[] NOT NULL DEFAULT '{}',
    began_at timestamptz NOT NULL,
    grew_at timestamptz NOT NULL,
    -- Its next message is not sent before this. Unlike a delivery's, no failure moves it.
    due_at timestamptz NOT NULL
) WITH (fillfactor = 50);
CREATE INDEX storm_by_cause ON sagaflow.storm (cause, sink, id);

-- An open dead letter of a storm, or a stuck run, which has no `letter`.
CREATE TABLE sagaflow.storm_member (
    storm bigint NOT NULL REFERENCES sagaflow.storm ON DELETE CASCADE,
    sink text NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    letter integer
);
CREATE INDEX storm_member_by_storm ON sagaflow.storm_member (storm);
CREATE INDEX storm_member_by_letter ON sagaflow.storm_member (run_id, letter);

ALTER TABLE sagaflow.delivery
    -- The storm that it speaks for, and whether it says that the storm is cleared.
    ADD COLUMN storm bigint,
    ADD COLUMN clears boolean NOT NULL DEFAULT false;
CREATE UNIQUE INDEX delivery_of_storm ON sagaflow.delivery (storm, clears) WHERE storm IS NOT NULL;

-- One run may have thousands of alerts, all due at the same instant.
DROP INDEX sagaflow.alert_by_run, sagaflow.delivery_due;
CREATE INDEX alert_by_run ON sagaflow.alert (run_id, letter);
CREATE INDEX delivery_due ON sagaflow.delivery (sink, due_at, alert_id);

-- One that has been tried may have opened an incident of its own, so it goes on alone.
UPDATE sagaflow.delivery SET held_until = 'infinity'
WHERE attempts = 0 AND sink IN ('slack', 'pagerduty');
CREATE INDEX delivery_to_gather ON sagaflow.delivery (sink, alert_id) WHERE held_until = 'infinity';

CREATE OR REPLACE FUNCTION sagaflow.owe_alert() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO sagaflow.delivery (alert_id, sink, due_at, held_until)
    SELECT NEW.id, name, NEW.created_at, CASE
        WHEN storm_gap IS NOT NULL AND NEW.run_id <> '' THEN timestamptz 'infinity' ELSE '-infinity'
    END
    FROM sagaflow.sink;
    RETURN NULL;
END $$;

-- An alert's words, less what differs from run to run: indexes, counts of attempts, and the time at
-- which a call settles. The rest of `detail` has the kind of error. Words that this does not know
-- make more storms, and never hide one.
CREATE FUNCTION sagaflow.cause_of(_type text, _data json) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT encode(sha256(convert_to(regexp_replace(
        concat_ws(
            E'\n', _type, d->>'saga', d->>'action', d->>'reason',
            coalesce(d->>'summary', d->>'detail') -- With error_text, the detail may name its run.
        ),
        '\[\d+\]| after \d+ attempts?|\mattempt \d+|\. A slow call could still .*', '', 'g'
    ), 'UTF8')), 'hex')
    -- `->>` refuses a document that has an escaped NUL or a lone surrogate anywhere.
    FROM (SELECT replace(_data::text, '\u', '\/')::json) readable (d)
$$;

-- The storm that an alert belongs to, or NULL if it is news. A storm that the sink has yet to hear
-- of goes on even if it is cleared, or dead letters that come and go would be two messages each.
CREATE FUNCTION sagaflow.storm_for(_sink text, _cause text, _run_id text) RETURNS sagaflow.storm
LANGUAGE plpgsql AS $$
DECLARE
    _storm sagaflow.storm;
    _now timestamptz := sagaflow.now();
BEGIN
    SELECT * INTO _storm FROM sagaflow.storm WHERE cause = _cause AND sink = _sink
    ORDER BY id DESC LIMIT 1 FOR UPDATE;
    IF _storm.grew_at < _now - interval '1 hour' OR _storm.began_at < _now - interval '1 day'
    OR _storm.type = 'dead_letter.opened' AND _storm.told > 0 AND _storm.unresolved = 0 THEN
        RETURN NULL;
    END IF;
    -- No alert says that a run has moved again, so look, but not for each alert of a burst.
    IF _storm.type = 'run.stuck' AND _storm.told > 0 AND _storm.grew_at <= _now - interval '2 s'
    THEN
        PERFORM FROM sagaflow.storm_member m JOIN sagaflow.run r ON r.id = m.run_id
        WHERE m.storm = _storm.id AND r.id <> _run_id
        AND r.stuck AND r.state IN ('running', 'compensating') LIMIT 1;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN _storm;
END $$;

-- Counts an alert into its storm.
CREATE FUNCTION sagaflow.join_storm(_sink text, _alert sagaflow.alert) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz := sagaflow.now();
    _cause text := sagaflow.cause_of(_alert.type, _alert.data);
    _storm sagaflow.storm := sagaflow.storm_for(_sink, _cause, _alert.run_id);
    _opens boolean := _alert.type = 'dead_letter.opened';
    _tries integer;
BEGIN
    IF _storm.id IS NULL THEN
        INSERT INTO sagaflow.storm (sink, type, cause, incident, began_at, grew_at, due_at)
        VALUES (_sink, _alert.type, _cause, _alert.uid, _now, _now, _now) RETURNING * INTO _storm;
    ELSIF _opens AND _storm.unresolved = 0 THEN
        DELETE FROM sagaflow.delivery WHERE storm = _storm.id AND clears;
    END IF;
    IF _opens OR _alert.type = 'run.stuck' THEN
        INSERT INTO sagaflow.storm_member VALUES (_storm.id, _sink, _alert.run_id, _alert.letter);
    END IF;

    SELECT attempts INTO _tries FROM sagaflow.delivery WHERE storm = _storm.id AND NOT clears
    FOR UPDATE;
    IF _tries IS NULL THEN
        _storm.due_at := greatest(_storm.due_at, _now + interval '2 s');
        UPDATE sagaflow.delivery
        SET storm = _storm.id, due_at = _storm.due_at, held_until = '-infinity'
        WHERE alert_id = _alert.id AND sink = _sink;
    ELSE
        DELETE FROM sagaflow.delivery WHERE alert_id = _alert.id AND sink = _sink;
        -- The first message waits for a lull, so that it has the whole count. Moving it at most
        -- once a second spares the row a version for each alert.
        IF _storm.told = 0 AND _tries = 0
        AND _storm.due_at < least(_now + interval '4 s', _storm.began_at + interval '1 min') THEN
            _storm.due_at := least(_now + interval '5 s', _storm.began_at + interval '1 min');
            UPDATE sagaflow.delivery SET due_at = _storm.due_at
            WHERE storm = _storm.id AND NOT clears;
        END IF;
    END IF;

    IF cardinality(_storm.examples) < 5 AND _alert.run_id <> ALL (_storm.examples) THEN
        _storm.examples := _storm.examples || _alert.run_id;
    END IF;
    UPDATE sagaflow.storm SET total = total + 1, unresolved = unresolved + _opens::integer,
        examples = _storm.examples, grew_at = _now, due_at = _storm.due_at
    WHERE id = _storm.id;
END $$;

-- Takes a resolved dead letter out of its storm. The last one clears it.
CREATE FUNCTION sagaflow.leave_storm(_sink text, _alert sagaflow.alert) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    _storm sagaflow.storm;
BEGIN
    DELETE FROM sagaflow.storm_member
    WHERE run_id = _alert.run_id AND letter = _alert.letter AND sink = _sink
    RETURNING storm INTO _storm.id;
    IF NOT FOUND THEN
        -- Its opening went alone. So must this, to close that incident or to stay behind it.
        IF _sink = 'pagerduty' OR EXISTS (
            SELECT FROM sagaflow.alert a JOIN sagaflow.delivery d ON d.alert_id = a.id
            WHERE a.run_id = _alert.run_id AND a.letter = _alert.letter AND a.id < _alert.id
            AND d.sink = _sink
        ) THEN
            UPDATE sagaflow.delivery SET held_until = '-infinity'
            WHERE alert_id = _alert.id AND sink = _sink;
        ELSE
            PERFORM sagaflow.join_storm(_sink, _alert);
        END IF;
        RETURN;
    END IF;

    UPDATE sagaflow.storm SET unresolved = unresolved - 1 WHERE id = _storm.id
    RETURNING * INTO _storm;
    IF _storm.unresolved > 0 THEN
        DELETE FROM sagaflow.delivery WHERE alert_id = _alert.id AND sink = _sink;
        RETURN;
    END IF;
    IF _storm.told > 0 THEN  -- No more will come, so there is nothing to wait for.
        UPDATE sagaflow.storm SET due_at = least(due_at, sagaflow.now()) WHERE id = _storm.id
        RETURNING * INTO _storm;
        UPDATE sagaflow.delivery SET due_at = _storm.due_at
        WHERE storm = _storm.id AND attempts = 0;
    END IF;
    UPDATE sagaflow.delivery SET storm = _storm.id, clears = true, held_until = '-infinity'
    WHERE alert_id = _alert.id AND sink = _sink;
END $$;

-- One writer of a sink's storms at a time, until its commit.
CREATE FUNCTION sagaflow.lock_storms(_sink text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock('sagaflow.storm'::regclass::oid::integer, hashtext(_sink))
$$;

-- Counts a sink's oldest new alerts into storms, and returns how many. A storm fills these tables
-- faster than they are analysed, so the planner is kept to the indexes.
CREATE FUNCTION sagaflow.gather(_sink text, _limit integer) RETURNS integer
LANGUAGE plpgsql SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off AS $$
DECLARE
    _ids bigint[];
    _id bigint;
    _alert sagaflow.alert;
BEGIN
    PERFORM sagaflow.lock_storms(_sink);
    _ids := ARRAY(
        SELECT alert_id FROM sagaflow.delivery WHERE sink = _sink AND held_until = 'infinity'
        ORDER BY alert_id LIMIT _limit FOR UPDATE
    );
    FOREACH _id IN ARRAY _ids LOOP
        SELECT * INTO _alert FROM sagaflow.alert WHERE id = _id;
        IF _alert.type = 'dead_letter.resolved' THEN
            PERFORM sagaflow.leave_storm(_sink, _alert);
        ELSE
            PERFORM sagaflow.join_storm(_sink, _alert);
        END IF;
    END LOOP;
    RETURN cardinality(_ids);
END $$;

-- The sink has taken a storm's message, which gave the count `_told`. If the storm has grown
-- meanwhile, the delivery stays, to be the next message.
CREATE FUNCTION sagaflow.storm_told(_sink text, _alert_id bigint, _told integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    _storm sagaflow.storm;
BEGIN
    PERFORM sagaflow.lock_storms(_sink);
    SELECT s.* INTO _storm FROM sagaflow.storm s JOIN sagaflow.delivery d ON d.storm = s.id
    WHERE d.alert_id = _alert_id AND d.sink = _sink AND s.told < _told;
    IF NOT FOUND THEN  -- Another sweeper has sent the same, or more.
        RETURN;
    END IF;
    UPDATE sagaflow.storm SET told = _told, due_at = sagaflow.now() + CASE
        WHEN type = 'dead_letter.opened' AND unresolved = 0 THEN '0'
        ELSE (SELECT storm_gap FROM sagaflow.sink WHERE name = _sink)
    END
    WHERE id = _storm.id RETURNING * INTO _storm;
    IF _storm.told < _storm.total THEN
        UPDATE sagaflow.delivery
        SET due_at = _storm.due_at, held_until = '-infinity', attempts = 0, error = NULL
        WHERE alert_id = _alert_id AND sink = _sink;
    ELSE
        DELETE FROM sagaflow.delivery WHERE alert_id = _alert_id AND sink = _sink;
    END IF;
END $$;
