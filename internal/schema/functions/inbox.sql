-- The consumer's frequent statements. They are functions for the sake of their plans: a plan made
-- while a table is empty is kept when it is huge, so each rules out the scans that suit only small
-- tables, without touching the handler's settings. They also keep their plans under PgBouncer.
-- "(...) IS TRUE" keeps a condition from drawing the planner to the wrong index.
-- At READ COMMITTED, each statement in them sees what committed before it began.
--
-- While an old snapshot is open, finding a queue by its id means passing all its old versions.
-- So one that has been found is named by its ctid.

-- Locks queues, and makes those that are missing. The lock excludes other intakes, releases and
-- operators, but not a handler that finishes an event under its lease.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_lock(grp text, ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO {{schema}}.queues (queue_id, group_name) SELECT DISTINCT id, grp FROM unnest(ids) id ORDER BY id
    ON CONFLICT (queue_id) DO UPDATE SET state = excluded.state WHERE false;
END $$;

-- The state that a queue gets from its first event. It has no settings, so that it is planned as a part of its caller.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_front(
    grp text, queue bigint, parent bigint, from_place bigint, to_place bigint, was_due timestamptz, moment timestamptz)
RETURNS TABLE (state text, handler text, due_at timestamptz, suspect boolean, first_place bigint)
LANGUAGE sql STABLE
AS $$
    SELECT s.state,
        CASE WHEN s.state <> 'idle' THEN e.handler END,
        -- An event that is given back keeps its place in the line. The next one goes to the end.
        CASE WHEN s.state = 'ready' THEN least(CASE WHEN e.place = from_place THEN was_due END, moment)
             WHEN s.state <> 'idle' THEN f.due_at END,
        coalesce(f.crashes >= 3, false),
        coalesce(e.place, to_place + 1)
    FROM (SELECT) one
    LEFT JOIN (SELECT e.event_id, e.place, e.own_queue, e.handler FROM {{schema}}.events e
               WHERE e.queue_id = coalesce(parent, queue) AND e.place BETWEEN from_place AND to_place AND (parent IS NULL OR e.own_queue = queue)
               ORDER BY e.place LIMIT 1) e ON true
    LEFT JOIN LATERAL (SELECT f.state, f.due_at, f.crashes FROM {{schema}}.failures f
                       WHERE f.event_id = e.event_id AND f.group_name = grp LIMIT 1) f ON true,
    LATERAL (SELECT CASE WHEN e.place IS NULL OR e.own_queue <> queue THEN 'idle' ELSE coalesce(f.state, 'ready') END AS state) s
$$;

-- Lengthens queues that have admitted events, and in the same write settles those that were idle.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_lengthen(ids bigint[], last_places bigint[], positions text[]) RETURNS void
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    UPDATE {{schema}}.queues q
    SET last_place = n.last_place, admitted = n.admitted::jsonb,
        (changed_at, state, handler, due_at, suspect, first_place) = (
            SELECT moment, * FROM {{schema}}.inbox_front(q.group_name, q.queue_id, q.parent_id, q.first_place, n.last_place, q.due_at, moment)
            WHERE q.state = 'idle'
            UNION ALL
            SELECT q.changed_at, q.state, q.handler, q.due_at, q.suspect, q.first_place WHERE q.state <> 'idle')
    FROM (SELECT unnest(ids), unnest(last_places), unnest(positions)) n (id, last_place, admitted)
    WHERE q.queue_id = ANY (ARRAY[n.id]);
END $$;

-- Gives each queue the state of its first event, and deletes those that have nothing to remember.
-- One of the ids that is running is left alone. Those that are released lose their leases.
-- The caller holds all their locks.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_settle(ids bigint[], released tid[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    moment  timestamptz := clock_timestamp();
    emptied bigint[];
BEGIN
    WITH settled AS (
        UPDATE {{schema}}.queues q
        SET (state, handler, due_at, suspect, first_place) =
                (SELECT * FROM {{schema}}.inbox_front(q.group_name, q.queue_id, q.parent_id, q.first_place, q.last_place, q.due_at, moment)),
            changed_at = moment, replica_id = NULL, lease = NULL, leased_through = NULL, job_timeout = NULL
        WHERE q.ctid = ANY (released || ARRAY(SELECT n.ctid FROM {{schema}}.queues n WHERE n.queue_id = ANY (ids) AND n.state <> 'running'))
        RETURNING q.queue_id, q.first_place > q.last_place AND q.admitted = '{}' AND q.review_at IS NULL AS empty)
    SELECT array_agg(queue_id) INTO emptied FROM settled WHERE empty;
    IF emptied IS NOT NULL THEN
        DELETE FROM {{schema}}.queues q WHERE q.queue_id = ANY (emptied);
    END IF;
END $$;

-- What a group knows of event ids, from one snapshot. An event that is stored has its admission
-- as its status, and one that is finished its outcome. An id that is unknown has no row.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_known(grp text, ids text[])
RETURNS TABLE (event_id text, status text, type_hash integer, aggregate_hash integer, major integer)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    SELECT e.event_id, e.admission, e.type_hash, e.aggregate_hash, e.major
    FROM {{schema}}.events e WHERE e.event_id = ANY (ids) AND e.group_name = grp
    UNION ALL
    SELECT c.event_id, c.outcome, c.type_hash, c.aggregate_hash, 0
    FROM {{schema}}.inbox c WHERE c.event_id = ANY (ids) AND c.group_name = grp;
END $$;

-- Deletes what is kept beside events that have ended. A replay that was under way gets its
-- outcome in the audit.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_tidy(grp text, ids text[], result text) RETURNS void
LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    WITH steps AS (DELETE FROM {{schema}}.steps s WHERE s.event_id = ANY (ids) AND s.group_name = grp),
         spares AS (DELETE FROM {{schema}}.spares s WHERE s.event_id = ANY (ids) AND s.group_name = grp),
         failures AS (DELETE FROM {{schema}}.failures f WHERE f.event_id = ANY (ids) AND f.group_name = grp RETURNING f.event_id, f.replay_id)
    INSERT INTO {{schema}}.audit (action, group_name, event_id, outcome, refers_to)
    SELECT 'outcome', grp, f.event_id, result, f.replay_id FROM failures f WHERE f.replay_id IS NOT NULL;
END $$;

-- Ends events with claims, and returns how many. The caller aborts unless that is all of them. Each
-- lease comes with the first and the last place to end under it, in the order of their queues' ids.
--
--   * A lease that is no longer the replica's ends nothing. KEY SHARE keeps it from being ended
--     before this commits, and is in no intake's way.
--   * An event that an operator has discarded is gone, and so is not counted.
--   * One that has a claim violates the primary key.
--   * One that is left before the first place violates NOT NULL. A failover has lost its commit.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_finish(grp text, me text, leases bigint[], firsts bigint[], lasts bigint[], result text, tidy text[])
RETURNS integer
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    finished integer;
BEGIN
    IF tidy IS NOT NULL THEN
        DELETE FROM {{schema}}.inbox c WHERE c.event_id = ANY (tidy) AND c.group_name = grp AND c.outcome = 'absent';
    END IF;
    WITH gone AS (
        DELETE FROM {{schema}}.events e
        USING (SELECT unnest(leases), unnest(firsts), unnest(lasts)) l (lease, first_place, last_place),
            LATERAL (SELECT coalesce(q.parent_id, q.queue_id) AS queue_id, q.first_place FROM {{schema}}.queues q
                     WHERE q.replica_id = me AND q.lease = l.lease FOR KEY SHARE) q
        WHERE e.queue_id = ANY (ARRAY[q.queue_id]) AND e.place BETWEEN q.first_place AND l.last_place
        RETURNING e.event_id, CASE WHEN e.place >= l.first_place THEN result END AS outcome, e.type_hash, e.aggregate_hash)
    INSERT INTO {{schema}}.inbox (group_name, event_id, outcome, type_hash, aggregate_hash) SELECT grp, * FROM gone;
    GET DIAGNOSTICS finished = ROW_COUNT;
    IF tidy IS NOT NULL THEN
        PERFORM {{schema}}.inbox_tidy(grp, tidy, result);
    END IF;
    RETURN finished;
END $$;

-- inbox_finish for one handled event with nothing to tidy. That is nearly every call, and starting
-- the joins would cost Postgres more than the event. One that is left before it is too_many_rows.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_finish_one(grp text, me text, held bigint, its_place bigint) RETURNS boolean
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    queue         bigint;
    front         bigint;
    gone_place    bigint;
    id            text;
    its_type      integer;
    its_aggregate integer;
BEGIN
    SELECT coalesce(q.parent_id, q.queue_id), q.first_place INTO queue, front
    FROM {{schema}}.queues q WHERE q.replica_id = me AND q.lease = held FOR KEY SHARE;
    DELETE FROM {{schema}}.events e WHERE e.queue_id = queue AND e.place BETWEEN front AND its_place
    RETURNING e.place, e.event_id, e.type_hash, e.aggregate_hash INTO gone_place, id, its_type, its_aggregate;
    IF gone_place IS DISTINCT FROM its_place THEN
        RETURN false;
    END IF;
    INSERT INTO {{schema}}.inbox (group_name, event_id, outcome, type_hash, aggregate_hash) VALUES (grp, id, 'handled', its_type, its_aggregate);
    RETURN true;
END $$;

-- Aborts a transaction unless its events are finished, and it is the one that was begun for their
-- handler, if any was. The COMMIT is sent without waiting for the answer.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_require(transaction_id text, finished boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF pg_catalog.pg_current_xact_id() <> transaction_id::xid8 THEN
        RAISE 'the handler ended its transaction' USING ERRCODE = 'EK001';
    ELSIF NOT finished THEN
        RAISE 'the event is no longer this replica''s to finish' USING ERRCODE = 'EK002';
    END IF;
END $$;

-- Whether a suspect may begin. A crash frees all of a replica's queues at once. If the suspect began
-- with the others again, the one that is the cause could take it along until it was dead.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_suspect_is_due(due_at timestamptz, freed_at timestamptz, moment timestamptz) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT due_at <= moment AND freed_at <= moment - interval '2 s'
$$;

-- The queues of a handler that are due, from the one that has waited longest, until they have about
-- so many events, counting up to run of each. While an old snapshot is open the index keeps every
-- entry that it ever had, so the caller says where to begin.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_due(grp text, wanted text, since timestamptz, events integer, run integer, with_suspect boolean)
RETURNS tid[]
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    due    tid[] := '{}';
    queue  record;
BEGIN
    FOR queue IN
        (SELECT q.ctid, 1 AS length FROM {{schema}}.queues q
         WHERE with_suspect AND q.group_name = grp AND q.handler = wanted AND q.state IN ('ready', 'retrying', 'snoozed') AND q.suspect
             AND {{schema}}.inbox_suspect_is_due(q.due_at, q.changed_at, moment)
         ORDER BY q.due_at LIMIT 1)
        UNION ALL
        (SELECT q.ctid, least(q.last_place - q.first_place + 1, run) FROM {{schema}}.queues q
         WHERE q.group_name = grp AND q.handler = wanted AND q.state IN ('ready', 'retrying', 'snoozed') AND NOT q.suspect
             AND q.due_at BETWEEN since AND moment
         ORDER BY q.due_at)
    LOOP
        due := array_append(due, queue.ctid);
        events := events - queue.length;
        EXIT WHEN events <= 0;
    END LOOP;
    RETURN due;
END $$;

-- For each handler, when its first queue is due, whether it has a suspect that is, and how long
-- the search has taken so far.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_next_due(grp text, handlers text[], since timestamptz[])
RETURNS TABLE (moment timestamptz, due_at timestamptz, suspect boolean, took interval)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    looked timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    SELECT looked,
        (SELECT q.due_at FROM {{schema}}.queues q
         WHERE q.group_name = grp AND q.handler = h.name AND q.state IN ('ready', 'retrying', 'snoozed') AND NOT q.suspect AND q.due_at >= h.since
         ORDER BY q.due_at LIMIT 1),
        (SELECT true FROM {{schema}}.queues q
         WHERE q.group_name = grp AND q.handler = h.name AND q.state IN ('ready', 'retrying', 'snoozed') AND q.suspect
             AND {{schema}}.inbox_suspect_is_due(q.due_at, q.changed_at, looked)
         LIMIT 1) IS NOT NULL,
        clock_timestamp() - looked
    FROM unnest(handlers, since) h (name, since);
END $$;

-- Leases up to so many of the candidates, if they are still due, and numbers the leases from
-- first_lease. Each covers up to run events from the front of its queue.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_lease(
    me text, wanted text, candidates tid[], most integer, run integer, first_lease bigint, timeout interval)
RETURNS TABLE (lease bigint, queue_id bigint, due_at timestamptz, suspect boolean, last_place bigint)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    -- Only a replica that has a row can be found silent, and so lose its leases.
    PERFORM FROM {{schema}}.replicas r WHERE r.replica_id = me AND NOT r.expired FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY
    UPDATE {{schema}}.queues q
    SET state = 'running', changed_at = moment, replica_id = me, lease = first_lease + free.n - 1, job_timeout = timeout,
        leased_through = CASE WHEN q.suspect THEN q.first_place ELSE least(q.last_place, q.first_place + run - 1) END
    FROM unnest(ARRAY(
        SELECT locked.version FROM unnest(candidates) candidate, LATERAL (
            SELECT c.ctid AS version FROM {{schema}}.queues c
            WHERE c.ctid = candidate AND (c.state IN ('ready', 'retrying', 'snoozed') AND c.handler = wanted AND c.due_at <= moment) IS TRUE
            FOR NO KEY UPDATE SKIP LOCKED) locked
        LIMIT most)) WITH ORDINALITY AS free (version, n)
    WHERE q.ctid = free.version
    RETURNING q.lease, q.queue_id, q.due_at, q.suspect, q.last_place;
END $$;

-- inbox_lengthen for empty queues that have each admitted one event, which in the same write leases
-- them. It returns when, or NULL if the replica may hold no lease and they are only lengthened.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_lease_offers(
    me text, ids bigint[], places bigint[], positions text[], handlers text[], leases bigint[], timeouts interval[])
RETURNS timestamptz
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    -- Whoever has the replica's row locked is ending its leases, and may be waiting for our queues.
    PERFORM FROM {{schema}}.replicas r WHERE r.replica_id = me AND NOT r.expired FOR KEY SHARE SKIP LOCKED;
    IF NOT FOUND THEN
        PERFORM {{schema}}.inbox_lengthen(ids, places, positions);
        RETURN NULL;
    END IF;
    UPDATE {{schema}}.queues q
    SET first_place = n.place, last_place = n.place, admitted = n.admitted::jsonb, handler = n.handler, due_at = moment,
        state = 'running', changed_at = moment, replica_id = me, lease = n.lease, job_timeout = nullif(n.timeout, '0'), leased_through = n.place
    FROM (SELECT unnest(ids), unnest(places), unnest(positions), unnest(handlers), unnest(leases), unnest(timeouts))
        n (id, place, admitted, handler, lease, timeout)
    WHERE q.queue_id = ANY (ARRAY[n.id]);
    RETURN moment;
END $$;

-- The events under a range of leases, in order, until they have so many bytes. One that is not first
-- in its queue is plain if it can run straight after the one before it.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_leased_events(me text, first_lease bigint, last_lease bigint, most_bytes bigint)
RETURNS TABLE (
    lease bigint, plain boolean, place bigint, event_id text, correlation_id text,
    has_failure boolean, attempts integer, crashes integer, failures integer, unavailable_for interval,
    topic text, kafka_partition integer, kafka_offset bigint, record_time timestamptz, record_key bytea, record_value bytea, record_headers bytea,
    bytes_before bigint)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM (
        SELECT q.lease, e.handler = q.handler AND e.own_queue IS NULL AND (f.state IS NULL OR f.state = 'ready' AND f.crashes = 0),
            e.place, e.event_id, e.correlation_id,
            f.state IS NOT NULL, coalesce(f.attempts, 0), coalesce(f.crashes, 0), coalesce(cardinality(f.errors), 0),
            CASE WHEN f.unavailable THEN clock_timestamp() - f.failed_at[cardinality(f.failed_at)] END,
            e.topic, e.kafka_partition, e.kafka_offset, e.record_time, e.record_key, e.record_value, e.record_headers,
            sum(e.size) OVER (ROWS UNBOUNDED PRECEDING) - e.size AS before
        FROM (SELECT q.lease, q.handler, coalesce(q.parent_id, q.queue_id) AS queue_id, q.first_place, q.leased_through FROM {{schema}}.queues q
              WHERE q.replica_id = me AND q.lease BETWEEN first_lease AND last_lease ORDER BY q.lease OFFSET 0) q,
            LATERAL (SELECT e.event_id, e.group_name, e.place, e.handler, e.own_queue, e.correlation_id,
                         e.topic, e.kafka_partition, e.kafka_offset, e.record_time, e.record_key, e.record_value, e.record_headers,
                         coalesce(octet_length(e.record_value), 0) + octet_length(e.record_headers) AS size
                     FROM {{schema}}.events e
                     WHERE e.queue_id = q.queue_id AND e.place BETWEEN q.first_place AND q.leased_through
                     ORDER BY e.place OFFSET 0) e
            LEFT JOIN LATERAL (SELECT f.state, f.attempts, f.crashes, f.errors, f.unavailable, f.failed_at FROM {{schema}}.failures f
                               WHERE f.event_id = e.event_id AND f.group_name = e.group_name LIMIT 1) f ON true
    ) leased WHERE leased.before < most_bytes;
END $$;

-- Locks leased queues and their parents, in the one order in which queues are ever locked.
-- FOR UPDATE waits for a handler's transaction that has finished an event and not yet committed.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_lock_leased(me text, leases bigint[]) RETURNS void
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    IF EXISTS (SELECT FROM {{schema}}.queues l WHERE l.replica_id = me AND l.lease = ANY (leases) AND l.parent_id IS NOT NULL) THEN
        PERFORM FROM {{schema}}.queues q
        WHERE q.queue_id = ANY (ARRAY(
            SELECT unnest(ARRAY[l.queue_id, l.parent_id]) FROM {{schema}}.queues l WHERE l.replica_id = me AND l.lease = ANY (leases)))
        ORDER BY q.queue_id FOR UPDATE;
    ELSE
        -- "+ 0" keeps the planner from reading the whole primary key for its order.
        PERFORM FROM {{schema}}.queues q WHERE q.replica_id = me AND q.lease = ANY (leases) ORDER BY q.queue_id + 0 FOR UPDATE;
    END IF;
END $$;

-- Ends leases, after inbox_lock_leased, and readies the next events.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_release(me text, leases bigint[]) RETURNS void
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    held    tid[];
    parents bigint[];
BEGIN
    SELECT array_agg(q.ctid), array_agg(q.parent_id) FILTER (WHERE q.parent_id IS NOT NULL) INTO held, parents
    FROM {{schema}}.queues q WHERE q.replica_id = me AND q.lease = ANY (leases);
    PERFORM {{schema}}.inbox_settle(parents, held);
END $$;

-- Records how a stored event has failed. It keeps the last 20 errors. The caller holds the lock
-- of the event's queue.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_fail(
    grp text, id text, next_state text, delay interval, spent integer, crashed integer, was_unavailable boolean, stands boolean, why text, error bytea)
RETURNS void
LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    replay bigint;
BEGIN
    INSERT INTO {{schema}}.failures (event_id, group_name) VALUES (id, grp) ON CONFLICT DO NOTHING;
    UPDATE {{schema}}.failures f
    SET state = next_state, attempts = spent, crashes = crashed, unavailable = was_unavailable, may_stand = stands,
        due_at = CASE WHEN next_state <> 'dead' THEN moment + delay END,
        dead_at = CASE WHEN next_state = 'dead' THEN moment END,
        copy_at = CASE WHEN next_state = 'dead' THEN moment ELSE f.copy_at END,
        cause = coalesce(why, f.cause),
        errors = CASE WHEN error IS NULL THEN f.errors ELSE (f.errors || error)[cardinality(f.errors) - 18:] END,
        failed_at = CASE WHEN error IS NULL THEN f.failed_at ELSE (f.failed_at || moment)[cardinality(f.failed_at) - 18:] END
    WHERE f.event_id = id AND f.group_name = grp
    RETURNING f.replay_id INTO replay;
    IF next_state = 'dead' AND replay IS NOT NULL THEN
        INSERT INTO {{schema}}.audit (action, group_name, event_id, outcome, refers_to) VALUES ('outcome', grp, id, 'dead', replay);
        UPDATE {{schema}}.failures f SET replay_id = NULL WHERE f.event_id = id AND f.group_name = grp;
    END IF;
END $$;

-- The stored event with this id, if it is under this lease.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_leased(me text, held bigint, id text) RETURNS bigint
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN (SELECT (SELECT e.seq FROM {{schema}}.events e
                    WHERE e.event_id = id AND e.group_name = q.group_name AND coalesce(e.own_queue, e.queue_id) = q.queue_id)
            FROM {{schema}}.queues q WHERE q.replica_id = me AND q.lease = held);
END $$;

-- Ends the leases of the group's silent replicas, and returns how many. A lease lasts for short, or
-- for long if it is a job's, after its owner's last heartbeat. But silence says nothing unless
-- our own heartbeat got through for as long: Postgres may have been away.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_expire(grp text, me text, short interval, long interval) RETURNS integer
LANGUAGE plpgsql
SET enable_bitmapscan = off SET jit = off
AS $$
DECLARE
    silent record;
    leases bigint[];
BEGIN
    SELECT r.replica_id, r.state, least(now() - r.seen_at, us.seen_at - us.steady_since) AS silence INTO silent
    FROM {{schema}}.replicas r, {{schema}}.replicas us
    WHERE us.replica_id = me AND r.group_name = grp AND NOT r.expired AND least(now() - r.seen_at, us.seen_at - us.steady_since) >= short
    ORDER BY random() LIMIT 1
    FOR UPDATE OF r SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    leases := ARRAY(SELECT q.lease FROM {{schema}}.queues q
                    WHERE q.replica_id = silent.replica_id COLLATE "C" AND (q.job_timeout IS NULL OR silent.silence >= long));
    PERFORM {{schema}}.inbox_lock_leased(silent.replica_id, leases);
    -- The first event that is left under each lease may have been running.
    INSERT INTO {{schema}}.failures AS f (event_id, group_name, crashes)
    SELECT e.event_id, grp, 1 FROM {{schema}}.queues q,
    LATERAL (SELECT e.event_id FROM {{schema}}.events e
             WHERE e.queue_id = coalesce(q.parent_id, q.queue_id) AND e.place BETWEEN q.first_place AND q.leased_through
                 AND coalesce(e.own_queue, e.queue_id) = q.queue_id
             ORDER BY e.place LIMIT 1) e
    WHERE q.replica_id = silent.replica_id COLLATE "C" AND q.lease = ANY (leases) AND silent.state <> 'stopped'
    ON CONFLICT (event_id, group_name) DO UPDATE SET crashes = f.crashes + 1;
    -- The suspect that began last is the likeliest cause, so it goes first, before it can take the others with it again.
    UPDATE {{schema}}.queues q SET due_at = s.first_due - interval '1 millisecond'
    FROM (SELECT max(lease) AS last_lease, min(due_at) AS first_due FROM {{schema}}.queues
          WHERE replica_id = silent.replica_id COLLATE "C" AND lease = ANY (leases) AND suspect) s
    WHERE q.replica_id = silent.replica_id COLLATE "C" AND q.lease = s.last_lease;
    PERFORM {{schema}}.inbox_release(silent.replica_id, leases);

    IF NOT EXISTS (SELECT FROM {{schema}}.queues q WHERE q.replica_id = silent.replica_id COLLATE "C") THEN
        UPDATE {{schema}}.replicas r SET expired = true WHERE r.replica_id = silent.replica_id;
        DELETE FROM {{schema}}.replicas r WHERE r.replica_id = silent.replica_id AND r.state <> 'running';
    END IF;
    RETURN cardinality(leases);
END $$;

-- Grants up to want calls of a handler, each of which must begin within slack. If that leaves no
-- room, it says how long it is until there is some.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_rate(grp text, limited text, want bigint, slack interval, OUT granted bigint, OUT wait interval)
LANGUAGE plpgsql
AS $$
DECLARE
    rate   {{schema}}.rates;
    moment timestamptz;
    grain  interval;
    begun  timestamptz;
    used   bigint;
    oldest timestamptz;
BEGIN
    SELECT * INTO STRICT rate FROM {{schema}}.rates r WHERE r.group_name = grp AND r.handler = limited FOR UPDATE;
    moment := clock_timestamp();
    -- Rounding up keeps a handler to about a hundred rows.
    grain := greatest(rate.per / 100, interval '1 millisecond');
    begun := date_bin(grain, moment + slack + grain, 'epoch');
    DELETE FROM {{schema}}.rate_calls c WHERE c.group_name = grp AND c.handler = limited AND c.begun_at <= moment - rate.per;
    SELECT coalesce(sum(c.calls), 0), min(c.begun_at) INTO used, oldest
    FROM {{schema}}.rate_calls c WHERE c.group_name = grp AND c.handler = limited;
    granted := greatest(0, least(want, rate.calls - used));
    wait := CASE WHEN used + granted < rate.calls THEN '0' ELSE least(oldest, begun) + rate.per - moment END;
    IF granted > 0 THEN
        INSERT INTO {{schema}}.rate_calls AS c VALUES (grp, limited, begun, granted)
        ON CONFLICT (group_name, handler, begun_at) DO UPDATE SET calls = c.calls + excluded.calls;
    END IF;
END $$;

-- The topics that blocked events wait on, each with the latest of those events. It skips from
-- name to name; the planner cannot know how little that costs, and would compile it.
CREATE OR REPLACE FUNCTION {{schema}}.inbox_awaiting(grp text)
RETURNS TABLE (topic text, seq bigint, moment timestamptz)
LANGUAGE sql STABLE
SET enable_seqscan = off SET jit = off
AS $$
    WITH RECURSIVE names (name) AS (
        SELECT min(awaited_topic) FROM {{schema}}.events WHERE group_name = grp AND admission = 'blocked'
        UNION ALL
        SELECT (SELECT min(awaited_topic) FROM {{schema}}.events WHERE group_name = grp AND admission = 'blocked' AND awaited_topic > name)
        FROM names WHERE name IS NOT NULL)
    SELECT name, (SELECT max(seq) FROM {{schema}}.events WHERE group_name = grp AND admission = 'blocked' AND awaited_topic = name), clock_timestamp()
    FROM names WHERE name IS NOT NULL
$$;
