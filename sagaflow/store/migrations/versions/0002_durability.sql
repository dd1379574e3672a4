-- Whatever we act on or acknowledge is on disk, and on the synchronous standbys, when its commit
-- returns. Triggers, so that this holds on anyone's connection and for every statement. Only
-- save_v2 and hand_over see to it themselves, since a trigger would cost every step.

CREATE FUNCTION sagaflow.commit_durably() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    RETURN NULL;
END $$;

-- A commit waits for a standby only if it has written something. One that found its row already
-- there has not, and that row may be from a commit that no standby has. Setting a sequence is a
-- write that locks nothing and leaves nothing to vacuum.
CREATE SEQUENCE sagaflow.written;
CREATE FUNCTION sagaflow.write_something() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog AS $$
BEGIN
    PERFORM setval('sagaflow.written', 1);
    RETURN NULL;
END $$;

CREATE TRIGGER commit_durably BEFORE INSERT ON sagaflow.run
EXECUTE FUNCTION sagaflow.commit_durably();
CREATE TRIGGER commit_durably BEFORE INSERT ON sagaflow.outbox
EXECUTE FUNCTION sagaflow.commit_durably();
CREATE TRIGGER commit_durably BEFORE INSERT ON sagaflow.inbox
EXECUTE FUNCTION sagaflow.commit_durably();
CREATE TRIGGER commit_durably BEFORE INSERT ON sagaflow.guard_key
EXECUTE FUNCTION sagaflow.commit_durably();

CREATE TRIGGER write_something BEFORE INSERT ON sagaflow.run
EXECUTE FUNCTION sagaflow.write_something();
CREATE TRIGGER write_something BEFORE INSERT ON sagaflow.outbox
EXECUTE FUNCTION sagaflow.write_something();
CREATE TRIGGER write_something BEFORE INSERT ON sagaflow.inbox
EXECUTE FUNCTION sagaflow.write_something();

-- Makes this transaction's commit cover all that it has read, by way of those triggers.
CREATE FUNCTION sagaflow.confirm() RETURNS void LANGUAGE sql
AS 'INSERT INTO sagaflow.run SELECT * FROM sagaflow.run WHERE false';
