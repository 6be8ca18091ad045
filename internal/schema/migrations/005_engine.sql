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
    probed     text NOT NULL DEFAULT '',  -- the event of the last probe, or the one that began the outage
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
SELECT s.group_name, s.event_id, p.seq, p.event_type, s.replica_id, s.token, s.started_at, s.timeout_at, s.until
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

-- Locks the lanes that are free, and only then looks. Each fact is a word and a value:
-- "transaction" and its id; "generation" and that of the group's handlers; "busy" and a lane
-- that is not locked; "crowded" and a probed lane with parked events; "parked", or a claim's
-- outcome, and one of the ids.
--
-- Every event pays for this, and setting a plan up costs more than running it. So it has fewer
-- nodes than inbox_look, which format 1 calls, and one result, which needs no function scan.
-- As in the inbox migration, the functions rule out the scans that suit only small tables.
CREATE FUNCTION {{schema}}.inbox_facts(grp text, lanes bigint[], probed bigint[], ids text[], idle_limit text) RETURNS text[]
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    facts   text[];
    wanted  bigint;
    crowded bigint;
BEGIN
    -- The claim would meet this, but only after the handler had run.
    IF current_setting('transaction_read_only') = 'on' THEN
        RAISE 'the database is read-only' USING ERRCODE = 'read_only_sql_transaction';
    END IF;
    idle_limit := set_config('idle_in_transaction_session_timeout', idle_limit, true);
    FOREACH wanted IN ARRAY lanes LOOP
        IF NOT pg_try_advisory_xact_lock({{schema}}.inbox_lock_key(wanted)) THEN
            facts := facts || concat('busy ', wanted);
        END IF;
    END LOOP;
    SELECT facts || concat('transaction ', pg_current_xact_id()) || ARRAY(
            SELECT concat('generation ', g.generation) FROM {{schema}}.groups g WHERE g.group_name = grp
            UNION ALL SELECT concat('parked ', p.event_id) FROM {{schema}}.parked p WHERE p.event_id = ANY (ids) AND p.group_name = grp
            UNION ALL SELECT concat(c.outcome, ' ', c.event_id) FROM {{schema}}.inbox c WHERE c.event_id = ANY (ids) AND c.group_name = grp),
        (SELECT p.lane FROM {{schema}}.parked p WHERE p.lane = ANY (probed) LIMIT 1)
    INTO facts, crowded;
    IF crowded IS NULL THEN
        RETURN facts;
    ELSIF cardinality(probed) = 1 THEN
        RETURN facts || concat('crowded ', crowded);
    END IF;
    RETURN facts || ARRAY(SELECT concat('crowded ', l) FROM unnest(probed) l WHERE (SELECT true FROM {{schema}}.parked p WHERE p.lane = l LIMIT 1));
END $$;

-- What the earlier calls of these events have left, for the replica me. park.History explains it.
CREATE FUNCTION {{schema}}.inbox_history(grp text, ids text[], me text)
RETURNS TABLE (event_id text, awaited_topic text, failures integer, error_start text, crashes bigint, lease text, leased_micros bigint, starting boolean)
LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    SELECT id, coalesce(p.awaited_topic, ''), coalesce(cardinality(p.errors), 0),
           coalesce(encode(substr(p.errors[cardinality(p.errors)], 1, 16), 'escape'), ''),
           s.crashes, coalesce(s.lease, '') COLLATE "default", coalesce((extract(epoch FROM s.until - clock_timestamp()) * 1e6)::bigint, 0),
           coalesce(s.started_at > clock_timestamp() - interval '2 s', false)
    FROM unnest(ids) id
    LEFT JOIN LATERAL (SELECT * FROM {{schema}}.parked p WHERE p.event_id = id AND p.group_name = grp LIMIT 1) p ON true,
    LATERAL (SELECT count(*) FILTER (WHERE s.replica_id <> me) AS crashes, max(s.until) AS until,
                    max(s.started_at) FILTER (WHERE s.replica_id <> me AND s.until IS NULL) AS started_at,
                    max(s.token) FILTER (WHERE p.state = 'retrying' AND p.due_at = s.until AND s.until > clock_timestamp()) AS lease
             FROM {{schema}}.starts s WHERE s.event_id = id AND s.group_name = grp) s;
