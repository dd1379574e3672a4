-- What a sweeper does for providers: it wakes the held runs whose turn has come, and alerts
-- outages. It waits for no lock.

-- Wakes up to _most of the holds that have one of _stakes. Sagas and lanes take turns, and a turn
-- of a run that has not begun costs _cost_of_new of any other's (rule 20).
CREATE FUNCTION sagaflow.release(
    _provider text, _stakes text[], _most integer, _cost_of_new integer, _in_a_wave boolean
) RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
    _now timestamptz := sagaflow.now();
    _count integer;
BEGIN
    IF _most <= 0 THEN
        RETURN 0;
    END IF;
    WITH RECURSIVE line AS (
        (SELECT stake, lane, saga FROM sagaflow.hold
         WHERE provider = _provider AND released_at IS NULL ORDER BY stake, lane, saga LIMIT 1)
        UNION ALL
        SELECT next.* FROM line, LATERAL (
            SELECT stake, lane, saga FROM sagaflow.hold
            WHERE provider = _provider AND released_at IS NULL
            AND (stake, lane, saga) > (line.stake, line.lane, line.saga)
            ORDER BY stake, lane, saga LIMIT 1
        ) next
    ), chosen AS (
        SELECT run_id, step, side FROM line, LATERAL (
            SELECT *, row_number() OVER (ORDER BY since) AS place FROM (
                SELECT run_id, step, side, since FROM sagaflow.hold h
                WHERE provider = _provider AND released_at IS NULL
                AND (stake, lane, saga) = (line.stake, line.lane, line.saga)
                AND EXISTS (SELECT FROM sagaflow.run WHERE id = h.run_id FOR UPDATE SKIP LOCKED)
                ORDER BY since LIMIT _most
            ) first
        ) placed
        WHERE stake = ANY (_stakes)
        ORDER BY stake <> 'urgent',
                 (place - random()) * CASE lane WHEN 'new' THEN _cost_of_new ELSE 1 END
        LIMIT _most
    ), released AS (
        UPDATE sagaflow.hold h SET released_at = _now FROM chosen c
        WHERE (h.run_id, h.step, h.side) = (c.run_id, c.step, c.side)
        RETURNING h.*
    ), news AS (
        UPDATE sagaflow.run SET version = version + 1
        WHERE id = ANY (ARRAY(SELECT run_id FROM released))
    ), woken AS (
        -- One that has been given a turn must not wait for it again behind a backlog.
        INSERT INTO sagaflow.wake AS w (run_id, queue, due_at, saga, lane)
        SELECT DISTINCT ON (run_id, queue) run_id, queue,
               CASE WHEN _in_a_wave THEN _now ELSE _now - sagaflow.late_after() END,
               saga, CASE WHEN _in_a_wave THEN lane ELSE 'held' END
        FROM released
        ON CONFLICT (run_id, queue) DO UPDATE
        SET due_at = least(w.due_at, excluded.due_at), lane = excluded.lane
    )
    SELECT count(*) INTO _count FROM released;
    RETURN _count;
END $$;

-- For a provider that has come up. One that keeps going down must stay up for longer.
CREATE FUNCTION sagaflow.outage_ends_at(p sagaflow.provider) RETURNS timestamptz LANGUAGE sql STABLE
AS $$ SELECT p.opened_at + CASE WHEN p.flaps < 2 THEN interval '5 s' ELSE '5 min' END $$;

-- Alerts an outage that has begun, or one that has ended. Returns the alert, if any.
CREATE FUNCTION sagaflow.announce(p sagaflow.provider) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz := sagaflow.now();
    _type text;
    _detail text;
    _data jsonb;
