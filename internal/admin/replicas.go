package admin

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// Replica is one call of Run that has not stopped cleanly. Its JSON is eventctl's.
type Replica struct {
	Group string `json:"group"`
	Host  string `json:"host"`
	// Live is false for one that has gone silent: it was killed, or is frozen or cut off.
	Live bool `json:"live"`
	// Released is of one that runs a version of eventkit without pauses, holds and rates.
	// Its StartedAt is zero.
	Released  bool      `json:"old_version"`
	StartedAt time.Time `json:"started_at,omitzero"`
	SeenAt    time.Time `json:"seen_at"`
	// CopyError is why its copies of dead letters fail.
	CopyError string `json:"copy_error,omitempty"`
	// Silence is the time from SeenAt, by the database's clock.
	Silence time.Duration `json:"-"`
}

const (
	// everyReplica is a table of all replicas. One with a row in runs refreshes that every
	// second, and so is missed much sooner than one that has only its row in replicas.
	everyReplica = `(SELECT replica_id, group_name, coalesce(n.host, r.host) AS host, r.handlers, n.started_at,
			coalesce(n.seen_at, r.seen_at) AS seen_at, coalesce(n.copy_error, '') AS copy_error,
			coalesce(n.seen_at > now() - interval '10 seconds', r.seen_at > now() - interval '30 seconds') AS live
		FROM {{schema}}.replicas r FULL JOIN {{schema}}.runs n USING (replica_id, group_name))`
	replicasSQL = `SELECT group_name, host, live, started_at, seen_at, copy_error, now() - seen_at FROM ` + everyReplica + ` r
		WHERE $1 IN ('', group_name) AND seen_at > now() - interval '1 day' ORDER BY group_name, live DESC, seen_at DESC`
)

// Replicas lists the live replicas of a group, or of all for "", and then those that ended
// uncleanly in the last day, the latest first.
func (s *Store) Replicas(ctx context.Context, group string) ([]Replica, error) {
	return query(ctx, s, func(row pgx.CollectableRow) (Replica, error) {
		var (
			r       Replica
			started *time.Time
		)
		err := row.Scan(&r.Group, &r.Host, &r.Live, &started, &r.SeenAt, &r.CopyError, &r.Silence)
		r.Released = started == nil
		r.StartedAt = utc(started)
		r.SeenAt = r.SeenAt.UTC()
		return r, err
	}, replicasSQL, statement.Sendable(group))
}

// PauseWarning names the live replicas that will not heed a pause; "" if all will.
func PauseWarning(replicas []Replica) string {
	var hosts []string
	for _, r := range replicas {
		if r.Live && r.Released {
			hosts = append(hosts, r.Host)
		}
	}
	if len(hosts) == 0 {
		return ""
	}
	slices.Sort(hosts)
	return "an older version of eventkit runs on " + strings.Join(slices.Compact(hosts), ", ") +
		": it knows no pause, hold or rate, and goes on calling its handlers"
}