END $$;

-- The topics that parked events wait on, each with a stamp that covers them. It skips from name
-- to name, so a handler's long queue costs it nothing; the planner cannot know that, and would compile it.
CREATE FUNCTION {{schema}}.inbox_awaiting(grp text, queue_prefix text)
RETURNS TABLE (topic text, seq bigint, parked_at timestamptz)
LANGUAGE sql STABLE
SET enable_seqscan = off SET jit = off
AS $$
    WITH RECURSIVE names (name) AS (
        SELECT min(awaited_topic) FROM {{schema}}.parked WHERE group_name = grp AND awaited_topic IS NOT NULL
        UNION ALL
        SELECT (SELECT min(awaited_topic) FROM {{schema}}.parked WHERE group_name = grp AND awaited_topic > name)
        FROM names WHERE name IS NOT NULL)
    SELECT name, latest.* FROM (SELECT name FROM names WHERE NOT starts_with(name, queue_prefix) OFFSET 0) topics,
        LATERAL (SELECT max(seq), max(parked_at) FROM {{schema}}.parked WHERE group_name = grp AND awaited_topic = name) latest
$$;

-- Records a start. With a timeout it is a job's, whose lease is the parked row's due_at.
CREATE FUNCTION {{schema}}.inbox_start(grp text, id text, tok text, me text, timeout_micros bigint) RETURNS void
LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    INSERT INTO {{schema}}.starts (event_id, group_name, token, replica_id, timeout_at, until)
    VALUES (id, grp, tok, me, now() + timeout_micros * interval '1 microsecond',
            (SELECT p.due_at FROM {{schema}}.parked p WHERE p.event_id = id AND p.group_name = grp AND timeout_micros IS NOT NULL));
END $$;

-- Deletes one start of an event or, with no token, all; and its steps, if it is finished.
CREATE FUNCTION {{schema}}.inbox_end(grp text, id text, tok text, finished boolean) RETURNS void
LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    DELETE FROM {{schema}}.starts s WHERE s.event_id = id AND s.group_name = grp AND tok IN ('', s.token);
    IF finished THEN
        DELETE FROM {{schema}}.steps s WHERE s.event_id = id AND s.group_name = grp;
    END IF;
END $$;

-- For a claim in another transaction than the one that looked: its handler has ended that.
CREATE FUNCTION {{schema}}.inbox_other_transaction() RETURNS boolean
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE 'the handler ended its transaction' USING ERRCODE = 'EK001';
END $$;

-- Grants up to want calls of a handler, each of which then counts for span. It says until
-- when they count, and how long it is until there is room again, if there is none left.
CREATE FUNCTION {{schema}}.inbox_rate(
    grp text, limited text, allowed bigint, want bigint, span interval,
    OUT granted bigint, OUT counted_until timestamptz, OUT wait interval)
LANGUAGE plpgsql
AS $$
DECLARE
    -- Rounding up keeps a handler to about a hundred rows.
    grain interval := greatest(span / 100, interval '1 millisecond');
    moment timestamptz;
    used bigint;
    first timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(grp || ' ' || limited, pg_typeof(NULL::{{schema}}.rate_calls)::oid::bigint));
    moment := clock_timestamp();
    counted_until := date_bin(grain, moment + span + grain, 'epoch');
    DELETE FROM {{schema}}.rate_calls r WHERE r.group_name = grp AND r.handler = limited AND (r.free_at <= moment OR r.calls <= 0);
    SELECT coalesce(sum(r.calls), 0), min(r.free_at) INTO used, first
    FROM {{schema}}.rate_calls r WHERE r.group_name = grp AND r.handler = limited;
    granted := greatest(0, least(want, allowed - used));
    wait := CASE WHEN used + granted < allowed THEN '0' ELSE least(first, counted_until) - moment END;
    IF granted > 0 THEN
        INSERT INTO {{schema}}.rate_calls AS r VALUES (grp, limited, counted_until, granted)
        ON CONFLICT (group_name, handler, free_at) DO UPDATE SET calls = r.calls + excluded.calls;
    END IF;
END $$;
