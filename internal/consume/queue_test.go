package consume

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
)

func TestOnlyBatchesThatCouldGrowAreSpaced(t *testing.T) {
	batch, other, single := &Handler{BatchSize: 3}, &Handler{BatchSize: 3}, &Handler{}
	for name, c := range map[string]struct {
		handlers []*Handler
		taken    int
		waited   time.Duration
	}{
		"room for more":             {[]*Handler{batch, batch}, 2, batchSpacing},
		"full":                      {[]*Handler{batch, batch, batch, batch}, 3, 0},
		"another handler's is next": {[]*Handler{batch, other}, 1, 0},
		"no batch":                  {[]*Handler{single, single}, 1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			q, began := newQueue(), time.Now()
			q.push(&item{handler: batch})
			q.take(1)
			for h := range slices.Values(c.handlers) {
				q.push(&item{Event: park.Event{Lane: 1}, handler: h})
			}
			if taken, waited := len(q.take(1)[0].items), time.Since(began); taken != c.taken || waited != c.waited {
				t.Errorf("%s: took %d after %s, want %d after %s", name, taken, waited, c.taken, c.waited)
			}
		})
	}
}
