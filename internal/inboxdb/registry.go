package inboxdb

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/route"
)

// Registration is a handler as its group has it stored.
type Registration struct {
	route.Handler
	Limit Limit
	// Began has the offsets at which the group began with it. It is nil when the broker could not tell.
	Began map[int32]int64
}

const (
	registerSQL = `INSERT INTO {{schema}}.handlers AS h (group_name, topic, event_type, major, external, id_header, start_at, unordered, limit_name, shared)
		VALUES ($1, $2, $3, $4::integer, $5::boolean, $6, $7::timestamptz, $8::boolean, $9, $10::boolean)
		ON CONFLICT (group_name, topic, event_type, major) DO UPDATE
		SET external = h.external OR excluded.external, id_header = coalesce(nullif(excluded.id_header, ''), h.id_header),
			start_at = excluded.start_at, unordered = excluded.unordered, limit_name = excluded.limit_name, shared = excluded.shared`
	// The new generation is the time, not a count, so that a group that was removed or restored
	// from a backup never shows an old one again.
	nextGenerationSQL = `INSERT INTO {{schema}}.groups AS g (group_name, service, generation)
		VALUES ($1, $2, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint)
		ON CONFLICT (group_name) DO UPDATE SET service = excluded.service, generation = greatest(g.generation + 1, excluded.generation)`
	beganSQL = `UPDATE {{schema}}.handlers SET began = $5::text::jsonb
		WHERE group_name = $1 AND topic = $2 AND event_type = $3 AND major = $4::integer AND began IS NULL`
	registeredSQL = `SELECT coalesce((SELECT generation FROM {{schema}}.groups WHERE group_name = $1), 0),
			coalesce(h.topic, ''), coalesce(h.event_type, ''), coalesce(h.major, 0), coalesce(h.external, false), coalesce(h.id_header, ''),
			h.start_at, coalesce(h.unordered, false), coalesce(h.limit_name, ''), coalesce(h.shared, false), coalesce(h.began::text, 'null')
		FROM (SELECT) one LEFT JOIN {{schema}}.handlers h ON h.group_name = $1 ORDER BY 2, 3, 4`
)

// Register adds handlers to the group, or changes their options. It never removes a handler or its IDHeader.
func (s *Store) Register(ctx context.Context, service string, registrations []Registration) error {
	b := s.begin()
	b.add(nextGenerationSQL, s.group, service)
	for _, r := range registrations {
		var startAt *time.Time
		if !r.StartAt.IsZero() {
			startAt = &r.StartAt
		}
		b.add(registerSQL, s.group, r.Topic, r.Type, r.Major, r.External, r.IDHeader, startAt, r.Unordered, r.Limit.Name, r.Limit.Shared)
	}
	return s.commit(ctx, b)
}

// RecordBeginning stores a registration's Began, unless it has one.
func (s *Store) RecordBeginning(ctx context.Context, r Registration) error {
	began, err := json.Marshal(r.Began)
	if err != nil {
		return err
	}
	_, err = s.exec(ctx, beganSQL, r.Topic, r.Type, r.Major, string(began))
	return err
}

// Registered returns the group's handlers and their generation, from one snapshot.
func (s *Store) Registered(ctx context.Context) (registrations []Registration, generation int64, err error) {
	registrations, err = collect(ctx, s, func(row pgx.CollectableRow) (Registration, error) {
		var (
			r       Registration
			startAt *time.Time
			began   string
		)
		err := row.Scan(&generation, &r.Topic, &r.Type, &r.Major, &r.External, &r.IDHeader, &startAt, &r.Unordered, &r.Limit.Name, &r.Limit.Shared, &began)
		if err != nil {
			return r, err
		}
		r.StartAt = utc(startAt)
		err = json.Unmarshal([]byte(began), &r.Began)
		return r, err
	}, registeredSQL)
	if err != nil || registrations[0].Topic == "" {
		return nil, generation, err
	}
	return registrations, generation, nil
}
