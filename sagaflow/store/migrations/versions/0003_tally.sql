-- Counts the parts that have failed, as attempts are counted.

CREATE VIEW sagaflow.failed_part AS
SELECT run_id, split_part(data->>'step', '[', 1) AS step, data->>'cause' AS cause
FROM sagaflow.event WHERE type = 'part_failed';

CREATE TABLE sagaflow.part_tally (
    saga text NOT NULL,
    step text NOT NULL,
    cause text NOT NULL,
    parts bigint NOT NULL,
    PRIMARY KEY (saga, step, cause)
);

-- A trigger, so that it is in the commit of sagaflow.tally, and under its lock.
CREATE FUNCTION sagaflow.tally_parts() RETURNS trigger LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    INSERT INTO sagaflow.part_tally AS t
    SELECT (SELECT saga FROM sagaflow.run WHERE id = taken.run_id), p.step, p.cause, count(*)
    FROM taken, LATERAL (SELECT * FROM sagaflow.failed_part WHERE run_id = taken.run_id OFFSET 0) p
    GROUP BY 1, 2, 3
    ON CONFLICT (saga, step, cause) DO UPDATE SET parts = t.parts + excluded.parts;
    RETURN NULL;
END $$;
CREATE TRIGGER tally_parts AFTER DELETE ON sagaflow.untallied REFERENCING OLD TABLE AS taken
EXECUTE FUNCTION sagaflow.tally_parts();
