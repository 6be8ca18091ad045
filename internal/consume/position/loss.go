package position

import (
	"cmp"
	"slices"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Merged sorts losses, and joins those of one partition and cause without counting an offset twice.
func Merged(losses []inboxdb.Loss) (joined []inboxdb.Loss) {
	kind := func(a, b inboxdb.Loss) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.TopicID, b.TopicID))
	}
	slices.SortStableFunc(losses, func(a, b inboxdb.Loss) int { return cmp.Or(kind(a, b), cmp.Compare(a.From, b.From)) })
	for _, l := range losses {
		if len(joined) == 0 || kind(joined[len(joined)-1], l) != 0 {
			joined = append(joined, l)
			continue
		}
		last := &joined[len(joined)-1]
		last.Records += max(0, l.To-max(l.From, last.To))
		last.To = max(last.To, l.To)
	}
	return joined
}
