package retry_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/kazmaps/eventkit/internal/retry"
)

func TestACauseKeepsWhatAPersonWouldTellApart(t *testing.T) {
	for text, want := range map[string]string{
		`user 1234 has no device "abc"`:            "user … has no device …",
		"ERROR: division by zero (SQLSTATE 22012)": "ERROR: division by zero (SQLSTATE 22012)",
		`relation "t1" does not exist`:             `relation "t1" does not exist`,
		`"version 2" gave status 503`:              `… gave status 503`,
		"panic\n\ngoroutine 7":                     "panic",
		"bad \x00\xff\x1b":                         "bad \uFFFD\uFFFD\uFFFD",
		"":                                         "",

		"HTTP 410":                          "HTTP 410",
		"push 503: HTTP/1.1 503":            "push …: HTTP/1.1 503",
		"sms: 429 Too Many Requests":        "sms: 429 Too Many Requests",
		"the endpoint answered 502":         "the endpoint answered 502",
		"StatusCode: 403, RequestID: 4F2A":  "StatusCode: 403, RequestID: …",
		"status=404 user_id=404":            "status=404 user_id=…",
		"status:404":                        "status:404",
		"error code 21211, login code 4821": "error code 21211, login code …",
		"550 5.1.1 <a@example.com>: gone":   "550 … <…>: gone",
		"order 404 not found":               "order … not found",
		"x509: bad int64":                   "x509: bad int64",

		`Post "https://me:pw@sms1.example.com/v2/send?to=77": timeout`: "Post https://sms1.example.com: timeout",
		"GET https://cdn.example/a/b?key=secret&x=y failed":            "GET https://cdn.example failed",
		"dial tcp 10.0.0.5:443: i/o timeout":                           "dial tcp 10.0.0.5:443: i/o timeout",
		"read tcp 10.0.0.1:54321->10.0.0.5:443: reset":                 "read tcp …>10.0.0.5:443: reset",
		"lookup db2 on 10.0.0.2:53: no such host":                      "lookup db2 on 10.0.0.2:53: no such host",
		"api2.example.com timed out after 1.5s":                        "api2.example.com timed out after …",
		"client 10.1.2.3 sent photo12.jpg":                             "client … sent …",

		"no mailbox for a@example.com":              "no mailbox for …",
		"no mailbox for o'neil+x@пошта.қаз.":        "no mailbox for ….",
		"can't find 'alice', and won't try `again`": "can't find …, and won't try …",
		"open /tmp/cat.jpg: no such file":           "open …: no such file",
		"unknown ids 1, 2, 3":                       "unknown ids …",

		"2 errors occurred:\n\t* sms: HTTP 503\n\t* mail: full\n\n":                 "mail: full; sms: HTTP 503",
		"send: 3 errors occurred:\n\t* no user 1\n\t* no user 2\n\t* no user 3\n\n": "send: no user …",
		"1 error occurred:\n\t* disk full\n\n":                                      "disk full",
		"no user 1\nHTTP 410":                                                       "HTTP 410; no user …",
	} {
		if got := retry.Cause(text); got != want {
			t.Errorf("Cause(%q) = %q, want %q", text, got, want)
		}
	}
	if got := retry.Cause("no device for very-secret", []byte(`{"token": "very-secret", "platform": "device"}`)); got != "no device for …" {
		t.Errorf("with a token, the cause is %q", got)
	}
	if got := retry.Cause(strings.Repeat("wrapped: ", 100) + "disk full"); !strings.HasSuffix(got, "disk full") {
		t.Errorf("a long cause lost its root: %q", got)
	}
}

func FuzzACauseIsOneShortPrintableLine(f *testing.F) {
	for _, seed := range []string{strings.Repeat("語", 5000), `"\`, "a://", "'", "1:", "\xff\n-\n:", "@"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := retry.Cause(text); len(got) > 200 || !utf8.ValidString(got) || got != retry.Printable(got) {
			t.Errorf("got %d bytes: %q", len(got), got)
		}
	})
}
