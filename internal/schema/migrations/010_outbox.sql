-- The outbox: takeovers, discards that hold, and recurring events. Its functions are in
-- functions/outbox.sql. No table is rewritten.

DROP FUNCTION
    {{schema}}.outbox_add, {{schema}}.outbox_remember, {{schema}}.outbox_join, {{schema}}.outbox_highest_time,
    {{schema}}.outbox_next_previous, {{schema}}.outbox_next_latest, {{schema}}.outbox_append,
    {{schema}}.outbox_lease, {{schema}}.outbox_block, {{schema}}.outbox_due;

-- What tells a new event from a repeat. An aggregate that lacks these takes its next event
-- of each type for a possible repeat, which costs one more entry in an After header.
ALTER TABLE {{schema}}.outbox_aggregates
    ADD COLUMN recent_ids   integer[] NOT NULL DEFAULT '{}', -- hashes of the last eight, the latest first
    ADD COLUMN latest_times jsonb NOT NULL DEFAULT '{}';     -- for each event type, the highest time at which one occurred

ALTER TABLE {{schema}}.outbox_scheduled DROP COLUMN stamp;
CREATE INDEX outbox_scheduled_by_event ON {{schema}}.outbox_scheduled (event_id);

-- False if the broker has expressly refused every send of the row.
ALTER TABLE {{schema}}.outbox_failures ADD COLUMN may_have_arrived boolean NOT NULL DEFAULT true;

ALTER TABLE {{schema}}.outbox_relays
    ADD COLUMN stalled      boolean NOT NULL DEFAULT false,           -- the holder gets no answer from the broker
    ADD COLUMN others_until timestamptz NOT NULL DEFAULT '-infinity'; -- until then a relay without the lease may be sending
-- expires_at of a released lease says when a relay was last active.
UPDATE {{schema}}.outbox_relays SET expires_at = now() WHERE expires_at = '-infinity' AND acquired_at IS NOT NULL;

ALTER TABLE {{schema}}.outbox_terms ADD COLUMN server_started_at timestamptz;

-- One row for each call of Outbox.Every.
CREATE TABLE {{schema}}.outbox_recurring (
    -- Negative, so that it never equals a scheduled event's in a listing of both.
    id           bigint GENERATED ALWAYS AS IDENTITY (INCREMENT BY -1),
    due_at       timestamptz NOT NULL,               -- the first time for which no event has been made
    declared_at  timestamptz NOT NULL DEFAULT now(), -- when it got this timetable
    expires_at   timestamptz NOT NULL,               -- each process that has this timetable keeps it in the future
    service      text COLLATE "C" NOT NULL,
    name         text COLLATE "C" NOT NULL,
    timetable    text NOT NULL,                      -- the expression and its time zone
    event_type   text NOT NULL DEFAULT '',           -- these two are of the last event
    aggregate_id text COLLATE "C" NOT NULL DEFAULT '',
    PRIMARY KEY (service, name)
);

-- What was removed is no longer there to be looked at.
ALTER TABLE {{schema}}.audit
    ADD COLUMN aggregate_id   text NOT NULL DEFAULT '',
    ADD COLUMN schedule_key   text NOT NULL DEFAULT '',
    ADD COLUMN correlation_id text NOT NULL DEFAULT '';

CREATE OR REPLACE VIEW {{schema}}.audit_trail AS
SELECT a.id, a.at, a.db_role, a.actor, a.action, a.reason, a.group_name, a.service, a.event_id, a.event_type,
       coalesce(nullif(a.outcome, ''),
                (SELECT o.outcome FROM {{schema}}.audit o WHERE o.refers_to = a.id AND o.action = 'outcome' ORDER BY o.id LIMIT 1),
                'pending') AS outcome,
       a.aggregate_id, a.schedule_key, a.correlation_id
FROM {{schema}}.audit a WHERE a.action <> 'outcome';

-- Rows pass through these two, so their dead rows depend on the traffic and not on their size.
-- Vacuum must always clean the index, since every poll walks it.
ALTER TABLE {{schema}}.outbox SET (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 1, vacuum_index_cleanup = on,
    toast.autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_threshold = 1000);
ALTER TABLE {{schema}}.outbox_failures SET (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_index_cleanup = on);
-- These can be large, and their dead entries gather at the end of an index where each scan starts.
ALTER TABLE {{schema}}.outbox_scheduled SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000, vacuum_index_cleanup = on);
ALTER TABLE {{schema}}.outbox_keys SET (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000, vacuum_index_cleanup = on);
-- Updates stay on their page, except while an old snapshot keeps the earlier versions.
ALTER TABLE {{schema}}.outbox_aggregates SET (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 1000);
