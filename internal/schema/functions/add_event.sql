-- add_event is Outbox.Add for programs that are not written in Go. It makes the record that
-- docs/wire.md describes, and stores it with outbox_append. A test compares the two ways.

-- Refuses an argument of add_event, unless problem is NULL.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_refuse(argument text, problem text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF problem IS NOT NULL THEN
        RAISE 'add_event: % %', argument, problem USING ERRCODE = 'invalid_parameter_value';
    END IF;
END
$$;

-- Why a text cannot be an id or a name, as in package names; NULL if it can. Control
-- characters are looked for in its UTF-8, so that the database's encoding does not matter.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_id_problem(id text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN id IS NULL THEN 'is NULL'
        WHEN id = '' THEN 'is empty'
        WHEN length(convert_to(id, 'UTF8')) > 255 THEN format('is %s bytes, want at most 255', length(convert_to(id, 'UTF8')))
        WHEN encode(convert_to(id, 'UTF8'), 'hex') ~ '^(..)*([01].|7f|c2[89].)' THEN 'contains a control character'
    END
$$;

-- The name of a service or a type also has no outer spaces, which a reader of headers would drop.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_name_problem(name text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce({{schema}}.outbox_id_problem(name), CASE WHEN name <> btrim(name) THEN 'begins or ends with a space' END)
$$;

-- As in package topics.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_topic_problem(topic text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN topic COLLATE "C" !~ '^[A-Za-z0-9._-]{1,245}$' OR topic IN ('.', '..') THEN 'is not a name of up to 245 of A-Z, a-z, 0-9, ".", "_" and "-"'
        WHEN topic LIKE '%.dlq' THEN 'is the name of a dead-letter topic'
    END
$$;

-- Why no consumer could read a payload; NULL if one can. It quotes no value.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_payload_problem(payload json, event_type text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    readable json;
    repeated text;
BEGIN
    IF json_typeof(payload) IS DISTINCT FROM 'object' THEN
        RETURN format('is %s, want a JSON object', coalesce('a JSON ' || json_typeof(payload), 'NULL'));
    END IF;
    -- A consumer reads an escaped NUL, but Postgres's JSON functions do not.
    readable := replace(payload::text, E'\\u0000', E'\\u0001');
    IF jsonb_path_exists(readable::jsonb, 'strict $.**{64} ? (@.type() == "object" || @.type() == "array")') THEN
        RETURN 'is nested more than 64 levels deep';
    END IF;
    SELECT key INTO repeated FROM json_object_keys(readable) key GROUP BY key HAVING count(*) > 1 LIMIT 1;
    IF FOUND THEN
        RETURN format('has the field %s twice', to_json(left(repeated, 64)));
    END IF;
    IF (SELECT bool_or(lower(key) = 'eventid') AND bool_or(lower(key) = 'eventname' AND value = event_type) FROM json_each_text(readable)) THEN
        RETURN 'has an eventName that equals the type, so consumers would take its eventId for the event''s id';
    END IF;
    RETURN NULL;
EXCEPTION WHEN data_exception THEN
    RETURN 'has half a surrogate pair, or a number or a character that is out of range';
END
$$;

-- 16 bytes written as a ULID.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_ulid(bytes bytea) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    bits varbit := B'00' || ('x' || encode(bytes, 'hex'))::bit(128);
BEGIN
    RETURN (SELECT string_agg(substr('0123456789ABCDEFGHJKMNPQRSTVWXYZ', substring(bits FROM at FOR 5)::bit(5)::integer + 1, 1), '' ORDER BY at)
            FROM generate_series(1, 126, 5) at);
END
$$;

-- Up to 32 random bytes. A UUID has some fixed bits, which the hash spreads.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_random_bytes(n integer) RETURNS bytea
LANGUAGE sql AS $$
    SELECT substr(sha256(uuid_send(gen_random_uuid())), 1, n)
$$;

-- As envelope.NewID: 6 bytes of the time in milliseconds, and 10 random ones.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_new_id() RETURNS text
LANGUAGE sql AS $$
    SELECT {{schema}}.outbox_ulid(
        substr(int8send((date_part('epoch', clock_timestamp()) * 1000)::bigint), 3) || {{schema}}.outbox_random_bytes(10))
$$;

-- The id that event.WithIdempotencyKey gives.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_derived_id(event_type text, aggregate_id text, idempotency_key text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT {{schema}}.outbox_ulid(substr(sha256(string_agg(int8send(length(bytes)) || bytes, '' ORDER BY place)), 1, 16))
            FROM unnest(ARRAY[event_type, aggregate_id, idempotency_key]) WITH ORDINALITY AS u(part, place), convert_to(part, 'UTF8') bytes);
END
$$;

-- A part of an After header, escaped as in a URL query.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_escape(part text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    bytes bytea := convert_to(part, 'UTF8');
BEGIN
    RETURN (SELECT string_agg(CASE WHEN byte > 127 THEN '%' || upper(to_hex(byte))
                                   WHEN chr(byte) COLLATE "C" ~ '[A-Za-z0-9._~-]' THEN chr(byte)
                                   WHEN chr(byte) = ' ' THEN '+'
                                   ELSE '%' || upper(to_hex(byte)) END, '' ORDER BY at)
            FROM generate_series(0, length(bytes) - 1) at, get_byte(bytes, at) byte);
END
$$;

-- A length below 16,384 as an unsigned varint, for the column outbox.headers.
CREATE OR REPLACE FUNCTION {{schema}}.outbox_varint(n integer) RETURNS bytea
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN n < 128 THEN substr(int4send(n), 4) ELSE substr(int4send((128 + n % 128) * 256 + n / 128), 3) END
$$;

CREATE OR REPLACE FUNCTION {{schema}}.add_event(
    service text, type text, aggregate_id text, payload json,
    version text DEFAULT '1', topic text DEFAULT NULL, correlation_id text DEFAULT NULL,
    idempotency_key text DEFAULT NULL, traceparent text DEFAULT NULL
) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    max_bytes    CONSTANT integer := 900 * 1024;    -- the default of Config.MaxEventBytes
    key_seconds  CONSTANT bigint := 7 * 24 * 3600;  -- the default of Spec.Retention
    occurred_at  CONSTANT timestamptz := clock_timestamp();
    value        CONSTANT bytea := convert_to(payload::text, 'UTF8');
    event_id     text;
    entry        text;
    headers      bytea;
    header_bytes integer;
    size         integer;
BEGIN
    -- An optional argument that is empty counts as absent, as it does in Go.
    version := coalesce(nullif(version, ''), '1');
    topic := coalesce(nullif(topic, ''), type);
    correlation_id := coalesce(nullif(correlation_id, ''), {{schema}}.outbox_new_id());
    idempotency_key := nullif(idempotency_key, '');
    traceparent := coalesce(nullif(traceparent, ''), format('00-%s-%s-01',
        encode({{schema}}.outbox_random_bytes(16), 'hex'), encode({{schema}}.outbox_random_bytes(8), 'hex')));

    PERFORM {{schema}}.outbox_refuse('service', {{schema}}.outbox_name_problem(service));
    PERFORM {{schema}}.outbox_refuse('type', {{schema}}.outbox_name_problem(type));
    PERFORM {{schema}}.outbox_refuse('aggregate_id', {{schema}}.outbox_id_problem(aggregate_id));
    PERFORM {{schema}}.outbox_refuse(CASE WHEN topic = type THEN 'topic, which defaults to type,' ELSE 'topic' END, {{schema}}.outbox_topic_problem(topic));
    PERFORM {{schema}}.outbox_refuse('correlation_id', {{schema}}.outbox_id_problem(correlation_id));
    IF version COLLATE "C" !~ '^[0-9]{1,9}([.][0-9]+)*$' OR length(version) > 255 THEN
        PERFORM {{schema}}.outbox_refuse('version', 'is not a number such as 1 or 1.0');
    END IF;
    IF traceparent COLLATE "C" !~ '^(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}$' THEN
        PERFORM {{schema}}.outbox_refuse('traceparent', 'is not a W3C traceparent');
    END IF;

    IF idempotency_key IS NULL THEN
        event_id := {{schema}}.outbox_new_id();
    ELSE
        PERFORM {{schema}}.outbox_refuse('idempotency_key', {{schema}}.outbox_id_problem(idempotency_key));
        event_id := {{schema}}.outbox_derived_id(type, aggregate_id, idempotency_key);
    END IF;

    SELECT string_agg({{schema}}.outbox_varint(length(name)) || name || {{schema}}.outbox_varint(length(content)) || content, ''),
           sum(length(name) + length(content))
    INTO headers, header_bytes
    FROM (VALUES
        ('Event-Id', event_id),
        ('_watermill_message_uuid', event_id),
        ('Event-Type', type),
        ('Schema-Version', version),
        ('Source-Service', service),
        ('Aggregate-Id', aggregate_id),
        ('Correlation-Id', correlation_id),
        ('Idempotency-Key', idempotency_key),
        ('traceparent', traceparent),
        ('Occurred-At', to_char(occurred_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'))
    ) AS header(name_text, content_text), convert_to(name_text, 'UTF8') name, convert_to(content_text, 'UTF8') content
    WHERE content_text IS NOT NULL;

    -- The size comes first, so that an oversized payload is not parsed again.
    size := length(value) + length(convert_to(aggregate_id, 'UTF8')) + header_bytes;
    IF size > max_bytes THEN
        PERFORM {{schema}}.outbox_refuse('payload', format('makes the event %s bytes, want at most %s', size, max_bytes));
    END IF;
    PERFORM {{schema}}.outbox_refuse('payload', {{schema}}.outbox_payload_problem(payload, type));

    -- A topic and a ULID have nothing to escape.
    entry := '&' || {{schema}}.outbox_escape(type) || '=' || event_id || CASE WHEN topic = type THEN '' ELSE '@' || topic END;
    PERFORM {{schema}}.outbox_append(
        service, ARRAY[aggregate_id], ARRAY[1], ARRAY[entry], ARRAY[{{schema}}.outbox_sortable_time(occurred_at)],
        ARRAY[CASE WHEN idempotency_key IS NULL THEN 0 ELSE key_seconds END],
        ARRAY[topic], ARRAY[event_id], ARRAY[type], ARRAY[correlation_id], ARRAY[headers], ARRAY[value]);
    RETURN event_id;
END
$$;
COMMENT ON FUNCTION {{schema}}.add_event IS 'Adds an event to a service''s outbox in the current transaction, and returns its id.';