BEGIN
    IF p.outage IS NULL THEN
        UPDATE sagaflow.provider SET outage = nextval('sagaflow.outage') WHERE name = p.name
        RETURNING outage INTO p.outage;
        _type := 'provider.down';
        _detail := format(
            '%s is down%s: several calls in a row have failed (%s)', p.name,
            CASE WHEN p.working <> '{}' THEN ' for ' || array_to_string(p.failing, ', ') END, p.error
        ) || CASE WHEN p.held_until <= _now THEN '' ELSE format(
            '. Its actions are held, and go on by themselves if it answers before %s UTC',
            to_char(p.held_until AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI')
        ) END;
    ELSIF NOT p.down AND sagaflow.outage_ends_at(p) <= _now THEN
        UPDATE sagaflow.provider SET outage = NULL, outage_since = NULL WHERE name = p.name;
        _type := 'provider.up';
        _detail := format(
            '%s %s. It had been down since %s UTC', p.name,
            CASE WHEN p.error IS NULL THEN 'holds nothing, and is taken to be up until it is called'
            ELSE 'is up again' END,
            to_char(p.outage_since AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI')
        );
    ELSE
        RETURN NULL;
    END IF;
    _data := jsonb_build_object(
        'run_id', '', 'saga', '', 'action', NULL, 'provider', p.name, 'reason', 'down',
        'detail', _detail, 'commands', jsonb_build_array(
            CASE _type WHEN 'provider.down' THEN 'sagaflow providers'
            ELSE 'sagaflow dlq list --summary' END
        )
    );
    INSERT INTO sagaflow.alert (run_id, letter, type, data, created_at)
    VALUES ('', p.outage, _type, _data::json, _now);
    RETURN jsonb_build_array(jsonb_build_array(_type, _data));
END $$;

-- One pass over the providers. A call may be given a turn that is _lead ahead. Returns, as JSON:
-- how many holds it has released, in how many seconds there will be more, whether a limit is in
-- use so that there may be more at any moment, and the alerts.
CREATE FUNCTION sagaflow.release_held(_lead interval, _batch integer, _cost_of_new integer)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    p sagaflow.provider;
    _now timestamptz := sagaflow.now();
    _count integer := 0;
    _next timestamptz;
    _busy boolean := false;
    _alerts jsonb := '[]';
    _stale_at timestamptz;
    _in_waves boolean;
    _stakes text[];
    _trial_stakes text[];
    _room integer;
    _wave integer;
    _released integer;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtext('sagaflow.hold'), 0) THEN
        RETURN '[0, 0.02, true, []]'; -- Another sweeper is at it.
    END IF;
    SET LOCAL synchronous_commit = off; -- What a crash loses of this is done again.
    FOR p IN SELECT * FROM sagaflow.provider LOOP
        _busy := _busy OR coalesce(p.spacing IS NOT NULL OR p.concurrency IS NOT NULL, false)
            AND coalesce(p.last_call_at > _now - interval '2 s', false);
        IF p.down AND NOT sagaflow.holds_any(p.name, NULL) THEN -- No trial may ever come.
            _stale_at := greatest(p.failed_at, p.last_call_at) + interval '1 hour';
            _next := least(_next, greatest(_stale_at, _now));
            PERFORM FROM sagaflow.provider
            WHERE name = p.name AND _stale_at <= _now FOR UPDATE SKIP LOCKED;
            IF FOUND THEN
                PERFORM sagaflow.bring_up(p.name, false);
            END IF;
        END IF;
        _in_waves := coalesce(NOT p.down AND p.opened_at > _now - interval '10 s', false);
        IF _in_waves OR p.outage_since IS NOT NULL AND (p.outage IS NULL OR NOT p.down) THEN
            PERFORM FROM sagaflow.provider WHERE name = p.name FOR UPDATE SKIP LOCKED;
            IF NOT FOUND THEN
                _next := _now;
                CONTINUE;
            END IF;
            SELECT * INTO p FROM sagaflow.provider WHERE name = p.name;
            IF p.outage_since IS NOT NULL THEN
                _alerts := _alerts || coalesce(sagaflow.announce(p), '[]');
            END IF;
            IF NOT p.down AND p.outage_since IS NOT NULL THEN
                _next := least(_next, greatest(sagaflow.outage_ends_at(p), _now));
            END IF;
        END IF;
        CONTINUE WHEN NOT sagaflow.holds_any(p.name, NULL);

        IF p.paused OR p.down THEN -- They have another way (rule 19).
            _count := _count + sagaflow.release(p.name, '{fallback}', _batch, _cost_of_new, true);
        END IF;
        CONTINUE WHEN p.paused;

        p.calls := sagaflow.under_way(p.calls);
        _room := sagaflow.room(p, _now, _now + _lead);
        IF p.concurrency <= cardinality(p.calls) THEN
            _busy := true;
            CONTINUE;
        ELSIF _room <= 0 THEN
            _next := least(_next, p.last_call_at + p.spacing - _lead);
            CONTINUE;
        END IF;
        _released := (SELECT count(*) FROM (
            SELECT FROM sagaflow.hold WHERE provider = p.name
            AND released_at > _now - sagaflow.grace(p) LIMIT coalesce(_room, 1)
        ) on_their_way);
        IF _room IS NOT NULL AND NOT p.down OR _released > 0 THEN
            _next := least(_next, _now + least(sagaflow.grace(p), coalesce(p.spacing, '1 s')));
        END IF;

        _stakes := CASE
            WHEN NOT p.down OR _now >= p.held_until AND p.turns_away
            THEN '{urgent,safe,risky,fallback}'
            WHEN _now >= p.held_until THEN '{urgent,safe}' ELSE '{urgent}' END;
        IF p.down AND _now < p.held_until THEN
            _next := least(_next, p.held_until);
        END IF;
        IF p.down AND _released = 0 AND NOT sagaflow.is_on_trial(p) THEN
            _trial_stakes := ARRAY(
                SELECT stake FROM unnest('{safe,risky}'::text[]) stake
                WHERE stake <> ALL (_stakes) AND sagaflow.holds_any(p.name, stake)
                AND sagaflow.trial_at(p, stake = 'risky') <= _now
            );
            IF cardinality(_trial_stakes) = 2 AND NOT p.turns_away THEN
                _trial_stakes := '{risky}'; -- The safe ones have had five minutes.
            END IF;
            -- Runs that have not begun get every other trial.
            _released := sagaflow.release(
                p.name, _trial_stakes, least(cardinality(_trial_stakes), 1),
                p.trials % 2 * 1000000, false
            );
            _count := _count + _released;
            _next := least(_next, (
                SELECT min(greatest(sagaflow.trial_at(p, stake = 'risky'), _now + '0.02 s'))
                FROM unnest('{safe,risky}'::text[]) stake WHERE sagaflow.holds_any(p.name, stake)
            ));
        END IF;

        _wave := NULL;
        IF _in_waves AND NOT p.down THEN -- 2, then twice as many every half second.
            _wave := 2 ^ (2 + floor(2 * date_part('epoch', _now - p.opened_at))) - 2 - p.let_go;
            _next := least(_next, _now + interval '0.1 s');
        END IF;
        _released := sagaflow.release(
            p.name, _stakes, least(_room - _released, _wave, _batch), _cost_of_new,
            _room IS NULL AND _stakes <> '{urgent}'
        );
        _count := _count + _released;
        IF _wave IS NOT NULL AND _released > 0 THEN
            UPDATE sagaflow.provider SET let_go = let_go + _released WHERE name = p.name;
        END IF;
    END LOOP;
    RETURN json_build_array(_count, date_part('epoch', _next - _now), _busy, _alerts);
END $$;

-- With that stake, or with NULL any. Its plan must be the index's even while the table is empty.
CREATE FUNCTION sagaflow.holds_any(_provider text, _stake text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN coalesce((
        SELECT stake = coalesce(_stake, stake) FROM sagaflow.hold
        WHERE provider = _provider AND stake >= coalesce(_stake, '') AND released_at IS NULL
        ORDER BY stake LIMIT 1
    ), false);
END $$;
