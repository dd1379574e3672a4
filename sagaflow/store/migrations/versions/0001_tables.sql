-- Inputs and results are JSON kept as text: jsonb would refuse NUL and rewrite numbers.
-- Only the functions write a run's rows, under the lock of its row here, so no foreign keys.

CREATE TABLE sagaflow.run (
    id text COLLATE "C" PRIMARY KEY,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    deadline timestamptz,
    secret uuid NOT NULL,
    -- Every change to the run or its log raises it; a writer names the one that it read.
    version integer NOT NULL DEFAULT 0,
    state text NOT NULL DEFAULT 'running' CHECK (
        state IN ('running', 'compensating', 'parked', 'completed', 'compensated', 'closed')
    ),
    saga text NOT NULL,
    queue text NOT NULL,
    plan text NOT NULL,
    input text NOT NULL,
    -- The trace context of whatever started the run, as a JSON object of headers.
    trace text
) WITH (fillfactor = 80);
CREATE INDEX run_by_state ON sagaflow.run (state, created_at);

CREATE TABLE sagaflow.attempt (
    run_id text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    id uuid NOT NULL,
    step text NOT NULL,
    side text NOT NULL,
    kind text NOT NULL,
    action text NOT NULL,
    number integer NOT NULL,
    key uuid NOT NULL,
    terms text NOT NULL,
    queue text NOT NULL,
    worker text NOT NULL,
    started_at timestamptz NOT NULL,
    lease_until timestamptz NOT NULL,
    overdue boolean NOT NULL DEFAULT false,
    lost_at timestamptz,
    outcome text,
    end_seq integer,
    ended_at timestamptz,
    result text,
    error_type text,
    error_text text,
    retry_after double precision,
    conclusive boolean NOT NULL DEFAULT false,
    PRIMARY KEY (run_id, seq),
    CONSTRAINT reported_once_ended CHECK (
        (end_seq IS NULL) = (outcome IS NULL OR outcome = 'lost')
    )
);
CREATE INDEX attempt_running ON sagaflow.attempt (lease_until) WHERE outcome IS NULL;

CREATE TABLE sagaflow.event (
    run_id text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    at timestamptz NOT NULL,
    type text NOT NULL,
    step text,
    side text,
    data json NOT NULL,
    PRIMARY KEY (run_id, seq)
);

-- A run that is neither final, parked nor in an attempt always has a row here.
CREATE TABLE sagaflow.wake (
    run_id text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    due_at timestamptz NOT NULL,
    sent_at timestamptz,
    PRIMARY KEY (run_id, queue)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX wake_unsent ON sagaflow.wake (due_at) WHERE sent_at IS NULL;
CREATE INDEX wake_sent ON sagaflow.wake (queue, sent_at) WHERE sent_at IS NOT NULL;

CREATE TABLE sagaflow.probe (
    queue text COLLATE "C" PRIMARY KEY,
    sent_at timestamptz NOT NULL,
    unanswered integer NOT NULL DEFAULT 1,
    -- When the newest probe that has arrived was sent, and when it arrived.
    drained_to timestamptz,
    arrived_at timestamptz
);

CREATE TABLE sagaflow.dead_letter (
    run_id text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    step text NOT NULL,
    side text NOT NULL,
    action text NOT NULL,
    reason text NOT NULL,
    detail text NOT NULL,
    parks boolean NOT NULL,
    opened_at timestamptz NOT NULL,
    resolved_at timestamptz,
    PRIMARY KEY (run_id, seq)
);
CREATE INDEX dead_letter_open ON sagaflow.dead_letter (opened_at) WHERE resolved_at IS NULL;

CREATE TABLE sagaflow.alert (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id text COLLATE "C" NOT NULL,
    letter integer,
    type text NOT NULL,
    data json NOT NULL,
    created_at timestamptz NOT NULL
);
