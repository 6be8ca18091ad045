-- The outbox. docs/publishing.md explains how the relay uses these objects.

-- One row for each record that the broker has not yet acknowledged. Rows are
-- inserted and deleted, never updated, and have one index: Add stays cheap.
CREATE TABLE {{schema}}.outbox (
    -- CACHE 1 hands out ids in the order of the requests, which the relay's low-water mark needs.
    id             bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME {{schema}}.outbox_id_seq CACHE 1) PRIMARY KEY,
    position       bigint NOT NULL,
    added_at       timestamptz NOT NULL DEFAULT statement_timestamp(),
    service        text COLLATE "C" NOT NULL,
    aggregate_id   text COLLATE "C" NOT NULL,
    topic          text NOT NULL,
    event_id       text NOT NULL,
    event_type     text NOT NULL,
    correlation_id text NOT NULL,
    after          text NOT NULL,  -- outbox_aggregates.latest, as it was before this event
    headers        bytea NOT NULL, -- names and values in turn, each after its length as an unsigned varint
    value          bytea NOT NULL
);

-- The lock on a row here makes id order equal commit order within its aggregate.
-- No column that changes is indexed, so updates stay on their page.
CREATE TABLE {{schema}}.outbox_aggregates (
    position     bigint NOT NULL,          -- of the latest event
    added_at     timestamptz NOT NULL DEFAULT statement_timestamp(),
    service      text COLLATE "C" NOT NULL,
    aggregate_id text COLLATE "C" NOT NULL,
    latest       text NOT NULL,            -- for each event type, '&' and its entry for the After header
    previous     text NOT NULL DEFAULT '', -- lets one upsert return what latest was
    PRIMARY KEY (service, aggregate_id)
) WITH (fillfactor = 70);

-- Events that had an idempotency key.
CREATE TABLE {{schema}}.outbox_keys (
    expires_at timestamptz NOT NULL,
    service    text COLLATE "C" NOT NULL,
    event_id   text COLLATE "C" NOT NULL,
    PRIMARY KEY (event_id, service)
);
CREATE INDEX outbox_keys_expiry ON {{schema}}.outbox_keys (expires_at);

-- Aggregates whose first pending row could not be sent. Only the relay may delete
-- a row here: it must go back for the rows that it skipped meanwhile.
CREATE TABLE {{schema}}.outbox_failures (
    row_id       bigint NOT NULL,
    failed_at    timestamptz NOT NULL,
    retry_at     timestamptz NOT NULL,
    attempts     integer NOT NULL,
    rejected     boolean NOT NULL, -- false while an outage could explain the failure as well
    service      text COLLATE "C" NOT NULL,
    aggregate_id text COLLATE "C" NOT NULL,
    error        bytea NOT NULL,
    PRIMARY KEY (aggregate_id, service)
);
CREATE INDEX outbox_failures_due ON {{schema}}.outbox_failures (retry_at);

-- Each service's identity in Position headers, and the lease of its relay.
CREATE TABLE {{schema}}.outbox_relays (
    service     text COLLATE "C" PRIMARY KEY,
    identity    text NOT NULL DEFAULT left(md5(gen_random_uuid()::text), 16),
    holder      text NOT NULL DEFAULT '',
    acquired_at timestamptz,
    expires_at  timestamptz NOT NULL DEFAULT '-infinity'
);

-- What a relay remembers about ids holds only while its row here does. Ids can be
-- drawn a second time after a crash, a failover or a physical restore, all of which
-- empty an unlogged table, and after a logical restore, which changes the outbox's file.
CREATE UNLOGGED TABLE {{schema}}.outbox_terms (
    service text COLLATE "C" PRIMARY KEY,
    term    text NOT NULL,
    file    oid NOT NULL
);

CREATE VIEW {{schema}}.outbox_pending AS
SELECT o.id, o.service, o.added_at, o.topic, o.event_type, o.event_id, o.aggregate_id, o.correlation_id,
       octet_length(o.value) AS value_bytes,
       CASE WHEN f.row_id IS NULL OR o.id < f.row_id THEN 'pending'
            WHEN o.id > f.row_id THEN 'waiting'
            WHEN f.rejected THEN 'rejected'
            ELSE 'retrying' END AS state,
       CASE WHEN o.id = f.row_id THEN f.attempts ELSE 0 END AS attempts,
       CASE WHEN o.id = f.row_id THEN f.retry_at END AS retry_at,
       CASE WHEN o.id = f.row_id THEN regexp_replace(encode(f.error, 'escape'), '[[:cntrl:]]', ' ', 'g') END AS error
