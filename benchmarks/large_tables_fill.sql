-- Finished runs of four steps each, spread over a year, then a busy system's live ones.
-- One run in 100,000 is of the saga "rare", and one in 50,000 is closed. Most ids are 38
-- characters long and random. The oldest tenth are numbered, and one in 50 is in Cyrillic.
CREATE TEMPORARY VIEW made AS
SELECT n,
    CASE WHEN n <= %(finished)s / 10 THEN 'Legacy-' || n
         WHEN n %% 50 = 4 THEN 'Заказ-' || n
         WHEN n %% 10 = 9 THEN 'refund-' || md5(n::text)
         ELSE 'order-' || md5(n::text) END AS id,
    CASE WHEN n %% 100000 = 1 THEN 'rare' ELSE 'saga_' || n %% 10 END AS saga,
    CASE WHEN n > %(finished)s + %(parked)s THEN 'running'
         WHEN n > %(finished)s THEN 'parked'
         WHEN n %% 50000 = 2 THEN 'closed'
         WHEN n %% 19 = 0 THEN 'compensated'
         ELSE 'completed' END AS state,
    CASE WHEN n > %(finished)s THEN now() - interval '1 day' + (n - %(finished)s) * interval '1 ms'
         ELSE now() - interval '365 days' * (1 - n::float8 / %(finished)s) END AS at
FROM generate_series(1, %(finished)s + %(parked)s + %(running)s) n;

INSERT INTO sagaflow.run
    (id, created_at, updated_at, idle_since, secret, version, state, saga, queue, plan, input)
SELECT id, at, at, CASE WHEN state = 'running' THEN now() END, md5(id)::uuid, 9, state, saga,
    'celery', %(plan)s, json_build_object('order', n, 'note', repeat('x', 100))
FROM made;

INSERT INTO sagaflow.attempt (
    run_id, seq, id, step, side, kind, action, number, key, terms, queue, worker,
    started_at, lease_until, outcome, end_seq, ended_at, result
)
SELECT id, 2 * s - 1, secret, 'step_' || s, 'step', 'call', 'step_' || s, 1, md5(id || s)::uuid,
    %(terms)s, 'celery', 'worker', created_at, created_at, 'applied', 2 * s,
    created_at + random() * interval '1 s', 'null'
FROM (SELECT id, secret, created_at, state FROM sagaflow.run ORDER BY id) run, generate_series(1, 4) s
WHERE s <= 2 OR state <> 'running';

-- Ten runs for each customer, and a third of all for each region.
INSERT INTO sagaflow.tag
SELECT id, name, value, at FROM made, LATERAL (
    VALUES ('customer', (n %% (%(finished)s / 10))::text), ('region', 'r' || n %% 3)
) tag (name, value);

INSERT INTO sagaflow.wake
SELECT id, 'celery', now() + interval '1 day' FROM sagaflow.run WHERE state = 'running';

INSERT INTO sagaflow.dead_letter
SELECT id, 9, 'step_4', 'step', 'step_4', 'failed', 'step_4 failed', true, created_at
FROM sagaflow.run WHERE state = 'parked';

UPDATE sagaflow.sink SET seen_at = now() WHERE name = 'webhook';
INSERT INTO sagaflow.alert (run_id, letter, type, data, created_at)
SELECT run_id, seq, 'dead_letter.opened', '{}', opened_at FROM sagaflow.dead_letter;

INSERT INTO sagaflow.untallied
SELECT id FROM sagaflow.run WHERE state NOT IN ('running', 'parked') ORDER BY id;
