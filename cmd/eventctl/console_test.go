package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/topics"
)

// startConsole returns the URL that "eventctl console" prints.
func startConsole(t *testing.T, sh shell, flags ...string) string {
	t.Helper()
	reader, writer := io.Pipe()
	testenv.Go(t, func(ctx context.Context) error {
		defer writer.Close()
		var stderr strings.Builder
		if status := run(ctx, append([]string{"console", "--json", "--listen", "127.0.0.1:0"}, flags...), sh.getenv, writer, &stderr); status != exitFine {
			return fmt.Errorf("status %d: %s", status, &stderr)
		}
		return nil
	})
	var announced struct{ URL string }
	if err := json.NewDecoder(reader).Decode(&announced); err != nil {
		t.Fatal(err)
	}
	return announced.URL
}

// visitor is a browser that has opened an address.
type visitor struct {
	t      *testing.T
	client *http.Client
	// at is where the address led.
	at *url.URL
}

func visit(t *testing.T, address string) *visitor {
	t.Helper()
	jar, _ := cookiejar.New(nil)
	v := &visitor{t: t, client: &http.Client{Jar: jar}}
	_, _, v.at = v.send(http.MethodGet, address, "", "")
	return v
}

func (v *visitor) send(method, address, host, form string) (status int, page printed, at *url.URL) {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, address, strings.NewReader(form))
	testenv.Check(v.t, err)
	for _, cookie := range v.client.Jar.Cookies(request.URL) {
		request.AddCookie(cookie) // the jar would go by the Host
	}
	request.Host, request.Close = host, true
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := v.client.Do(request)
	testenv.Check(v.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testenv.Check(v.t, err)
	content := string(body)
	if _, main, ok := strings.Cut(content, "<main"); ok {
		content = main
	}
	return response.StatusCode, printed{v.t, content, ""}, response.Request.URL
}

func (v *visitor) get(query string) printed {
	v.t.Helper()
	_, page, _ := v.send(http.MethodGet, v.at.String()+query, "", "")
	return page
}

func (v *visitor) post(host, form string) (status int, page printed) {
	v.t.Helper()
	status, page, _ = v.send(http.MethodPost, v.at.String(), host, form)
	return status, page
}

const discardA1 = "do=discard&group=g&id=a1&reason=r"

func TestTheConsoleOpensOnlyWithTheSecretThatItPrinted(t *testing.T) {
	g, sh := incident(t)
	address, other := startConsole(t, sh), startConsole(t, sh)
	owner := visit(t, address)
	owner.get("").has("out of stock")
	base, secret, _ := strings.Cut(address, "?secret=")
	if strings.Contains(owner.at.String(), secret) {
		t.Errorf("the secret is still in the address %s", owner.at)
	}
	if root, _ := url.Parse(other); len(owner.client.Jar.Cookies(root)) > 0 {
		t.Error("the cookie would go to another port of the machine")
	}

	_, othersSecret, _ := strings.Cut(other, "?secret=")
	for _, without := range []string{base, owner.at.String(), base + "?secret=", base + "?secret=" + secret[1:], base + "?secret=" + othersSecret} {
		stranger := visit(t, without)
		stranger.get("").has("open the address").lacks("out of stock")
		if status, _ := stranger.post("", discardA1); status != http.StatusForbidden {
			t.Errorf("%s: status %d", without, status)
		}
	}
	g.Want(`SELECT actor FROM audit`)
	visit(t, address+"&view=letters").get("").has("Dead letters", "a1")
}

func TestTheConsoleActsAsTheActorAndAnswersOnlyAsLocalhost(t *testing.T) {
	g, sh := incident(t)
	owner := visit(t, startConsole(t, sh))
	for _, host := range []string{"console.example", "localhost.example:8642", "127.0.0.1.example"} {
		_, page := owner.post(host, discardA1)
		page.has("only as localhost")
	}
	_, page := visit(t, startConsole(t, sh, "--read-only")).post("", discardA1)
	page.has("read-only")
	_, page = owner.post("", discardA1)
	page.has("1 event discarded")
	g.Want(`SELECT actor FROM audit`, "on-call")
}

func TestTheConsoleChecksACorrectionAgainstTheCatalog(t *testing.T) {
	g, sh := incident(t)
	g.Database.Group("moderation", admintest.Key(topics.ReviewCreated)).Kill(admintest.Record(topics.ReviewCreated, "r1", "review:1"), "no rating")
	_, page := visit(t, startConsole(t, sh)).post("", "do=correct&group=moderation&id=r1&reason=r&payload="+url.QueryEscape(`{"ratnig":5}`))
	page.has("has no field", "ratnig")
}

func TestOnlyLoopbackNamesCount(t *testing.T) {
	t.Parallel()
	for host, want := range map[string]bool{"localhost": true, "127.0.0.1": true, "::1": true, "": false, "0.0.0.0": false, "::": false, "192.0.2.1": false} {
		if isLoopback(host) != want {
			t.Errorf("%q: want %t", host, want)
		}
	}
}

func TestTheConsoleStartsWhileKafkaAndADatabaseAreDown(t *testing.T) {
	g, sh := incident(t)
	other := admintest.NewDatabase(t)
	other.Group("mailer", admintest.Key("made")).Kill(admintest.Record("made", "m1", "m"), "no mailbox")
	postgres, proxied := faultproxy.Postgres(t, other.URL)
	kafka := faultproxy.New(t, testenv.Kafka(t)[0])
	postgres.Refuse()
	kafka.Refuse()
	get := visit(t, startConsole(t, sh, "--brokers", kafka.Addr(), "--database", "shop="+g.URL, "--database", "mail="+proxied+"&eventkit_schema="+other.Schema)).get
	get("").has("cannot connect to Kafka", "Database mail:", "out of stock").lacks("Nothing is stuck")
	get("?view=trace&q=a1").has("cannot connect to Kafka", "out of stock")

	postgres.Restore()
	kafka.Restore()
	testenv.Eventually(t, "both to be back", func() bool {
		page := get("").stdout
		return strings.Contains(page, "no mailbox") && !strings.Contains(page, "cannot connect")
	})
	sh.run(exitUsage, "console --database nameless").has("NAME=URL")
	sh.run(exitUsage, "console --max-age 0").has("positive")
}
