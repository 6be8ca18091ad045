package envelope

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/kazmaps/eventkit/internal/wire/names"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// NewID returns a new ULID, the default form of event and correlation ids.
func NewID() string {
	// ulid.Make is avoided: its generator has 31 bits of seed, which replicas can share.
	return ulid.MustNew(ulid.Now(), rand.Reader).String()
}

type text struct {
	field, value string
	required     bool
}

func checkTexts(texts ...text) error {
	for _, t := range texts {
		if t.required && t.value == "" {
			return fmt.Errorf("%s is empty", t.field)
		}
		if problem := names.Problem(t.value); problem != "" {
			return fmt.Errorf("%s %s", t.field, problem)
		}
	}
	return nil
}

// storable returns s, or a stable stand-in if s cannot be an id.
func storable(s string) string {
	if names.Problem(s) == "" {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	return "sha256:" + hex.EncodeToString(sum[:])
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func parseTime(s string) (time.Time, bool) {
	if s == "" || len(s) > 64 {
		return time.Time{}, false
	}
	t, ok := payload.ParseTime(s)
	return t.UTC(), ok && checkYear("", t) == nil
}
