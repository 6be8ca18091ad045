package park

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/route"
)

const (
	// The new generation is the time, not a count, so that a group that was
	// removed or restored from a backup never shows an old one again.
	registerSQL = `WITH added AS (
			INSERT INTO {{schema}}.handlers AS h (group_name, topic, event_type, major, external, id_header, began)
			SELECT $1::text, topic, type, major, external, id_header, began
			FROM jsonb_to_recordset($3::text::jsonb) AS r (topic text, type text, major integer, external boolean, id_header text, began jsonb)
			ORDER BY topic, type, major
			ON CONFLICT (group_name, topic, event_type, major) DO UPDATE
			SET external = excluded.external, id_header = coalesce(nullif(excluded.id_header, ''), h.id_header),
				began = coalesce(h.began, excluded.began)
			WHERE h.external <> excluded.external OR excluded.id_header NOT IN ('', h.id_header) OR h.began IS NULL AND excluded.began IS NOT NULL
			RETURNING 1)
		INSERT INTO {{schema}}.groups AS g (group_name, service, generation)
		SELECT $1::text, $2, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint WHERE (SELECT count(*) FROM added) > 0
		ON CONFLICT (group_name) DO UPDATE SET service = excluded.service, generation = greatest(g.generation + 1, excluded.generation)`
	registeredSQL = `SELECT coalesce((SELECT generation FROM {{schema}}.groups WHERE group_name = $1), 0),
			coalesce(h.topic, ''), coalesce(h.event_type, ''), coalesce(h.major, 0), coalesce(h.external, false),
			coalesce(h.id_header, ''), coalesce(h.began::text, 'null')
		FROM (SELECT) one LEFT JOIN {{schema}}.handlers h ON h.group_name = $1 ORDER BY 2, 3, 4`
	generationSQL = `SELECT coalesce((SELECT generation FROM {{schema}}.groups WHERE group_name = $1), 0)`
)

// Registration is a handler with the offsets at which its group began with it.
type Registration struct {
	route.Handler
	// Began is nil when the broker could not tell.
	Began map[int32]int64
}

// Register adds handlers to the group. It never removes one or its IDHeader, nor
// changes the offsets of one that has them.
func (s *Store) Register(ctx context.Context, service string, registrations []Registration) error {
	type row struct {
		Topic    string          `json:"topic"`
		Type     string          `json:"type"`
		Major    int             `json:"major"`
		External bool            `json:"external"`
		IDHeader string          `json:"id_header"`
		Began    map[int32]int64 `json:"began"`
	}
	rows := make([]row, len(registrations))
	for i, r := range registrations {
		rows[i] = row{r.Topic, r.Type, r.Major, r.External, r.IDHeader, r.Began}
	}
	encoded, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	_, err = s.exec(ctx, registerSQL, service, string(encoded))
	return err
}

// Registered returns the group's handlers and their generation, from one snapshot.
func (s *Store) Registered(ctx context.Context) (registrations []Registration, generation int64, err error) {
	registrations, err = collect(ctx, s, func(row pgx.CollectableRow) (Registration, error) {
		var (
			r     Registration
			began string
		)
		if err := row.Scan(&generation, &r.Topic, &r.Type, &r.Major, &r.External, &r.IDHeader, &began); err != nil {
			return r, err
		}
		err := json.Unmarshal([]byte(began), &r.Began)
		return r, err
	}, registeredSQL)
	if err != nil || registrations[0].Topic == "" {
		return nil, generation, err
	}
	return registrations, generation, nil
}

// Generation returns the number that changes with the group's handlers.
func (s *Store) Generation(ctx context.Context) (int64, error) {
	generations, err := collect(ctx, s, pgx.RowTo[int64], generationSQL)
	if err != nil {
		return 0, err
	}
	return generations[0], nil
}
