-- What operators need: views for a psql prompt, and the records that make recovery safe.

-- Bytes as text: as they are if they are UTF-8, and otherwise with octal escapes.
CREATE FUNCTION {{schema}}.readable(bytes bytea) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN convert_from(bytes, 'UTF8');
EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character THEN
    RETURN encode(bytes, 'escape');
END $$;

-- A regular expression, for Postgres and for Go, that matches the values of a payload's
-- fields named like "token"; NULL if it has none. It goes by the start of each run of
-- plain characters, so it also finds a token that was quoted, escaped or cut short.
-- The payload need not be valid JSON.
CREATE FUNCTION {{schema}}.token_pattern(payload bytea) RETURNS text
LANGUAGE sql STABLE STRICT AS $$
    SELECT '(' || string_agg(DISTINCT left(run, 8), '|') || ')[A-Za-z0-9_-]*'
    FROM (
        SELECT run
        FROM regexp_matches(replace(encode(payload, 'escape'), E'\\\\', E'\\'),
                            E'token\\w*"\\s*:\\s*(\\[[^]]*|"(?:[^"\\\\]|\\\\.)*)', 'gi') AS field,
             regexp_split_to_table(field[1], E'\\\\u....|\\\\[0-7]{3}|\\\\.|[^A-Za-z0-9_-]') AS run
        WHERE length(run) >= 4
        LIMIT 200) runs
$$;

-- Text about an event as one line, without the payload's tokens.
CREATE FUNCTION {{schema}}.listable(words text, payload bytea) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT regexp_replace(coalesce(regexp_replace(words, {{schema}}.token_pattern(payload), '***', 'g'), words),
                          '[[:cntrl:]]', ' ', 'g')
$$;

CREATE VIEW {{schema}}.parked_events AS
SELECT group_name, event_id, event_type, {{schema}}.listable(aggregate_id, record_value) AS aggregate_id, correlation_id,
       state, attempts, {{schema}}.listable({{schema}}.readable(errors[cardinality(errors)]), record_value) AS error,
       parked_at, dead_at, due_at, waits_for, topic, kafka_partition, nullif(kafka_offset, -1) AS kafka_offset
FROM {{schema}}.parked;
COMMENT ON VIEW {{schema}}.parked_events IS 'Events that are waiting, retrying or dead, without their payloads.';

CREATE VIEW {{schema}}.dead_letters AS
SELECT group_name, event_id, event_type, aggregate_id, correlation_id, dead_at, attempts, error,
       topic, kafka_partition, kafka_offset
FROM {{schema}}.parked_events WHERE state = 'dead';
COMMENT ON VIEW {{schema}}.dead_letters IS 'Events that wait for an operator, without their payloads.';

CREATE VIEW {{schema}}.audit_trail AS
SELECT a.id, a.at, a.db_role, a.actor, a.action, a.reason, a.group_name, a.service, a.event_id, a.event_type,
       coalesce(nullif(a.outcome, ''),
                (SELECT o.outcome FROM {{schema}}.audit o WHERE o.refers_to = a.id AND o.action = 'outcome' ORDER BY o.id LIMIT 1),
                'pending') AS outcome
FROM {{schema}}.audit a WHERE a.action <> 'outcome';
COMMENT ON VIEW {{schema}}.audit_trail IS 'What operators did, each action with its outcome.';

-- Discarded events of which Kafka may have no copy. Any later discard deletes
-- those that are older than a dead-letter topic would keep.
CREATE TABLE {{schema}}.discarded_records (
    discarded_at   timestamptz NOT NULL DEFAULT now(),
    group_name     text NOT NULL,
    event_id       text NOT NULL,
    topic          text NOT NULL,
    record_key     bytea,
    record_value   bytea,
    record_headers bytea[] NOT NULL -- name, value, name, value, ...
);
CREATE INDEX discarded_records_age ON {{schema}}.discarded_records (discarded_at);

-- Events that were sent back to their topic. ends[partition + 1] is where the
-- dead-letter topic ended then: only a letter past it is a new death.
CREATE TABLE {{schema}}.redrives (
    event_id   text COLLATE "C" NOT NULL,
    group_name text COLLATE "C" NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    ends       bigint[] NOT NULL,
    PRIMARY KEY (event_id, group_name, topic)
);
