package schema

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Needs is what one part of a service must be granted.
type Needs struct {
	// tables maps a table to its privileges.
	tables map[string]string
	// functions is a regular expression for the names of those that it calls.
	functions string
}

const readWrite = "SELECT INSERT UPDATE DELETE"

// What the relay, the consumer and the inbox's middleware need. The manual's lists may grant more.
var (
	Relay = Needs{functions: "^outbox_", tables: map[string]string{
		"flushes":           "SELECT INSERT UPDATE",
		"outbox":            "SELECT INSERT DELETE",
		"outbox_aggregates": readWrite,
		"outbox_failures":   readWrite,
		"outbox_keys":       readWrite,
		"outbox_recurring":  readWrite,
		"outbox_relays":     "SELECT INSERT UPDATE",
		"outbox_scheduled":  readWrite,
		"outbox_terms":      "SELECT INSERT UPDATE",
	}}
	Consumer = Needs{functions: "^inbox_", tables: map[string]string{
		"audit":          "INSERT",
		"events":         readWrite,
		"failures":       readWrite,
		"flushes":        "SELECT INSERT UPDATE",
		"groups":         "SELECT INSERT UPDATE",
		"handlers":       "SELECT INSERT UPDATE",
		"holds":          readWrite,
		"identity":       "SELECT",
		"inbox":          readWrite,
		"inbox_pruned":   "SELECT INSERT UPDATE",
		"losses":         "SELECT INSERT UPDATE",
		"origins":        "SELECT INSERT UPDATE",
		"partitions":     "SELECT INSERT UPDATE",
		"positions":      "SELECT INSERT UPDATE",
		"queues":         readWrite,
		"rate_calls":     readWrite,
		"rates":          "SELECT INSERT UPDATE",
		"replicas":       readWrite,
		"router_letters": "SELECT DELETE",
		"running_jobs":   "SELECT",
		"spares":         "SELECT INSERT DELETE",
		"steps":          readWrite,
		"stored_events":  "SELECT",
	}}
	Middleware = Needs{functions: "^inbox_", tables: map[string]string{
		"events":         "SELECT",
		"flushes":        "SELECT INSERT UPDATE",
		"inbox":          readWrite,
		"inbox_pruned":   "SELECT INSERT UPDATE",
		"origins":        "SELECT INSERT UPDATE",
		"router_letters": "SELECT INSERT DELETE",
	}}
)

// A grant on a column counts, since the audit is granted so. Tables are found in the catalog,
// where looking them up takes no privilege.
const selectMissingGrants = `
WITH own AS (SELECT oid FROM pg_namespace WHERE nspname = $1)
SELECT format('GRANT %s ON %I.%I TO %I;', string_agg(privilege, ', ' ORDER BY place), $1, c.relname, current_user)
FROM unnest($2::text[], $3::text[]) AS need(name, privileges)
JOIN pg_class c ON c.relname = need.name AND c.relnamespace = (TABLE own),
     unnest(string_to_array(privileges, ' ')) WITH ORDINALITY AS p(privilege, place)
WHERE NOT CASE privilege WHEN 'DELETE' THEN has_table_privilege(c.oid, privilege) ELSE has_any_column_privilege(c.oid, privilege) END
GROUP BY c.relname
UNION ALL
SELECT format('GRANT EXECUTE ON FUNCTION %I.%I TO %I;', $1, proname, current_user)
FROM pg_proc WHERE pronamespace = (TABLE own) AND proname ~ $4 AND NOT has_function_privilege(oid, 'EXECUTE')
ORDER BY 1`

// CheckFor is Check, and then names each grant that the pool's role lacks. Found later, a
// missing one would fail some rare statement long after the deploy.
func CheckFor(ctx context.Context, pool *pgxpool.Pool, n Name, needs Needs) error {
	if err := Check(ctx, pool, n); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var tables, privileges []string
	for table, needed := range needs.tables {
		tables = append(tables, table)
		privileges = append(privileges, needed)
	}
	missing, err := query.Rows(ctx, pool, pgx.RowTo[string], selectMissingGrants, n.String(), tables, privileges, needs.functions)
	switch {
	case err != nil:
		return fmt.Errorf("checking the grants on schema %q: %w", n, err)
	case len(missing) > 0:
		return unusable("the database role lacks grants; as the owner of schema %q, run: %s", n, strings.Join(missing, " "))
	}
	return nil
}
