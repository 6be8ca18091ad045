package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
)

const (
	headerID        = "Webhook-Id"
	headerTimestamp = "Webhook-Timestamp"
	headerSignature = "Webhook-Signature"

	minKey, maxKey = 24, 64
)

// keyring is the keys that are in use: one, or more during a rotation.
type keyring [][]byte

// parseSecrets never quotes a secret in its errors.
func parseSecrets(field string, secrets []string) (keyring, error) {
	if len(secrets) == 0 {
		return nil, fmt.Errorf("%s is empty, want at least one secret", field)
	}
	keys := make(keyring, len(secrets))
	for i, secret := range secrets {
		encoded, prefixed := strings.CutPrefix(strings.TrimSpace(secret), "whsec_")
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
		switch {
		case !prefixed || err != nil:
			return nil, fmt.Errorf(`%s[%d] is not "whsec_" followed by base64`, field, i)
		case len(key) < minKey || len(key) > maxKey:
			return nil, fmt.Errorf("%s[%d] holds %d bytes, want %d to %d random ones", field, i, len(key), minKey, maxKey)
		}
		keys[i] = key
	}
	return keys, nil
}

// signatures returns one entry of the signature header for each key.
func (k keyring) signatures(id, timestamp string, body []byte) []string {
	entries := make([]string, len(k))
	for i, key := range k {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		entries[i] = "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	return entries
}

// sign returns the signature header.
func (k keyring) sign(id, timestamp string, body []byte) string {
	return strings.Join(k.signatures(id, timestamp, body), " ")
}

// verify reports whether any entry of header is the signature of any key. Entries
// are compared whole, in constant time, and the body is hashed once for each key
// however many there are.
func (k keyring) verify(header, id, timestamp string, body []byte) bool {
	for _, want := range k.signatures(id, timestamp, body) {
		for entry := range strings.SplitSeq(header, " ") {
			if hmac.Equal([]byte(entry), []byte(want)) {
				return true
			}
		}
	}
	return false
}

// messageID returns an event id as a webhook-id, which may hold no '.' and must
// survive as a header. Distinct ids stay distinct.
func messageID(eventID string) string {
	var id []byte
	for _, c := range []byte(eventID) {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '-', c == '_':
			id = append(id, c)
		default:
			id = fmt.Appendf(id, "%%%02X", c)
		}
	}
	return string(id)
}
