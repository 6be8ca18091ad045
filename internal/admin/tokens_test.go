package admin_test

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/tokens"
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

func TestMaskingHidesTokensAndNothingElseInGoAndInSQL(t *testing.T) {
	t.Parallel()
	db := admintest.NewDatabase(t)
	const same = ""
	for _, c := range []struct{ payload, text, want string }{
		{`{"token_type":"access","access_token":"9f8e7d6c5b"}`, "access denied for 9f8e7d6c5b", "access denied for ***"},
		{`{"tokenStatus":"expired","tokenizer":"standard","token_scopes":["read","write"]}`, "expired: standard read, write", same},
		{`{"token_expires_at":"2026-01-31T09:00:00Z","token_kind":"personal_access_token"}`, "personal_access_token ended 2026-01-31T09:00:00Z", same},
		{`{"token_url":"https://login.example/oauth2/token"}`, "https://login.example/oauth2/token timed out", same},
		{`{"token":"Bearer a1b2c3d4"}`, "Bearer a1b2c3d4 is no Bearer token", "Bearer *** is no Bearer token"},
		{`{"token":"https://push.example/send/dQw4w9WgXcQ"}`, "sending to https://push.example/send/dQw4w9WgXcQ", "sending to https://push.example/send/***"},
		{`{"token":"test"}`, "the latest tests refuse test", "the latest tests refuse ***"},
		{`{"token":"1234"}`, "order 123456 has code 1234", "order 123456 has code ***"},
		{`{"token":"customer_9f8e7d"}`, "customer not found, nor customer_9f8", "customer not found, nor ***"},
		{`{"token":"ExponentPushToken[x1y2z3]"}`, "Exponential backoff", same},
		{`{"token":"0194f1a2-7c3e-7a11-8000-5d2f"}`, "event 0194f1a2-7c3f-7b52-9000-77aa", same},
		{`{"tokens":[{"platform":"android","value":"dQw4w9WgXcQ-APA91bHun"}]}`, "platform android: bad value dQw4w9WgXcQ-APA91bHun", "platform android: bad value ***"},
		{`{"token":null,"tokens_used":1500,"note":"token"}`, "null 1500 token note", same},
		{`{"token":"abcd1234"}`, "", same},

		{`{"tokens":["Push[first1]","Push[second2]"]}`, "Push[second2]", "Push[***]"},
		{`{"token_value":"opensesame","token2":"hunter"}`, "opensesame hunter", "*** ***"},
		{`{"token_for_ios":"dQw4w9WgXcQAPA91bHun"}`, "bad dQw4w9WgXcQAPA91bHun", "bad ***"},
		{`{"token":"dQw4w9WgXcQ:APA91b/x7k2"}`, "GET /dQw4w9WgXcQ%3AAPA91b%2Fx7k2", "GET /***%3A***%2F***"},
		{`{"token":"dQw4w9WgXcQAPA91bHun"}`, `device_dQw4w9WgXcQAPA91bH, dQw4w9Wg…, ...APA91bHun, a\ndQw4w9WgX`, `device_***, ***…, ...***, a\n***`},
		{`{"token":"қазақ9f8e7d"}`, "қате: қазақ9f8e7d", "қате: қазақ***"},
		{`{"tokens":["cutshort1`, "cutshort1", "***"},
	} {
		want := cmp.Or(c.want, c.text)
		if got := tokens.In([]byte(c.payload)).Hide(c.text); got != want {
			t.Errorf("%s in Go: got %q, want %q", c.payload, got, want)
		}
		if got := db.Texts(`SELECT listable($1, $2)`, c.text, []byte(c.payload))[0]; got != want {
			t.Errorf("%s in SQL: got %q, want %q", c.payload, got, want)
		}
	}
	if got := retry.Cause("access denied", []byte(`{"token_type":"access"}`)); got != "access denied" {
		t.Errorf("the cause is %q", got)
	}
}
