package console

import "github.com/kazmaps/eventkit/internal/admin"

// chart is the events that a group handled in each minute of the last hour.
type chart struct {
	Bars        []bar
	Total, Peak int64
	// Partial says that some minutes are not fully counted yet.
	Partial bool
}

// bar is placed in a picture 600 wide and 100 high.
type bar struct {
	admin.Minute
	X, Y, Height int64
}

func newChart(hour []admin.Minute) (c chart) {
	for _, m := range hour {
		c.Total += m.Handled
		c.Peak = max(c.Peak, m.Handled)
		c.Partial = c.Partial || m.Partial
	}
	for i, m := range hour {
		b := bar{Minute: m, X: int64(10 * i)}
		if m.Handled > 0 {
			b.Height = max(2, 100*m.Handled/c.Peak) // one event can be told from none
		}
		b.Y = 100 - b.Height
		c.Bars = append(c.Bars, b)
	}
	return c
}
