package builtin_test

import (
	"testing"

	"github.com/kazmaps/eventkit/internal/admin/builtin"
)

func TestTheCommittedContractsMatchTheCode(t *testing.T) {
	t.Parallel()
	for _, name := range builtin.Names() {
		c, err := builtin.Contract(name, "../../..")
		if err == nil {
			err = c.Check()
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
