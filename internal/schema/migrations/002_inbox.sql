-- The inbox: what each consumer group handles, has finished, and has set aside.

CREATE TABLE {{schema}}.groups (
    group_name text PRIMARY KEY,
    service    text NOT NULL,
    -- Changes with every change to the group's rows in handlers, so that a
    -- replica can tell that its copy of them is stale.
    generation bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE {{schema}}.handlers (
    group_name    text NOT NULL,
    topic         text NOT NULL,
    event_type    text NOT NULL,    -- '*' for a raw handler, which takes the whole topic
    major         integer NOT NULL, -- 0 for a raw handler
    external      boolean NOT NULL, -- records with no type or version are of this one
    -- Partition to offset at which the group began with this handler; a partition
    -- that is not listed began at its start. NULL: the broker could not tell.
    began         jsonb,
    registered_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (group_name, topic, event_type, major)
);

-- Running consumers. Each refreshes its row, and deletes it on a clean stop.
CREATE TABLE {{schema}}.replicas (
    replica_id text PRIMARY KEY,
    group_name text NOT NULL,
    host       text NOT NULL,
    handlers   text[] NOT NULL, -- each "<topic> <type> <major>"
    seen_at    timestamptz NOT NULL
);

-- Claims: the events that a group has finished with.
CREATE TABLE {{schema}}.inbox (
    finished_at timestamptz NOT NULL DEFAULT now(),
    event_id    text COLLATE "C" NOT NULL,
    group_name  text COLLATE "C" NOT NULL,
    -- handled, skipped, discarded, or absent. An absent event releases its
    -- successors, but is still handled if it turns up.
    outcome     text NOT NULL,
    PRIMARY KEY (event_id, group_name)
);
-- The predicate is always true. It hides the index from look-ups by event id,
-- which might otherwise settle on it while the table is empty.
CREATE INDEX inbox_age ON {{schema}}.inbox (group_name, finished_at) WHERE finished_at IS NOT NULL;

-- An event from before this time that has no claim may well have been handled and
-- pruned, so reconcile must not repair it.
CREATE TABLE {{schema}}.inbox_pruned (
    group_name text COLLATE "C" PRIMARY KEY,
    through    timestamptz NOT NULL
);

-- Events that cannot run yet, stored whole. An event is here or in inbox. It is in both
-- only if two aggregates shared its id, and then until it is next looked at.
CREATE TABLE {{schema}}.parked (
    seq             bigint GENERATED ALWAYS AS IDENTITY,
    event_id        text COLLATE "C" NOT NULL,
    group_name      text COLLATE "C" NOT NULL,
    -- The first 8 bytes of SHA-256(group, NUL, aggregate). Whoever changes a row
    -- holds the advisory transaction lock inbox_lock_key(lane).
    lane            bigint NOT NULL,
    aggregate_id    text NOT NULL,
    event_type      text NOT NULL,
    major           integer NOT NULL,
    correlation_id  text NOT NULL,
    handler         text NOT NULL, -- as in replicas.handlers; '' when none fits

    outbox          text COLLATE "C" NOT NULL, -- from the Position header; '' without one
    outbox_row      bigint NOT NULL,
    topic           text COLLATE "C" NOT NULL,
    kafka_partition integer NOT NULL,
    kafka_offset    bigint NOT NULL, -- -1 when the record did not come from a partition
    record_time     timestamptz,
    record_key      bytea,
    record_value    bytea,            -- NULL for a tombstone
    record_headers  bytea[] NOT NULL, -- name, value, name, value, ...
    -- The same event in a lower version, which runs if this version is unregistered:
    -- its topic, partition, offset and value, then its headers.
    spare           bytea[],

    state           text NOT NULL CHECK (state IN ('waiting', 'retrying', 'dead')),
    due_at          timestamptz,      -- when a worker looks at it next; NULL until something wakes it
    waits_for       text COLLATE "C", -- the event whose end wakes it
    awaited_topic   text,             -- what it waits for may never come from this topic
    tried           boolean NOT NULL, -- it no longer waits for others: its handler has run
    attempts        integer NOT NULL, -- since the last replay
    cause           text NOT NULL,    -- the last error without its particulars, for grouping
    errors          bytea[] NOT NULL, -- the latest failures, oldest first
    failed_at       timestamptz[] NOT NULL,
    parked_at       timestamptz NOT NULL DEFAULT now(),
    dead_at         timestamptz,
    copy_at         timestamptz, -- when to try the copy to <topic>.dlq; NULL once it is there
    replay_id       bigint,      -- the audit row of a replay that has no outcome yet
    PRIMARY KEY (event_id, group_name)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX parked_by_position ON {{schema}}.parked (lane, outbox, outbox_row);
CREATE INDEX parked_by_offset ON {{schema}}.parked (lane, topic, kafka_partition, kafka_offset) WHERE kafka_offset >= 0;
CREATE INDEX parked_failed ON {{schema}}.parked (lane, seq) WHERE tried OR state = 'dead';
CREATE INDEX parked_waiters ON {{schema}}.parked (waits_for) WHERE waits_for IS NOT NULL;
CREATE INDEX parked_due ON {{schema}}.parked (group_name, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX parked_awaiting ON {{schema}}.parked (group_name, awaited_topic, seq) WHERE awaited_topic IS NOT NULL;
CREATE INDEX parked_uncopied ON {{schema}}.parked (group_name, copy_at) WHERE copy_at IS NOT NULL;

-- The per-event statements are functions for the sake of their plans. A plan made
-- while a table is empty is kept when it is huge, so each function rules out the
-- scans that suit only small tables, without touching the handler's settings.
-- "(...) IS TRUE" keeps a condition from drawing the planner to the wrong index.
-- At READ COMMITTED, each statement in them sees what committed before it began.

CREATE FUNCTION {{schema}}.inbox_lock_key(lane bigint) RETURNS bigint
LANGUAGE sql STABLE
RETURN lane # pg_typeof(NULL::{{schema}}.parked)::oid::bigint;

-- The usual case in one step: locks the lane and claims the event, if the lane is free
-- and has no parked events, the event has no claim, and the handlers are of generation
-- gen (0: any).
CREATE FUNCTION {{schema}}.inbox_admit(grp text, gen bigint, in_lane bigint, id text, idle_limit text) RETURNS boolean
LANGUAGE plpgsql
SET enable_seqscan = off
AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock({{schema}}.inbox_lock_key(in_lane)) THEN
        RETURN false;
    END IF;
    idle_limit := set_config('idle_in_transaction_session_timeout', idle_limit, true);
    IF gen <> 0 THEN
        IF NOT EXISTS (SELECT FROM {{schema}}.groups g WHERE g.group_name = grp AND g.generation = gen) THEN
            RETURN false;
        END IF;
    END IF;
    INSERT INTO {{schema}}.inbox (event_id, group_name, outcome)
    SELECT id, grp, 'handled' WHERE NOT EXISTS (SELECT FROM {{schema}}.parked p WHERE p.lane = in_lane)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- Locks the lanes that are free, and only then looks: whether each lane has parked
-- events (if probe says so), and each id's claim, 'parked' or ''.
CREATE FUNCTION {{schema}}.inbox_look(
    grp text, lanes bigint[], probe boolean[], ids text[], idle_limit text,
    OUT generation bigint, OUT locked boolean[], OUT crowded boolean[], OUT statuses text[])
LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    idle_limit := set_config('idle_in_transaction_session_timeout', idle_limit, true);
    FOR i IN 1 .. cardinality(lanes) LOOP
        locked[i] := pg_try_advisory_xact_lock({{schema}}.inbox_lock_key(lanes[i]));
    END LOOP;
    SELECT coalesce((SELECT g.generation FROM {{schema}}.groups g WHERE g.group_name = grp), 0),
        ARRAY(SELECT probe[i] AND (SELECT true FROM {{schema}}.parked p WHERE p.lane = lanes[i] LIMIT 1) IS NOT NULL
              FROM generate_series(1, cardinality(lanes)) i),
        ARRAY(SELECT coalesce(
                  (SELECT c.outcome FROM {{schema}}.inbox c WHERE c.event_id = id AND c.group_name = grp),
                  (SELECT 'parked' FROM {{schema}}.parked p WHERE p.event_id = id AND p.group_name = grp),
                  '')
              FROM unnest(ids) id)
    INTO generation, crowded, statuses;
END $$;

-- The few parked events that decide whether one event may run, however many its lane
-- holds: itself, its unfinished predecessors and a waiter of each, and the nearest
-- that comes first. The floors are a position and an offset known to have nothing
-- parked below them.
CREATE FUNCTION {{schema}}.inbox_neighbours(
    grp text, id text, in_lane bigint, box text, box_row bigint, row_floor bigint,
    in_topic text, part integer, at_offset bigint, offset_floor bigint, predecessors text[])
RETURNS TABLE (
    seq bigint, event_id text, lane bigint, major integer, outbox text, outbox_row bigint,
    topic text, kafka_partition integer, kafka_offset bigint,
    state text, due boolean, waits_for text, tried boolean, attempts integer, replay_id bigint)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    near text;
    other text;
    ids text[] := predecessors || id;
BEGIN
    IF box <> '' THEN
        SELECT p.event_id INTO near FROM {{schema}}.parked p
        WHERE p.lane = in_lane AND p.outbox = box AND p.outbox_row < box_row AND p.outbox_row > row_floor
        ORDER BY p.outbox_row DESC LIMIT 1;
    END IF;
    IF near IS NULL THEN
        SELECT coalesce(
            (SELECT p.event_id FROM {{schema}}.parked p
             WHERE p.lane = in_lane AND p.topic = in_topic AND p.kafka_partition = part
               AND p.kafka_offset >= 0 AND p.kafka_offset < at_offset AND p.kafka_offset > offset_floor
               AND (p.event_id <> id AND (box = '' OR p.outbox <> box OR p.outbox_row = box_row)) IS TRUE
             ORDER BY p.kafka_offset DESC LIMIT 1),
            (SELECT p.event_id FROM {{schema}}.parked p
             WHERE p.lane = in_lane AND (p.tried OR p.state = 'dead')
               AND (p.event_id <> id AND (box = '' OR p.outbox <> box OR p.outbox_row = box_row)
                    AND (at_offset < 0 OR p.kafka_offset IN (-1, at_offset) OR p.topic <> in_topic OR p.kafka_partition <> part)) IS TRUE
             ORDER BY p.seq LIMIT 1))
        INTO near;
    END IF;
    IF near IS NOT NULL OR cardinality(predecessors) > 0 THEN
        FOREACH other IN ARRAY predecessors LOOP
            ids := ids || (SELECT p.event_id FROM {{schema}}.parked p
                           WHERE p.waits_for = other AND (p.group_name = grp AND p.event_id <> id) IS TRUE LIMIT 1);
        END LOOP;
        ids := ids || near || (SELECT p.event_id FROM {{schema}}.parked p
                               WHERE p.waits_for = id AND (p.group_name = grp) IS TRUE
                               ORDER BY p.outbox = box AND p.outbox_row < box_row DESC LIMIT 1);
    END IF;
    RETURN QUERY
    SELECT p.seq, p.event_id, p.lane, p.major, p.outbox, p.outbox_row, p.topic, p.kafka_partition, p.kafka_offset,
           p.state, coalesce(p.due_at <= clock_timestamp(), false), coalesce(p.waits_for, ''), p.tried, p.attempts,
           coalesce(p.replay_id, 0)
    FROM {{schema}}.parked p WHERE p.event_id = ANY (ids) AND p.group_name = grp;
END $$;

-- Whether the blocker waits, through at most 200 events, for the event. A lane whose
-- waiting events all come from the outbox box waits only downwards, and is not walked.
CREATE FUNCTION {{schema}}.inbox_cycle(grp text, id text, blocker text, in_lane bigint, box text) RETURNS boolean
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    IF box <> ''
       AND NOT EXISTS (SELECT FROM {{schema}}.parked p WHERE p.lane = in_lane AND p.outbox < box AND (p.waits_for <> '') IS TRUE)
       AND NOT EXISTS (SELECT FROM {{schema}}.parked p WHERE p.lane = in_lane AND p.outbox > box AND (p.waits_for <> '') IS TRUE) THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        WITH RECURSIVE chain (event_id, hops) AS (
            SELECT blocker COLLATE "C", 1
            UNION ALL
            SELECT (SELECT p.waits_for FROM {{schema}}.parked p WHERE p.event_id = c.event_id AND p.group_name = grp), c.hops + 1
            FROM chain c WHERE c.event_id <> id AND c.hops <= 200)
        SELECT FROM chain c WHERE c.event_id = id);
END $$;

-- Makes the events that wait for one event due, and returns them.
CREATE FUNCTION {{schema}}.inbox_wake(grp text, id text) RETURNS SETOF {{schema}}.parked
LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    UPDATE {{schema}}.parked p SET due_at = now(), waits_for = NULL, awaited_topic = NULL
    WHERE p.waits_for = id AND (p.group_name = grp) IS TRUE
    RETURNING p.*;
END $$;

-- Removes an event's parked row and its record as absent. A replay that was under
-- way gets its outcome in the audit.
CREATE FUNCTION {{schema}}.inbox_forget(grp text, id text, result text) RETURNS void
LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    replay bigint;
    of_type text;
BEGIN
    DELETE FROM {{schema}}.parked p WHERE p.event_id = id AND p.group_name = grp
    RETURNING p.replay_id, p.event_type INTO replay, of_type;
    DELETE FROM {{schema}}.inbox c WHERE c.event_id = id AND c.group_name = grp AND c.outcome = 'absent';
    IF replay IS NOT NULL THEN
        INSERT INTO {{schema}}.audit (action, group_name, event_id, event_type, outcome, refers_to)
        VALUES ('outcome', grp, id, of_type, result, replay);
    END IF;
END $$;

-- Ends an event, parked or not, with a claim, and returns the events that it woke.
-- The caller holds the lane's lock.
CREATE FUNCTION {{schema}}.inbox_finish(grp text, id text, result text) RETURNS SETOF {{schema}}.parked
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM {{schema}}.inbox_forget(grp, id, result);
    -- A handler's work must be undone if its event has a claim already.
    IF result = 'handled' THEN
        INSERT INTO {{schema}}.inbox (event_id, group_name, outcome) VALUES (id, grp, result);
    ELSE
        INSERT INTO {{schema}}.inbox (event_id, group_name, outcome) VALUES (id, grp, result) ON CONFLICT DO NOTHING;
    END IF;
    RETURN QUERY SELECT * FROM {{schema}}.inbox_wake(grp, id);
END $$;
