package webhook

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	reference "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestThePublishedVectors(t *testing.T) {
	t.Parallel()
	var vectors struct {
		Sign []struct {
			Secret, ID, Payload, Signature string
			Timestamp                      int64
		}
		Verify []struct {
			Name, Header string
			Valid        bool
		}
		InvalidSecrets []string `json:"invalid_secrets"`
	}
	if err := json.Unmarshal(testenv.Vectors(t, "standard-webhooks.json"), &vectors); err != nil {
		t.Fatal(err)
	}
	if len(vectors.Sign) == 0 || len(vectors.Verify) == 0 || len(vectors.InvalidSecrets) == 0 {
		t.Fatal("the vectors are incomplete")
	}
	for _, v := range vectors.Sign {
		if got := mustKeys(t, v.Secret).sign(v.ID, strconv.FormatInt(v.Timestamp, 10), []byte(v.Payload)); got != v.Signature {
			t.Errorf("%s is signed %s, want %s", v.ID, got, v.Signature)
		}
	}
	signed := vectors.Sign[0]
	for _, v := range vectors.Verify {
		if got := mustKeys(t, signed.Secret).verify(v.Header, signed.ID, strconv.FormatInt(signed.Timestamp, 10), []byte(signed.Payload)); got != v.Valid {
			t.Errorf("%s: verify is %t", v.Name, got)
		}
	}
	for _, secret := range vectors.InvalidSecrets {
		if _, err := parseSecrets("Secrets", []string{secret}); err == nil {
			t.Errorf("secret %q is accepted", secret)
		}
	}
}

func mustKeys(t testing.TB, secrets ...string) keyring {
	t.Helper()
	keys, err := parseSecrets("Secrets", secrets)
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

// FuzzSignatureHeader holds verify to the reference library's signature: a header
// passes exactly if that is one of its entries.
func FuzzSignatureHeader(f *testing.F) {
	const secret, good = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
	for _, header := range []string{"", good, "v1", "v1,", ",,, v1,not,base64  " + good, good + ",extra", "v2" + good[2:], good[:len(good)-1], "\x00\xff"} {
		f.Add(header, "msg_p5jXN8AQM9LWM0D4loKWxJek", uint32(1614265330), []byte(`{"test": 2432232314}`))
	}
	keys := mustKeys(f, secret)
	theirs, err := reference.NewWebhook(secret)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, header, id string, seconds uint32, body []byte) {
		timestamp := strconv.Itoa(int(seconds))
		signature, err := theirs.Sign(id, time.Unix(int64(seconds), 0), body)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := keys.verify(header, id, timestamp, body), slices.Contains(strings.Split(header, " "), signature); got != want {
			t.Errorf("verify is %t, want %t", got, want)
		}
		if !keys.verify(header+" "+signature, id, timestamp, body) {
			t.Error("other entries hide a good signature")
		}
		if keys.verify(signature, id, timestamp, append(body, ' ')) {
			t.Error("the signature fits another body")
		}
	})
}

func FuzzMessageID(f *testing.F) {
	for _, id := range []string{"01JABC", "review.created/0/7", "a%2Eb", " қ ", "sha256:00"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, eventID string) {
		id := messageID(eventID)
		if strings.ContainsFunc(id, func(r rune) bool { return r == '.' || r <= ' ' || r > '~' }) {
			t.Errorf("%q is no webhook-id", id)
		}
		if back, err := url.PathUnescape(id); err != nil || back != eventID {
			t.Errorf("%q reads back as %q, %v", id, back, err)
		}
	})
}

func TestRetryAfterIsReadAndBounded(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 10, 15, 5, 0, 0, 0, time.UTC)
	date := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for _, c := range []struct {
		value, date string
		want        time.Duration
	}{
		{"", "", 0},
		{"soon", "", 0},
		{"-5", "", 0},
		{"120", "", 2 * time.Minute},
		{"86400", "", time.Hour},
		{"99999999999999999999999", "", time.Hour},
		{date(time.Minute), "", time.Minute},
		{date(-time.Minute), "", 0},
		{date(48 * time.Hour), "", time.Hour},
		{date(-9 * time.Minute), date(-10 * time.Minute), time.Minute},
	} {
		if got := retryAfter(http.Header{"Retry-After": {c.value}, "Date": {c.date}}, now); got != c.want {
			t.Errorf("Retry-After %q with Date %q is %s, want %s", c.value, c.date, got, c.want)
		}
	}
}
