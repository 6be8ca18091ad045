package outbox

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// SQLTx returns the *sql.Tx that tx is or wraps, for [Outbox.AddSQL] and its like. Use it
// with GORM, whose transaction has another type under PrepareStmt:
//
//	err := box.AddSQL(ctx, outbox.SQLTx(tx.Statement.ConnPool), e)
//
// It follows embedded fields named Tx. For anything else, such as a *sql.DB, it returns nil,
// which AddSQL refuses: an event outside a transaction would not commit with its cause.
func SQLTx(tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}) *sql.Tx {
	for v := reflect.ValueOf(tx); v.IsValid(); {
		if found, ok := reflect.TypeAssert[*sql.Tx](v); ok {
			return found
		}
		switch v.Kind() {
		case reflect.Pointer, reflect.Interface:
			v = v.Elem()
		case reflect.Struct:
			field, ok := v.Type().FieldByName("Tx")
			if !ok || !field.Anonymous {
				return nil
			}
			v, _ = v.FieldByIndexErr(field.Index) // behind a nil pointer, it is not valid
		default:
			return nil
		}
	}
	return nil
}

var errNilTx = errors.New("outbox: the transaction is nil: call this inside a transaction")

// onPgx returns nil for a nil tx, as does onSQL.
func onPgx(tx pgx.Tx) outboxdb.Tx {
	if tx == nil {
		return nil
	}
	return func(ctx context.Context, sql string, args ...any) (int64, error) {
		tag, err := tx.Exec(ctx, sql, args...)
		return tag.RowsAffected(), err
	}
}

func onSQL(tx *sql.Tx) outboxdb.Tx {
	if tx == nil {
		return nil
	}
	return func(ctx context.Context, sql string, args ...any) (int64, error) {
		result, err := tx.ExecContext(ctx, sql, portable(args)...)
		if err != nil {
			return 0, err
		}
		return result.RowsAffected()
	}
}

// explain words the error of a statement, and keeps nil as nil.
func (o *Outbox) explain(err error, doing string) error {
	const undefinedSchema, undefinedTable, undefinedFunction = "3F000", "42P01", "42883"
	switch {
	case err == nil:
		return nil
	case errors.Is(err, outboxdb.ErrIDInUse):
		return invalidError{fmt.Errorf("%s: the same event is already scheduled or added: %w", doing, errOneOccurrence)}
	case query.HasCode(err, undefinedSchema, undefinedTable, undefinedFunction):
		return fmt.Errorf("outbox: schema %q has no outbox tables, or older ones: %w: %w", o.schema, schema.ErrNotMigrated, err)
	}
	return fmt.Errorf("outbox: %s: %w", doing, err)
}

// portable rewrites arrays as literals, since database/sql has no array type.
func portable(args []any) []any {
	for i, arg := range args {
		switch values := arg.(type) {
		case []string:
			args[i] = arrayLiteral(values, arrayEscaper.Replace)
		case []int64:
			args[i] = arrayLiteral(values, func(n int64) string { return strconv.FormatInt(n, 10) })
		case [][]byte:
			args[i] = arrayLiteral(values, func(b []byte) string { return `\\x` + hex.EncodeToString(b) })
		}
	}
	return args
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func arrayLiteral[T any](values []T, format func(T) string) string {
	elements := make([]string, len(values))
	for i, v := range values {
		elements[i] = `"` + format(v) + `"`
	}
	return "{" + strings.Join(elements, ",") + "}"
}
