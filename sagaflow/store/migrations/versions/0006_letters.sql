-- Finds the call behind a dead letter without reading the other items of a long run: one that
-- failed, or was only accepted. A call that succeeds adds nothing to it.
DROP INDEX sagaflow.attempt_failed;
CREATE INDEX attempt_unsuccessful ON sagaflow.attempt (run_id, step, seq)
WHERE outcome = 'pending' OR kind = 'call' AND (error_type IS NOT NULL OR outcome = 'lost');
