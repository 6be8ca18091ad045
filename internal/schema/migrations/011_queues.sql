-- eventkit:breaking
-- The consumer stores each event in its aggregate's queue, leases the queue to run it, and
-- remembers how far it has read. This migration rewrites neither the claims nor the outbox.

-- An old replica that is still running must not park an event once the others have been copied.
LOCK TABLE {{schema}}.inbox, {{schema}}.parked, {{schema}}.starts, {{schema}}.steps;

-- Commits in Kafka name this id, which tells them from those of other databases and clients.
CREATE TABLE {{schema}}.identity (database_id uuid PRIMARY KEY);
CREATE UNIQUE INDEX identity_is_one ON {{schema}}.identity ((true));
INSERT INTO {{schema}}.identity VALUES (gen_random_uuid());

-- Each partition as it was last seen in Kafka, from which losses are found.
ALTER TABLE {{schema}}.positions RENAME TO partitions;
ALTER INDEX {{schema}}.positions_pkey RENAME TO partitions_pkey;

-- Where each group reads next. A position moves in the transaction that stores the records before it.
CREATE TABLE {{schema}}.positions (
    group_name      text NOT NULL,
    topic           text COLLATE "C" NOT NULL,
    kafka_partition integer NOT NULL,
    topic_id        text NOT NULL,    -- '' if the broker has none
    next_offset     bigint NOT NULL,  -- -1 for the oldest record
    leader_epoch    integer NOT NULL, -- -1 if unknown
    -- Another client has committed up to here. It may have applied those records, so they are
    -- not run; each that the group lacks is a loss.
    passed_until    bigint NOT NULL DEFAULT 0,
    -- False for a position that format 2 copied from Kafka now and then, and that may lag.
    exact           boolean NOT NULL DEFAULT true,
    PRIMARY KEY (group_name, topic, kafka_partition)
) WITH (fillfactor = 50);
INSERT INTO {{schema}}.positions (group_name, topic, kafka_partition, topic_id, next_offset, leader_epoch, exact)
SELECT group_name, topic, kafka_partition, topic_id, next_offset, -1, false FROM {{schema}}.partitions WHERE topic_id <> '-';

