-- Finding a run: its tags, and the start that stores them.

CREATE TABLE sagaflow.tag (
    run_id text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    value text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (run_id, name)
);
CREATE INDEX tag_by_value ON sagaflow.tag (name, value, created_at);

DROP FUNCTION sagaflow.start;

-- The caller is to send the wake-up unless _backlog of them wait already (NULL: whatever waits).
-- Returns the time, and 1 if it is to send; or NULL if the id is taken.
CREATE FUNCTION sagaflow.start(
    _id text, _saga text, _plan text, _input text, _secret text, _queue text,
    _deadline double precision, _backlog integer, _trace text, _lock text,
    _format integer DEFAULT 1, _carried text DEFAULT NULL, _tags text DEFAULT NULL
) RETURNS double precision[] LANGUAGE plpgsql AS $$
DECLARE
    _sent boolean := _backlog IS NULL;
    _now timestamptz := sagaflow.now();
BEGIN
    -- Format 1 would start an event's run without its carried values, and so in no tenant.
    IF _format = 1 THEN
        IF EXISTS (SELECT FROM sagaflow.received WHERE run_id = _id) THEN
            RAISE undefined_function
            USING MESSAGE = 'this process has an older sagaflow than its database: upgrade it';
        END IF;
    END IF;
    INSERT INTO sagaflow.run (
        id, created_at, updated_at, idle_since, deadline, secret,
        saga, queue, plan, input, trace, lock, format, carried
    )
    VALUES (_id, _now, _now, _now, _now + make_interval(secs => _deadline), _secret::uuid,
            _saga, _queue, _plan, _input, _trace, _lock, _format, _carried)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF _backlog > 0 AND current_setting('transaction_isolation') = 'serializable' THEN
        _sent := true; -- Counting would make any two starts conflict.
    ELSIF _backlog > 0 THEN
        _sent := sagaflow.waiting(_queue, _backlog) < _backlog;
    END IF;
    INSERT INTO sagaflow.wake
    VALUES (_id, _queue, _now, CASE WHEN _sent THEN _now END, _saga, 'new');
    IF _lock IS NOT NULL THEN
        INSERT INTO sagaflow.lock (run_id, key) VALUES (_id, _lock);
    END IF;
    IF _tags IS NOT NULL THEN
        INSERT INTO sagaflow.tag SELECT _id, key, value, _now FROM json_each_text(_tags::json);
    END IF;
    RETURN ARRAY[date_part('epoch', _now), _sent::integer];
END $$;

-- _runs is [[id, input, secret, lock, tags], ...]. Returns {id: time} for those whose id was free.
CREATE OR REPLACE FUNCTION sagaflow.start_many(
    _saga text, _plan text, _queue text, _deadline double precision, _trace text, _runs text,
    _format integer DEFAULT 1, _carried text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _run record;
    _at double precision;
    _ids text[] := '{}';
    _times double precision[] := '{}';
BEGIN
    -- In the order of their ids, so that two calls with ids in common cannot deadlock.
    FOR _run IN SELECT r FROM json_array_elements(_runs::json) r ORDER BY r->>0 LOOP
        _at := (sagaflow.start(_run.r->>0, _saga, _plan, _run.r->>1, _run.r->>2, _queue,
                               _deadline, 0, _trace, NULL, _format, _carried, _run.r->>4))[1];
        IF _at IS NOT NULL THEN
            _ids := array_append(_ids, _run.r->>0);
            _times := array_append(_times, _at);
        END IF;
    END LOOP;
    -- But in line for their locks in the order given.
    WITH locked AS (
        INSERT INTO sagaflow.lock (run_id, key)
        SELECT r->>0, r->>3 FROM json_array_elements(_runs::json) WITH ORDINALITY given (r, n)
        WHERE r->>3 IS NOT NULL AND r->>0 IN (SELECT unnest(_ids)) ORDER BY n
        RETURNING run_id, key
    )
    UPDATE sagaflow.run SET lock = locked.key FROM locked WHERE id = locked.run_id;
    RETURN (SELECT coalesce(json_object_agg(id, at), '{}') FROM unnest(_ids, _times) s (id, at));
END $$;
