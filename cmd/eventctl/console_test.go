package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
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
