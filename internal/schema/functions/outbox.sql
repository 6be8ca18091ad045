-- The outbox's functions. Package outboxdb calls them, and has the other statements.
--
-- Many are functions for the sake of their plans. The outbox is nearly empty most of the
-- time, and a plan made then must still be good under a backlog, so each function forbids the
-- plans that are not. PL/pgSQL also keeps plans under a pooler that has no prepared statements.


-- Adding events

-- With synchronous_commit off, others see a commit before it is on disk. The relay could then
-- publish an event whose transaction a crash undoes. This overrides the setting for the
-- current transaction. It returns true, so that it can stand in a WHERE clause.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_commit_durably() RETURNS boolean
LANGUAGE sql AS $$
    SELECT CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END
$$;

-- A position is the time in microseconds, or one more than the aggregate's last if
-- the clock has not passed that. So it moves past what a restored database forgot.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_position(last bigint) RETURNS bigint
LANGUAGE sql AS $$
    SELECT greatest(last + 1, (date_part('epoch', clock_timestamp()) * 1000000)::bigint)
$$;

-- Consumers drop a repeat of an event. If it took a newer event's place in After, its successors
-- would wait for nothing. So we ask whether an event is certainly new: it occurred after all
-- others of its type, and its id was not just seen. The time finds an Event that is added again,
-- however late; the id finds a new Event that was given a recent one's. occurred is text that sorts.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_is_new(recent_ids integer[], latest_times jsonb, event_id text, event_type text, occurred text)
RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (occurred COLLATE "C" > latest_times ->> event_type AND hashtext(event_id) <> ALL (recent_ids)) IS TRUE
$$;

-- Removes the nth of the entries that begin with label.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_without_entry(latest text, label text, n integer) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT rtrim(replace(latest || '&', label || split_part(split_part(latest, label, n + 1), '&', 1) || '&', '&'), '&')
$$;

-- Enters an event in outbox_aggregates.latest. Its entry is '&type=id', and its label '&type='. A new event takes
-- the place of its type's entries, and any other joins them. An entry too many costs a consumer one look-up.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_enter(latest text, entry text, label text, is_new boolean) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF is_new THEN
        WHILE strpos(latest, label) > 0 LOOP
            latest := {{schema}}.outbox_without_entry(latest, label, 1);
        END LOOP;
    ELSIF strpos(latest || '&', entry || '&') > 0 THEN
        RETURN latest;
    ELSIF split_part(latest, label, 9) <> '' THEN
        -- At eight entries the second gives way: the first is the last that was certainly new.
        latest := {{schema}}.outbox_without_entry(latest, label, 2);
    END IF;
    RETURN latest || entry;
END
$$;

-- outbox_enter, with the usual case inlined: a call of PL/pgSQL would cost an Add a tenth more.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_next_latest(latest text, entry text, label text, is_new boolean) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN is_new AND split_part(latest, label, 3) = ''
                THEN replace(latest, label || split_part(split_part(latest, label, 2), '&', 1), '') || entry
                ELSE {{schema}}.outbox_enter(latest, entry, label, is_new) END
$$;

-- outbox_aggregates.latest_times after an event.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_next_times(latest_times jsonb, event_type text, occurred text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT latest_times || jsonb_build_object(event_type, greatest(latest_times ->> event_type, occurred COLLATE "C"))
$$;

-- A time in the form of the parameters named occurred.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_sortable_time(at timestamptz) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT to_char(at AT TIME ZONE 'UTC', 'YYYYMMDDHH24MISS.US') || '000'
$$;

-- Whether any of the events is scheduled, under another key than except_key.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_is_scheduled(event_ids text[], except_key text) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN EXISTS (SELECT FROM {{schema}}.outbox_scheduled WHERE event_id = ANY (event_ids) AND key <> except_key);
END
$$;

-- Whether the event with this entry is among those that its aggregate's next event would name.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_was_added(svc text, aggregate text, entry text) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM {{schema}}.outbox_aggregates
        WHERE service = svc AND aggregate_id = aggregate AND strpos(latest || '&', entry || '&') > 0);
