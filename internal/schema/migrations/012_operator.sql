-- What operators need in order to correct and erase events, and to see the dead letters of a Router.

-- An operator's role writes records only through this view, which has an event only once that
-- role has made an audit entry for it since the transaction began.
CREATE VIEW {{schema}}.audited_events AS
SELECT * FROM {{schema}}.events e
WHERE EXISTS (
    SELECT FROM {{schema}}.audit a
    WHERE a.event_id = e.event_id COLLATE "default" AND a.group_name = e.group_name COLLATE "default"
        AND a.action IN ('repair', 'correct', 'reroute') AND a.at >= now() AND a.db_role = session_user
    OFFSET 0)
WITH CHECK OPTION;

-- The payloads before and after each correction. They are not in the audit, so that they can be erased.
CREATE TABLE {{schema}}.corrections (
    audit_id     bigint PRIMARY KEY,
    group_name   text NOT NULL,
    event_id     text NOT NULL,
    aggregate_id text NOT NULL,
    topic        text NOT NULL,
    value_before bytea, -- NULL for a tombstone
    value_after  bytea NOT NULL
);

-- '' in the rows of earlier formats, whose aggregate is what their headers or their key say.
ALTER TABLE {{schema}}.discarded_records ADD COLUMN aggregate_id text NOT NULL DEFAULT '';

-- An erasure clears what the audit says of a removed event's subject. Nothing else there ever changes.
CREATE FUNCTION {{schema}}.audit_refuse() RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE 'an audit entry''s aggregate, key and correlation id can only be cleared' USING ERRCODE = 'insufficient_privilege';
END $$;

CREATE TRIGGER audit_refuse BEFORE UPDATE OF aggregate_id, schedule_key, correlation_id ON {{schema}}.audit
FOR EACH ROW WHEN (NEW.aggregate_id || NEW.schedule_key || NEW.correlation_id <> '') EXECUTE FUNCTION {{schema}}.audit_refuse();

-- The dead letters of a Router that has both middlewares, which are only in <topic>.dlq. One
-- counts until its event has a claim, and its row is pruned with that.
CREATE TABLE {{schema}}.router_letters (
    event_id   text COLLATE "C" NOT NULL,
    group_name text COLLATE "C" NOT NULL,
    topic      text NOT NULL,
    event_type text NOT NULL,
    died_at    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (event_id, group_name)
);

-- The entries of one request share an id, by which its outcome is found and a repeat of it is known.
ALTER TABLE {{schema}}.audit ADD COLUMN action_id text NOT NULL DEFAULT '';
CREATE INDEX audit_by_action ON {{schema}}.audit (action_id, id) WHERE action_id <> '';

CREATE OR REPLACE VIEW {{schema}}.audit_trail AS
SELECT a.id, a.at, a.db_role, a.actor, a.action, a.reason, a.group_name, a.service, a.event_id, a.event_type,
       coalesce(nullif(a.outcome, ''),
                (SELECT o.outcome FROM {{schema}}.audit o WHERE o.refers_to = a.id AND o.action = 'outcome' ORDER BY o.id LIMIT 1),
                'pending') AS outcome,
       a.aggregate_id, a.schedule_key, a.correlation_id, a.action_id
FROM {{schema}}.audit a WHERE a.action <> 'outcome';
