-- Finding a run: its tags, the start that stores them, and the index of ids.

CREATE TABLE sagaflow.tag (
    run_id text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    value text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (run_id, name)
);
CREATE INDEX tag_by_value ON sagaflow.tag (name, value, created_at);

-- The newest _limit runs below (_at, _after) that have this tag. Left to itself, the planner would
-- sort all the runs of a common tag.
CREATE FUNCTION sagaflow.ids_tagged(
    _name text, _value text,
    _since timestamptz, _until timestamptz, _at timestamptz, _after text, _limit integer
) RETURNS TABLE (created_at timestamptz, id text) LANGUAGE sql STABLE
SET jit = off SET enable_sort = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
    SELECT created_at, run_id FROM sagaflow.tag
    WHERE name = _name AND value = _value AND created_at BETWEEN _since AND least(_until, _at)
    AND (created_at, run_id) < (_at, _after)
    ORDER BY created_at DESC, run_id DESC LIMIT _limit
$$;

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

-- The index of ids, which store/id_index.py explains.

-- Runs that are in no block yet. A start only appends here, and so shares nothing with another.
CREATE TABLE sagaflow.unindexed (
    created_at timestamptz NOT NULL,
    is_ascii boolean NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    saga text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);

CREATE TABLE sagaflow.id_block (
    oldest timestamptz NOT NULL,
    newest timestamptz NOT NULL,
    has_room boolean NOT NULL,
    saga text NOT NULL,
    -- What its runs ended as. NULL if they were live when they were packed.
    state text,
    signature bytea NOT NULL,
    -- The ids in one letter case, with an X before and after each.
    folded text COLLATE "C" NOT NULL,
    ids text[] COLLATE "C" NOT NULL,
    times timestamptz[] NOT NULL
);
-- A search reads every signature, so those stay in the row. Nothing waits to be decompressed.
ALTER TABLE sagaflow.id_block
    ALTER saga SET STORAGE PLAIN, ALTER state SET STORAGE PLAIN, ALTER signature SET STORAGE PLAIN,
    ALTER folded SET STORAGE EXTERNAL, ALTER ids SET STORAGE EXTERNAL,
    ALTER times SET STORAGE EXTERNAL;
CREATE INDEX id_block_by_age ON sagaflow.id_block (newest);
CREATE INDEX id_block_with_room ON sagaflow.id_block (saga) WHERE has_room;

-- By way of bytes, since a database encoded as SQL_ASCII counts each as a character.
CREATE FUNCTION sagaflow.is_ascii(_text text) RETURNS boolean LANGUAGE sql STABLE
AS $$ SELECT octet_length(_text) = length(convert_to(_text, 'UTF8'), 'UTF8') $$;

-- A trigger, so that it also sees a start that was waiting for this migration to commit. It runs
-- as its owner, since a role with rights to the older tables alone may fire it.
CREATE FUNCTION sagaflow.index_later() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog AS $$
BEGIN
    INSERT INTO sagaflow.unindexed
    VALUES (NEW.created_at, sagaflow.is_ascii(NEW.id), NEW.id, NEW.saga);
    RETURN NULL;
END $$;
CREATE TRIGGER index_later AFTER INSERT ON sagaflow.run
FOR EACH ROW EXECUTE FUNCTION sagaflow.index_later();

-- Only a copy is made while the table is locked. The sweeper does the rest.
INSERT INTO sagaflow.unindexed
SELECT created_at, sagaflow.is_ascii(id), id, saga FROM sagaflow.run ORDER BY created_at;

-- Deletes up to _limit unindexed runs, and the blocks that have room for them. Returns their number
-- and the runs of both, oldest first, as [count, [[saga, state, created_at, id], ...]].
CREATE FUNCTION sagaflow.take_unindexed(_limit integer) RETURNS text
LANGUAGE sql SET jit = off AS $$
    WITH taken AS (
        DELETE FROM sagaflow.unindexed
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM sagaflow.unindexed LIMIT _limit))
        RETURNING saga, created_at, run_id, (
            SELECT coalesce(ended_as, state) FROM sagaflow.run
            WHERE id = run_id AND state NOT IN ('running', 'compensating', 'parked')
        ) AS state
    ), reopened AS (
        DELETE FROM sagaflow.id_block
        WHERE has_room AND (saga, coalesce(state, '')) IN (
            SELECT saga, coalesce(state, '') FROM taken
        )
        RETURNING saga, state, times, ids
    )
    SELECT json_build_array((SELECT count(*) FROM taken), coalesce(
        json_agg(json_build_array(saga, state, created_at, run_id) ORDER BY created_at), '[]'
    ))::text FROM (
        SELECT saga, state, created_at, run_id FROM taken
        UNION ALL SELECT saga, state, unnest(times), unnest(ids) FROM reopened
    ) runs