-- One row for each aggregate of a group, and one for each event of an Unordered handler.
-- Whoever changes a queue's events holds the lock of this row, and then calls inbox_settle.
-- Only finishing an event does neither: it acts under the lease.
CREATE TABLE {{schema}}.queues (
    -- The first 8 bytes of SHA-256(group, NUL, aggregate). Two that collided would share one order.
    queue_id       bigint PRIMARY KEY,
    group_name     text COLLATE "C" NOT NULL,

    -- The state of the first event. A queue is idle if it has none, or that runs from a queue of its own.
    state          text NOT NULL DEFAULT 'idle',
    changed_at     timestamptz NOT NULL DEFAULT now(),
    handler        text COLLATE "C",
    due_at         timestamptz,                    -- a running queue keeps it, and so its place in the line
    suspect        boolean NOT NULL DEFAULT false, -- the event has met so many crashes that it runs apart

    -- Every event has a place from first_place to last_place.
    first_place    bigint NOT NULL DEFAULT 1,
    last_place     bigint NOT NULL DEFAULT 0,
    admitted       jsonb NOT NULL DEFAULT '{}',    -- from each outbox, the highest Position so far
    review_at      timestamptz,                    -- when intake is to look at its blocked events again

    replica_id     text COLLATE "C",
    lease          bigint,                         -- unique in its replica
    leased_through bigint,                         -- the last place that may run under the lease
    job_timeout    interval,                       -- NULL unless the handler is a job

    -- The queue of an Unordered event is the one place that the event has in this queue, its aggregate's.
    parent_id      bigint,

    CONSTRAINT queues_state CHECK (CASE state
        WHEN 'running' THEN num_nulls(handler, due_at, replica_id, lease, leased_through) = 0
        WHEN 'idle' THEN num_nonnulls(handler, due_at, replica_id, lease) = 0
        WHEN 'dead' THEN num_nonnulls(due_at, replica_id, lease) = 0
        ELSE state IN ('ready', 'retrying', 'snoozed') AND num_nulls(handler, due_at) = 0 AND num_nonnulls(replica_id, lease) = 0 END)
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX queues_due ON {{schema}}.queues (group_name, handler, due_at) WHERE state IN ('ready', 'retrying', 'snoozed') AND NOT suspect;
CREATE INDEX queues_suspect ON {{schema}}.queues (group_name, handler, due_at) WHERE state IN ('ready', 'retrying', 'snoozed') AND suspect;
-- A busy queue has thousands of old versions while a snapshot is open. By its lease, it has few.
CREATE INDEX queues_leased ON {{schema}}.queues (replica_id, lease) WHERE replica_id IS NOT NULL;
CREATE INDEX queues_idle ON {{schema}}.queues (group_name, changed_at) WHERE state = 'idle';
CREATE INDEX queues_to_review ON {{schema}}.queues (group_name, review_at) WHERE review_at IS NOT NULL;

-- Events that a group has received and not finished. A lease or a retry never changes a row.
CREATE TABLE {{schema}}.events (
    seq             bigint GENERATED ALWAYS AS IDENTITY,
    stored_at       timestamptz NOT NULL DEFAULT now(),
    queue_id        bigint NOT NULL, -- its aggregate's
    place           bigint,
    own_queue       bigint,          -- of an Unordered event, which runs from there
    event_id        text COLLATE "C" NOT NULL,
    group_name      text COLLATE "C" NOT NULL,
    -- admitted: it has a place. blocked: something that comes before it has not arrived.
    -- late, clash: it is a dead letter that holds nothing back, until a replay admits it.
    admission       text NOT NULL,

    aggregate_id    text NOT NULL,
    event_type      text NOT NULL,
    major           integer NOT NULL,
    correlation_id  text NOT NULL,
    handler         text COLLATE "C" NOT NULL, -- "<topic> <type> <major>"; '' has it routed again when it is first
    type_hash       integer,                   -- as in inbox
    aggregate_hash  integer,
    outbox          text COLLATE "C" NOT NULL, -- from the Position header; '' without one
    outbox_row      bigint NOT NULL,

    -- These are of a blocked event.
    awaits          text NOT NULL DEFAULT '',     -- the predecessors that it lacked, as in the After header
    awaits_version  text NOT NULL DEFAULT '',     -- the topic on which its copy in a higher version is to come
    drained         text[] NOT NULL DEFAULT '{}', -- topics that have been read past all that it could await
    awaited_id      text,                         -- one event that it still lacks,
    awaited_topic   text COLLATE "C",             -- and where that may come from

    topic           text COLLATE "C" NOT NULL,
    kafka_partition integer NOT NULL,
    kafka_offset    bigint NOT NULL, -- -1 when the record did not come from a partition
    record_time     timestamptz,
    record_key      bytea,
    record_value    bytea,           -- NULL for a tombstone
    record_headers  bytea NOT NULL,  -- names and values in turn, as in inboxdb/headers.go

    PRIMARY KEY (event_id, group_name),
    CONSTRAINT events_admission CHECK (CASE WHEN place IS NULL THEN admission IN ('blocked', 'late', 'clash') ELSE admission = 'admitted' END)
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX events_by_place ON {{schema}}.events (queue_id, place);
CREATE INDEX events_blocked ON {{schema}}.events (group_name, awaited_topic, seq) WHERE admission = 'blocked';

-- One row for each stored event that has not simply gone through: it has failed, snoozed, met a
-- crash or been repaired. When such an event is first in its queue, the queue has this state.
CREATE TABLE {{schema}}.failures (
    event_id    text COLLATE "C" NOT NULL,
    group_name  text COLLATE "C" NOT NULL,
    state       text NOT NULL DEFAULT 'ready',
    due_at      timestamptz,
    dead_at     timestamptz,
    attempts    integer NOT NULL DEFAULT 0,     -- since the last replay
    crashes     integer NOT NULL DEFAULT 0,     -- since a call last ran to its end
    unavailable boolean NOT NULL DEFAULT false, -- its last call returned dlq.Unavailable
    may_stand   boolean NOT NULL DEFAULT false, -- its handler ended the transaction, so its writes may be committed
    cause       text NOT NULL DEFAULT '',       -- the last error without its particulars, for grouping
    errors      bytea[] NOT NULL DEFAULT '{}',  -- the latest failures, oldest first
    failed_at   timestamptz[] NOT NULL DEFAULT '{}',
    copy_at     timestamptz,                    -- when to try the copy to <topic>.dlq; NULL once it is there
    replay_id   bigint,                         -- the audit row of a replay or repair that has no outcome yet
    PRIMARY KEY (event_id, group_name),
    CONSTRAINT failures_state CHECK (CASE state
        WHEN 'ready' THEN due_at IS NULL AND dead_at IS NULL
        WHEN 'dead' THEN due_at IS NULL AND dead_at IS NOT NULL
        ELSE state IN ('retrying', 'snoozed') AND due_at IS NOT NULL AND dead_at IS NULL END)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX failures_uncopied ON {{schema}}.failures (group_name, copy_at) WHERE copy_at IS NOT NULL;

-- A stored event's copy in a lower version, which takes its place if the higher is unregistered.
CREATE TABLE {{schema}}.spares (
    event_id        text COLLATE "C" NOT NULL,
    group_name      text COLLATE "C" NOT NULL,
    topic           text COLLATE "C" NOT NULL,
    kafka_partition integer NOT NULL,
    kafka_offset    bigint NOT NULL,
    record_value    bytea,
    record_headers  bytea NOT NULL,
    PRIMARY KEY (event_id, group_name)
);

-- Short hashes of the type and the aggregate that an event stated, each NULL if it stated none.
-- They tell a copy of the event from another event with the same id.
--
-- A claim may now also have the outcome 'rediscard': a discard that a reset has kept. It drops its
-- event as 'discarded' does, but releases the successors only once its record has been read again.
ALTER TABLE {{schema}}.inbox ADD COLUMN type_hash integer, ADD COLUMN aggregate_hash integer;

ALTER TABLE {{schema}}.handlers
    ADD COLUMN start_at   timestamptz,
    ADD COLUMN unordered  boolean NOT NULL DEFAULT false,
    -- What its outage and its rate go by. A shared name is one for all groups.
    ADD COLUMN limit_name text NOT NULL DEFAULT '',
    ADD COLUMN shared     boolean NOT NULL DEFAULT false,
    -- After has named an event of this type on a topic that the group does not read, and it never came.
    ADD COLUMN moved_to   text,
    ADD COLUMN moved_at   timestamptz;
-- So that an outage shows, and can be ended, before a replica has registered its handlers anew.
UPDATE {{schema}}.handlers
SET limit_name = CASE WHEN event_type = '*' THEN topic || ' (raw)' WHEN major = 1 THEN event_type ELSE format('%s (version %s)', event_type, major) END;

-- A replica refreshes its row every second, and deletes it at a clean stop. One that has gone
-- silent is kept for a day.
ALTER TABLE {{schema}}.replicas
    -- running: a call of Run. receiving: one webhook, which holds a lease while its handler runs.
    -- stopped: Run has returned, and has left a job that ignores its context.
    ADD COLUMN state        text NOT NULL DEFAULT 'running' CHECK (state IN ('running', 'receiving', 'stopped')),
    ADD COLUMN started_at   timestamptz NOT NULL DEFAULT now(),
    ADD COLUMN steady_since timestamptz NOT NULL DEFAULT now(), -- its heartbeat has been unbroken since
    ADD COLUMN expired      boolean NOT NULL DEFAULT false,     -- it is silent, and all its leases have been ended
    ADD COLUMN copy_error   text NOT NULL DEFAULT '',           -- why its copies to <topic>.dlq fail
    SET (fillfactor = 50);
UPDATE {{schema}}.replicas r SET started_at = u.started_at, copy_error = u.copy_error FROM {{schema}}.runs u WHERE u.replica_id = r.replica_id;

-- In holds, rates and rate_calls, the group of a shared limit is ''.
ALTER TABLE {{schema}}.holds DROP COLUMN probed, DROP COLUMN prober;

-- Each rate, as the replica that started last has it.
CREATE TABLE {{schema}}.rates (
    group_name text NOT NULL,
    handler    text NOT NULL, -- a limit_name
    calls      bigint NOT NULL,
    per        interval NOT NULL,
    PRIMARY KEY (group_name, handler)
);

-- A call is now stored by when it began, so that a changed rate holds at once. When the old
-- calls began was not stored, so those that still count do so from now.
ALTER TABLE {{schema}}.rate_calls RENAME COLUMN free_at TO begun_at;
WITH old AS (DELETE FROM {{schema}}.rate_calls RETURNING *)
INSERT INTO {{schema}}.rate_calls SELECT group_name, handler, now(), sum(calls) FROM old WHERE begun_at > now() GROUP BY 1, 2;

CREATE FUNCTION {{schema}}.joined_headers(headers bytea[]) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN coalesce((SELECT string_agg(int4send(length(part)) || part, '' ORDER BY n) FROM unnest(headers) WITH ORDINALITY AS h (part, n)), '');

-- Unregistering a version left its events as they were, to become their spares when they were next read.
UPDATE {{schema}}.parked p
SET topic = convert_from(spare[1], 'UTF8'), kafka_partition = convert_from(spare[2], 'UTF8')::integer,
    kafka_offset = convert_from(spare[3], 'UTF8')::bigint, record_value = spare[4], record_headers = spare[5:], spare = NULL, handler = ''
WHERE spare IS NOT NULL AND NOT EXISTS (
    SELECT FROM {{schema}}.handlers h WHERE (h.group_name, h.topic, h.event_type, h.major) = (p.group_name, p.topic, p.event_type, p.major));

-- All that was parked comes in as blocked. The first consumer to start reviews those queues, the
-- oldest first, and so gives their events places.
INSERT INTO {{schema}}.queues (queue_id, group_name, review_at)
SELECT lane, group_name, least(min(parked_at), now()) FROM {{schema}}.parked GROUP BY lane, group_name;

-- A review goes by Position and After, and otherwise by seq. But events were parked in any order:
-- within a partition the lower offset came first, and otherwise one that had run or was dead. So
-- they are numbered anew, and each goes as early as any that is behind it in its partition.
WITH ranked AS (
    SELECT event_id, group_name, kafka_offset,
        min(ARRAY[CASE WHEN tried OR state = 'dead' THEN 0 ELSE 1 END, seq]) OVER (
            PARTITION BY lane, topic, kafka_partition, CASE WHEN kafka_offset < 0 THEN seq END ORDER BY kafka_offset DESC) AS rank
    FROM {{schema}}.parked
), numbered AS (
    SELECT event_id, group_name, row_number() OVER (ORDER BY rank, kafka_offset) AS new_seq FROM ranked)
INSERT INTO {{schema}}.events (
    seq, stored_at, queue_id, event_id, group_name, admission, aggregate_id, event_type, major, correlation_id, outbox, outbox_row,
    topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, handler, awaits, awaits_version)
OVERRIDING SYSTEM VALUE
SELECT new_seq, parked_at, lane, event_id, group_name, 'blocked', aggregate_id, event_type, major, correlation_id, outbox, outbox_row,
    topic, kafka_partition, kafka_offset, record_time, record_key, record_value, {{schema}}.joined_headers(record_headers),
    -- A dead letter kept the name of a handler that was unregistered, and no replica would lease it by that.
    CASE WHEN (group_name, handler) IN (SELECT group_name, concat_ws(' ', topic, event_type, major) FROM {{schema}}.handlers) THEN handler ELSE '' END,
    coalesce((SELECT encode(record_headers[n + 1], 'escape') FROM generate_series(1, cardinality(record_headers), 2) n
              WHERE lower(encode(record_headers[n], 'escape')) = 'after' LIMIT 1), ''),
    -- awaited_topic was also where a predecessor might come from, and the name of a handler's line.
    CASE WHEN waits_for IS NULL AND NOT starts_with(awaited_topic, 'eventkit-queue.') THEN awaited_topic ELSE '' END
FROM {{schema}}.parked JOIN numbered USING (event_id, group_name);
SELECT setval(pg_get_serial_sequence('{{schema}}.events', 'seq'), max(seq)) FROM {{schema}}.events;

DELETE FROM {{schema}}.steps s
WHERE NOT EXISTS (SELECT FROM {{schema}}.parked p WHERE (p.event_id, p.group_name, p.seq) = (s.event_id, s.group_name, s.seq));
UPDATE {{schema}}.steps s SET seq = e.seq FROM {{schema}}.events e WHERE (e.event_id, e.group_name) = (s.event_id, s.group_name);

-- A running job was 'retrying', and each call that had not ended had a row in starts. It is tried
-- again once its lease would have run out, since an old replica may be running it until then.
-- An event that met an outage had the whole wait as its own. Now only the hold has it, which an operator can end.
INSERT INTO {{schema}}.failures (event_id, group_name, state, due_at, dead_at, attempts, crashes, unavailable, may_stand, cause, errors, failed_at, copy_at, replay_id)
SELECT event_id, group_name,
    CASE WHEN state = 'waiting' THEN 'ready' WHEN state = 'retrying' AND cause = 'snoozed' THEN 'snoozed' ELSE state END,
    CASE WHEN state = 'retrying' THEN greatest(CASE WHEN due_at IS NULL OR held THEN now() ELSE due_at END, leased_until) END,
    CASE WHEN state = 'dead' THEN coalesce(dead_at, now()) END,
    attempts, crashes, unavailable,
    coalesce(state = 'dead' AND strpos(last_error, 'its writes may be committed') > 0, false),
    CASE WHEN cause = 'snoozed' THEN '' ELSE cause END, errors, failed_at, copy_at, replay_id
FROM {{schema}}.parked p,
    LATERAL (SELECT count(*) AS crashes, max(until) AS leased_until
             FROM {{schema}}.starts s WHERE s.event_id = p.event_id AND s.group_name = p.group_name) s,
    encode(errors[cardinality(errors)], 'escape') AS last_error,
    coalesce(starts_with(last_error, 'unavailable: '), false) AS unavailable,
    LATERAL (SELECT unavailable AND cause <> 'snoozed' AND group_name IN (SELECT group_name FROM {{schema}}.holds WHERE kind = 'outage') AS held) h
WHERE state <> 'waiting' OR crashes > 0 OR cardinality(errors) > 0 OR replay_id IS NOT NULL;

INSERT INTO {{schema}}.spares
SELECT event_id, group_name, convert_from(spare[1], 'UTF8'), convert_from(spare[2], 'UTF8')::integer, convert_from(spare[3], 'UTF8')::bigint,
    spare[4], {{schema}}.joined_headers(spare[5:])
FROM {{schema}}.parked WHERE spare IS NOT NULL;

ALTER TABLE {{schema}}.discarded_records ALTER COLUMN record_headers TYPE bytea USING {{schema}}.joined_headers(record_headers);
DROP FUNCTION {{schema}}.joined_headers;

-- Each stored event with its state, which is waiting, running, retrying, snoozed or dead.
CREATE VIEW {{schema}}.stored_events AS
SELECT e.*,
    CASE WHEN f.state = 'dead' THEN 'dead'
         WHEN q.state = 'running' AND e.place <= q.leased_through AND NOT EXISTS (
             SELECT FROM {{schema}}.events p WHERE p.queue_id = q.queue_id AND p.place >= q.first_place AND p.place < e.place) THEN 'running'
         WHEN f.state IN ('retrying', 'snoozed') THEN f.state
         ELSE 'waiting' END AS state,
    -- The predecessor that it lacks, or else the event at the front of its queue.
    CASE WHEN e.admission = 'blocked' THEN e.awaited_id COLLATE "C" ELSE (
        SELECT p.event_id FROM {{schema}}.events p
        WHERE p.queue_id = q.queue_id AND p.place >= q.first_place AND p.place < e.place ORDER BY p.place LIMIT 1) END AS waits_for,
    coalesce(f.attempts, 0) AS attempts, coalesce(f.crashes, 0) AS crashes, coalesce(f.may_stand, false) AS may_stand,
    coalesce(f.cause, '') AS cause, coalesce(f.errors, '{}') AS errors, coalesce(f.failed_at, '{}') AS failed_at,
    f.due_at, f.dead_at, f.copy_at, f.replay_id
FROM {{schema}}.events e
LEFT JOIN {{schema}}.failures f ON f.event_id = e.event_id AND f.group_name = e.group_name
LEFT JOIN {{schema}}.queues q ON q.queue_id = coalesce(e.own_queue, e.queue_id);

-- These two are replaced, not dropped, so that their grants and users' own views stay.
CREATE OR REPLACE VIEW {{schema}}.parked_events AS
SELECT group_name, event_id, event_type, {{schema}}.listable(aggregate_id, record_value) AS aggregate_id, correlation_id,
       state, attempts, {{schema}}.listable({{schema}}.readable(errors[cardinality(errors)]), record_value) AS error,
       stored_at AS parked_at, dead_at, due_at, waits_for, topic, kafka_partition, nullif(kafka_offset, -1) AS kafka_offset
FROM {{schema}}.stored_events;
COMMENT ON VIEW {{schema}}.parked_events IS 'Events that are stored and not finished, without their payloads.';

CREATE OR REPLACE VIEW {{schema}}.running_jobs AS
SELECT q.group_name, e.event_id, e.seq, e.event_type, q.replica_id COLLATE "default" AS replica_id, q.lease::text COLLATE "C" AS token,
       q.changed_at AS started_at, q.changed_at + q.job_timeout AS timeout_at, r.seen_at + interval '20 s' AS until
FROM {{schema}}.replicas r JOIN {{schema}}.queues q ON q.replica_id = r.replica_id COLLATE "C",
LATERAL (SELECT * FROM {{schema}}.events e
         WHERE e.queue_id = coalesce(q.parent_id, q.queue_id) AND e.place BETWEEN q.first_place AND q.leased_through
         ORDER BY e.place LIMIT 1) e
WHERE q.job_timeout IS NOT NULL AND r.seen_at > clock_timestamp() - interval '20 s';

DROP FUNCTION {{schema}}.inbox_lock_key, {{schema}}.inbox_admit, {{schema}}.inbox_look, {{schema}}.inbox_neighbours, {{schema}}.inbox_cycle,
    {{schema}}.inbox_wake, {{schema}}.inbox_forget, {{schema}}.inbox_finish, {{schema}}.inbox_facts, {{schema}}.inbox_history,
    {{schema}}.inbox_awaiting, {{schema}}.inbox_start, {{schema}}.inbox_end, {{schema}}.inbox_other_transaction, {{schema}}.inbox_rate,
    {{schema}}.token_pattern;
DROP TABLE {{schema}}.parked, {{schema}}.starts, {{schema}}.runs;
