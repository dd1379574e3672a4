-- What encryption needs: a start of many runs, each with values for it alone, and one alert.

-- Whoever lacks a key gives its alert the same uid as the others do.
CREATE UNIQUE INDEX alert_of_missing_key ON sagaflow.alert (uid) WHERE type = 'key.missing';

-- _runs is [[id, input, secret, lock, tags, carried, trace], ...]. Returns {id: time} for those
-- whose id was free.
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
        _at := (sagaflow.start(
            _run.r->>0, _saga, _plan, _run.r->>1, _run.r->>2, _queue, _deadline, 0,
            coalesce(_run.r->>6, _trace), NULL, _format, coalesce(_run.r->>5, _carried), _run.r->>4
        ))[1];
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
