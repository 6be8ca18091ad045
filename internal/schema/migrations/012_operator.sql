-- What operators need in order to correct and erase events.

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
