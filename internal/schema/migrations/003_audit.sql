-- What operators did. Rows are only ever added: the outcome of a replay is a later
-- row, with the action 'outcome', that refers to it.

CREATE TABLE {{schema}}.audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at         timestamptz NOT NULL DEFAULT now(),
    db_role    text NOT NULL DEFAULT '',
    actor      text NOT NULL DEFAULT '',
    action     text NOT NULL,
    reason     text NOT NULL DEFAULT '',
    group_name text NOT NULL DEFAULT '',
    service    text NOT NULL DEFAULT '',
    event_id   text NOT NULL DEFAULT '',
    event_type text NOT NULL DEFAULT '',
    outcome    text NOT NULL DEFAULT '',
    refers_to  bigint
);
CREATE INDEX audit_by_event ON {{schema}}.audit (event_id);
CREATE INDEX audit_outcomes ON {{schema}}.audit (refers_to) WHERE refers_to IS NOT NULL;

-- The time and the role that logged in come from the server, whatever the caller sends.
CREATE FUNCTION {{schema}}.audit_stamp() RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    NEW.at := pg_catalog.clock_timestamp();
    NEW.db_role := session_user;
    RETURN NEW;
END $$;

CREATE TRIGGER audit_stamp BEFORE INSERT ON {{schema}}.audit
FOR EACH ROW EXECUTE FUNCTION {{schema}}.audit_stamp();
