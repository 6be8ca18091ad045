package position

import (
	"testing"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

func TestWhereAGroupGoesOn(t *testing.T) {
	t.Parallel()
	const none, oldest = -1, -1
	stored := inboxdb.Position{TopicID: "A", At: transport.Point{Offset: 50}, Exact: true}
	migrated, ofOldTopic, passing := stored, stored, stored
	migrated.Exact, ofOldTopic.TopicID, passing.PassedUntil = false, "Z", 70
	for name, c := range map[string]struct {
		stored          *inboxdb.Position
		commit          int64
		database        string
		at, passedUntil int64
		moved           bool
	}{
		"a new group":                         {nil, none, "", oldest, 0, false},
		"expired offsets":                     {&stored, none, "", 50, 0, false},
		"a restore":                           {&stored, 90, "this", 50, 0, false},
		"a restore to before the first read":  {nil, 90, "this", oldest, 0, false},
		"a restore of format 2":               {&migrated, 90, "that", 50, 0, false},
		"a move without the tables":           {nil, 90, "that", 90, 0, true},
		"an adoption":                         {nil, 90, "", 90, 0, false},
		"an upgrade":                          {&migrated, 90, "", 90, 0, false},
		"an upgrade after offsets expired":    {&migrated, none, "", 50, 0, false},
		"a rewind with Kafka's tools":         {&stored, 10, "", 10, 0, false},
		"another client has committed ahead":  {&stored, 90, "", 50, 90, false},
		"a restart while that is looked into": {&passing, 50, "this", 50, 70, false},
		"a recreated topic":                   {&ofOldTopic, none, "", oldest, 0, false},
	} {
		positions := inboxdb.Positions{Database: "this", Stored: map[transport.Partition]inboxdb.Position{}}
		if c.stored != nil {
			positions.Stored[transport.Partition{}] = *c.stored
		}
		assigned := transport.Assignment{TopicID: "A", Commit: transport.Point{Offset: c.commit, Epoch: -1}, Database: c.database}
		got, moved := Resume(assigned, positions)
		if got.At.Offset != c.at || got.PassedUntil != c.passedUntil || moved != c.moved {
			t.Errorf("%s: got %+v, moved: %t", name, got, moved)
		}
	}
}
