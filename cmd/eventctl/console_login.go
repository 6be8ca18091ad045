package main

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const (
	secretField   = "secret"
	sessionCookie = "eventctl_console"
)

// login keeps the machine's other users out of the console. Whoever opens the printed address
// gets a cookie for the secret in it, and is sent on to an address without.
type login struct {
	secret, session string
	// path is where the pages are. A browser sends a host's cookies to all of its ports, and so to
	// other users' servers too, but not outside a path that those cannot guess.
	path string
}

func newLogin() login {
	return login{secret: rand.Text(), session: rand.Text(), path: "/" + strings.ToLower(rand.Text()) + "/"}
}

func (l login) address(host string) string {
	return "http://" + host + "/?" + secretField + "=" + l.secret
}

func (l login) guard(page http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		cookie, noCookie := r.Cookie(sessionCookie)
		switch {
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			// A site can point its own name at 127.0.0.1, and would then count as the page's origin.
			http.Error(w, "the console answers only as localhost", http.StatusForbidden)
		case r.Method == http.MethodGet && sameSecret(query.Get(secretField), l.secret):
			//nolint:gosec // loopback is plain HTTP, so it cannot be Secure
			http.SetCookie(w, &http.Cookie{Name: sessionCookie, Value: l.session, Path: l.path, HttpOnly: true, SameSite: http.SameSiteLaxMode})
			query.Del(secretField)
			http.Redirect(w, r, (&url.URL{Path: l.path, RawQuery: query.Encode()}).String(), http.StatusSeeOther)
		case noCookie == nil && sameSecret(cookie.Value, l.session):
			page.ServeHTTP(w, r)
		default:
			http.Error(w, `open the address that "eventctl console" printed: it has a secret, which is new at each start`, http.StatusForbidden)
		}
	})
}

func sameSecret(given, want string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(want)) == 1
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}