END
$$;

-- Adds records, and is the one way into the outbox besides outboxdb's statement for a single one.
-- aggregates is sorted and has no repeats; the other arrays have one element for each record. slots
-- index aggregates. An empty entry marks another schema of the event before it. key_seconds is 0
-- without an idempotency key.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_append(
    svc text, aggregates text[], slots integer[], entries text[], times text[], key_seconds bigint[],
    topics text[], event_ids text[], event_types text[], correlation_ids text[], header_sets bytea[], payloads bytea[]
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    locked    {{schema}}.outbox_aggregates[];
    state     {{schema}}.outbox_aggregates;
    changed   boolean[];
    r         record;
    is_wanted boolean;
BEGIN
    PERFORM {{schema}}.outbox_commit_durably();

    -- Aggregates are locked before keys, so that repeats of a request cannot deadlock.
    FOR slot IN 1 .. cardinality(aggregates) LOOP
        INSERT INTO {{schema}}.outbox_aggregates AS a (service, aggregate_id, position, latest)
        VALUES (svc, aggregates[slot], 0, '')
        ON CONFLICT (service, aggregate_id) DO UPDATE SET position = a.position
        RETURNING a.* INTO state;
        locked[slot] := state;
        changed[slot] := false;
    END LOOP;

    FOR r IN
        SELECT * FROM unnest(slots, entries, times, key_seconds, topics, event_ids, event_types, correlation_ids, header_sets, payloads)
            AS u(slot, entry, occurred, key_life, topic, event_id, event_type, correlation_id, headers, value)
    LOOP
        IF r.entry <> '' THEN
            is_wanted := true;
            IF r.key_life > 0 THEN
                INSERT INTO {{schema}}.outbox_keys AS k (service, event_id, expires_at)
                VALUES (svc, r.event_id, statement_timestamp() + r.key_life * interval '1 second')
                ON CONFLICT (event_id, service) DO UPDATE SET expires_at = excluded.expires_at
                WHERE k.expires_at <= statement_timestamp();
                is_wanted := FOUND;
            END IF;
            CONTINUE WHEN NOT is_wanted;

            state := locked[r.slot];
            state.position := {{schema}}.outbox_position(state.position);
            state.previous := state.latest;
            state.latest := {{schema}}.outbox_next_latest(state.latest, r.entry, split_part(r.entry, '=', 1) || '=',
                {{schema}}.outbox_is_new(state.recent_ids, state.latest_times, r.event_id, r.event_type, r.occurred));
            state.recent_ids := hashtext(r.event_id) || state.recent_ids[:7];
            state.latest_times := {{schema}}.outbox_next_times(state.latest_times, r.event_type, r.occurred);
            locked[r.slot] := state;
            changed[r.slot] := true;
        END IF;
        CONTINUE WHEN NOT is_wanted;
        INSERT INTO {{schema}}.outbox (service, aggregate_id, position, after, topic, event_id, event_type, correlation_id, headers, value)
        VALUES (svc, state.aggregate_id, state.position, state.previous, r.topic, r.event_id, r.event_type, r.correlation_id, r.headers, r.value);
    END LOOP;

    -- An upsert finds its row through the index whatever the statistics say.
    INSERT INTO {{schema}}.outbox_aggregates (service, aggregate_id, position, latest, recent_ids, latest_times)
    SELECT svc, u.aggregate_id, u.position, u.latest, u.recent_ids, u.latest_times
    FROM unnest(locked) WITH ORDINALITY AS u
    WHERE changed[u.ordinality]
    ON CONFLICT (service, aggregate_id) DO UPDATE
    SET position = excluded.position, added_at = excluded.added_at, latest = excluded.latest, previous = '',
        recent_ids = excluded.recent_ids, latest_times = excluded.latest_times;
END
$$;


-- Scheduled events

-- Deletes one, and says whether it was there. A plan made while the table is empty must
-- use the key's index, so the second comparison is hidden from the planner.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_unschedule(svc text, wanted text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM {{schema}}.outbox_commit_durably();
    DELETE FROM {{schema}}.outbox_scheduled WHERE key = wanted AND (service = svc) IS TRUE;
    RETURN FOUND;
END
$$;

-- Creates the rows of those aggregates that have none. If another transaction is creating
-- one, or holds one and lock_existing is set, it gives up after patience, and returns false.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_try_aggregates(svc text, aggregates text[], lock_existing boolean, patience text) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM set_config('lock_timeout', patience, true);
    INSERT INTO {{schema}}.outbox_aggregates AS a (service, aggregate_id, position, latest)
    SELECT DISTINCT svc, wanted, 0, '' FROM unnest(aggregates) wanted
    WHERE lock_existing OR (SELECT true FROM {{schema}}.outbox_aggregates x WHERE x.service = svc AND x.aggregate_id = wanted) IS NULL
    ON CONFLICT (service, aggregate_id) DO UPDATE SET position = a.position WHERE false;
    PERFORM set_config('lock_timeout', '0', true);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;

-- Moves the earliest due events into the outbox, except those of the aggregates in passed.
-- busy are the aggregates of events that were locked; more says to call again at once.
--
-- It never waits for a lock while it holds one, so it cannot deadlock. Skipping alone would
-- starve an aggregate that always has a writer, so awaited names one to queue for, briefly;
-- the call then moves only that one's events.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_move(
    svc text, passed text[], awaited text, max_rows integer,
    OUT moved integer, OUT busy text[], OUT more boolean, OUT next_due_ms bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    ids        bigint[];
    aggregates text[];
    held       text[] := '{}';
    wanted     text;
    e          {{schema}}.outbox_scheduled;
    copies     integer[];
    deadline   timestamptz;
BEGIN
    moved := 0;
    busy := '{}';
    more := false;
    -- Beyond an hour the figure is of no use, and a time may be infinite.
    next_due_ms := ceil(1000 * date_part('epoch', least(now() + interval '1 hour', (
        SELECT due_at FROM {{schema}}.outbox_scheduled WHERE service = svc AND due_at > now() ORDER BY due_at LIMIT 1)) - now()));
    IF awaited <> '' AND NOT {{schema}}.outbox_try_aggregates(svc, ARRAY[awaited], true, '200ms') THEN
        RETURN;
    END IF;

    SELECT array_agg(id ORDER BY due_at, id), array_agg(aggregate_id ORDER BY due_at, id) INTO ids, aggregates FROM (
        SELECT id, due_at, aggregate_id FROM {{schema}}.outbox_scheduled
        WHERE service = svc AND due_at <= now() AND awaited IN ('', aggregate_id) AND aggregate_id NOT IN (SELECT unnest(passed))
        ORDER BY due_at, id LIMIT max_rows
    ) page;
    IF ids IS NULL THEN
        RETURN;
    END IF;
    more := cardinality(ids) = max_rows;

    -- Aggregates are locked before their events, so that two callers cannot swap two of those.
    -- The usual page takes one subtransaction: many would slow the whole server.
    IF NOT {{schema}}.outbox_try_aggregates(svc, aggregates, false, '1ms') THEN
        PERFORM {{schema}}.outbox_try_aggregates(svc, ARRAY[a], false, '1ms') FROM (SELECT DISTINCT unnest(aggregates)) u(a);
    END IF;
    FOR wanted IN SELECT DISTINCT unnest(aggregates) LOOP
        held := held || ARRAY(SELECT aggregate_id FROM {{schema}}.outbox_aggregates
                              WHERE service = svc AND aggregate_id = wanted FOR UPDATE SKIP LOCKED);
    END LOOP;

    deadline := clock_timestamp() + interval '200 milliseconds'; -- writers wait for these locks
    FOR i IN 1 .. cardinality(ids) LOOP
        e := NULL;
        IF aggregates[i] = ANY (held) THEN
            SELECT * INTO e FROM {{schema}}.outbox_scheduled WHERE id = ids[i] FOR UPDATE SKIP LOCKED;
        END IF;
        IF e.id IS NULL THEN
            busy := array_remove(busy, aggregates[i]) || aggregates[i];
            CONTINUE;
        END IF;
        DELETE FROM {{schema}}.outbox_scheduled WHERE id = e.id;
        copies := ARRAY[cardinality(e.topics)];
        PERFORM {{schema}}.outbox_append(
            svc, ARRAY[e.aggregate_id], array_fill(1, copies), e.entry || array_fill(''::text, ARRAY[copies[1] - 1]),
            ARRAY[{{schema}}.outbox_sortable_time(e.due_at)], ARRAY[e.key_seconds], e.topics, array_fill(e.event_id, copies),
            array_fill(e.event_type, copies), array_fill(e.correlation_id, copies), e.header_sets, e.payloads);
        moved := moved + 1;
        IF clock_timestamp() > deadline THEN
            more := true;
            RETURN;
        END IF;
    END LOOP;
END
$$;

-- For each service with scheduled events: how many, up to max_counted, and the longest that
-- one of the earliest has been both stored and due. The cost does not grow beyond that count.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_schedules(max_counted integer)
RETURNS TABLE (service text, scheduled bigint, overdue_seconds double precision) ROWS 10
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    svc text := '';
BEGIN
    LOOP
        SELECT s.service INTO svc FROM {{schema}}.outbox_scheduled s WHERE s.service > svc ORDER BY s.service LIMIT 1;
        EXIT WHEN NOT FOUND;
        service := svc;
        SELECT count(*) INTO scheduled
        FROM (SELECT FROM {{schema}}.outbox_scheduled s WHERE s.service = svc ORDER BY s.due_at LIMIT max_counted) counted;
        SELECT greatest(date_part('epoch', now() - min(greatest(due_at, scheduled_at))), 0) INTO overdue_seconds
        FROM (SELECT * FROM {{schema}}.outbox_scheduled s WHERE s.service = svc AND s.due_at <= now() ORDER BY s.due_at LIMIT 1000) due;
        RETURN NEXT;
    END LOOP;
END
$$;


-- The relay's lease

-- Whoever gives a relay the right to send shares this advisory lock. A discard takes it alone.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_lease_lock(svc text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended('eventkit relay {{schema}} ' || svc, 0)
$$;

-- Takes or extends the lease, and returns the outbox's identity; NULL if another relay holds it, or
-- a discard is under way. A new_term that is not empty ends the term before it.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_lease(svc text, relay text, new_term text, lease_ms bigint, is_stalled boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    found_identity text;
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared({{schema}}.outbox_lease_lock(svc)) THEN
        RETURN NULL;
    END IF;
    IF NOT EXISTS (SELECT FROM {{schema}}.outbox_relays WHERE service = svc) THEN
        INSERT INTO {{schema}}.outbox_relays (service) VALUES (svc) ON CONFLICT DO NOTHING;
    END IF;
    UPDATE {{schema}}.outbox_relays
    SET holder = relay,
        stalled = is_stalled,
        acquired_at = CASE WHEN holder = relay THEN acquired_at ELSE clock_timestamp() END,
        expires_at = clock_timestamp() + lease_ms * interval '1 millisecond'
    -- A lease that ends too far ahead was written before the clock was set back.
    WHERE service = svc
      AND (holder IN (relay, '') OR expires_at NOT BETWEEN clock_timestamp() AND clock_timestamp() + 2 * lease_ms * interval '1 millisecond')
    RETURNING identity INTO found_identity;
    IF FOUND AND new_term <> '' THEN
        INSERT INTO {{schema}}.outbox_terms (service, term, file, server_started_at)
        VALUES (svc, new_term, pg_relation_filenode('{{schema}}.outbox'), pg_postmaster_start_time())
        ON CONFLICT (service) DO UPDATE SET term = excluded.term, file = excluded.file, server_started_at = excluded.server_started_at;
    END IF;
    RETURN found_identity;
END
$$;

-- A crash, a failover or a restore can hand out ids again. The relay's marks would then be wrong,
-- and a delete could hit another row. So each read and delete checks three signs:
--   - the term's row is there: recovery empties an unlogged table, also after one backend's crash;
--   - the server is the one that began the term: on Aurora an unlogged table survives a failover;
--   - the outbox has the same file, which a logical restore changes.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_check_term(svc text, held text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM {{schema}}.outbox_terms
        WHERE service = svc AND term = held
          AND server_started_at = pg_postmaster_start_time()
          AND file = pg_relation_filenode('{{schema}}.outbox')
    ) THEN
        RAISE 'the relay''s term has ended' USING ERRCODE = 'EK001';
    END IF;
END
$$;

-- Gives a standby a row that the active relay cannot send, if there is one, and the right to send
-- it for lease_ms. The row is the first of its aggregate, so sending it cannot change their order.
-- The choice is random, since the broker might refuse any one row.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_probe(svc text, lease_ms bigint)
RETURNS TABLE (id bigint, "position" bigint, aggregate_id text, topic text, after text, headers bytea, value bytea, holder text, identity text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    candidates bigint[];
    chosen     bigint;
BEGIN
    -- The active relay sets a row aside if it cannot reach its partition, or cannot tell why it failed.
    candidates := ARRAY(
        SELECT f.row_id FROM {{schema}}.outbox_failures f
        WHERE f.service = svc AND NOT f.rejected AND f.attempts >= 3
        ORDER BY f.retry_at LIMIT 100);
    -- If it cannot reach the broker at all, the rows stay in its memory.
    IF EXISTS (SELECT FROM {{schema}}.outbox_relays r WHERE r.service = svc AND r.stalled) THEN
        candidates := candidates || ARRAY(
            SELECT min(oldest.id) FROM (
                SELECT o.id, o.aggregate_id FROM {{schema}}.outbox o
                WHERE o.service = svc
                  AND (SELECT true FROM {{schema}}.outbox_failures f WHERE f.aggregate_id = o.aggregate_id AND f.service = svc) IS NULL
                ORDER BY o.id LIMIT 100
            ) oldest GROUP BY oldest.aggregate_id);
    END IF;
    IF cardinality(candidates) = 0 OR NOT pg_try_advisory_xact_lock_shared({{schema}}.outbox_lease_lock(svc)) THEN
        RETURN;
    END IF;

    UPDATE {{schema}}.outbox_relays r SET others_until = clock_timestamp() + lease_ms * interval '1 millisecond'
    WHERE r.service = svc
    RETURNING r.holder, r.identity INTO holder, identity;
    chosen := candidates[1 + floor(random() * cardinality(candidates))];
    RETURN QUERY
    SELECT o.id, o.position, o.aggregate_id, o.topic, o.after, o.headers, o.value, holder, identity
    FROM {{schema}}.outbox o WHERE o.id = chosen;
END
$$;

-- Stops the relays of these rows' services until the transaction ends, and returns once none can be
-- sending. A relay finds its next renewal refused, deletes what it has sent, and releases the lease.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_stop_relays(ids bigint[], lease_ms bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    services text[] := ARRAY(SELECT DISTINCT service FROM {{schema}}.outbox WHERE id = ANY (ids) ORDER BY service);
    deadline timestamptz;
BEGIN
    -- A role that may not discard is refused before it has held anything up.
    DELETE FROM {{schema}}.outbox WHERE false;
    PERFORM pg_advisory_xact_lock({{schema}}.outbox_lease_lock(svc)) FROM unnest(services) svc;
    -- By then every lease has run out, even if the clock was set back.
    deadline := clock_timestamp() + lease_ms * interval '1 millisecond';
    WHILE clock_timestamp() < deadline AND EXISTS (
        SELECT FROM {{schema}}.outbox_relays WHERE service = ANY (services) AND greatest(expires_at, others_until) > clock_timestamp()
    ) LOOP
        PERFORM pg_sleep(0.02);
    END LOOP;
END
$$;


-- Reading and deleting rows

-- Returns the last id drawn and then, in that order, the transactions that might still
-- commit an id up to it. It runs as its owner so that a relay needs no right on the sequence.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_writers(OUT last_id bigint, OUT running text[], OUT prepared text[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT last_value - (NOT is_called)::integer INTO last_id FROM {{schema}}.outbox_id_seq;
    SELECT array_agg(virtualtransaction) FILTER (WHERE pid IS NOT NULL), array_agg(virtualtransaction) FILTER (WHERE pid IS NULL)
    INTO running, prepared
    FROM pg_locks
    WHERE locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = '{{schema}}.outbox'::regclass
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
END
$$;

-- The first id above mark; NULL if there is none.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_next_id(mark bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT id FROM {{schema}}.outbox WHERE id > mark ORDER BY id LIMIT 1);
END
$$;

-- Returns rows in (mark, upto] that are not among loaded and whose aggregate has no failure:
-- those of the busy aggregates, or those of all others. It stops at max_rows, or after the row
-- that reaches max_bytes.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_read(
    svc text, held text, mark bigint, upto bigint, loaded bigint[], busy text[], want_busy boolean, max_rows integer, max_bytes bigint
) RETURNS TABLE (id bigint, "position" bigint, aggregate_id text, topic text, after text, headers bytea, value bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    no_failures boolean := NOT EXISTS (SELECT FROM {{schema}}.outbox_failures);
BEGIN
    PERFORM {{schema}}.outbox_check_term(svc, held);
    RETURN QUERY
    SELECT r.id, r.position, r.aggregate_id, r.topic, r.after, r.headers, r.value
    FROM (
        SELECT o.id, o.position, o.aggregate_id, o.topic, o.after, o.headers, o.value,
               sum(octet_length(o.headers) + octet_length(o.value)) OVER (ORDER BY o.id ROWS UNBOUNDED PRECEDING) AS total
        FROM {{schema}}.outbox o
        WHERE o.id > mark AND o.id <= upto AND o.service = svc
          AND (o.aggregate_id = ANY (busy)) = want_busy
          AND o.id NOT IN (SELECT unnest(loaded))
          -- A scalar subquery is always one index probe; a join might be planned otherwise.
          AND (no_failures OR (SELECT true FROM {{schema}}.outbox_failures f
                               WHERE f.aggregate_id = o.aggregate_id AND f.service = svc) IS NULL)
        ORDER BY o.id
        LIMIT max_rows
    ) r
    WHERE r.total - octet_length(r.headers) - octet_length(r.value) < max_bytes;
END
$$;

-- Deletes rows that the broker has acknowledged.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_delete(svc text, held text, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM {{schema}}.outbox_check_term(svc, held);
    DELETE FROM {{schema}}.outbox WHERE id = ANY (ids);
END
$$;


-- Failed rows

-- Records that rows failed, which takes their aggregates out of outbox_read.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_block(
    svc text, held text, aggregates text[], ids bigint[], counts integer[], blamed boolean[], unanswered boolean[],
    errors bytea[], delays_ms bigint[]
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM {{schema}}.outbox_terms WHERE service = svc FOR SHARE;
    PERFORM {{schema}}.outbox_check_term(svc, held);
    INSERT INTO {{schema}}.outbox_failures (service, aggregate_id, row_id, attempts, rejected, may_have_arrived, error, failed_at, retry_at)
    SELECT svc, u.aggregate_id, u.id, u.attempts, u.rejected, u.may_have_arrived, u.error, now(), now() + u.delay * interval '1 millisecond'
    FROM unnest(aggregates, ids, counts, blamed, unanswered, errors, delays_ms)
        AS u(aggregate_id, id, attempts, rejected, may_have_arrived, error, delay)
    ON CONFLICT (aggregate_id, service) DO UPDATE
    SET row_id = excluded.row_id, attempts = excluded.attempts, rejected = excluded.rejected, may_have_arrived = excluded.may_have_arrived,
        error = excluded.error, failed_at = excluded.failed_at, retry_at = excluded.retry_at;
END
$$;

-- Forgets the failures of rows that were sent or discarded, and deletes those rows. The lock
-- on the term keeps a relay that is being replaced from doing so behind its successor's back.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_unblock(svc text, held text, aggregates text[], ids bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    r record;
BEGIN
    PERFORM FROM {{schema}}.outbox_terms WHERE service = svc FOR SHARE;
    PERFORM {{schema}}.outbox_delete(svc, held, ids);
    FOR r IN SELECT * FROM unnest(aggregates, ids) AS u(aggregate_id, id) LOOP
        DELETE FROM {{schema}}.outbox_failures WHERE aggregate_id = r.aggregate_id AND service = svc AND row_id = r.id;
    END LOOP;
END
$$;

-- Returns the failed rows that are due, as outbox_read would. topic is NULL for a discarded row.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_due(svc text, held text, max_rows integer, max_bytes bigint)
RETURNS TABLE (id bigint, "position" bigint, aggregate_id text, topic text, after text, headers bytea, value bytea,
               attempts integer, rejected boolean, may_have_arrived boolean, failed_ms_ago bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    f record;
BEGIN
    PERFORM {{schema}}.outbox_check_term(svc, held);
    FOR f IN
        SELECT * FROM {{schema}}.outbox_failures x
        WHERE x.retry_at <= now() AND x.service = svc ORDER BY x.retry_at LIMIT max_rows
    LOOP
        id := f.row_id;
        aggregate_id := f.aggregate_id;
        attempts := f.attempts;
        rejected := f.rejected;
        may_have_arrived := f.may_have_arrived;
        failed_ms_ago := date_part('epoch', now() - f.failed_at) * 1000;
        SELECT o.position, o.topic, o.after, o.headers, o.value INTO "position", topic, after, headers, value
        FROM {{schema}}.outbox o WHERE o.id = f.row_id;
        RETURN NEXT;
        max_bytes := max_bytes - coalesce(octet_length(headers) + octet_length(value), 0);
        EXIT WHEN max_bytes <= 0;
    END LOOP;
END
$$;

-- Returns the time until the service's next retry; NULL if it has no failures.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_next_due_ms(svc text) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT ceil(date_part('epoch', retry_at - now()) * 1000) FROM {{schema}}.outbox_failures
            WHERE service = svc ORDER BY retry_at LIMIT 1);
END
$$;


-- Pruning

-- Looks at the next max_rows aggregates after start, and deletes those that are older than
-- life and have nothing pending. Returns where to go on; NULL at the end.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_prune_aggregates(svc text, start text, max_rows integer, life_seconds bigint) RETURNS text
LANGUAGE plpgsql SET enable_bitmapscan = off SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    stop    text;
    seen    integer;
    expired text[];
    gone    text;
BEGIN
    SELECT max(aggregate_id), count(*) INTO stop, seen FROM (
        SELECT aggregate_id FROM {{schema}}.outbox_aggregates
        WHERE service = svc AND aggregate_id > start ORDER BY aggregate_id LIMIT max_rows
    ) page;
    expired := ARRAY(
        SELECT aggregate_id FROM {{schema}}.outbox_aggregates
        WHERE service = svc AND aggregate_id > start AND aggregate_id <= stop
          AND added_at < now() - life_seconds * interval '1 second'
        FOR UPDATE SKIP LOCKED);
    IF cardinality(expired) > 0 THEN
        FOR gone IN SELECT unnest(expired) EXCEPT SELECT aggregate_id FROM {{schema}}.outbox WHERE service = svc LOOP
            DELETE FROM {{schema}}.outbox_aggregates WHERE service = svc AND aggregate_id = gone;
        END LOOP;
    END IF;
    RETURN CASE WHEN seen = max_rows THEN stop END;
END
$$;

-- Deletes up to max_rows expired idempotency keys, of any service, and returns how many.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_prune_keys(max_rows integer) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    deleted integer;
BEGIN
    DELETE FROM {{schema}}.outbox_keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM {{schema}}.outbox_keys WHERE expires_at < now()
        ORDER BY expires_at LIMIT max_rows FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END
$$;
