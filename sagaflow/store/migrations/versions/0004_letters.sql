-- Finds the failed call behind a dead letter without reading the other items of a long run. A call
-- that succeeds adds nothing to it.
CREATE INDEX attempt_failed ON sagaflow.attempt (run_id, step, seq)
WHERE kind = 'call' AND (error_type IS NOT NULL OR outcome = 'lost');
