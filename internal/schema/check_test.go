package schema

import (
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

func TestAServerIsRefusedIfItIsTooOldOrWouldConvertText(t *testing.T) {
	t.Parallel()
	for s, want := range map[server]string{
		{14, "UTF8", "UTF8", false}:      "",
		{18, "UTF8", "SQL_ASCII", false}: "",
		{15, "SQL_ASCII", "UTF8", true}:  "",
		{15, "LATIN1", "LATIN1", true}:   "",
		{13, "UTF8", "UTF8", false}:      "PostgreSQL 13, want 14 or later",
		{15, "LATIN1", "UTF8", true}:     "encoding is LATIN1",
		{15, "EUC_JP", "EUC_JP", false}:  "encoding is EUC_JP",
		{15, "UTF8", "WIN1251", false}:   "client_encoding=UTF8",
		{15, "SQL_ASCII", "SJIS", true}:  "client_encoding=UTF8",
	} {
		if err := s.check(); Unusable(err) != (want != "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", s, err, want)
		}
	}
}

func TestEachMissingGrantIsNamedAsTheStatementThatGivesIt(t *testing.T) {
	t.Parallel()
	url, name := testenv.SchemaURL(t)
	admin, n, role := testenv.Pool(t, url), Name{name}, name+"_service"
	must(t, Migrate(t.Context(), admin, n))
	exec(t, admin, "CREATE ROLE "+role)
	t.Cleanup(func() { exec(t, admin, "DROP OWNED BY "+role+"; DROP ROLE "+role) })
	pool := testenv.Pool(t, url, testenv.Settings(map[string]string{"role": role}))
	refusal := func(wanted ...string) string {
		t.Helper()
		err := CheckFor(t.Context(), pool, n, Relay)
		for _, want := range wanted {
			if !Unusable(err) || !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v, want %q", err, want)
			}
		}
		return err.Error()
	}
	refusal("USAGE", "eventkit_migrations")

	exec(t, admin, n.SQL(strings.ReplaceAll(`GRANT USAGE ON SCHEMA {{schema}} TO ROLE; GRANT ALL ON ALL TABLES IN SCHEMA {{schema}} TO ROLE;
		REVOKE ALL ON outbox_scheduled FROM ROLE; REVOKE DELETE ON outbox FROM ROLE; REVOKE EXECUTE ON FUNCTION outbox_move FROM PUBLIC`, "ROLE", role)))
	text := refusal("GRANT DELETE ON "+name+".outbox TO "+role, "GRANT SELECT, INSERT, UPDATE, DELETE ON "+name+".outbox_scheduled", "outbox_move")
	if strings.Count(text, "GRANT") != 3 {
		t.Errorf("got %s, want three grants", text)
	}
	exec(t, admin, text[strings.Index(text, "GRANT"):])
	must(t, CheckFor(t.Context(), pool, n, Relay))
}

func TestAnOutageIsNotUnusable(t *testing.T) {
	t.Parallel()
	url, _ := testenv.SchemaURL(t)
	proxy, url := faultproxy.Postgres(t, url)
	proxy.Refuse()
	if err := CheckFor(t.Context(), testenv.Pool(t, url), Name{}, Relay); err == nil || Unusable(err) {
		t.Errorf("got %v", err)
	}
}
