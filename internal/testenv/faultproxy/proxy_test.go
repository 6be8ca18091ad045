package faultproxy_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func connect(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	testenv.Check(t, err)
	t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return conn
}

func setUp(t *testing.T) (proxy *faultproxy.Proxy, url string, direct *pgx.Conn) {
	t.Helper()
	t.Parallel()
	url, _ = testenv.SchemaURL(t)
	direct = connect(t, url)
	proxy, url = faultproxy.Postgres(t, url)
	return proxy, url, direct
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestCommitHoldsThoughItsReplyIsCut(t *testing.T) {
	proxy, url, direct := setUp(t)
	sprung := proxy.CutAfterCommit()
	err := pgx.BeginFunc(t.Context(), connect(t, url), func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), "CREATE TABLE made ()")
		return err
	})
	if err == nil {
		t.Fatal("the client learnt of its commit")
	}
	<-sprung
	_, err = direct.Exec(t.Context(), "TABLE made")
	testenv.Check(t, err)
}

func TestRefusalLastsUntilRestore(t *testing.T) {
	proxy, url, _ := setUp(t)
	open := connect(t, url)
	proxy.Refuse()
	testenv.Eventually(t, "the open connection breaks", func() bool { return open.Ping(t.Context()) != nil })
	if _, err := pgx.Connect(t.Context(), url); err == nil {
		t.Error("a new connection got through")
	}
	proxy.Restore()
	testenv.Check(t, connect(t, url).Ping(t.Context()))
}

func TestSilenceHidesEvenAClose(t *testing.T) {
	proxy, url, direct := setUp(t)
	open := connect(t, url)
	session := open.PgConn().PID()
	alive := func() (alive bool) {
		testenv.Check(t, direct.QueryRow(t.Context(), "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pid = $1)", session).Scan(&alive))
		return alive
	}
	proxy.Silence()
	testenv.Check(t, open.Close(t.Context()))
	if _, err := pgx.Connect(briefly(t), url); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("connecting: %v, want no answer", err)
	}
	proxy.Restore()
	testenv.Check(t, connect(t, url).Ping(t.Context()))
	if !alive() {
		t.Error("the server learnt of the close")
	}
	proxy.Cut()
	testenv.Eventually(t, "the server's session ends", func() bool { return !alive() })
}

func TestDelayHoldsRepliesBack(t *testing.T) {
	proxy, url, _ := setUp(t)
	open := connect(t, url)
	proxy.Delay(time.Millisecond)
	testenv.Check(t, open.Ping(t.Context()))
	proxy.Delay(time.Hour)
	if err := open.Ping(briefly(t)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want no answer yet", err)
	}
}

func TestOnlyAClientThatSendsTheMarkerIsShunned(t *testing.T) {
	proxy, url, _ := setUp(t)
	shunned, other := connect(t, url), connect(t, url)
	end := proxy.Shun("outcast")
	if _, err := shunned.Exec(briefly(t), "SELECT 'outcast'"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the shunned client got %v, want no answer", err)
	}
	testenv.Check(t, other.Ping(t.Context()))
	end()
	_, err := other.Exec(t.Context(), "SELECT 'outcast'")
	testenv.Check(t, err)
}
