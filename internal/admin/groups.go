package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// Handler is one of a group's registrations.
type Handler struct {
	park.Registration
	Group, Service string
	RegisteredAt   time.Time
	// Hosts has an entry for each live replica with this handler.
	Hosts []string
}

// Name is the handler as people know it.
func (h Handler) Name() string {
	if h.Type == route.AnyType {
		return "topic " + h.Topic
	}
	return fmt.Sprintf("%s v%d", h.Type, h.Major)
}

const (
	// handlerKey is route.Key's String, for a row h of handlers.
	handlerKey  = `h.topic || ' ' || h.event_type || ' ' || h.major`
	handlersSQL = `SELECT h.group_name, coalesce(g.service, ''), h.topic, h.event_type, h.major, h.external, h.id_header,
			coalesce(h.began::text, 'null'), h.registered_at,
			ARRAY(SELECT r.host FROM ` + everyReplica + ` r
				WHERE r.group_name = h.group_name AND r.live AND ` + handlerKey + ` = ANY (r.handlers) ORDER BY r.host)
		FROM {{schema}}.handlers h LEFT JOIN {{schema}}.groups g USING (group_name)
		WHERE $1 IN ('', h.group_name) ORDER BY h.group_name, h.event_type, h.major, h.topic`
	groupNamesSQL = `SELECT group_name FROM {{schema}}.groups ORDER BY 1`
)

// Handlers lists the registrations of a group, or of all for "".
func (s *Store) Handlers(ctx context.Context, group string) ([]Handler, error) {
	handlers, err := query(ctx, s, scanHandler, handlersSQL, statement.Sendable(group))
	if err == nil && len(handlers) == 0 {
		err = s.checkGroup(ctx, group)
	}
	return handlers, err
}

func scanHandler(row pgx.CollectableRow) (Handler, error) {
	var (
		h     Handler
		began string
	)
	if err := row.Scan(&h.Group, &h.Service, &h.Topic, &h.Type, &h.Major, &h.External, &h.IDHeader, &began, &h.RegisteredAt, &h.Hosts); err != nil {
		return h, err
	}
	h.RegisteredAt = h.RegisteredAt.UTC()
	err := json.Unmarshal([]byte(began), &h.Began)
	return h, err
}

// GroupNames lists the groups that have ever registered a handler.
func (s *Store) GroupNames(ctx context.Context) ([]string, error) {
	return query(ctx, s, pgx.RowTo[string], groupNamesSQL)
}

// checkGroup returns an error that matches ErrNotFound for a group that is named and unknown.
func (s *Store) checkGroup(ctx context.Context, group string) error {
	if group == "" {
		return nil
	}
	names, err := s.GroupNames(ctx)
	switch {
	case err != nil || slices.Contains(names, group):
		return err
	case len(names) == 0:
		return errorOf(ErrNotFound, "unknown group %q: no consumer has run on schema %q of this database", group, s.schema)
	default:
		return errorOf(ErrNotFound, "unknown group %q: this database has %s", group, strings.Join(names, ", "))
	}
}