$$;

-- The newest _limit runs below (_at, _after) whose folded ids have _part, which sets _bits in a
-- signature. _matched are the unindexed ids beyond ASCII that have it. A run in _state has one of
-- _stored_as in its row, and some in other states are returned too. It is STABLE, so it reads both
-- tables as of one moment, and misses no run that is being packed.
CREATE FUNCTION sagaflow.ids_with(
    _part text, _bits integer[], _matched text[], _saga text, _state text, _stored_as text[],
    _since timestamptz, _until timestamptz, _at timestamptz, _after text, _limit integer
) RETURNS TABLE (created_at timestamptz, id text) LANGUAGE plpgsql STABLE
SET jit = off SET enable_sort = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    _whole text := nullif(btrim(_part, 'X'), _part);
    _block record;
    _mixed boolean;
    _times timestamptz[];
    _ids text[] COLLATE "C";
BEGIN
    _until := least(_until, _at);
    SELECT array_agg(created_at), array_agg(run_id) INTO _times, _ids FROM (
        SELECT created_at, run_id FROM sagaflow.unindexed
        WHERE CASE WHEN is_ascii THEN strpos('X' || lower(run_id) || 'X', _part) > 0
                   ELSE run_id IN (SELECT unnest(_matched)) END
        AND saga = coalesce(_saga, saga)
        AND created_at BETWEEN _since AND _until AND (created_at, run_id) < (_at, _after)
        ORDER BY created_at DESC, run_id DESC LIMIT _limit
    ) newest;
    FOR _block IN
        SELECT * FROM sagaflow.id_block
        WHERE newest >= _since AND oldest <= _until AND saga = coalesce(_saga, saga)
        AND (_state IS NULL OR state IS NULL OR state = _state)
        AND get_bit(signature, _bits[1]) = 1
        AND NOT EXISTS (SELECT FROM unnest(_bits) one WHERE get_bit(signature, one) = 0 OFFSET 0)
        ORDER BY newest DESC
    LOOP
        -- Blocks overlap in time, so a full list is final only once the rest are older than it.
        EXIT WHEN _block.newest < _since;
        _mixed := _state IS NOT NULL AND _block.state IS NULL;
        IF _mixed THEN
            CONTINUE WHEN NOT EXISTS (
                SELECT FROM sagaflow.run WHERE state = ANY (_stored_as) AND saga = _block.saga
                AND created_at BETWEEN _block.oldest AND _block.newest
            );
        END IF;
        CONTINUE WHEN strpos(_block.folded, _part) = 0;
        SELECT _times || array_agg(t), _ids || array_agg(i) INTO _times, _ids FROM (
            SELECT unnest(_block.times) t, unnest(_block.ids) i,
                unnest((string_to_array(_block.folded, 'X'))[2:]) f
        ) line
        WHERE CASE WHEN _whole IS NULL THEN strpos(f, _part) > 0 ELSE f = _whole END
        AND t BETWEEN _since AND _until AND (t, i) < (_at, _after) AND (NOT _mixed OR t IN (
            SELECT created_at FROM sagaflow.run WHERE state = ANY (_stored_as)
            AND saga = _block.saga AND created_at BETWEEN _block.oldest AND _block.newest
        ));
        IF cardinality(_ids) >= _limit THEN
            SELECT array_agg(t), array_agg(i), min(t) INTO _times, _ids, _since FROM (
                SELECT * FROM unnest(_times, _ids) found (t, i) ORDER BY t DESC, i DESC LIMIT _limit
            ) newest;
        END IF;
    END LOOP;
    RETURN QUERY SELECT * FROM unnest(_times, _ids);
END $$;
