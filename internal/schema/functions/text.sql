-- What the views and listings use to show text about an event. The rules for tokens, and
-- their reasons, are those of internal/wire/tokens.

-- Bytes as text: as they are if they are UTF-8, and otherwise with octal escapes.
CREATE OR REPLACE FUNCTION {{schema}}.readable(bytes bytea) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN convert_from(bytes, 'UTF8');
EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character THEN
    RETURN encode(bytes, 'escape');
END $$;

-- The secret pieces of a payload's tokens; NULL if it has none.
CREATE OR REPLACE FUNCTION {{schema}}.payload_tokens(payload bytea) RETURNS text[]
LANGUAGE sql STABLE STRICT AS $$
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
$$;

-- Text about an event as one line, without the payload's tokens.
CREATE OR REPLACE FUNCTION {{schema}}.listable(words text, payload bytea) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    pieces text[];
    compared text[];
BEGIN
    IF encode(payload, 'escape') COLLATE "C" ~* 'token' THEN
        pieces := {{schema}}.payload_tokens(payload);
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
END $$;
