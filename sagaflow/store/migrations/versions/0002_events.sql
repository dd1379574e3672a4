-- What sagas.carry captured, for the runs that the event starts in this database. It is not in
-- the envelope, since it means nothing to other services. The source tells our event from
-- another's with the same id.
ALTER TABLE sagaflow.outbox ADD source text, ADD carried text;

DROP FUNCTION sagaflow.publish;

-- Returns 'new', 'repeat', or 'conflict' if a different event took the id first.
CREATE FUNCTION sagaflow.publish(
    _id text, _event text, _digest text, _envelope text, _relay boolean, _known text,
    _source text DEFAULT NULL, _carried text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO sagaflow.outbox
    VALUES (_id, sagaflow.now(), _event, _digest, _envelope, _source, _carried)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        PERFORM FROM sagaflow.outbox WHERE id = _id AND digest = _digest;
        RETURN CASE WHEN FOUND THEN 'repeat' ELSE 'conflict' END;
    END IF;
    PERFORM sagaflow.fan_out(_id, _event, _envelope, _relay, _known);
    RETURN 'new';
END $$;
