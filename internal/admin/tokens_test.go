package admin_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
)

func TestTokensStayOutOfListingsHoweverAnErrorQuotesThem(t *testing.T) {
	t.Parallel()
	g := admintest.NewDatabase(t).Group("g", admintest.Key("made"))
	const fcm = "secretA1:secretAPA91b/secret-x_y"
	cases := []struct{ payload, failure string }{
		{`{"token":"` + fcm + `"}`, "rejected " + fcm},
		{`{"token":"` + fcm + `"}`, fmt.Sprintf("rejected %q", fcm)},
		{`{"token":"secret-in-url"}`, "rejected https://push.example/" + url.PathEscape("secret-in-url")},
		{`{"token":"secretsecretsecret"}`, "rejected secretsec..."},
		{`{"Push_Token" : "secretA\/secretB\u002fsecretC"}`, "rejected secretA/secretB/secretC"},
		{`{"token":"ExponentPushToken[secretletters]"}`, "rejected ExponentPushToken[secretletters]"},
		{`{"tokens":["secretone","secrettwo"]}`, "rejected secrettwo"},
		{"\xff\x00" + `{"token":"secretbroken`, "rejected \xff\x00secretbroken"},
	}
	for i, c := range cases {
		r := admintest.Record("made", fmt.Sprint("e", i), fmt.Sprint("a", i), "Device", c.failure)
		r.Value = []byte(c.payload)
		g.Kill(r, c.failure)
	}
	keyed := admintest.Record("made", "keyed", "secretkey")
	keyed.Value, keyed.Headers["Correlation-Id"] = []byte(`{"token":"secretkey"}`), "c"
	g.Kill(keyed, "rejected")

	letters, err := g.Store.List(t.Context(), admin.Filter{})
	g.Must(err)
	causes, err := g.Store.Causes(t.Context(), admin.Filter{}, 100)
	g.Must(err)
	shown := g.Texts(`SELECT d::text FROM dead_letters d`)
	for _, c := range causes {
		shown = append(shown, fmt.Sprint(c))
	}
	for _, l := range letters {
		d, err := g.Store.Show(t.Context(), "g", l.ID)
		g.Must(err)
		masked, had := d.Masked()
		shown = append(shown, fmt.Sprint(l, d.Failures, masked.Headers, string(masked.Key), string(masked.Value)))
		if !had || !strings.Contains(string(d.Record.Value), "secret") {
			t.Errorf("%s: the record itself lost its token", l.ID)
		}
	}
	if len(shown) <= 2*len(cases) {
		t.Fatalf("only %d texts", len(shown))
	}
	for _, text := range shown {
		if strings.Contains(text, "secret") || !strings.Contains(text, "rejected") {
			t.Errorf("shown: %q", text)
		}
	}
}
