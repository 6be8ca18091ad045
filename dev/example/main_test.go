package main

import (
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAnUnknownNameGetsTheKnownOnes(t *testing.T) {
	for _, args := range [][]string{nil, {"other"}} {
		if err := run(t.Context(), args); err == nil || !strings.Contains(err.Error(), "quickstart, kazmaps, archive") {
			t.Errorf("%q: got error %v", args, err)
		}
	}
}