FROM {{schema}}.outbox o
LEFT JOIN {{schema}}.outbox_failures f USING (aggregate_id, service);
COMMENT ON VIEW {{schema}}.outbox_pending IS 'Records that have not reached the broker, without their payloads.';

-- A position is the time in microseconds, or one more than the aggregate's last if
-- the clock has not passed that. So it moves past what a restored database forgot.
CREATE FUNCTION {{schema}}.outbox_position(last bigint) RETURNS bigint
LANGUAGE sql AS $$
    SELECT greatest(last + 1, (date_part('epoch', clock_timestamp()) * 1000000)::bigint)
$$;

-- Puts entry ('&type=id') in the place of the one for the same type.
CREATE FUNCTION {{schema}}.outbox_remember(latest text, entry text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT replace(latest,
                   split_part(entry, '=', 1) || '=' || split_part(split_part(latest, split_part(entry, '=', 1) || '=', 2), '&', 1),
                   '') || entry
$$;

-- Adds records. aggregates is sorted and has no repeats; the other arrays have one
-- element for each record. slots index aggregates. An empty entry marks another
-- schema of the event before it. key_seconds is 0 without an idempotency key.
CREATE FUNCTION {{schema}}.outbox_add(
    svc text, aggregates text[], slots integer[], entries text[], key_seconds bigint[],
    topics text[], event_ids text[], event_types text[], correlation_ids text[], header_sets bytea[], payloads bytea[]
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    latests   text[];
    positions bigint[];
    changed   boolean[];
    r         record;
    is_new    boolean;
    earlier   text;
    pos       bigint;
BEGIN
    -- Aggregates are locked before keys, so that repeats of a request cannot deadlock.
    FOR slot IN 1 .. cardinality(aggregates) LOOP
        INSERT INTO {{schema}}.outbox_aggregates AS a (service, aggregate_id, position, latest)
        VALUES (svc, aggregates[slot], 0, '')
        ON CONFLICT (service, aggregate_id) DO UPDATE SET position = a.position
        RETURNING a.latest, a.position INTO earlier, pos;
        latests[slot] := earlier;
        positions[slot] := pos;
        changed[slot] := false;
    END LOOP;

    FOR r IN
        SELECT * FROM unnest(slots, entries, key_seconds, topics, event_ids, event_types, correlation_ids, header_sets, payloads)
            AS u(slot, entry, key_life, topic, event_id, event_type, correlation_id, headers, value)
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
                pos := {{schema}}.outbox_position(positions[r.slot]);
                latests[r.slot] := {{schema}}.outbox_remember(earlier, r.entry);
                positions[r.slot] := pos;
                changed[r.slot] := true;
            END IF;
        END IF;
        CONTINUE WHEN NOT is_new;
        INSERT INTO {{schema}}.outbox (service, aggregate_id, position, after, topic, event_id, event_type, correlation_id, headers, value)
        VALUES (svc, aggregates[r.slot], pos, earlier, r.topic, r.event_id, r.event_type, r.correlation_id, r.headers, r.value);
    END LOOP;

    -- An upsert finds its row through the index whatever the statistics say.
    INSERT INTO {{schema}}.outbox_aggregates (service, aggregate_id, position, latest)
    SELECT svc, u.aggregate_id, u.position, u.latest
    FROM unnest(aggregates, positions, latests, changed) AS u(aggregate_id, position, latest, is_changed)
    WHERE u.is_changed
    ON CONFLICT (service, aggregate_id) DO UPDATE
    SET position = excluded.position, latest = excluded.latest, added_at = excluded.added_at;
END
$$;

-- The relay's statements are functions for the sake of their plans. A plan made while a
-- table is empty must still be good when it is huge, so each function forbids the plans
-- that are not. PL/pgSQL also keeps plans under a pooler that has no prepared statements.

-- Takes or extends the lease, and returns the outbox's identity; NULL if another holds it.
CREATE FUNCTION {{schema}}.outbox_lease(svc text, relay text, new_term text, lease_ms bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    found_identity text;
BEGIN
    IF NOT EXISTS (SELECT FROM {{schema}}.outbox_relays WHERE service = svc) THEN
        INSERT INTO {{schema}}.outbox_relays (service) VALUES (svc) ON CONFLICT DO NOTHING;
    END IF;
    UPDATE {{schema}}.outbox_relays
    SET holder = relay,
        acquired_at = CASE WHEN holder = relay THEN acquired_at ELSE clock_timestamp() END,
        expires_at = clock_timestamp() + lease_ms * interval '1 millisecond'
    -- A lease that ends too far ahead was written before the clock was set back.
    WHERE service = svc
      AND (holder = relay OR expires_at NOT BETWEEN clock_timestamp() AND clock_timestamp() + 2 * lease_ms * interval '1 millisecond')
    RETURNING identity INTO found_identity;
    IF FOUND AND new_term <> '' THEN
        INSERT INTO {{schema}}.outbox_terms VALUES (svc, new_term, pg_relation_filenode('{{schema}}.outbox'))
        ON CONFLICT (service) DO UPDATE SET term = excluded.term, file = excluded.file;
    END IF;
    RETURN found_identity;
END
$$;

CREATE FUNCTION {{schema}}.outbox_check_term(svc text, held text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM {{schema}}.outbox_terms
        WHERE service = svc AND term = held AND file = pg_relation_filenode('{{schema}}.outbox')
    ) THEN
        RAISE 'the relay''s term has ended' USING ERRCODE = 'EK001';
    END IF;
END
$$;

-- Returns the last id drawn and then, in that order, the transactions that might still
-- commit an id up to it. It runs as its owner so that a relay needs no right on the sequence.
CREATE FUNCTION {{schema}}.outbox_writers(OUT last_id bigint, OUT running text[], OUT prepared text[])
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

CREATE FUNCTION {{schema}}.outbox_next_id(mark bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT id FROM {{schema}}.outbox WHERE id > mark ORDER BY id LIMIT 1);
END
$$;

-- Returns rows in (mark, upto] that are not among loaded and whose aggregate has no failure:
-- those of the busy aggregates, or those of all others. It stops at max_rows, or after the row
-- that reaches max_bytes.
CREATE FUNCTION {{schema}}.outbox_read(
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

CREATE FUNCTION {{schema}}.outbox_delete(svc text, held text, ids bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM {{schema}}.outbox_check_term(svc, held);
    DELETE FROM {{schema}}.outbox WHERE id = ANY (ids);
END
$$;

-- Records that rows failed, which takes their aggregates out of outbox_read.
CREATE FUNCTION {{schema}}.outbox_block(
    svc text, held text, aggregates text[], ids bigint[], counts integer[], blamed boolean[], errors bytea[], delays_ms bigint[]
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM {{schema}}.outbox_terms WHERE service = svc FOR SHARE;
    PERFORM {{schema}}.outbox_check_term(svc, held);
    INSERT INTO {{schema}}.outbox_failures (service, aggregate_id, row_id, attempts, rejected, error, failed_at, retry_at)
    SELECT svc, u.aggregate_id, u.id, u.attempts, u.rejected, u.error, now(), now() + u.delay * interval '1 millisecond'
    FROM unnest(aggregates, ids, counts, blamed, errors, delays_ms) AS u(aggregate_id, id, attempts, rejected, error, delay)
    ON CONFLICT (aggregate_id, service) DO UPDATE
    SET row_id = excluded.row_id, attempts = excluded.attempts, rejected = excluded.rejected,
        error = excluded.error, failed_at = excluded.failed_at, retry_at = excluded.retry_at;
END
$$;

-- Forgets the failures of rows that were sent or discarded, and deletes those rows. The lock
-- on the term keeps a relay that is being replaced from doing so behind its successor's back.
CREATE FUNCTION {{schema}}.outbox_unblock(svc text, held text, aggregates text[], ids bigint[]) RETURNS void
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
CREATE FUNCTION {{schema}}.outbox_due(svc text, held text, max_rows integer, max_bytes bigint)
RETURNS TABLE (id bigint, "position" bigint, aggregate_id text, topic text, after text, headers bytea, value bytea,
               attempts integer, rejected boolean, failed_ms_ago bigint)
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
CREATE FUNCTION {{schema}}.outbox_next_due_ms(svc text) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT ceil(date_part('epoch', retry_at - now()) * 1000) FROM {{schema}}.outbox_failures
            WHERE service = svc ORDER BY retry_at LIMIT 1);
END
$$;

-- Looks at the next max_rows aggregates after start, and deletes those that are older than
-- life and have nothing pending. Returns where to go on; NULL at the end.
CREATE FUNCTION {{schema}}.outbox_prune_aggregates(svc text, start text, max_rows integer, life_seconds bigint) RETURNS text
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
CREATE FUNCTION {{schema}}.outbox_prune_keys(max_rows integer) RETURNS integer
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
