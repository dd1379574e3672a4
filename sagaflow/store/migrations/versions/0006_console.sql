-- The console's sessions that were ended before their cookies expired. Signing in writes nothing,
-- so that the console also works on a standby.
CREATE TABLE sagaflow.signed_out (
    session text COLLATE "C" PRIMARY KEY,
    until timestamptz NOT NULL
);
