-- Providers: their limits, their pauses and their breakers (rules 15 to 18). A run's lock is taken
-- before a provider's, and two providers' in the order of their names.

CREATE TYPE sagaflow.call AS (run_id text COLLATE "C", seq integer);

-- A provider needs a row only once it has had a limit, a pause or a failure.
CREATE TABLE sagaflow.provider (
    name text COLLATE "C" PRIMARY KEY,
    paused boolean NOT NULL DEFAULT false,
    -- Its limits, as the latest claim declared them, and what has been claimed under them.
    spacing interval,
    concurrency integer,
    last_call_at timestamptz,
    calls sagaflow.call[] NOT NULL DEFAULT '{}',
    -- The failures since its last answer, and how many different actions of runs they are of.
    failures integer NOT NULL DEFAULT 0,
    suspects integer NOT NULL DEFAULT 0,
    failing_since timestamptz,
    -- Whose they are, and the other actions that have had an answer meanwhile. Those say nothing
    -- of an action that a deploy has broken, so they neither end its outage nor are held by it.
    failing text[] NOT NULL DEFAULT '{}',
    working text[] NOT NULL DEFAULT '{}',
    error text,
    turns_away boolean NOT NULL DEFAULT false, -- The latest was Unavailable, which leaves no doubt.
    -- An outage lasts until the provider has stayed up for a while, so a relapse is no new one.
    down boolean NOT NULL DEFAULT false,
    outage_since timestamptz,
    outage integer, -- Its number, once it has been alerted.
    flaps integer NOT NULL DEFAULT 0, -- How many outages in a row came soon after the one before.
    held_until timestamptz, -- By the longest hold_for among its actions.
    -- Its trial calls. Those that are not safe to repeat have a clock of their own.
    trial sagaflow.call,
    trials integer NOT NULL DEFAULT 0,
    failed_at timestamptz,
    risked_at timestamptz,
    -- If few runs took it down, their data may be at fault: so many others are tried at once.
    second_opinions integer NOT NULL DEFAULT 0,
    -- When it came up or was resumed, and how many holds the waves have let go since.
    opened_at timestamptz,
    let_go integer NOT NULL DEFAULT 0,
    -- If not, a save needs no more than this look at it.
    watched boolean GENERATED ALWAYS AS (
        paused OR failures > 0 OR spacing IS NOT NULL OR concurrency IS NOT NULL
    ) STORED
) WITH (fillfactor = 20);

CREATE SEQUENCE sagaflow.outage AS integer;

CREATE TABLE sagaflow.provider_move (
    provider text COLLATE "C" NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    move text NOT NULL CHECK (move IN ('pause', 'resume')),
    at timestamptz NOT NULL,
    by text,
    note text,
    PRIMARY KEY (provider, id)
);
CREATE TRIGGER commit_durably BEFORE INSERT ON sagaflow.provider_move
EXECUTE FUNCTION sagaflow.commit_durably();

