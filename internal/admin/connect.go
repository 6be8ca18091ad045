package admin

import (
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
)

// CannotConnect names the server, and picks the telling error out of pgx's list of attempts.
func CannotConnect(to *pgconn.Config, err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		err = refusal
	} else if network, ok := errors.AsType[*net.OpError](err); ok {
		err = network.Err
	}
	return fmt.Errorf("cannot connect to Postgres at %s: %w", net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))), err)
}
