ALTER TABLE sagaflow.sink
    -- How many times in a row the sink itself has failed, and the alert that it last failed on.
    ADD COLUMN failures integer NOT NULL DEFAULT 0,
    ADD COLUMN failed_on bigint,
    -- No sweeper sends to it before the later of these: our own pause, and its Retry-After.
    ADD COLUMN resting_until timestamptz NOT NULL DEFAULT '-infinity',
    ADD COLUMN asked_until timestamptz NOT NULL DEFAULT '-infinity';
