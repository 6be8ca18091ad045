package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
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

func TestTheConsoleActsAsTheActorAndAnswersOnlyAsLocalhost(t *testing.T) {
	g, sh := incident(t)
	discard := func(address, host string) int {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, address, strings.NewReader("do=discard&group=g&id=a1&reason=r"))
		g.Must(err)
		request.Host, request.Close = host, true
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		response, err := http.DefaultTransport.RoundTrip(request)
		g.Must(err)
		g.Must(response.Body.Close())
		return response.StatusCode
	}
	address := startConsole(t, sh)
	for _, host := range []string{"console.example", "localhost.example:8642", "127.0.0.1.example"} {
		if status := discard(address, host); status != http.StatusForbidden {
			t.Errorf("Host %s: status %d", host, status)
		}
	}
	if status := discard(startConsole(t, sh, "--read-only"), "localhost"); status != http.StatusForbidden {
		t.Errorf("read-only: status %d", status)
	}
	if status := discard(address, "localhost:8642"); status != http.StatusSeeOther {
		t.Errorf("localhost: status %d", status)
	}
	g.Want(`SELECT actor FROM audit`, "on-call")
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
	address := startConsole(t, sh, "--brokers", kafka.Addr(), "--database", "shop="+g.URL, "--database", "mail="+proxied+"&eventkit_schema="+other.Schema)
	get := func(query string) printed {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+query, nil)
		g.Must(err)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		g.Must(err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		g.Must(err)
		_, content, _ := strings.Cut(string(body), "<main")
		return printed{t, content, ""}
	}
	get("").has("the lag of group g is unknown", "Database mail:", "out of stock").lacks("Nothing is stuck")
	get("?view=trace&q=a1").has("cannot reach Kafka", "out of stock")

	postgres.Restore()
	kafka.Restore()
	testenv.Eventually(t, "both to be back", func() bool {
		page := get("").stdout
		return strings.Contains(page, "no mailbox") && !strings.Contains(page, "is unknown")
	})
	sh.run(exitUsage, "console --database nameless").has("NAME=URL")
	sh.run(exitUsage, "console --max-age 0").has("positive")
}
