package payload_test

import (
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}
