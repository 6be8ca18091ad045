-- Scheduled events, and an After header that a repeated event cannot mislead. No table
-- that services use is altered, so nothing here waits for their transactions.

-- A publication refuses deletes from a table whose rows it cannot identify. A key would
-- rewrite this one.
ALTER TABLE {{schema}}.discarded_records REPLICA IDENTITY FULL;

-- outbox_aggregates.latest may now hold several entries of one type. This puts entry
-- ('&type=id') in the place of them all. Of a regular expression's special characters,
-- an escaped type can have only the full stop and the plus.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_remember(latest text, entry text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT regexp_replace(latest, replace(replace(split_part(entry, '=', 1), '.', '[.]'), '+', '[+]') || '=[^&]*', '', 'g') || entry
$$;

-- The column previous now goes on with '#' and the hashes of the aggregate's last eight events,
-- then '#' and, for each type, its label ('&type=') and highest time. A hash has 5 characters,
-- and a time 24 that sort. An event's stamp is that ending for it alone. Add of format 1 wipes
-- the ending, which only makes the next event look doubtful.
--
-- Postgres inlines the SQL functions here, and sets up each of their operators for every Add.
-- So they are given the parts of a stamp, and leave the rare case to a function that is not inlined.

-- The highest time of a type; '' if none is kept.
CREATE FUNCTION {{schema}}.outbox_highest_time(previous text, label text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT left(split_part(split_part(previous, '#', 3), label, 2), 24)
$$;

-- The column previous after an event.
CREATE FUNCTION {{schema}}.outbox_next_previous(latest text, previous text, label text, hash text, occurred text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT latest || '#' || right(split_part(previous, '#', 2), 35) || hash || '#'
        || replace(split_part(previous, '#', 3), label || {{schema}}.outbox_highest_time(previous, label), '')
        || label || greatest({{schema}}.outbox_highest_time(previous, label), occurred COLLATE "C")
$$;

-- Adds an entry to those of its type.
CREATE FUNCTION {{schema}}.outbox_join(latest text, entry text, label text) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF strpos(latest || '&', entry || '&') > 0 THEN
        RETURN latest;
    END IF;
    -- At eight entries the second gives way: the first is the last that was certainly new.
    IF split_part(latest, label, 9) <> '' THEN
        latest := rtrim(replace(latest || '&', label || split_part(split_part(latest, label, 3), '&', 1) || '&', '&'), '&');
    END IF;
    RETURN latest || entry;
END
$$;

-- The column latest after an event. One that occurred after all others of its type, and whose
-- id was not just seen, is new and takes their place. Any other may be a repeat, which
-- consumers will drop, so it joins them.
CREATE FUNCTION {{schema}}.outbox_next_latest(latest text, previous text, entry text, label text, hash text, occurred text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN (occurred COLLATE "C" > nullif({{schema}}.outbox_highest_time(previous, label), '')
              AND strpos(split_part(previous, '#', 2), hash) = 0) IS NOT TRUE THEN {{schema}}.outbox_join(latest, entry, label)
        -- The usual type has one entry, and needs no regular expression.
        WHEN split_part(latest, label, 3) = '' THEN replace(latest, label || split_part(split_part(latest, label, 2), '&', 1), '') || entry
        ELSE {{schema}}.outbox_remember(latest, entry) END
$$;

-- Adds records, as outbox_add does for format 1. aggregates is sorted and has no repeats; the
-- other arrays have one element for each record. slots index aggregates. An empty entry marks
-- another schema of the event before it. key_seconds is 0 without an idempotency key.
CREATE FUNCTION {{schema}}.outbox_append(
    svc text, aggregates text[], slots integer[], entries text[], stamps text[], key_seconds bigint[],
    topics text[], event_ids text[], event_types text[], correlation_ids text[], header_sets bytea[], payloads bytea[]
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    latests   text[];
    kept      text[];
    positions bigint[];
    changed   boolean[];
    r         record;
    is_new    boolean;
    earlier   text;
BEGIN
    -- Aggregates are locked before keys, so that repeats of a request cannot deadlock.
    FOR slot IN 1 .. cardinality(aggregates) LOOP
        INSERT INTO {{schema}}.outbox_aggregates AS a (service, aggregate_id, position, latest)
        VALUES (svc, aggregates[slot], 0, '')
        ON CONFLICT (service, aggregate_id) DO UPDATE SET position = a.position
        RETURNING a.latest, a.previous, a.position INTO r;
        latests[slot] := r.latest;
        kept[slot] := r.previous;
        positions[slot] := r.position;
        changed[slot] := false;
    END LOOP;

    FOR r IN
        SELECT *, split_part(entry, '=', 1) || '=' AS label, split_part(stamp, '#', 2) AS hash, right(stamp, 24) AS occurred
        FROM unnest(slots, entries, stamps, key_seconds, topics, event_ids, event_types, correlation_ids, header_sets, payloads)
            AS u(slot, entry, stamp, key_life, topic, event_id, event_type, correlation_id, headers, value)
    LOOP
        IF r.entry <> '' THEN
            is_new := true;
            IF r.key_life > 0 THEN
                INSERT INTO {{schema}}.outbox_keys AS k (service, event_id, expires_at)
                VALUES (svc, r.event_id, statement_timestamp() + r.key_life * interval '1 second')
                ON CONFLICT (event_id, service) DO UPDATE SET expires_at = excluded.expires_at
                WHERE k.expires_at <= statement_timestamp();
                is_new := FOUND;
            END IF;
            IF is_new THEN
                earlier := latests[r.slot];
                latests[r.slot] := {{schema}}.outbox_next_latest(earlier, kept[r.slot], r.entry, r.label, r.hash, r.occurred);
                kept[r.slot] := {{schema}}.outbox_next_previous('', kept[r.slot], r.label, r.hash, r.occurred);
                positions[r.slot] := {{schema}}.outbox_position(positions[r.slot]);
                changed[r.slot] := true;
            END IF;
        END IF;
        CONTINUE WHEN NOT is_new;
        INSERT INTO {{schema}}.outbox (service, aggregate_id, position, after, topic, event_id, event_type, correlation_id, headers, value)
        VALUES (svc, aggregates[r.slot], positions[r.slot], earlier, r.topic, r.event_id, r.event_type, r.correlation_id, r.headers, r.value);
    END LOOP;

    -- An upsert finds its row through the index whatever the statistics say.
    INSERT INTO {{schema}}.outbox_aggregates (service, aggregate_id, position, latest, previous)
    SELECT svc, u.aggregate_id, u.position, u.latest, u.previous
    FROM unnest(aggregates, positions, latests, kept, changed) AS u(aggregate_id, position, latest, previous, is_changed)
    WHERE u.is_changed
    ON CONFLICT (service, aggregate_id) DO UPDATE
    SET position = excluded.position, latest = excluded.latest, previous = excluded.previous, added_at = excluded.added_at;
END
$$;

-- Events that enter the outbox when they fall due.
CREATE TABLE {{schema}}.outbox_scheduled (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, -- orders equal times; a replacement gets a new one
    due_at         timestamptz NOT NULL,
    scheduled_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    key_seconds    bigint NOT NULL, -- this, entry and stamp are for outbox_append
    service        text COLLATE "C" NOT NULL,
    key            text COLLATE "C" NOT NULL,
    aggregate_id   text COLLATE "C" NOT NULL,
    event_id       text NOT NULL,
    event_type     text NOT NULL,
    correlation_id text NOT NULL,
    entry          text NOT NULL,
    stamp          text NOT NULL,
    topics         text[] NOT NULL, -- these three have one element for each schema
    header_sets    bytea[] NOT NULL,
    payloads       bytea[] NOT NULL,
    UNIQUE (key, service)
);
CREATE INDEX outbox_scheduled_due ON {{schema}}.outbox_scheduled (service, due_at, id);

-- Deletes one, and says whether it was there. A plan made while the table is empty must
-- use the key's index, so the second comparison is hidden from the planner.
CREATE FUNCTION {{schema}}.outbox_unschedule(svc text, wanted text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM {{schema}}.outbox_scheduled WHERE key = wanted AND (service = svc) IS TRUE;
    RETURN FOUND;
END
$$;

-- Creates the rows of those aggregates that have none. If another transaction is creating
-- one, or holds one and lock_existing is set, it gives up after patience, and returns false.
CREATE FUNCTION {{schema}}.outbox_try_aggregates(svc text, aggregates text[], lock_existing boolean, patience text) RETURNS boolean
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
CREATE FUNCTION {{schema}}.outbox_move(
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
            ARRAY[e.stamp], ARRAY[e.key_seconds], e.topics, array_fill(e.event_id, copies), array_fill(e.event_type, copies),
            array_fill(e.correlation_id, copies), e.header_sets, e.payloads);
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
CREATE FUNCTION {{schema}}.outbox_schedules(max_counted integer)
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
