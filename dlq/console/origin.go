package console

import (
	"net/http"
	"net/url"
	"strings"
)

// checkOrigin refuses a request that another site has made a browser send.
//
// A browser says so itself in Sec-Fetch-Site, but only over HTTPS or to localhost. Otherwise
// Origin is compared with the host, which a proxy may have moved to a forwarded header. No
// other site can have a browser set one of those, so they need no list of trusted proxies.
func checkOrigin(r *http.Request) error {
	asSent := *r
	if origin, err := url.Parse(r.Header.Get("Origin")); err == nil && origin.Host != "" {
		for _, host := range forwardedHosts(r) {
			if strings.EqualFold(withoutDefaultPort(host, origin.Scheme), origin.Host) {
				asSent.Host = origin.Host
			}
		}
	}
	if err := new(http.CrossOriginProtection).Check(&asSent); err != nil {
		return refusef(http.StatusForbidden, "%w. A proxy must pass the browser's host and port in Host, X-Forwarded-Host or Forwarded", err)
	}
	return nil
}

// forwardedHosts returns what the first proxy says that the browser asked for.
func forwardedHosts(r *http.Request) []string {
	first := func(header string) string {
		value, _, _ := strings.Cut(r.Header.Get(header), ",")
		return strings.TrimSpace(value)
	}
	hosts := []string{first("X-Forwarded-Host")}
	if port := first("X-Forwarded-Port"); port != "" {
		hosts = append(hosts, hosts[0]+":"+port, r.Host+":"+port)
	}
	for pair := range strings.SplitSeq(first("Forwarded"), ";") {
		if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); strings.EqualFold(name, "host") {
			hosts = append(hosts, strings.Trim(value, `"`))
		}
	}
	return hosts
}

func withoutDefaultPort(host, scheme string) string {
	if scheme == "https" {
		return strings.TrimSuffix(host, ":443")
	}
	return strings.TrimSuffix(host, ":80")
}
