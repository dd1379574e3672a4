-- The receiver's guard. Its rows are written in other people's transactions, at any isolation level.

CREATE TABLE sagaflow.guard_key (
    operation text COLLATE "C" NOT NULL,
    caller text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- claimed: its handler is running. barred: a step whose compensation came first.
    -- skipped: a compensation that found nothing to undo.
    state text NOT NULL DEFAULT 'claimed'
        CHECK (state IN ('claimed', 'applied', 'rejected', 'barred', 'skipped')),
    -- Such a row is never deleted: it is all that stops a late copy of the step.
    compensated boolean NOT NULL DEFAULT false,
    fingerprint text NOT NULL,
    -- The result or the reason, until it is pruned.
    outcome text CHECK (outcome IS NULL OR state IN ('applied', 'rejected')),
    PRIMARY KEY (operation, caller, key),
    CHECK (compensated OR state <> 'barred')
);

-- NULL if the key is now ours. Otherwise its row, locked, as a JSON object.
CREATE FUNCTION sagaflow.guard_claim(
    _operation text, _caller text, _key text, _fingerprint text, _wait boolean
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _lock bigint := hashtextextended(json_build_array(_operation, _caller, _key)::text, 0);
BEGIN
    -- The primary key alone keeps duplicates out. The lock tells of one without waiting for it.
    IF _wait THEN
        PERFORM pg_advisory_xact_lock(_lock);
    ELSIF NOT pg_try_advisory_xact_lock(_lock) THEN
        RETURN '{"state": "claimed"}';
    END IF;
    SET CONSTRAINTS sagaflow.guard_key_has_outcome DEFERRED;
    -- A write, because a read would miss a row newer than the snapshot, where this fails to
    -- serialize. The empty update locks the row against pruning.
    INSERT INTO sagaflow.guard_key (operation, caller, key, fingerprint)
    VALUES (_operation, _caller, _key, _fingerprint)
    ON CONFLICT (operation, caller, key) DO UPDATE SET state = excluded.state WHERE false;
    IF FOUND THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT json_build_object(
            'state', state, 'compensated', compensated,
            'fingerprint', fingerprint, 'outcome', outcome
        )::text
        FROM sagaflow.guard_key WHERE (operation, caller, key) = (_operation, _caller, _key)
    );
END $$;

-- A handler that commits would leave half of its writes standing, with no outcome.
CREATE FUNCTION sagaflow.guard_refuse_early_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        SELECT FROM sagaflow.guard_key
        WHERE (operation, caller, key) = (NEW.operation, NEW.caller, NEW.key) AND state = 'claimed'
    ) THEN
        RAISE EXCEPTION 'The guarded handler of % must not commit', quote_literal(NEW.operation)
        USING ERRCODE = 'invalid_transaction_termination',
              HINT = 'Commit after the guarded call has returned.';
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER guard_key_has_outcome AFTER INSERT ON sagaflow.guard_key
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION sagaflow.guard_refuse_early_commit();
