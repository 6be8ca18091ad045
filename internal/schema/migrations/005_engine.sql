-- Jobs, holds, rates and crashes. All of it is in new tables: altering parked would
-- queue behind running handlers, and replicas of format 1 need none of it.

-- One row for each call of Run, refreshed every second and deleted at a clean stop. A row
-- that has gone silent is a replica that ended uncleanly; it is kept for a day. A live
-- row of replicas that has none here is a replica of format 1.
CREATE TABLE {{schema}}.runs (
    replica_id text PRIMARY KEY,
    group_name text NOT NULL,
    host       text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL,
    copy_error text NOT NULL DEFAULT '' -- why its copies to <topic>.dlq fail
);

-- Handlers that may not be called for now.
CREATE TABLE {{schema}}.holds (
    group_name text NOT NULL,
    -- An operator's pause, or an outage that a handler reported with dlq.Unavailable.
    kind       text NOT NULL CHECK (kind IN ('pause', 'outage')),
    -- Of a pause: an event type, a raw handler's topic or pattern, or '' for the whole group.
    -- Of an outage: the name that the handler's limits go by.
    handler    text NOT NULL,
    since      timestamptz NOT NULL DEFAULT now(),
    -- Of a pause: its end, or NULL for none. Of an outage: when the next probe may begin.
    until      timestamptz,
    actor      text NOT NULL DEFAULT '',
    reason     text NOT NULL,             -- the operator's, or the cause of the handler's error
    failures   integer NOT NULL DEFAULT 0, -- probes that failed
    prober     text,                      -- the token of the probe under way, whose owner keeps moving until
    PRIMARY KEY (group_name, kind, handler)
);

-- Calls that have begun and not ended, so one that stays is a crash. Every job has one,
-- and a transactional handler's call only while a crash is being looked for.
CREATE TABLE {{schema}}.starts (
    event_id   text COLLATE "C" NOT NULL,
    group_name text COLLATE "C" NOT NULL,
    token      text COLLATE "C" NOT NULL,
    replica_id text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    -- These two are NULL except for a job. Its lease holds while the event is parked as
    -- retrying with exactly this due_at, in the future. Whoever changes that row ends the
    -- lease: the owner cancels the job within a second or two, and then deletes its start.
    until      timestamptz,
    timeout_at timestamptz,
    PRIMARY KEY (event_id, group_name, token)
);

CREATE VIEW {{schema}}.running_jobs AS
SELECT s.group_name, s.event_id, p.event_type, s.replica_id, s.token, s.started_at, s.timeout_at, s.until
FROM {{schema}}.starts s JOIN {{schema}}.parked p ON p.event_id = s.event_id AND p.group_name = s.group_name
WHERE (p.state = 'retrying' AND p.due_at = s.until) IS TRUE AND s.until > clock_timestamp();
COMMENT ON VIEW {{schema}}.running_jobs IS 'Jobs whose lease holds.';

-- What the steps of unfinished jobs returned, as JSON.
CREATE TABLE {{schema}}.steps (
    event_id   text COLLATE "C" NOT NULL,
    group_name text COLLATE "C" NOT NULL,
    seq        bigint NOT NULL, -- of the parked row, so that an event that is run anew finds none
    name       bytea NOT NULL,
    result     bytea NOT NULL,
    PRIMARY KEY (event_id, group_name, seq, name)
);

-- Calls that count against a handler's rate until free_at.
CREATE TABLE {{schema}}.rate_calls (
    group_name text NOT NULL,
    handler    text NOT NULL, -- as for an outage in holds
    free_at    timestamptz NOT NULL,
    calls      bigint NOT NULL,
    PRIMARY KEY (group_name, handler, free_at)
);

-- Only a transaction that writes waits for a synchronous standby. One that is about to
-- acknowledge a record on the strength of what it read writes here.
CREATE TABLE {{schema}}.flushes (
    slot       integer PRIMARY KEY,
    flushed_at timestamptz NOT NULL
);
