-- Inputs and results are JSON kept as text: jsonb would refuse NUL and rewrite numbers.
-- Only the functions write a run's rows, under the lock of its row here, so no foreign keys.

-- A domain, because a table's CHECK is parsed again for every statement.
CREATE DOMAIN sagaflow.state AS text CHECK (VALUE = ANY (
    '{running,compensating,parked,completed,compensated,closed,pruned}'::text[]
));

CREATE TABLE sagaflow.run (
    id text COLLATE "C" PRIMARY KEY,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    deadline timestamptz,
    -- When it last made progress, plus its declared waits since. NULL while it is waiting, parked
    -- or final. Not indexed, or no step's update would be heap-only.
    idle_since timestamptz,
    secret uuid NOT NULL,
    -- Every change to the run or its log raises it; a writer names the one that it read.
    version integer NOT NULL DEFAULT 0,
    -- Whether this stall has been alerted.
    stuck boolean NOT NULL DEFAULT false,
    state sagaflow.state NOT NULL DEFAULT 'running',
    -- A pruned run keeps its row, so that the primary key guards its id under any isolation
    -- level. Its state moves here, and its input gives way to a digest.
    ended_as text,
    pruned_at timestamptz,
    saga text NOT NULL,
    queue text NOT NULL,
    plan text NOT NULL,
    input text NOT NULL,
    lock text,
    -- The trace context of whatever started the run, as a JSON object of headers.
    trace text
) WITH (fillfactor = 80);
-- The only other index. To read it by age alone, go saga by saga with sagaflow.sagas_in.
CREATE INDEX run_by_state ON sagaflow.run (state, saga, created_at);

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

-- Extends the lease of a slow attempt. Apart from its row, because above READ COMMITTED an atomic
-- action could not report on a row that was renewed during its transaction.
CREATE TABLE sagaflow.renewal (
    run_id text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    until timestamptz NOT NULL,
    PRIMARY KEY (run_id, seq)
);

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

-- A live run has a row here unless it is parked, in an attempt or in line for a lock.
CREATE TABLE sagaflow.wake (
    run_id text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    due_at timestamptz NOT NULL,
    sent_at timestamptz,
    PRIMARY KEY (run_id, queue)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX wake_unsent ON sagaflow.wake (due_at) WHERE sent_at IS NULL;
CREATE INDEX wake_sent ON sagaflow.wake (queue, sent_at) WHERE sent_at IS NOT NULL;

-- The line for each lock. A run is in it from its start until it has ended.
CREATE TABLE sagaflow.lock (
    run_id text COLLATE "C" PRIMARY KEY,
    key text COLLATE "C" NOT NULL,
    place bigint GENERATED ALWAYS AS IDENTITY,
    held boolean NOT NULL DEFAULT false
);
CREATE INDEX lock_line ON sagaflow.lock (key, place);
CREATE UNIQUE INDEX lock_has_one_holder ON sagaflow.lock (key) WHERE held;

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
    -- What receivers know it by: two databases may share one.
    uid uuid NOT NULL DEFAULT gen_random_uuid(),
    run_id text COLLATE "C" NOT NULL,
    letter integer,
    type text NOT NULL,
    data json NOT NULL,
    created_at timestamptz NOT NULL
);
CREATE INDEX alert_by_run ON sagaflow.alert (run_id);

CREATE TABLE sagaflow.sink (
    name text PRIMARY KEY,
    -- When a sweeper that has it last said so. NULL if it is not in use.
    seen_at timestamptz
);
INSERT INTO sagaflow.sink VALUES ('webhook'), ('slack'), ('pagerduty'), ('queue');

-- An alert that a sink has yet to take. Every sink gets a row, in use or not, so that no alert
-- depends on the settings of whoever wrote it, or slips past a sink that is being set up.
CREATE TABLE sagaflow.delivery (
    alert_id bigint NOT NULL,
    sink text NOT NULL,
    due_at timestamptz NOT NULL,
    held_until timestamptz NOT NULL DEFAULT '-infinity',
    attempts integer NOT NULL DEFAULT 0,
    error text,
    PRIMARY KEY (alert_id, sink)
);
CREATE INDEX delivery_due ON sagaflow.delivery (sink, due_at);

-- One row: when any sweeper last completed a pass.
CREATE TABLE sagaflow.heartbeat (seen_at timestamptz);
INSERT INTO sagaflow.heartbeat VALUES (NULL);

-- Runs that have ended and are not in the tallies yet. Workers only append here, so they never
-- wait for each other on a counter.
CREATE TABLE sagaflow.untallied (
    run_id text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);

CREATE TABLE sagaflow.run_tally (
    saga text NOT NULL,
    state text NOT NULL,
    ended bigint NOT NULL,
    pruned bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (saga, state)
);

CREATE TABLE sagaflow.attempt_tally (
    saga text NOT NULL,
    action text NOT NULL,
    kind text NOT NULL,
    outcome text NOT NULL,
    bucket integer NOT NULL,
    attempts bigint NOT NULL,
    took interval NOT NULL,
    PRIMARY KEY (saga, action, kind, outcome, bucket)
);
