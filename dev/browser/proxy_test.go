package browser

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// nginxConfig has the location that the manual gives.
const nginxConfig = `daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	scgi_temp_path scgi;
	uwsgi_temp_path uwsgi;
	server {
		listen 127.0.0.1:%d;
		location /ops/ {
			proxy_pass %s;
			proxy_set_header X-Forwarded-Host $http_host;
		}
	}
}`

// behindNginx returns an address on another host and path, which leads to the target.
func behindNginx(t *testing.T, target string) string {
	t.Helper()
	program, dir := testenv.Need(t, "nginx"), t.TempDir()
	port, err := launch.FreePort()
	testenv.Check(t, err)
	config := filepath.Join(dir, "nginx.conf")
	testenv.Check(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, port, target), 0o600))
	testenv.Start(t, nil, program, "-p", dir, "-c", config, "-e", "stderr").Await(t, "nginx to listen", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && conn.Close() == nil
	})
	return fmt.Sprintf("http://%s:%d/ops/", proxyName, port)
}

func testBehindNginx(t *testing.T, b tab, n night) {
	loginPage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<h1>Log in</h1>") }))
	defer loginPage.Close()
	var down, expired atomic.Bool
	page := n.handler
	n.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Sec-Fetch-Site") != "":
			t.Error("the browser vouches for its request, so the forwarded headers go untested")
		case down.Load():
			panic(http.ErrAbortHandler) // nginx answers with an error page of its own
		case expired.Load():
			http.Redirect(w, r, loginPage.URL, http.StatusFound)
		default:
			page.ServeHTTP(w, r)
		}
	})
	address := behindNginx(t, n.serve(t))

	n.notification.Fix()
	b.MustNavigate(address)
	b.click("#dead a", "no template for locale")
	b.click("button", "Replay all")
	b.see("h1", "Replay 5 events")
	b.submit("[name=reason]", "added the template")
	b.see("#done.good", "5 handled")
	if at := b.MustInfo().URL; !strings.HasPrefix(at, address+"?") {
		t.Errorf("the action ended at %s", at)
	}

	down.Store(true)
	b.refreshNow()
	b.see("#stale", "out of date")
	down.Store(false)
	b.refreshNow()
	b.await(`() => document.getElementById('stale').hidden`)

	// A login that has expired, and is on another origin, is reached by a form and from a page left open.
	for _, goOn := range []func(){
		func() { b.submit("[name=reason]", "too late") },
		func() { b.refreshNow(); b.see("#stale", "log in again"); b.click("#stale a", "Reload") },
	} {
		expired.Store(false)
		b.MustNavigate(address + blockersPage)
		b.see("button", "Replay")
		expired.Store(true)
		goOn()
		b.see("h1", "Log in")
	}
}
