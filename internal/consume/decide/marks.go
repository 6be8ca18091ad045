package decide

import "github.com/kazmaps/eventkit/internal/consume/park"

// Marks holds, for each topic, the stamp of a parked event: the group has consumed all
// that the topic held when that event was parked. Since an event reaches the broker only
// after its predecessors, one of theirs that is still unseen will never come from that
// topic. A Marks is replaced, never changed.
type Marks map[string]park.Stamp

// awaited returns the first of the topics that may still deliver. With none, it
// returns any of them and false.
func (m Marks) awaited(topics []string, parked park.Stamp) (topic string, open bool) {
	for _, topic := range topics {
		if !m[topic].Covers(parked) {
			return topic, true
		}
	}
	return topics[0], false
}