-- One action of a run, with all its items, that waits for its provider. It needs no wake until
-- it is released, and keeps its place in the line until it has been claimed.
CREATE TABLE sagaflow.hold (
    run_id text COLLATE "C" NOT NULL,
    saga text COLLATE "C" NOT NULL,
    step text NOT NULL,
    side text NOT NULL,
    provider text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    stake text COLLATE "C" NOT NULL,
    lane text COLLATE "C" NOT NULL,
    since timestamptz NOT NULL,
    review_at timestamptz,
    released_at timestamptz,
    PRIMARY KEY (run_id, step, side)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX hold_line ON sagaflow.hold (provider, stake, lane, saga, since)
WHERE released_at IS NULL;
CREATE INDEX hold_released ON sagaflow.hold (provider, released_at) WHERE released_at IS NOT NULL;

-- Those that have a lease, or are known to be running without one.
CREATE FUNCTION sagaflow.under_way(_calls sagaflow.call[]) RETURNS sagaflow.call[]
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _now timestamptz := sagaflow.now();
BEGIN
    RETURN ARRAY(
        SELECT ROW(c.run_id, c.seq)::sagaflow.call FROM unnest(_calls) c, LATERAL (
            SELECT outcome IS NULL OR end_seq IS NULL AND overdue AND lease_until > _now AS runs
            FROM sagaflow.attempt WHERE run_id = c.run_id AND seq = c.seq OFFSET 0
        ) a
        WHERE a.runs
    );
END $$;

-- How many more calls its limits allow to begin between _now and _until. NULL if it has none.
CREATE FUNCTION sagaflow.room(p sagaflow.provider, _now timestamptz, _until timestamptz)
RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT least(p.concurrency - cardinality(p.calls), 1 + floor(
        date_part('epoch', _until - greatest(p.last_call_at + p.spacing, _now))
        / date_part('epoch', p.spacing)
    ))::integer
$$;

-- How long a released hold keeps its turn. Its queue may have no worker.
CREATE FUNCTION sagaflow.grace(p sagaflow.provider) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p.down THEN interval '1 s'
    ELSE least(greatest(coalesce(p.spacing, '0.2 s'), '0.025 s'), '1 s') END
$$;

-- When the next trial call is due, for one that is safe to repeat or else for a risky one.
CREATE FUNCTION sagaflow.trial_at(p sagaflow.provider, _risky boolean) RETURNS timestamptz
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _gap interval := make_interval(secs => 2 ^ least(p.trials, 10));
    _safe_at timestamptz := p.failed_at + least(_gap, '30 s');
    _latest timestamptz := greatest(_safe_at, p.risked_at + '5 min');
BEGIN
    IF p.turns_away OR NOT _risky THEN
        RETURN _safe_at;
    END IF;
    -- Safe ones go first, but not for ever: it may be only they that fail.
    PERFORM FROM sagaflow.hold WHERE provider = p.name AND stake = 'safe' AND released_at IS NULL
    LIMIT 1;
    RETURN CASE WHEN FOUND THEN _latest ELSE least(p.failed_at + _gap, _latest) END;
END $$;

-- A call that hangs past its deadline must not keep the provider down for ever.
CREATE FUNCTION sagaflow.is_on_trial(p sagaflow.provider) RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (
        SELECT FROM unnest(sagaflow.under_way(ARRAY[p.trial])) c
        JOIN sagaflow.attempt a USING (run_id, seq)
        WHERE NOT a.overdue OR sagaflow.now() < p.failed_at + interval '5 min'
    )
$$;

CREATE FUNCTION sagaflow.bring_up(_name text, _answered boolean) RETURNS void LANGUAGE sql AS $$
    UPDATE sagaflow.provider SET failures = 0, suspects = 0, failing_since = NULL, down = false,
        failing = '{}', working = '{}', error = CASE WHEN _answered THEN error END,
        opened_at = CASE WHEN down THEN sagaflow.now() ELSE opened_at END,
        let_go = CASE WHEN down THEN 0 ELSE let_go END
    WHERE name = _name
$$;

CREATE FUNCTION sagaflow.action_of(_call sagaflow.call) RETURNS text LANGUAGE sql STABLE
AS 'SELECT action FROM sagaflow.attempt WHERE run_id = _call.run_id AND seq = _call.seq';

CREATE FUNCTION sagaflow.note_answer(_name text, _call sagaflow.call) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    p sagaflow.provider;
    _action text := sagaflow.action_of(_call);
BEGIN
    SELECT * INTO p FROM sagaflow.provider
    WHERE name = _name AND failures > 0 AND _action <> ALL (working) FOR UPDATE;
    IF NOT FOUND OR p.down AND p.failing_since > ( -- A slow call from before the outage.
        SELECT started_at FROM sagaflow.attempt WHERE run_id = _call.run_id AND seq = _call.seq
    ) THEN
        RETURN;
    ELSIF p.down OR _action = ANY (p.failing) THEN
        PERFORM sagaflow.bring_up(_name, true);
    ELSE
        UPDATE sagaflow.provider SET working = working || _action WHERE name = _name;
    END IF;
END $$;

-- _failure is positional; core/rules/holding.py names the fields.
CREATE FUNCTION sagaflow.note_failure(_name text, _call sagaflow.call, _failure jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    p sagaflow.provider;
    _now timestamptz := sagaflow.now();
    _action text := sagaflow.action_of(_call);
    _outcome text := _failure->>0;
    _first_failed_at timestamptz := to_timestamp((_failure->>2)::float8);
BEGIN
    INSERT INTO sagaflow.provider (name) VALUES (_name) ON CONFLICT DO NOTHING;
    SELECT * INTO p FROM sagaflow.provider WHERE name = _name FOR UPDATE;
    IF p.down THEN
        IF p.trial IS NOT DISTINCT FROM _call THEN
            p.trials := p.trials + 1;
            p.failed_at := _now;
        END IF;
        p.second_opinions := p.second_opinions - (_first_failed_at IS NULL)::integer;
    ELSIF _first_failed_at IS NULL THEN
        p.suspects := p.suspects + 1;
        p.failing_since := least(p.failing_since, to_timestamp((_failure->>1)::float8));
    ELSIF p.failing_since IS NULL OR _first_failed_at < p.failing_since - interval '1 ms' THEN
        RETURN; -- Others have had an answer since it first failed, so the fault is its own.
    END IF;
    p.failures := p.failures + 1;
    IF _action = ANY (p.working) THEN -- It may be the whole provider after all.
        p.working := '{}';
        p.second_opinions := 4;
    END IF;
    -- One fewer after a timeout, since each of those has kept a worker from other sagas.
    IF NOT p.down AND p.suspects >= 3 AND p.failures >= 5 - (_outcome = 'timeout')::integer THEN
        p.down := true;
        p.failed_at := _now;
        p.second_opinions := least(p.failures, 5) - p.suspects;
        IF p.outage_since IS NULL THEN
            p.outage_since := _now;
            p.held_until := _now + make_interval(secs => (_failure->>3)::float8);
            p.flaps := CASE WHEN p.opened_at > _now - interval '10 min' THEN p.flaps + 1 ELSE 0 END;
            p.trials := 0;
            p.risked_at := _now;
        END IF;
    END IF;
    UPDATE sagaflow.provider SET
        failures = p.failures, suspects = p.suspects, failing_since = p.failing_since,
        failing = array_remove(failing, _action) || _action, working = p.working, flaps = p.flaps,
        error = _failure->>4, turns_away = _outcome = 'unavailable', down = p.down,
        outage_since = p.outage_since, held_until = p.held_until, trials = p.trials,
        failed_at = p.failed_at, risked_at = p.risked_at, second_opinions = p.second_opinions
    WHERE name = _name;
END $$;

-- Whether a call may be claimed: 'call', or 'trial' if it uses no attempt, with the time at which
-- it may begin; or 'paused', 'down' or 'limited', which is 'spared' if the provider is down but
-- not for this action. _ended is the call whose report comes with the claim. _request is
-- positional; core/rules/holding.py names the fields.
CREATE FUNCTION sagaflow.admit(
    _name text, _action text, _call sagaflow.call, _ended sagaflow.call, _untried boolean,
    _request jsonb, _lead interval, OUT verdict text, OUT call_at timestamptz
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    p sagaflow.provider;
    _stake text := _request->>0;
    _spacing interval := make_interval(secs => (_request->>1)::float8);
    _concurrency integer := (_request->>2)::integer;
    _hold_for interval := make_interval(secs => (_request->>3)::float8);
    _now timestamptz;
    _is_trial boolean;
    _room integer;
BEGIN
    INSERT INTO sagaflow.provider (name) VALUES (_name) ON CONFLICT DO NOTHING;
    UPDATE sagaflow.provider SET spacing = _spacing, concurrency = _concurrency,
        held_until = greatest(held_until, outage_since + _hold_for)
    WHERE name = _name AND (
        (spacing, concurrency) IS DISTINCT FROM (_spacing, _concurrency)
        OR held_until < outage_since + _hold_for
    );
    SELECT * INTO p FROM sagaflow.provider WHERE name = _name FOR UPDATE;
    _now := sagaflow.now();
    IF p.paused THEN
        verdict := 'paused';
        RETURN;
    END IF;
    _is_trial := p.down AND _stake <> 'urgent' AND _hold_for > '0' AND _action <> ALL (p.working)
        AND (_now < p.outage_since + _hold_for OR _stake = 'risky' AND NOT p.turns_away);
    IF _is_trial THEN
        IF p.trial IS DISTINCT FROM _ended AND sagaflow.is_on_trial(p)
        OR _now < sagaflow.trial_at(p, _stake = 'risky')
        AND NOT (_untried AND p.second_opinions > 0) THEN
            verdict := 'down';
            RETURN;
        END IF;
        p.trial := _call;
        p.risked_at := CASE WHEN _stake = 'risky' THEN _now ELSE p.risked_at END;
    END IF;
    p.calls := CASE WHEN p.concurrency IS NULL THEN '{}'
        ELSE sagaflow.under_way(array_remove(p.calls, _ended)) END;
    _room := sagaflow.room(p, _now, _now + _lead);
    -- Unless its turn has come, it goes only if that leaves room for all who are in line.
    IF _room > 0 AND NOT p.down AND _stake <> 'urgent' AND NOT EXISTS (
        SELECT FROM sagaflow.hold
        WHERE run_id = _call.run_id AND provider = _name AND released_at IS NOT NULL
    ) THEN
        _room := _room - (SELECT count(*) FROM (
            SELECT FROM sagaflow.hold
            WHERE provider = _name AND released_at IS NULL AND run_id <> _call.run_id
            UNION ALL
            SELECT FROM sagaflow.hold
            WHERE provider = _name AND released_at > _now - sagaflow.grace(p)
            LIMIT _room
        ) line);
    END IF;
    IF _room <= 0 THEN
        verdict := CASE WHEN NOT p.down THEN 'limited'
            WHEN _action = ANY (p.working) THEN 'spared' ELSE 'down' END;
        RETURN;
    END IF;
    call_at := greatest(p.last_call_at + p.spacing, _now);
    verdict := CASE WHEN _is_trial AND _now < p.outage_since + _hold_for
        THEN 'trial' ELSE 'call' END;
    UPDATE sagaflow.provider SET last_call_at = call_at, trial = p.trial, risked_at = p.risked_at,
        calls = CASE WHEN p.concurrency IS NULL THEN p.calls ELSE array_append(p.calls, _call) END
    WHERE name = _name;
END $$;

-- A save's business with providers. Returns NULL if it has none, 'call TIME' or 'trial TIME' for
-- a claim that was admitted, or one word if nothing may be saved: a refusal of `admit`, 'conflict',
-- or 'apart'. That is for a transaction that must not lock a provider's row: an atomic action's,
-- which would hold it too long, or one above READ COMMITTED, which would fail.
CREATE FUNCTION sagaflow.ask_providers(
    _id text, _expected integer, _changes jsonb, _calls text, _answered text, _atomic boolean,
    _lead double precision
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _strict boolean := current_setting('transaction_isolation') <> 'read committed';
    _claim jsonb := _changes->'claim';
    _failure jsonb := _changes->'failure';
    _ended sagaflow.call := ROW(_id, (_changes->'report'->>0)::integer);
    _admitted record;
BEGIN
    IF _strict AND _calls IS NOT NULL THEN
        BEGIN -- The snapshot may be older than a pause. This fails if the row has changed since.
            INSERT INTO sagaflow.provider (name) VALUES (_calls) ON CONFLICT DO NOTHING;
        EXCEPTION WHEN serialization_failure THEN
            RETURN 'apart';
        END;
    END IF;
    IF NOT _changes ? 'ask' AND NOT EXISTS (
        SELECT FROM sagaflow.provider WHERE name IN (_calls, _answered) AND (
            name = _calls AND (paused OR down OR spacing IS NOT NULL OR concurrency IS NOT NULL)
            OR name = _answered AND failures > 0 AND sagaflow.action_of(_ended) <> ALL (working)
        )
    ) THEN
        RETURN NULL;
    ELSIF _atomic OR _strict THEN
        RETURN 'apart';
    END IF;
    PERFORM FROM sagaflow.run WHERE id = _id AND version = _expected FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 'conflict';
    END IF;
    PERFORM FROM sagaflow.provider WHERE name IN (_calls, _answered, _failure->>5)
    ORDER BY name FOR UPDATE;
    IF _failure IS NOT NULL THEN
        PERFORM sagaflow.note_failure(_failure->>5, _ended, _failure);
    ELSIF _answered IS NOT NULL THEN
        PERFORM sagaflow.note_answer(_answered, _ended);
    END IF;
    IF coalesce(_claim->13->>1, _claim->13->>2) IS NULL -- It declares no limit.
    AND NOT EXISTS (SELECT FROM sagaflow.provider WHERE name = _calls AND watched) THEN
        RETURN NULL;
    END IF;
    _admitted := sagaflow.admit(
        _calls, _claim->>5, ROW(_id, (_claim->0)::integer), _ended,
        _claim->>4 = 'call' AND (_claim->6)::integer = 1, _claim->13, make_interval(secs => _lead)
    );
    RETURN concat_ws(' ', _admitted.verdict, date_part('epoch', _admitted.call_at));
END $$;
