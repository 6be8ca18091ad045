-- Written by commit 910c385, as writeStates does.
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA eventkit;


CREATE FUNCTION eventkit.audit_stamp() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    NEW.at := pg_catalog.clock_timestamp();
    NEW.db_role := session_user;
    RETURN NEW;
END $$;


CREATE FUNCTION eventkit.inbox_admit(grp text, gen bigint, in_lane bigint, id text, idle_limit text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock("eventkit".inbox_lock_key(in_lane)) THEN
        RETURN false;
    END IF;
    idle_limit := set_config('idle_in_transaction_session_timeout', idle_limit, true);
    IF gen <> 0 THEN
        IF NOT EXISTS (SELECT FROM "eventkit".groups g WHERE g.group_name = grp AND g.generation = gen) THEN
            RETURN false;
        END IF;
    END IF;
    INSERT INTO "eventkit".inbox (event_id, group_name, outcome)
    SELECT id, grp, 'handled' WHERE NOT EXISTS (SELECT FROM "eventkit".parked p WHERE p.lane = in_lane)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;


CREATE FUNCTION eventkit.inbox_awaiting(grp text, queue_prefix text) RETURNS TABLE(topic text, seq bigint, parked_at timestamp with time zone)
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
    WITH RECURSIVE names (name) AS (
        SELECT min(awaited_topic) FROM "eventkit".parked WHERE group_name = grp AND awaited_topic IS NOT NULL
        UNION ALL
        SELECT (SELECT min(awaited_topic) FROM "eventkit".parked WHERE group_name = grp AND awaited_topic > name)
        FROM names WHERE name IS NOT NULL)
    SELECT name, latest.* FROM (SELECT name FROM names WHERE NOT starts_with(name, queue_prefix) OFFSET 0) topics,
        LATERAL (SELECT max(seq), max(parked_at) FROM "eventkit".parked WHERE group_name = grp AND awaited_topic = name) latest
$$;


CREATE FUNCTION eventkit.inbox_cycle(grp text, id text, blocker text, in_lane bigint, box text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    IF box <> ''
       AND NOT EXISTS (SELECT FROM "eventkit".parked p WHERE p.lane = in_lane AND p.outbox < box AND (p.waits_for <> '') IS TRUE)
       AND NOT EXISTS (SELECT FROM "eventkit".parked p WHERE p.lane = in_lane AND p.outbox > box AND (p.waits_for <> '') IS TRUE) THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        WITH RECURSIVE chain (event_id, hops) AS (
            SELECT blocker COLLATE "C", 1
            UNION ALL
            SELECT (SELECT p.waits_for FROM "eventkit".parked p WHERE p.event_id = c.event_id AND p.group_name = grp), c.hops + 1
            FROM chain c WHERE c.event_id <> id AND c.hops <= 200)
        SELECT FROM chain c WHERE c.event_id = id);
END $$;


CREATE FUNCTION eventkit.inbox_end(grp text, id text, tok text, finished boolean) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    DELETE FROM "eventkit".starts s WHERE s.event_id = id AND s.group_name = grp AND tok IN ('', s.token);
    IF finished THEN
        DELETE FROM "eventkit".steps s WHERE s.event_id = id AND s.group_name = grp;
    END IF;
END $$;


CREATE FUNCTION eventkit.inbox_facts(grp text, lanes bigint[], probed bigint[], ids text[], idle_limit text) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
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
        IF NOT pg_try_advisory_xact_lock("eventkit".inbox_lock_key(wanted)) THEN
            facts := facts || concat('busy ', wanted);
        END IF;
    END LOOP;
    SELECT facts || concat('transaction ', pg_current_xact_id()) || ARRAY(
            SELECT concat('generation ', g.generation) FROM "eventkit".groups g WHERE g.group_name = grp
            UNION ALL SELECT concat('parked ', p.event_id) FROM "eventkit".parked p WHERE p.event_id = ANY (ids) AND p.group_name = grp
            UNION ALL SELECT concat(c.outcome, ' ', c.event_id) FROM "eventkit".inbox c WHERE c.event_id = ANY (ids) AND c.group_name = grp),
        (SELECT p.lane FROM "eventkit".parked p WHERE p.lane = ANY (probed) LIMIT 1)
    INTO facts, crowded;
    IF crowded IS NULL THEN
        RETURN facts;
    ELSIF cardinality(probed) = 1 THEN
        RETURN facts || concat('crowded ', crowded);
    END IF;
    RETURN facts || ARRAY(SELECT concat('crowded ', l) FROM unnest(probed) l WHERE (SELECT true FROM "eventkit".parked p WHERE p.lane = l LIMIT 1));
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE eventkit.parked (
    seq bigint NOT NULL,
    event_id text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    lane bigint NOT NULL,
    aggregate_id text NOT NULL,
    event_type text NOT NULL,
    major integer NOT NULL,
    correlation_id text NOT NULL,
    handler text NOT NULL,
    outbox text NOT NULL COLLATE pg_catalog."C",
    outbox_row bigint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    kafka_partition integer NOT NULL,
    kafka_offset bigint NOT NULL,
    record_time timestamp with time zone,
    record_key bytea,
    record_value bytea,
    record_headers bytea[] NOT NULL,
    spare bytea[],
    state text NOT NULL,
    due_at timestamp with time zone,
    waits_for text COLLATE pg_catalog."C",
    awaited_topic text,
    tried boolean NOT NULL,
    attempts integer NOT NULL,
    cause text NOT NULL,
    errors bytea[] NOT NULL,
    failed_at timestamp with time zone[] NOT NULL,
    parked_at timestamp with time zone DEFAULT now() NOT NULL,
    dead_at timestamp with time zone,
    copy_at timestamp with time zone,
    replay_id bigint,
    CONSTRAINT parked_state_check CHECK ((state = ANY (ARRAY['waiting'::text, 'retrying'::text, 'dead'::text])))
)
WITH (autovacuum_vacuum_scale_factor='0.02');


CREATE FUNCTION eventkit.inbox_finish(grp text, id text, result text) RETURNS SETOF eventkit.parked
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM "eventkit".inbox_forget(grp, id, result);
    -- A handler's work must be undone if its event has a claim already.
    IF result = 'handled' THEN
        INSERT INTO "eventkit".inbox (event_id, group_name, outcome) VALUES (id, grp, result);
    ELSE
        INSERT INTO "eventkit".inbox (event_id, group_name, outcome) VALUES (id, grp, result) ON CONFLICT DO NOTHING;
    END IF;
    RETURN QUERY SELECT * FROM "eventkit".inbox_wake(grp, id);
END $$;


CREATE FUNCTION eventkit.inbox_forget(grp text, id text, result text) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    replay bigint;
    of_type text;
BEGIN
    DELETE FROM "eventkit".parked p WHERE p.event_id = id AND p.group_name = grp
    RETURNING p.replay_id, p.event_type INTO replay, of_type;
    DELETE FROM "eventkit".inbox c WHERE c.event_id = id AND c.group_name = grp AND c.outcome = 'absent';
    IF replay IS NOT NULL THEN
        INSERT INTO "eventkit".audit (action, group_name, event_id, event_type, outcome, refers_to)
        VALUES ('outcome', grp, id, of_type, result, replay);
    END IF;
END $$;


CREATE FUNCTION eventkit.inbox_history(grp text, ids text[], me text) RETURNS TABLE(event_id text, awaited_topic text, failures integer, error_start text, crashes bigint, lease text, leased_micros bigint, starting boolean)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    SELECT id, coalesce(p.awaited_topic, ''), coalesce(cardinality(p.errors), 0),
           coalesce(encode(substr(p.errors[cardinality(p.errors)], 1, 16), 'escape'), ''),
           s.crashes, coalesce(s.lease, '') COLLATE "default", coalesce((extract(epoch FROM s.until - clock_timestamp()) * 1e6)::bigint, 0),
           coalesce(s.started_at > clock_timestamp() - interval '2 s', false)
    FROM unnest(ids) id
    LEFT JOIN LATERAL (SELECT * FROM "eventkit".parked p WHERE p.event_id = id AND p.group_name = grp LIMIT 1) p ON true,
    LATERAL (SELECT count(*) FILTER (WHERE s.replica_id <> me) AS crashes, max(s.until) AS until,
                    max(s.started_at) FILTER (WHERE s.replica_id <> me AND s.until IS NULL) AS started_at,
                    max(s.token) FILTER (WHERE p.state = 'retrying' AND p.due_at = s.until AND s.until > clock_timestamp()) AS lease
             FROM "eventkit".starts s WHERE s.event_id = id AND s.group_name = grp) s;
END $$;


CREATE FUNCTION eventkit.inbox_lock_key(lane bigint) RETURNS bigint
    LANGUAGE sql STABLE
    RETURN (lane # ((pg_typeof(NULL::eventkit.parked))::oid)::bigint);


CREATE FUNCTION eventkit.inbox_look(grp text, lanes bigint[], probe boolean[], ids text[], idle_limit text, OUT generation bigint, OUT locked boolean[], OUT crowded boolean[], OUT statuses text[]) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    idle_limit := set_config('idle_in_transaction_session_timeout', idle_limit, true);
    FOR i IN 1 .. cardinality(lanes) LOOP
        locked[i] := pg_try_advisory_xact_lock("eventkit".inbox_lock_key(lanes[i]));
    END LOOP;
    SELECT coalesce((SELECT g.generation FROM "eventkit".groups g WHERE g.group_name = grp), 0),
        ARRAY(SELECT probe[i] AND (SELECT true FROM "eventkit".parked p WHERE p.lane = lanes[i] LIMIT 1) IS NOT NULL
              FROM generate_series(1, cardinality(lanes)) i),
        ARRAY(SELECT coalesce(
                  (SELECT c.outcome FROM "eventkit".inbox c WHERE c.event_id = id AND c.group_name = grp),
                  (SELECT 'parked' FROM "eventkit".parked p WHERE p.event_id = id AND p.group_name = grp),
                  '')
              FROM unnest(ids) id)
    INTO generation, crowded, statuses;
END $$;


CREATE FUNCTION eventkit.inbox_neighbours(grp text, id text, in_lane bigint, box text, box_row bigint, row_floor bigint, in_topic text, part integer, at_offset bigint, offset_floor bigint, predecessors text[]) RETURNS TABLE(seq bigint, event_id text, lane bigint, major integer, outbox text, outbox_row bigint, topic text, kafka_partition integer, kafka_offset bigint, state text, due boolean, waits_for text, tried boolean, attempts integer, replay_id bigint)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    near text;
    other text;
    ids text[] := predecessors || id;
BEGIN
    IF box <> '' THEN
        SELECT p.event_id INTO near FROM "eventkit".parked p
        WHERE p.lane = in_lane AND p.outbox = box AND p.outbox_row < box_row AND p.outbox_row > row_floor
        ORDER BY p.outbox_row DESC LIMIT 1;
    END IF;
    IF near IS NULL THEN
        SELECT coalesce(
            (SELECT p.event_id FROM "eventkit".parked p
             WHERE p.lane = in_lane AND p.topic = in_topic AND p.kafka_partition = part
               AND p.kafka_offset >= 0 AND p.kafka_offset < at_offset AND p.kafka_offset > offset_floor
               AND (p.event_id <> id AND (box = '' OR p.outbox <> box OR p.outbox_row = box_row)) IS TRUE
             ORDER BY p.kafka_offset DESC LIMIT 1),
            (SELECT p.event_id FROM "eventkit".parked p
             WHERE p.lane = in_lane AND (p.tried OR p.state = 'dead')
               AND (p.event_id <> id AND (box = '' OR p.outbox <> box OR p.outbox_row = box_row)
                    AND (at_offset < 0 OR p.kafka_offset IN (-1, at_offset) OR p.topic <> in_topic OR p.kafka_partition <> part)) IS TRUE
             ORDER BY p.seq LIMIT 1))
        INTO near;
    END IF;
    IF near IS NOT NULL OR cardinality(predecessors) > 0 THEN
        FOREACH other IN ARRAY predecessors LOOP
            ids := ids || (SELECT p.event_id FROM "eventkit".parked p
                           WHERE p.waits_for = other AND (p.group_name = grp AND p.event_id <> id) IS TRUE LIMIT 1);
        END LOOP;
        ids := ids || near || (SELECT p.event_id FROM "eventkit".parked p
                               WHERE p.waits_for = id AND (p.group_name = grp) IS TRUE
                               ORDER BY p.outbox = box AND p.outbox_row < box_row DESC LIMIT 1);
    END IF;
    RETURN QUERY
    SELECT p.seq, p.event_id, p.lane, p.major, p.outbox, p.outbox_row, p.topic, p.kafka_partition, p.kafka_offset,
           p.state, coalesce(p.due_at <= clock_timestamp(), false), coalesce(p.waits_for, ''), p.tried, p.attempts,
           coalesce(p.replay_id, 0)
    FROM "eventkit".parked p WHERE p.event_id = ANY (ids) AND p.group_name = grp;
END $$;


CREATE FUNCTION eventkit.inbox_other_transaction() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE 'the handler ended its transaction' USING ERRCODE = 'EK001';
END $$;


CREATE FUNCTION eventkit.inbox_rate(grp text, limited text, allowed bigint, want bigint, span interval, OUT granted bigint, OUT counted_until timestamp with time zone, OUT wait interval) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    -- Rounding up keeps a handler to about a hundred rows.
    grain interval := greatest(span / 100, interval '1 millisecond');
    moment timestamptz;
    used bigint;
    first timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(grp || ' ' || limited, pg_typeof(NULL::"eventkit".rate_calls)::oid::bigint));
    moment := clock_timestamp();
    counted_until := date_bin(grain, moment + span + grain, 'epoch');
    DELETE FROM "eventkit".rate_calls r WHERE r.group_name = grp AND r.handler = limited AND (r.free_at <= moment OR r.calls <= 0);
    SELECT coalesce(sum(r.calls), 0), min(r.free_at) INTO used, first
    FROM "eventkit".rate_calls r WHERE r.group_name = grp AND r.handler = limited;
    granted := greatest(0, least(want, allowed - used));
    wait := CASE WHEN used + granted < allowed THEN '0' ELSE least(first, counted_until) - moment END;
    IF granted > 0 THEN
        INSERT INTO "eventkit".rate_calls AS r VALUES (grp, limited, counted_until, granted)
        ON CONFLICT (group_name, handler, free_at) DO UPDATE SET calls = r.calls + excluded.calls;
    END IF;
END $$;


CREATE FUNCTION eventkit.inbox_start(grp text, id text, tok text, me text, timeout_micros bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    INSERT INTO "eventkit".starts (event_id, group_name, token, replica_id, timeout_at, until)
    VALUES (id, grp, tok, me, now() + timeout_micros * interval '1 microsecond',
            (SELECT p.due_at FROM "eventkit".parked p WHERE p.event_id = id AND p.group_name = grp AND timeout_micros IS NOT NULL));
END $$;


CREATE FUNCTION eventkit.inbox_wake(grp text, id text) RETURNS SETOF eventkit.parked
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY
    UPDATE "eventkit".parked p SET due_at = now(), waits_for = NULL, awaited_topic = NULL
    WHERE p.waits_for = id AND (p.group_name = grp) IS TRUE
    RETURNING p.*;
END $$;


CREATE FUNCTION eventkit.listable(words text, payload bytea) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $_$
DECLARE
    pieces text[];
    compared text[];
BEGIN
    IF encode(payload, 'escape') COLLATE "C" ~* 'token' THEN
        pieces := "eventkit".payload_tokens(payload);
    END IF;
    IF pieces IS NOT NULL AND words <> '' THEN
        compared := ARRAY(SELECT piece FROM unnest(pieces) piece
                          WHERE length(piece) >= 6 AND piece COLLATE "C" !~ '^[A-Za-z][a-z]{0,10}$' ORDER BY piece COLLATE "C" LIMIT 200);
        SELECT string_agg(coalesce(left(w, at - 1) || '***' || ellipsis, part[1]), '' ORDER BY place) INTO words
        FROM regexp_matches(words COLLATE "C", E'(%[0-9A-F]{2}|\\\\u[0-9a-fA-F]{4}|\\\\[nrt]|([\\w-]+)(\\.\\.\\.|\\u2026)?|.)', 'g')
                 WITH ORDINALITY AS m (part, place),
             LATERAL (SELECT part[2] AS w, coalesce(part[3], '') AS ellipsis) word,
             LATERAL (SELECT CASE WHEN w IS NULL THEN NULL WHEN w = ANY (pieces) THEN 1 ELSE (
                 SELECT min(CASE WHEN length(w) >= 8 AND strpos(piece, w) > 0 AND (ellipsis <> '' OR w !~ '^[A-Za-z][a-z_-]*$') THEN 1
                                 ELSE nullif(strpos(w, left(piece, 16)), 0) END)
                 FROM unnest(compared) piece) END AS at) found;
    END IF;
    RETURN regexp_replace(words, '[[:cntrl:]]', ' ', 'g');
END $_$;


CREATE FUNCTION eventkit.outbox_add(svc text, aggregates text[], slots integer[], entries text[], key_seconds bigint[], topics text[], event_ids text[], event_types text[], correlation_ids text[], header_sets bytea[], payloads bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
        INSERT INTO "eventkit".outbox_aggregates AS a (service, aggregate_id, position, latest)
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
                INSERT INTO "eventkit".outbox_keys AS k (service, event_id, expires_at)
                VALUES (svc, r.event_id, statement_timestamp() + r.key_life * interval '1 second')
                ON CONFLICT (event_id, service) DO UPDATE SET expires_at = excluded.expires_at
                WHERE k.expires_at <= statement_timestamp();
                is_new := FOUND;
            END IF;
            IF is_new THEN
                earlier := latests[r.slot];
                pos := "eventkit".outbox_position(positions[r.slot]);
                latests[r.slot] := "eventkit".outbox_remember(earlier, r.entry);
                positions[r.slot] := pos;
                changed[r.slot] := true;
            END IF;
        END IF;
        CONTINUE WHEN NOT is_new;
        INSERT INTO "eventkit".outbox (service, aggregate_id, position, after, topic, event_id, event_type, correlation_id, headers, value)
        VALUES (svc, aggregates[r.slot], pos, earlier, r.topic, r.event_id, r.event_type, r.correlation_id, r.headers, r.value);
    END LOOP;

    -- An upsert finds its row through the index whatever the statistics say.
    INSERT INTO "eventkit".outbox_aggregates (service, aggregate_id, position, latest)
    SELECT svc, u.aggregate_id, u.position, u.latest
    FROM unnest(aggregates, positions, latests, changed) AS u(aggregate_id, position, latest, is_changed)
    WHERE u.is_changed
    ON CONFLICT (service, aggregate_id) DO UPDATE
    SET position = excluded.position, latest = excluded.latest, added_at = excluded.added_at;
END
$$;


CREATE FUNCTION eventkit.outbox_append(svc text, aggregates text[], slots integer[], entries text[], stamps text[], key_seconds bigint[], topics text[], event_ids text[], event_types text[], correlation_ids text[], header_sets bytea[], payloads bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
        INSERT INTO "eventkit".outbox_aggregates AS a (service, aggregate_id, position, latest)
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
                INSERT INTO "eventkit".outbox_keys AS k (service, event_id, expires_at)
                VALUES (svc, r.event_id, statement_timestamp() + r.key_life * interval '1 second')
                ON CONFLICT (event_id, service) DO UPDATE SET expires_at = excluded.expires_at
                WHERE k.expires_at <= statement_timestamp();
                is_new := FOUND;
            END IF;
            IF is_new THEN
                earlier := latests[r.slot];
                latests[r.slot] := "eventkit".outbox_next_latest(earlier, kept[r.slot], r.entry, r.label, r.hash, r.occurred);
                kept[r.slot] := "eventkit".outbox_next_previous('', kept[r.slot], r.label, r.hash, r.occurred);
                positions[r.slot] := "eventkit".outbox_position(positions[r.slot]);
                changed[r.slot] := true;
            END IF;
        END IF;
        CONTINUE WHEN NOT is_new;
        INSERT INTO "eventkit".outbox (service, aggregate_id, position, after, topic, event_id, event_type, correlation_id, headers, value)
        VALUES (svc, aggregates[r.slot], positions[r.slot], earlier, r.topic, r.event_id, r.event_type, r.correlation_id, r.headers, r.value);
    END LOOP;

    -- An upsert finds its row through the index whatever the statistics say.
    INSERT INTO "eventkit".outbox_aggregates (service, aggregate_id, position, latest, previous)
    SELECT svc, u.aggregate_id, u.position, u.latest, u.previous
    FROM unnest(aggregates, positions, latests, kept, changed) AS u(aggregate_id, position, latest, previous, is_changed)
    WHERE u.is_changed
    ON CONFLICT (service, aggregate_id) DO UPDATE
    SET position = excluded.position, latest = excluded.latest, previous = excluded.previous, added_at = excluded.added_at;
END
$$;


CREATE FUNCTION eventkit.outbox_block(svc text, held text, aggregates text[], ids bigint[], counts integer[], blamed boolean[], errors bytea[], delays_ms bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM FROM "eventkit".outbox_terms WHERE service = svc FOR SHARE;
    PERFORM "eventkit".outbox_check_term(svc, held);
    INSERT INTO "eventkit".outbox_failures (service, aggregate_id, row_id, attempts, rejected, error, failed_at, retry_at)
    SELECT svc, u.aggregate_id, u.id, u.attempts, u.rejected, u.error, now(), now() + u.delay * interval '1 millisecond'
    FROM unnest(aggregates, ids, counts, blamed, errors, delays_ms) AS u(aggregate_id, id, attempts, rejected, error, delay)
    ON CONFLICT (aggregate_id, service) DO UPDATE
    SET row_id = excluded.row_id, attempts = excluded.attempts, rejected = excluded.rejected,
        error = excluded.error, failed_at = excluded.failed_at, retry_at = excluded.retry_at;
END
$$;


CREATE FUNCTION eventkit.outbox_check_term(svc text, held text) RETURNS void
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM "eventkit".outbox_terms
        WHERE service = svc AND term = held AND file = pg_relation_filenode('"eventkit".outbox')
    ) THEN
        RAISE 'the relay''s term has ended' USING ERRCODE = 'EK001';
    END IF;
END
$$;


CREATE FUNCTION eventkit.outbox_delete(svc text, held text, ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    PERFORM "eventkit".outbox_check_term(svc, held);
    DELETE FROM "eventkit".outbox WHERE id = ANY (ids);
END
$$;


CREATE FUNCTION eventkit.outbox_due(svc text, held text, max_rows integer, max_bytes bigint) RETURNS TABLE(id bigint, "position" bigint, aggregate_id text, topic text, after text, headers bytea, value bytea, attempts integer, rejected boolean, failed_ms_ago bigint)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    f record;
BEGIN
    PERFORM "eventkit".outbox_check_term(svc, held);
    FOR f IN
        SELECT * FROM "eventkit".outbox_failures x
        WHERE x.retry_at <= now() AND x.service = svc ORDER BY x.retry_at LIMIT max_rows
    LOOP
        id := f.row_id;
        aggregate_id := f.aggregate_id;
        attempts := f.attempts;
        rejected := f.rejected;
        failed_ms_ago := date_part('epoch', now() - f.failed_at) * 1000;
        SELECT o.position, o.topic, o.after, o.headers, o.value INTO "position", topic, after, headers, value
        FROM "eventkit".outbox o WHERE o.id = f.row_id;
        RETURN NEXT;
        max_bytes := max_bytes - coalesce(octet_length(headers) + octet_length(value), 0);
        EXIT WHEN max_bytes <= 0;
    END LOOP;
END
$$;


CREATE FUNCTION eventkit.outbox_highest_time(previous text, label text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT left(split_part(split_part(previous, '#', 3), label, 2), 24)
$$;


CREATE FUNCTION eventkit.outbox_join(latest text, entry text, label text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE
    AS $$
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


CREATE FUNCTION eventkit.outbox_lease(svc text, relay text, new_term text, lease_ms bigint) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    found_identity text;
BEGIN
    IF NOT EXISTS (SELECT FROM "eventkit".outbox_relays WHERE service = svc) THEN
        INSERT INTO "eventkit".outbox_relays (service) VALUES (svc) ON CONFLICT DO NOTHING;
    END IF;
    UPDATE "eventkit".outbox_relays
    SET holder = relay,
        acquired_at = CASE WHEN holder = relay THEN acquired_at ELSE clock_timestamp() END,
        expires_at = clock_timestamp() + lease_ms * interval '1 millisecond'
    -- A lease that ends too far ahead was written before the clock was set back.
    WHERE service = svc
      AND (holder = relay OR expires_at NOT BETWEEN clock_timestamp() AND clock_timestamp() + 2 * lease_ms * interval '1 millisecond')
    RETURNING identity INTO found_identity;
    IF FOUND AND new_term <> '' THEN
        INSERT INTO "eventkit".outbox_terms VALUES (svc, new_term, pg_relation_filenode('"eventkit".outbox'))
        ON CONFLICT (service) DO UPDATE SET term = excluded.term, file = excluded.file;
    END IF;
    RETURN found_identity;
END
$$;


CREATE FUNCTION eventkit.outbox_move(svc text, passed text[], awaited text, max_rows integer, OUT moved integer, OUT busy text[], OUT more boolean, OUT next_due_ms bigint) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    ids        bigint[];
    aggregates text[];
    held       text[] := '{}';
    wanted     text;
    e          "eventkit".outbox_scheduled;
    copies     integer[];
    deadline   timestamptz;
BEGIN
    moved := 0;
    busy := '{}';
    more := false;
    -- Beyond an hour the figure is of no use, and a time may be infinite.
    next_due_ms := ceil(1000 * date_part('epoch', least(now() + interval '1 hour', (
        SELECT due_at FROM "eventkit".outbox_scheduled WHERE service = svc AND due_at > now() ORDER BY due_at LIMIT 1)) - now()));
    IF awaited <> '' AND NOT "eventkit".outbox_try_aggregates(svc, ARRAY[awaited], true, '200ms') THEN
        RETURN;
    END IF;

    SELECT array_agg(id ORDER BY due_at, id), array_agg(aggregate_id ORDER BY due_at, id) INTO ids, aggregates FROM (
        SELECT id, due_at, aggregate_id FROM "eventkit".outbox_scheduled
        WHERE service = svc AND due_at <= now() AND awaited IN ('', aggregate_id) AND aggregate_id NOT IN (SELECT unnest(passed))
        ORDER BY due_at, id LIMIT max_rows
    ) page;
    IF ids IS NULL THEN
        RETURN;
    END IF;
    more := cardinality(ids) = max_rows;

    -- Aggregates are locked before their events, so that two callers cannot swap two of those.
    -- The usual page takes one subtransaction: many would slow the whole server.
    IF NOT "eventkit".outbox_try_aggregates(svc, aggregates, false, '1ms') THEN
        PERFORM "eventkit".outbox_try_aggregates(svc, ARRAY[a], false, '1ms') FROM (SELECT DISTINCT unnest(aggregates)) u(a);
    END IF;
    FOR wanted IN SELECT DISTINCT unnest(aggregates) LOOP
        held := held || ARRAY(SELECT aggregate_id FROM "eventkit".outbox_aggregates
                              WHERE service = svc AND aggregate_id = wanted FOR UPDATE SKIP LOCKED);
    END LOOP;

    deadline := clock_timestamp() + interval '200 milliseconds'; -- writers wait for these locks
    FOR i IN 1 .. cardinality(ids) LOOP
        e := NULL;
        IF aggregates[i] = ANY (held) THEN
            SELECT * INTO e FROM "eventkit".outbox_scheduled WHERE id = ids[i] FOR UPDATE SKIP LOCKED;
        END IF;
        IF e.id IS NULL THEN
            busy := array_remove(busy, aggregates[i]) || aggregates[i];
            CONTINUE;
        END IF;
        DELETE FROM "eventkit".outbox_scheduled WHERE id = e.id;
        copies := ARRAY[cardinality(e.topics)];
        PERFORM "eventkit".outbox_append(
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


CREATE FUNCTION eventkit.outbox_next_due_ms(svc text) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    RETURN (SELECT ceil(date_part('epoch', retry_at - now()) * 1000) FROM "eventkit".outbox_failures
            WHERE service = svc ORDER BY retry_at LIMIT 1);
END
$$;


CREATE FUNCTION eventkit.outbox_next_id(mark bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    RETURN (SELECT id FROM "eventkit".outbox WHERE id > mark ORDER BY id LIMIT 1);
END
$$;


CREATE FUNCTION eventkit.outbox_next_latest(latest text, previous text, entry text, label text, hash text, occurred text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE
        WHEN (occurred COLLATE "C" > nullif("eventkit".outbox_highest_time(previous, label), '')
              AND strpos(split_part(previous, '#', 2), hash) = 0) IS NOT TRUE THEN "eventkit".outbox_join(latest, entry, label)
        -- The usual type has one entry, and needs no regular expression.
        WHEN split_part(latest, label, 3) = '' THEN replace(latest, label || split_part(split_part(latest, label, 2), '&', 1), '') || entry
        ELSE "eventkit".outbox_remember(latest, entry) END
$$;


CREATE FUNCTION eventkit.outbox_next_previous(latest text, previous text, label text, hash text, occurred text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT latest || '#' || right(split_part(previous, '#', 2), 35) || hash || '#'
        || replace(split_part(previous, '#', 3), label || "eventkit".outbox_highest_time(previous, label), '')
        || label || greatest("eventkit".outbox_highest_time(previous, label), occurred COLLATE "C")
$$;


CREATE FUNCTION eventkit.outbox_position(last bigint) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT greatest(last + 1, (date_part('epoch', clock_timestamp()) * 1000000)::bigint)
$$;


CREATE FUNCTION eventkit.outbox_prune_aggregates(svc text, start text, max_rows integer, life_seconds bigint) RETURNS text
    LANGUAGE plpgsql
    SET enable_bitmapscan TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    stop    text;
    seen    integer;
    expired text[];
    gone    text;
BEGIN
    SELECT max(aggregate_id), count(*) INTO stop, seen FROM (
        SELECT aggregate_id FROM "eventkit".outbox_aggregates
        WHERE service = svc AND aggregate_id > start ORDER BY aggregate_id LIMIT max_rows
    ) page;
    expired := ARRAY(
        SELECT aggregate_id FROM "eventkit".outbox_aggregates
        WHERE service = svc AND aggregate_id > start AND aggregate_id <= stop
          AND added_at < now() - life_seconds * interval '1 second'
        FOR UPDATE SKIP LOCKED);
    IF cardinality(expired) > 0 THEN
        FOR gone IN SELECT unnest(expired) EXCEPT SELECT aggregate_id FROM "eventkit".outbox WHERE service = svc LOOP
            DELETE FROM "eventkit".outbox_aggregates WHERE service = svc AND aggregate_id = gone;
        END LOOP;
    END IF;
    RETURN CASE WHEN seen = max_rows THEN stop END;
END
$$;


CREATE FUNCTION eventkit.outbox_prune_keys(max_rows integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    deleted integer;
BEGIN
    DELETE FROM "eventkit".outbox_keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM "eventkit".outbox_keys WHERE expires_at < now()
        ORDER BY expires_at LIMIT max_rows FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted;
END
$$;


CREATE FUNCTION eventkit.outbox_read(svc text, held text, mark bigint, upto bigint, loaded bigint[], busy text[], want_busy boolean, max_rows integer, max_bytes bigint) RETURNS TABLE(id bigint, "position" bigint, aggregate_id text, topic text, after text, headers bytea, value bytea)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    no_failures boolean := NOT EXISTS (SELECT FROM "eventkit".outbox_failures);
BEGIN
    PERFORM "eventkit".outbox_check_term(svc, held);
    RETURN QUERY
    SELECT r.id, r.position, r.aggregate_id, r.topic, r.after, r.headers, r.value
    FROM (
        SELECT o.id, o.position, o.aggregate_id, o.topic, o.after, o.headers, o.value,
               sum(octet_length(o.headers) + octet_length(o.value)) OVER (ORDER BY o.id ROWS UNBOUNDED PRECEDING) AS total
        FROM "eventkit".outbox o
        WHERE o.id > mark AND o.id <= upto AND o.service = svc
          AND (o.aggregate_id = ANY (busy)) = want_busy
          AND o.id NOT IN (SELECT unnest(loaded))
          -- A scalar subquery is always one index probe; a join might be planned otherwise.
          AND (no_failures OR (SELECT true FROM "eventkit".outbox_failures f
                               WHERE f.aggregate_id = o.aggregate_id AND f.service = svc) IS NULL)
        ORDER BY o.id
        LIMIT max_rows
    ) r
    WHERE r.total - octet_length(r.headers) - octet_length(r.value) < max_bytes;
END
$$;


CREATE FUNCTION eventkit.outbox_remember(latest text, entry text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT regexp_replace(latest, replace(replace(split_part(entry, '=', 1), '.', '[.]'), '+', '[+]') || '=[^&]*', '', 'g') || entry
$$;


CREATE FUNCTION eventkit.outbox_schedules(max_counted integer) RETURNS TABLE(service text, scheduled bigint, overdue_seconds double precision)
    LANGUAGE plpgsql STABLE ROWS 10
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    svc text := '';
BEGIN
    LOOP
        SELECT s.service INTO svc FROM "eventkit".outbox_scheduled s WHERE s.service > svc ORDER BY s.service LIMIT 1;
        EXIT WHEN NOT FOUND;
        service := svc;
        SELECT count(*) INTO scheduled
        FROM (SELECT FROM "eventkit".outbox_scheduled s WHERE s.service = svc ORDER BY s.due_at LIMIT max_counted) counted;
        SELECT greatest(date_part('epoch', now() - min(greatest(due_at, scheduled_at))), 0) INTO overdue_seconds
        FROM (SELECT * FROM "eventkit".outbox_scheduled s WHERE s.service = svc AND s.due_at <= now() ORDER BY s.due_at LIMIT 1000) due;
        RETURN NEXT;
    END LOOP;
END
$$;


CREATE FUNCTION eventkit.outbox_try_aggregates(svc text, aggregates text[], lock_existing boolean, patience text) RETURNS boolean
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    PERFORM set_config('lock_timeout', patience, true);
    INSERT INTO "eventkit".outbox_aggregates AS a (service, aggregate_id, position, latest)
    SELECT DISTINCT svc, wanted, 0, '' FROM unnest(aggregates) wanted
    WHERE lock_existing OR (SELECT true FROM "eventkit".outbox_aggregates x WHERE x.service = svc AND x.aggregate_id = wanted) IS NULL
    ON CONFLICT (service, aggregate_id) DO UPDATE SET position = a.position WHERE false;
    PERFORM set_config('lock_timeout', '0', true);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END
$$;


CREATE FUNCTION eventkit.outbox_unblock(svc text, held text, aggregates text[], ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    r record;
BEGIN
    PERFORM FROM "eventkit".outbox_terms WHERE service = svc FOR SHARE;
    PERFORM "eventkit".outbox_delete(svc, held, ids);
    FOR r IN SELECT * FROM unnest(aggregates, ids) AS u(aggregate_id, id) LOOP
        DELETE FROM "eventkit".outbox_failures WHERE aggregate_id = r.aggregate_id AND service = svc AND row_id = r.id;
    END LOOP;
END
$$;


CREATE FUNCTION eventkit.outbox_unschedule(svc text, wanted text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    DELETE FROM "eventkit".outbox_scheduled WHERE key = wanted AND (service = svc) IS TRUE;
    RETURN FOUND;
END
$$;


CREATE FUNCTION eventkit.outbox_writers(OUT last_id bigint, OUT running text[], OUT prepared text[]) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    SELECT last_value - (NOT is_called)::integer INTO last_id FROM "eventkit".outbox_id_seq;
    SELECT array_agg(virtualtransaction) FILTER (WHERE pid IS NOT NULL), array_agg(virtualtransaction) FILTER (WHERE pid IS NULL)
    INTO running, prepared
    FROM pg_locks
    WHERE locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = '"eventkit".outbox'::regclass
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
END
$$;


CREATE FUNCTION eventkit.payload_tokens(payload bytea) RETURNS text[]
    LANGUAGE sql STABLE STRICT
    AS $_$
    SELECT array_agg(DISTINCT piece)
    FROM (
        SELECT piece, plain, bool_and(plain) OVER (PARTITION BY f.place, v.place) AS all_plain
        FROM regexp_matches(replace(encode(payload, 'escape'), E'\\\\', E'\\') COLLATE "C",
                 E'token([\\w-]*)"\\s*:\\s*(\\[(?:"(?:[^"\\\\]|\\\\.)*(?:"|$)|[^]"])*|"(?:[^"\\\\]|\\\\.)*)', 'gi')
                 WITH ORDINALITY AS f (field, place),
             regexp_matches(field[2], E'"((?:[^"\\\\]|\\\\.)*)"?', 'g') WITH ORDINALITY AS v (value, place),
             regexp_split_to_table(value[1], E'\\\\u....|\\\\[0-7]{3}|\\\\.|[^\\w-]') AS piece,
             LATERAL (SELECT piece ~ '^[A-Za-z][a-z]{0,10}$' AS plain) p
        WHERE length(piece) >= 4 AND (
            field[1] ~* '^s?[_-]?(?:v?[0-9]*|value|secret|string|str|key|hash|data|raw|list|old|new)s?$' AND field[2] !~ '^[[[:space:]]*[{]'
            OR length(piece) >= 16 AND piece ~ '[0-9]|[a-z][A-Z]{2}')) pieces
    WHERE all_plain OR NOT plain
$_$;


CREATE FUNCTION eventkit.readable(bytes bytea) RETURNS text
    LANGUAGE plpgsql STABLE STRICT
    AS $$
BEGIN
    RETURN convert_from(bytes, 'UTF8');
EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character THEN
    RETURN encode(bytes, 'escape');
END $$;


CREATE FUNCTION eventkit.token_pattern(payload bytea) RETURNS text
    LANGUAGE sql STABLE STRICT
    AS $$
    SELECT '(' || string_agg(DISTINCT left(run, 8), '|') || ')[A-Za-z0-9_-]*'
    FROM (
        SELECT run
        FROM regexp_matches(replace(encode(payload, 'escape'), E'\\\\', E'\\'),
                            E'token\\w*"\\s*:\\s*(\\[[^]]*|"(?:[^"\\\\]|\\\\.)*)', 'gi') AS field,
             regexp_split_to_table(field[1], E'\\\\u....|\\\\[0-7]{3}|\\\\.|[^A-Za-z0-9_-]') AS run
        WHERE length(run) >= 4
        LIMIT 200) runs
$$;


CREATE TABLE eventkit.audit (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    db_role text DEFAULT ''::text NOT NULL,
    actor text DEFAULT ''::text NOT NULL,
    action text NOT NULL,
    reason text DEFAULT ''::text NOT NULL,
    group_name text DEFAULT ''::text NOT NULL,
    service text DEFAULT ''::text NOT NULL,
    event_id text DEFAULT ''::text NOT NULL,
    event_type text DEFAULT ''::text NOT NULL,
    outcome text DEFAULT ''::text NOT NULL,
    refers_to bigint
);


ALTER TABLE eventkit.audit ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME eventkit.audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE VIEW eventkit.audit_trail AS
 SELECT a.id,
    a.at,
    a.db_role,
    a.actor,
    a.action,
    a.reason,
    a.group_name,
    a.service,
    a.event_id,
    a.event_type,
    COALESCE(NULLIF(a.outcome, ''::text), ( SELECT o.outcome
           FROM eventkit.audit o
          WHERE ((o.refers_to = a.id) AND (o.action = 'outcome'::text))
          ORDER BY o.id
         LIMIT 1), 'pending'::text) AS outcome
   FROM eventkit.audit a
  WHERE (a.action <> 'outcome'::text);


COMMENT ON VIEW eventkit.audit_trail IS 'What operators did, each action with its outcome.';


CREATE VIEW eventkit.parked_events AS
 SELECT parked.group_name,
    parked.event_id,
    parked.event_type,
    eventkit.listable(parked.aggregate_id, parked.record_value) AS aggregate_id,
    parked.correlation_id,
    parked.state,
    parked.attempts,
    eventkit.listable(eventkit.readable(parked.errors[cardinality(parked.errors)]), parked.record_value) AS error,
    parked.parked_at,
    parked.dead_at,
    parked.due_at,
    parked.waits_for,
    parked.topic,
    parked.kafka_partition,
    NULLIF(parked.kafka_offset, '-1'::integer) AS kafka_offset
   FROM eventkit.parked;


COMMENT ON VIEW eventkit.parked_events IS 'Events that are waiting, retrying or dead, without their payloads.';


CREATE VIEW eventkit.dead_letters AS
 SELECT parked_events.group_name,
    parked_events.event_id,
    parked_events.event_type,
    parked_events.aggregate_id,
    parked_events.correlation_id,
    parked_events.dead_at,
    parked_events.attempts,
    parked_events.error,
    parked_events.topic,
    parked_events.kafka_partition,
    parked_events.kafka_offset
   FROM eventkit.parked_events
  WHERE (parked_events.state = 'dead'::text);


COMMENT ON VIEW eventkit.dead_letters IS 'Events that wait for an operator, without their payloads.';


CREATE TABLE eventkit.discarded_records (
    discarded_at timestamp with time zone DEFAULT now() NOT NULL,
    group_name text NOT NULL,
    event_id text NOT NULL,
    topic text NOT NULL,
    record_key bytea,
    record_value bytea,
    record_headers bytea[] NOT NULL
);

ALTER TABLE ONLY eventkit.discarded_records REPLICA IDENTITY FULL;


CREATE TABLE eventkit.eventkit_migrations (
    version integer NOT NULL,
    name text NOT NULL,
    breaking boolean NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);


CREATE TABLE eventkit.flushes (
    slot integer NOT NULL,
    flushed_at timestamp with time zone NOT NULL
);


CREATE TABLE eventkit.groups (
    group_name text NOT NULL,
    service text NOT NULL,
    generation bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);


CREATE TABLE eventkit.handlers (
    group_name text NOT NULL,
    topic text NOT NULL,
    event_type text NOT NULL,
    major integer NOT NULL,
    external boolean NOT NULL,
    began jsonb,
    registered_at timestamp with time zone DEFAULT now() NOT NULL,
    id_header text DEFAULT ''::text NOT NULL
);


CREATE TABLE eventkit.holds (
    group_name text NOT NULL,
    kind text NOT NULL,
    handler text NOT NULL,
    since timestamp with time zone DEFAULT now() NOT NULL,
    until timestamp with time zone,
    actor text DEFAULT ''::text NOT NULL,
    reason text NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    probed text DEFAULT ''::text NOT NULL,
    prober text,
    CONSTRAINT holds_kind_check CHECK ((kind = ANY (ARRAY['pause'::text, 'outage'::text])))
);


CREATE TABLE eventkit.inbox (
    finished_at timestamp with time zone DEFAULT now() NOT NULL,
    event_id text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL
);


CREATE TABLE eventkit.inbox_pruned (
    group_name text NOT NULL COLLATE pg_catalog."C",
    through timestamp with time zone NOT NULL
);


CREATE TABLE eventkit.losses (
    group_name text NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    kafka_partition integer NOT NULL,
    topic_id text NOT NULL,
    cause text NOT NULL,
    from_offset bigint NOT NULL,
    to_offset bigint NOT NULL,
    found_at timestamp with time zone DEFAULT now() NOT NULL,
    accepted boolean DEFAULT false NOT NULL
);


CREATE TABLE eventkit.origins (
    group_name text NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    kafka_partition integer NOT NULL,
    topic_id text NOT NULL,
    rewritten_from bigint
);


CREATE TABLE eventkit.outbox (
    id bigint NOT NULL,
    "position" bigint NOT NULL,
    added_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    service text NOT NULL COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL,
    event_id text NOT NULL,
    event_type text NOT NULL,
    correlation_id text NOT NULL,
    after text NOT NULL,
    headers bytea NOT NULL,
    value bytea NOT NULL
);


CREATE TABLE eventkit.outbox_aggregates (
    "position" bigint NOT NULL,
    added_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    service text NOT NULL COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    latest text NOT NULL,
    previous text DEFAULT ''::text NOT NULL
)
WITH (fillfactor='70');


CREATE TABLE eventkit.outbox_failures (
    row_id bigint NOT NULL,
    failed_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone NOT NULL,
    attempts integer NOT NULL,
    rejected boolean NOT NULL,
    service text NOT NULL COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    error bytea NOT NULL
);


ALTER TABLE eventkit.outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME eventkit.outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE eventkit.outbox_keys (
    expires_at timestamp with time zone NOT NULL,
    service text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C"
);


CREATE VIEW eventkit.outbox_pending AS
 SELECT o.id,
    o.service,
    o.added_at,
    o.topic,
    o.event_type,
    o.event_id,
    o.aggregate_id,
    o.correlation_id,
    octet_length(o.value) AS value_bytes,
        CASE
            WHEN ((f.row_id IS NULL) OR (o.id < f.row_id)) THEN 'pending'::text
            WHEN (o.id > f.row_id) THEN 'waiting'::text
            WHEN f.rejected THEN 'rejected'::text
            ELSE 'retrying'::text
        END AS state,
        CASE
            WHEN (o.id = f.row_id) THEN f.attempts
            ELSE 0
        END AS attempts,
        CASE
            WHEN (o.id = f.row_id) THEN f.retry_at
            ELSE NULL::timestamp with time zone
        END AS retry_at,
        CASE
            WHEN (o.id = f.row_id) THEN regexp_replace(encode(f.error, 'escape'::text), '[[:cntrl:]]'::text, ' '::text, 'g'::text)
            ELSE NULL::text
        END AS error
   FROM (eventkit.outbox o
     LEFT JOIN eventkit.outbox_failures f USING (aggregate_id, service));


COMMENT ON VIEW eventkit.outbox_pending IS 'Records that have not reached the broker, without their payloads.';


CREATE TABLE eventkit.outbox_relays (
    service text NOT NULL COLLATE pg_catalog."C",
    identity text DEFAULT "left"(md5((gen_random_uuid())::text), 16) NOT NULL,
    holder text DEFAULT ''::text NOT NULL,
    acquired_at timestamp with time zone,
    expires_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL
);


CREATE TABLE eventkit.outbox_scheduled (
    id bigint NOT NULL,
    due_at timestamp with time zone NOT NULL,
    scheduled_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    key_seconds bigint NOT NULL,
    service text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    aggregate_id text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL,
    event_type text NOT NULL,
    correlation_id text NOT NULL,
    entry text NOT NULL,
    stamp text NOT NULL,
    topics text[] NOT NULL,
    header_sets bytea[] NOT NULL,
    payloads bytea[] NOT NULL
);


ALTER TABLE eventkit.outbox_scheduled ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME eventkit.outbox_scheduled_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE UNLOGGED TABLE eventkit.outbox_terms (
    service text NOT NULL COLLATE pg_catalog."C",
    term text NOT NULL,
    file oid NOT NULL
);


ALTER TABLE eventkit.parked ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME eventkit.parked_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE eventkit.positions (
    group_name text NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    kafka_partition integer NOT NULL,
    topic_id text NOT NULL,
    next_offset bigint NOT NULL,
    end_offset bigint NOT NULL,
    end_epoch integer NOT NULL,
    commit_offset bigint NOT NULL,
    commit_epoch integer NOT NULL,
    began bigint NOT NULL,
    version bigint NOT NULL
);


CREATE TABLE eventkit.rate_calls (
    group_name text NOT NULL,
    handler text NOT NULL,
    free_at timestamp with time zone NOT NULL,
    calls bigint NOT NULL
);


CREATE TABLE eventkit.redrives (
    event_id text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    ends bigint[] NOT NULL
);


CREATE TABLE eventkit.replicas (
    replica_id text NOT NULL,
    group_name text NOT NULL,
    host text NOT NULL,
    handlers text[] NOT NULL,
    seen_at timestamp with time zone NOT NULL
);


CREATE TABLE eventkit.starts (
    event_id text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    token text NOT NULL COLLATE pg_catalog."C",
    replica_id text NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    until timestamp with time zone,
    timeout_at timestamp with time zone
);


CREATE VIEW eventkit.running_jobs AS
 SELECT s.group_name,
    s.event_id,
    p.seq,
    p.event_type,
    s.replica_id,
    s.token,
    s.started_at,
    s.timeout_at,
    s.until
   FROM (eventkit.starts s
     JOIN eventkit.parked p ON (((p.event_id = s.event_id) AND (p.group_name = s.group_name))))
  WHERE ((((p.state = 'retrying'::text) AND (p.due_at = s.until)) IS TRUE) AND (s.until > clock_timestamp()));


COMMENT ON VIEW eventkit.running_jobs IS 'Jobs whose lease holds.';


CREATE TABLE eventkit.runs (
    replica_id text NOT NULL,
    group_name text NOT NULL,
    host text NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    copy_error text DEFAULT ''::text NOT NULL
);


CREATE TABLE eventkit.steps (
    event_id text NOT NULL COLLATE pg_catalog."C",
    group_name text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    name bytea NOT NULL,
    result bytea NOT NULL
);


INSERT INTO eventkit.audit (id, at, db_role, actor, action, reason, group_name, service, event_id, event_type, outcome, refers_to) OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-31 00:49:44.9697+00', 'postgres', 'on-call', 'unregister', 'mended', 'chores', '', '', 'retired v2', 'unregistered', NULL);
INSERT INTO eventkit.audit (id, at, db_role, actor, action, reason, group_name, service, event_id, event_type, outcome, refers_to) OVERRIDING SYSTEM VALUE VALUES (2, '2026-12-31 00:49:46.053334+00', 'postgres', 'on-call', 'pause', 'mended', 'chores', '', '', 'paused', 'paused', NULL);
INSERT INTO eventkit.audit (id, at, db_role, actor, action, reason, group_name, service, event_id, event_type, outcome, refers_to) OVERRIDING SYSTEM VALUE VALUES (3, '2026-12-31 00:49:48.562047+00', 'postgres', 'on-call', 'replay', 'mended', 'chores', '', 'replayed1', 'paused', '', NULL);


INSERT INTO eventkit.eventkit_migrations (version, name, breaking, applied_at) VALUES (1, 'outbox', false, '2026-12-31 00:49:30.86186+00');
INSERT INTO eventkit.eventkit_migrations (version, name, breaking, applied_at) VALUES (2, 'inbox', false, '2026-12-31 00:49:30.86186+00');
INSERT INTO eventkit.eventkit_migrations (version, name, breaking, applied_at) VALUES (3, 'audit', false, '2026-12-31 00:49:30.86186+00');
INSERT INTO eventkit.eventkit_migrations (version, name, breaking, applied_at) VALUES (4, 'views', false, '2026-12-31 00:49:30.86186+00');
INSERT INTO eventkit.eventkit_migrations (version, name, breaking, applied_at) VALUES (5, 'engine', false, '2026-12-31 00:49:30.86186+00');
INSERT INTO eventkit.eventkit_migrations (version, name, breaking, applied_at) VALUES (6, 'tokens', false, '2026-12-31 00:49:30.86186+00');
INSERT INTO eventkit.eventkit_migrations (version, name, breaking, applied_at) VALUES (7, 'id_header', false, '2026-12-31 00:49:30.86186+00');
INSERT INTO eventkit.eventkit_migrations (version, name, breaking, applied_at) VALUES (8, 'positions', false, '2026-12-31 00:49:30.86186+00');
INSERT INTO eventkit.eventkit_migrations (version, name, breaking, applied_at) VALUES (9, 'schedule', false, '2026-12-31 00:49:30.86186+00');


INSERT INTO eventkit.groups (group_name, service, generation, created_at) VALUES ('chores', 'chores', 1798678185299915, '2026-12-31 00:49:31.51316+00');


INSERT INTO eventkit.handlers (group_name, topic, event_type, major, external, began, registered_at, id_header) VALUES ('chores', 'held', 'held', 1, false, '{}', '2026-12-31 00:49:31.51316+00', '');
INSERT INTO eventkit.handlers (group_name, topic, event_type, major, external, began, registered_at, id_header) VALUES ('chores', 'job', 'job', 1, false, '{}', '2026-12-31 00:49:31.51316+00', '');
INSERT INTO eventkit.handlers (group_name, topic, event_type, major, external, began, registered_at, id_header) VALUES ('chores', 'limited', 'limited', 1, false, '{}', '2026-12-31 00:49:31.51316+00', '');
INSERT INTO eventkit.handlers (group_name, topic, event_type, major, external, began, registered_at, id_header) VALUES ('chores', 'note', 'note', 1, false, '{}', '2026-12-31 00:49:31.51316+00', '');
INSERT INTO eventkit.handlers (group_name, topic, event_type, major, external, began, registered_at, id_header) VALUES ('chores', 'paused', 'paused', 1, false, '{}', '2026-12-31 00:49:31.51316+00', '');
INSERT INTO eventkit.handlers (group_name, topic, event_type, major, external, began, registered_at, id_header) VALUES ('chores', 'retired', 'retired', 1, false, '{}', '2026-12-31 00:49:31.51316+00', '');
INSERT INTO eventkit.handlers (group_name, topic, event_type, major, external, began, registered_at, id_header) VALUES ('chores', 'note', 'note', 2, false, NULL, '2026-12-31 00:49:45.298938+00', '');


INSERT INTO eventkit.holds (group_name, kind, handler, since, until, actor, reason, failures, probed, prober) VALUES ('chores', 'outage', 'held', '2026-12-31 00:49:45.509817+00', '2076-12-18 00:49:45.509817+00', '', 'the provider is down', 0, 'held1', NULL);
INSERT INTO eventkit.holds (group_name, kind, handler, since, until, actor, reason, failures, probed, prober) VALUES ('chores', 'pause', 'paused', '2026-12-31 00:49:46.040609+00', NULL, 'on-call', 'mended', 0, '', NULL);


INSERT INTO eventkit.inbox (finished_at, event_id, group_name, outcome) VALUES ('2026-12-31 00:49:48.668843+00', 'limited1', 'chores', 'handled');


INSERT INTO eventkit.losses (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset, found_at, accepted) VALUES ('chores', 'note', 0, 'wirLaxQT0Qo85Gboy5Ij-w', 'expired', 0, 2, '2026-12-31 00:49:45.211977+00', false);


INSERT INTO eventkit.origins (group_name, topic, kafka_partition, topic_id, rewritten_from) VALUES ('chores', 'held', 0, 'zeNh-v6pkDB1BBcYLjdj0w', NULL);
INSERT INTO eventkit.origins (group_name, topic, kafka_partition, topic_id, rewritten_from) VALUES ('chores', 'job', 0, 'nhBe64zF3lEsyoWeu8WM2A', NULL);
INSERT INTO eventkit.origins (group_name, topic, kafka_partition, topic_id, rewritten_from) VALUES ('chores', 'limited', 0, 'FYHBkLIPbNujnklIcNV8_Q', NULL);
INSERT INTO eventkit.origins (group_name, topic, kafka_partition, topic_id, rewritten_from) VALUES ('chores', 'note', 0, 'wirLaxQT0Qo85Gboy5Ij-w', NULL);
INSERT INTO eventkit.origins (group_name, topic, kafka_partition, topic_id, rewritten_from) VALUES ('chores', 'paused', 0, '2DYE9bWagsesSgp7fM9Q6A', NULL);
INSERT INTO eventkit.origins (group_name, topic, kafka_partition, topic_id, rewritten_from) VALUES ('chores', 'retired', 0, 'QMc0sJNdUmu2PAUHYI063A', NULL);


INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (1, 'unregistered1', 'chores', -6246985421419841139, 'unregistered', 'retired', 2, '1F0YCS6H4PDZZ8RN6A6TERE4BM', 'retired retired 2', '', 0, 'retired', 0, 0, '2026-12-31 00:49:31.436+00', '\x756e72656769737465726564', '\x7b226e616d65223a22756e72656769737465726564222c226e223a317d', '{"\\x536368656d612d56657273696f6e73","\\x322c31","\\x536368656d612d56657273696f6e","\\x32","\\x4167677265676174652d4964","\\x756e72656769737465726564","\\x4576656e742d4964","\\x756e7265676973746572656431","\\x4576656e742d54797065","\\x72657469726564"}', '{"\\x72657469726564","\\x30","\\x31","\\x7b226e616d65223a22756e72656769737465726564222c226e223a317d","\\x4167677265676174652d4964","\\x756e72656769737465726564","\\x536368656d612d56657273696f6e73","\\x322c31","\\x4576656e742d54797065","\\x72657469726564","\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x756e7265676973746572656431"}', 'dead', NULL, NULL, NULL, true, 1, 'it is broken', '{"\\x69742069732062726f6b656e"}', '{"2026-12-31 00:49:31.788362+00"}', '2026-12-31 00:49:31.788362+00', '2026-12-31 00:49:31.788362+00', NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (3, 'orphan1', 'chores', 7144630149372661309, 'orphan', 'retired', 2, '5AQAMB6Q9VBJDG561P53HTTJKP', 'retired retired 2', '', 0, 'retired', 0, 2, '2026-12-31 00:49:31.533+00', '\x6f727068616e', '\x7b226e616d65223a226f727068616e222c226e223a317d', '{"\\x536368656d612d56657273696f6e","\\x32","\\x4576656e742d4964","\\x6f727068616e31","\\x4576656e742d54797065","\\x72657469726564","\\x4167677265676174652d4964","\\x6f727068616e"}', NULL, 'dead', NULL, NULL, NULL, true, 1, 'it is broken', '{"\\x69742069732062726f6b656e"}', '{"2026-12-31 00:49:31.817638+00"}', '2026-12-31 00:49:31.817638+00', '2026-12-31 00:49:31.817638+00', NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (5, 'snoozed1', 'chores', -6143478323643025765, 'snoozed', 'job', 1, '3W6KBDFFFD5BQ6XE3AP1Q99M3M', 'job job 1', '', 0, 'job', 0, 1, '2026-12-31 00:49:45.402+00', '\x736e6f6f7a6564', '\x7b226e616d65223a22736e6f6f7a6564222c226e223a317d', '{"\\x4576656e742d4964","\\x736e6f6f7a656431","\\x4576656e742d54797065","\\x6a6f62","\\x4167677265676174652d4964","\\x736e6f6f7a6564","\\x536368656d612d56657273696f6e","\\x31"}', NULL, 'retrying', '2076-12-18 00:49:45.450453+00', NULL, NULL, true, 0, 'snoozed', '{}', '{}', '2026-12-31 00:49:45.411539+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (7, 'held1', 'chores', 4293838875727477458, 'held', 'held', 1, '3H4GZVP23NRZQEM6F59FZM20P0', 'held held 1', '', 0, 'held', 0, 0, '2026-12-31 00:49:45.484+00', '\x68656c64', '\x7b226e616d65223a2268656c64222c226e223a317d', '{"\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x68656c6431","\\x4576656e742d54797065","\\x68656c64","\\x4167677265676174652d4964","\\x68656c64"}', NULL, 'retrying', '2076-12-18 00:49:45.513754+00', NULL, NULL, true, 0, 'unavailable: the provider is down', '{"\\x756e617661696c61626c653a207468652070726f766964657220697320646f776e"}', '{"2026-12-31 00:49:45.511294+00"}', '2026-12-31 00:49:45.511294+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (8, 'spare1', 'chores', 7801725621959348693, 'spare', 'note', 2, '5ANCZSQ51FCWTVMKNVG8D4CJTC', 'note note 2', '', 0, 'note', 0, 2, '2026-12-31 00:49:45.534+00', '\x7370617265', '\x7b226e616d65223a227370617265222c226e223a317d', '{"\\x536368656d612d56657273696f6e73","\\x322c31","\\x536368656d612d56657273696f6e","\\x32","\\x4576656e742d4964","\\x737061726531","\\x4576656e742d54797065","\\x6e6f7465","\\x4167677265676174652d4964","\\x7370617265"}', '{"\\x6e6f7465","\\x30","\\x33","\\x7b226e616d65223a227370617265222c226e223a317d","\\x536368656d612d56657273696f6e73","\\x322c31","\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x737061726531","\\x4576656e742d54797065","\\x6e6f7465","\\x4167677265676174652d4964","\\x7370617265"}', 'dead', NULL, NULL, NULL, true, 1, 'it is broken', '{"\\x69742069732062726f6b656e"}', '{"2026-12-31 00:49:45.556621+00"}', '2026-12-31 00:49:45.556621+00', '2026-12-31 00:49:45.556621+00', NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (10, 'dead1', 'chores', 1300228228247841323, 'dead', 'note', 1, '6FN2EE1XC5V12Y74VZKF15RPA8', 'note note 1', '', 0, 'note', 0, 4, '2026-12-31 00:49:45.573+00', '\x64656164', '\x7b226e616d65223a2264656164222c226e223a317d', '{"\\x4576656e742d4964","\\x6465616431","\\x4576656e742d54797065","\\x6e6f7465","\\x4167677265676174652d4964","\\x64656164","\\x536368656d612d56657273696f6e","\\x31"}', NULL, 'dead', NULL, NULL, NULL, true, 1, 'it is broken', '{"\\x69742069732062726f6b656e"}', '{"2026-12-31 00:49:45.615452+00"}', '2026-12-31 00:49:45.615452+00', '2026-12-31 00:49:45.615452+00', NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (11, 'committed1', 'chores', -9080967329859666210, 'committed', 'note', 1, '7ZQ8S0V9KYVK0RC4BTHFM17GQ0', 'note note 1', '', 0, 'note', 0, 5, '2026-12-31 00:49:45.599+00', '\x636f6d6d6974746564', '\x7b226e616d65223a22636f6d6d6974746564222c226e223a317d', '{"\\x4576656e742d54797065","\\x6e6f7465","\\x4167677265676174652d4964","\\x636f6d6d6974746564","\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x636f6d6d697474656431"}', NULL, 'dead', NULL, NULL, NULL, true, 1, 'the handler ended its transaction: its writes may be committed', '{"\\x7468652068616e646c657220656e64656420697473207472616e73616374696f6e3a2069747320777269746573206d617920626520636f6d6d6974746564"}', '{"2026-12-31 00:49:45.646242+00"}', '2026-12-31 00:49:45.646242+00', '2026-12-31 00:49:45.646242+00', NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (4, 'running1', 'chores', -4625755100124974112, 'running', 'job', 1, '7P6Z7T5EJMM24D6GJZXST0MDYZ', 'job job 1', '', 0, 'job', 0, 0, '2026-12-31 00:49:45.257+00', '\x72756e6e696e67', '\x7b226e616d65223a2272756e6e696e67222c226e223a317d', '{"\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x72756e6e696e6731","\\x4576656e742d54797065","\\x6a6f62","\\x4167677265676174652d4964","\\x72756e6e696e67"}', NULL, 'retrying', '2026-12-31 00:50:08.388368+00', NULL, NULL, true, 0, '', '{}', '{}', '2026-12-31 00:49:45.353721+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (13, 'running2', 'chores', -4625755100124974112, 'running', 'note', 1, '6HMS3M83J3SSTHD9217WP1H0KH', 'note note 1', '', 0, 'note', 0, 6, '2026-12-31 00:49:48.692+00', '\x72756e6e696e67', '\x7b226e616d65223a2272756e6e696e67222c226e223a327d', '{"\\x4576656e742d54797065","\\x6e6f7465","\\x4167677265676174652d4964","\\x72756e6e696e67","\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x72756e6e696e6732"}', NULL, 'waiting', NULL, 'running1', NULL, false, 0, '', '{}', '{}', '2026-12-31 00:49:48.733299+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (14, 'snoozed2', 'chores', -6143478323643025765, 'snoozed', 'note', 1, '6ZKK5DSEV2XS1VV89RTPFFKQPF', 'note note 1', '', 0, 'note', 0, 7, '2026-12-31 00:49:48.751+00', '\x736e6f6f7a6564', '\x7b226e616d65223a22736e6f6f7a6564222c226e223a327d', '{"\\x4576656e742d4964","\\x736e6f6f7a656432","\\x4576656e742d54797065","\\x6e6f7465","\\x4167677265676174652d4964","\\x736e6f6f7a6564","\\x536368656d612d56657273696f6e","\\x31"}', NULL, 'waiting', NULL, 'snoozed1', NULL, false, 0, '', '{}', '{}', '2026-12-31 00:49:48.766659+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (15, 'dead2', 'chores', 1300228228247841323, 'dead', 'note', 1, '1MSYS0SW6S6362HTD4H2E2KGQ9', 'note note 1', '', 0, 'note', 0, 8, '2026-12-31 00:49:48.786+00', '\x64656164', '\x7b226e616d65223a2264656164222c226e223a327d', '{"\\x4167677265676174652d4964","\\x64656164","\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x6465616432","\\x4576656e742d54797065","\\x6e6f7465"}', NULL, 'waiting', NULL, 'dead1', NULL, false, 0, '', '{}', '{}', '2026-12-31 00:49:48.800334+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (16, 'dead3', 'chores', 1300228228247841323, 'dead', 'note', 1, '4GC5DGHQJVP220JMCS3XVJ1134', 'note note 1', '', 0, 'note', 0, 9, '2026-12-31 00:49:48.811+00', '\x64656164', '\x7b226e616d65223a2264656164222c226e223a337d', '{"\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x6465616433","\\x4576656e742d54797065","\\x6e6f7465","\\x4167677265676174652d4964","\\x64656164"}', NULL, 'waiting', NULL, 'dead2', NULL, false, 0, '', '{}', '{}', '2026-12-31 00:49:48.823181+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (12, 'replayed1', 'chores', 8081152953562645999, 'replayed', 'paused', 1, '74DAQ65SD9WHZBX2MNWA6TQ00R', 'paused paused 1', '', 0, 'paused', 0, 0, '2026-12-31 00:49:45.643+00', '\x7265706c61796564', '\x7b226e616d65223a227265706c61796564222c226e223a317d', '{"\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x7265706c6179656431","\\x4576656e742d54797065","\\x706175736564","\\x4167677265676174652d4964","\\x7265706c61796564"}', NULL, 'retrying', NULL, NULL, 'eventkit-queue.51a55d762a72176a', true, 0, 'it is broken', '{"\\x69742069732062726f6b656e"}', '{"2026-12-31 00:49:45.676577+00"}', '2026-12-31 00:49:45.676577+00', NULL, NULL, 3);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (17, 'early2', 'chores', -832039222034387171, 'early', 'note', 1, '7N3PJADYPAGXPJHKYMF259VEQW', 'note note 1', 'box', 2, 'note', 0, 10, '2026-12-31 00:49:48.846+00', '\x6561726c79', '\x7b226e616d65223a226561726c79222c226e223a327d', '{"\\x4576656e742d4964","\\x6561726c7932","\\x506f736974696f6e","\\x626f783a32","\\x4166746572","\\x6a6f623d6561726c7931","\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d54797065","\\x6e6f7465","\\x4167677265676174652d4964","\\x6561726c79"}', NULL, 'waiting', NULL, 'early1', 'job', false, 0, '', '{}', '{}', '2026-12-31 00:49:48.858715+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (18, 'better1', 'chores', 7336833840652033222, 'better', 'note', 1, '5CQV68083DNVC9R37T0P4AWZ3H', 'note note 1', '', 0, 'note', 0, 11, '2026-12-31 00:49:48.863+00', '\x626574746572', '\x7b226e616d65223a22626574746572222c226e223a317d', '{"\\x4576656e742d4964","\\x62657474657231","\\x4167677265676174652d4964","\\x626574746572","\\x536368656d612d56657273696f6e73","\\x322c31","\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d54797065","\\x6e6f7465"}', NULL, 'waiting', NULL, NULL, 'note', false, 0, '', '{}', '{}', '2026-12-31 00:49:48.886924+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (19, 'limited2', 'chores', 2053182614306667452, 'limited', 'limited', 1, '7RD67C43E1D61VCJCM3MDZ154P', 'limited limited 1', '', 0, 'limited', 0, 1, '2026-12-31 00:49:48.69+00', '\x6c696d69746564', '\x7b226e616d65223a226c696d69746564222c226e223a327d', '{"\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x6c696d6974656432","\\x4576656e742d54797065","\\x6c696d69746564","\\x4167677265676174652d4964","\\x6c696d69746564"}', NULL, 'waiting', NULL, NULL, 'eventkit-queue.c8849a2818b8d028', false, 0, '', '{}', '{}', '2026-12-31 00:49:50.716426+00', NULL, NULL, NULL);
INSERT INTO eventkit.parked (seq, event_id, group_name, lane, aggregate_id, event_type, major, correlation_id, handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_time, record_key, record_value, record_headers, spare, state, due_at, waits_for, awaited_topic, tried, attempts, cause, errors, failed_at, parked_at, dead_at, copy_at, replay_id) OVERRIDING SYSTEM VALUE VALUES (20, 'dead4', 'chores', 1300228228247841323, 'dead', 'job', 1, '3C46EXJR0D0SG5RS1GKE9B1SCE', 'job job 1', '', 0, 'job', 0, 2, '2026-12-31 00:49:50.869+00', '\x64656164', '\x7b226e616d65223a2264656164222c226e223a347d', '{"\\x536368656d612d56657273696f6e","\\x31","\\x4576656e742d4964","\\x6465616434","\\x4576656e742d54797065","\\x6a6f62","\\x4167677265676174652d4964","\\x64656164"}', NULL, 'waiting', NULL, 'dead1', NULL, false, 0, '', '{}', '{}', '2026-12-31 00:49:50.883451+00', NULL, NULL, NULL);


INSERT INTO eventkit.positions (group_name, topic, kafka_partition, topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version) VALUES ('chores', 'held', 0, 'zeNh-v6pkDB1BBcYLjdj0w', 0, 0, 0, -1, -1, 0, 1);
INSERT INTO eventkit.positions (group_name, topic, kafka_partition, topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version) VALUES ('chores', 'job', 0, 'nhBe64zF3lEsyoWeu8WM2A', 0, 0, 0, -1, -1, 0, 1);
INSERT INTO eventkit.positions (group_name, topic, kafka_partition, topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version) VALUES ('chores', 'limited', 0, 'FYHBkLIPbNujnklIcNV8_Q', 0, 0, 0, -1, -1, 0, 1);
INSERT INTO eventkit.positions (group_name, topic, kafka_partition, topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version) VALUES ('chores', 'paused', 0, '2DYE9bWagsesSgp7fM9Q6A', 0, 0, 0, -1, -1, 0, 1);
INSERT INTO eventkit.positions (group_name, topic, kafka_partition, topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version) VALUES ('chores', 'retired', 0, 'QMc0sJNdUmu2PAUHYI063A', 3, 3, 0, 3, 0, 0, 2);
INSERT INTO eventkit.positions (group_name, topic, kafka_partition, topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version) VALUES ('chores', 'note', 0, 'wirLaxQT0Qo85Gboy5Ij-w', 2, 2, 0, -1, -1, 0, 2);


INSERT INTO eventkit.rate_calls (group_name, handler, free_at, calls) VALUES ('chores', 'limited', '2026-12-31 01:50:19.09+00', 1);


INSERT INTO eventkit.replicas (replica_id, group_name, host, handlers, seen_at) VALUES ('01MB4S61994J4NM969TKPAKT43', 'chores', 'replica', '{"held held 1","job job 1","limited limited 1","note note 1","note note 2","paused paused 1","retired retired 1"}', '2026-12-31 00:49:50.34075+00');


INSERT INTO eventkit.runs (replica_id, group_name, host, started_at, seen_at, copy_error) VALUES ('01MB4S61994J4NM969TKPAKT43', 'chores', 'replica', '2026-12-31 00:49:45.309501+00', '2026-12-31 00:49:50.34075+00', '');


INSERT INTO eventkit.starts (event_id, group_name, token, replica_id, started_at, until, timeout_at) VALUES ('running1', 'chores', '01MB4S61CCXB6DBT7NPSZDY8PG', '01MB4S61994J4NM969TKPAKT43', '2026-12-31 00:49:45.353721+00', '2026-12-31 00:50:08.388368+00', '2026-12-31 00:59:45.353721+00');


INSERT INTO eventkit.steps (event_id, group_name, seq, name, result) VALUES ('running1', 'chores', 4, '\x626567696e', '\x22626567756e206265666f726522');
INSERT INTO eventkit.steps (event_id, group_name, seq, name, result) VALUES ('snoozed1', 'chores', 5, '\x626567696e', '\x22626567756e206265666f726522');


SELECT pg_catalog.setval('eventkit.audit_id_seq', 3, true);


SELECT pg_catalog.setval('eventkit.outbox_id_seq', 1, false);


SELECT pg_catalog.setval('eventkit.outbox_scheduled_id_seq', 1, false);


SELECT pg_catalog.setval('eventkit.parked_seq_seq', 20, true);


ALTER TABLE ONLY eventkit.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);


ALTER TABLE ONLY eventkit.eventkit_migrations
    ADD CONSTRAINT eventkit_migrations_pkey PRIMARY KEY (version);


ALTER TABLE ONLY eventkit.flushes
    ADD CONSTRAINT flushes_pkey PRIMARY KEY (slot);


ALTER TABLE ONLY eventkit.groups
    ADD CONSTRAINT groups_pkey PRIMARY KEY (group_name);


ALTER TABLE ONLY eventkit.handlers
    ADD CONSTRAINT handlers_pkey PRIMARY KEY (group_name, topic, event_type, major);


ALTER TABLE ONLY eventkit.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (group_name, kind, handler);


ALTER TABLE ONLY eventkit.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (event_id, group_name);


ALTER TABLE ONLY eventkit.inbox_pruned
    ADD CONSTRAINT inbox_pruned_pkey PRIMARY KEY (group_name);


ALTER TABLE ONLY eventkit.losses
    ADD CONSTRAINT losses_pkey PRIMARY KEY (group_name, topic, kafka_partition, topic_id, cause, from_offset);


ALTER TABLE ONLY eventkit.origins
    ADD CONSTRAINT origins_pkey PRIMARY KEY (group_name, topic, kafka_partition);


ALTER TABLE ONLY eventkit.outbox_aggregates
    ADD CONSTRAINT outbox_aggregates_pkey PRIMARY KEY (service, aggregate_id);


ALTER TABLE ONLY eventkit.outbox_failures
    ADD CONSTRAINT outbox_failures_pkey PRIMARY KEY (aggregate_id, service);


ALTER TABLE ONLY eventkit.outbox_keys
    ADD CONSTRAINT outbox_keys_pkey PRIMARY KEY (event_id, service);


ALTER TABLE ONLY eventkit.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);


ALTER TABLE ONLY eventkit.outbox_relays
    ADD CONSTRAINT outbox_relays_pkey PRIMARY KEY (service);


ALTER TABLE ONLY eventkit.outbox_scheduled
    ADD CONSTRAINT outbox_scheduled_key_service_key UNIQUE (key, service);


ALTER TABLE ONLY eventkit.outbox_scheduled
    ADD CONSTRAINT outbox_scheduled_pkey PRIMARY KEY (id);


ALTER TABLE ONLY eventkit.outbox_terms
    ADD CONSTRAINT outbox_terms_pkey PRIMARY KEY (service);


ALTER TABLE ONLY eventkit.parked
    ADD CONSTRAINT parked_pkey PRIMARY KEY (event_id, group_name);


ALTER TABLE ONLY eventkit.positions
    ADD CONSTRAINT positions_pkey PRIMARY KEY (group_name, topic, kafka_partition);


ALTER TABLE ONLY eventkit.rate_calls
    ADD CONSTRAINT rate_calls_pkey PRIMARY KEY (group_name, handler, free_at);


ALTER TABLE ONLY eventkit.redrives
    ADD CONSTRAINT redrives_pkey PRIMARY KEY (event_id, group_name, topic);


ALTER TABLE ONLY eventkit.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (replica_id);


ALTER TABLE ONLY eventkit.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (replica_id);


ALTER TABLE ONLY eventkit.starts
    ADD CONSTRAINT starts_pkey PRIMARY KEY (event_id, group_name, token);


ALTER TABLE ONLY eventkit.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (event_id, group_name, seq, name);


CREATE INDEX audit_by_event ON eventkit.audit USING btree (event_id);


CREATE INDEX audit_outcomes ON eventkit.audit USING btree (refers_to) WHERE (refers_to IS NOT NULL);


CREATE INDEX discarded_records_age ON eventkit.discarded_records USING btree (discarded_at);


CREATE INDEX inbox_age ON eventkit.inbox USING btree (group_name, finished_at) WHERE (finished_at IS NOT NULL);


CREATE INDEX outbox_failures_due ON eventkit.outbox_failures USING btree (retry_at);


CREATE INDEX outbox_keys_expiry ON eventkit.outbox_keys USING btree (expires_at);


CREATE INDEX outbox_scheduled_due ON eventkit.outbox_scheduled USING btree (service, due_at, id);


CREATE INDEX parked_awaiting ON eventkit.parked USING btree (group_name, awaited_topic, seq) WHERE (awaited_topic IS NOT NULL);


CREATE INDEX parked_by_offset ON eventkit.parked USING btree (lane, topic, kafka_partition, kafka_offset) WHERE (kafka_offset >= 0);


CREATE INDEX parked_by_position ON eventkit.parked USING btree (lane, outbox, outbox_row);


CREATE INDEX parked_due ON eventkit.parked USING btree (group_name, due_at) WHERE (due_at IS NOT NULL);


CREATE INDEX parked_failed ON eventkit.parked USING btree (lane, seq) WHERE (tried OR (state = 'dead'::text));


CREATE INDEX parked_uncopied ON eventkit.parked USING btree (group_name, copy_at) WHERE (copy_at IS NOT NULL);


CREATE INDEX parked_waiters ON eventkit.parked USING btree (waits_for) WHERE (waits_for IS NOT NULL);


CREATE TRIGGER audit_stamp BEFORE INSERT ON eventkit.audit FOR EACH ROW EXECUTE FUNCTION eventkit.audit_stamp();


