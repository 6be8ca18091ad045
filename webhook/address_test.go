package webhook

import (
	"net/netip"
	"strings"
	"testing"
)

// Nothing here is dialled.
func TestOnlyPublicAddressesPassTheRule(t *testing.T) {
	t.Parallel()
	for want, addresses := range map[bool]string{
		false: `127.0.0.1 127.255.0.9 ::1 0.0.0.0 0.1.2.3 :: 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1
			169.254.0.1 fe80::1 fe80::1%eth0 fc00::1 fd12::1 fec0::1 100.64.0.1 100.127.255.255 192.0.0.8 198.18.0.1
			192.0.2.1 2001:db8::1 2001:db8::1%eth0 224.0.0.1 ff02::1 240.0.0.1 255.255.255.255
			::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::7f00:1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2002:c0a8:101::1 2001::1`,
		true: `11.0.0.1 172.15.255.255 172.32.0.1 100.63.255.255 100.128.0.1 198.20.0.1 223.255.255.1
			2a00::1 2001:200::1 ::ffff:11.0.0.1 64:ff9b::b00:1 2002:b00:1::1`,
	} {
		for text := range strings.FieldsSeq(addresses) {
			addr := netip.MustParseAddr(text)
			if passes := refusePrivate("tcp", netip.AddrPortFrom(addr, 443).String(), nil) == nil; passes != want {
				t.Errorf("%s passes: %t, want %t", text, passes, want)
			}
		}
	}
	if refusePrivate("tcp", "not an address", nil) == nil {
		t.Error("an address that cannot be read passes")
	}
}

// net/http never sends a loopback request through a proxy, so no local server could show this.
func TestNoProxyCanStandBetweenTheRuleAndTheEndpoint(t *testing.T) {
	t.Parallel()
	s, err := newSender(Endpoint{URL: "https://localhost/", Secrets: []string{"whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"}})
	if err != nil {
		t.Fatal(err)
	}
	if s.transport.Proxy != nil {
		t.Error("the transport consults a proxy")
	}
}
