package position

import (
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Resume says where a group goes on in a partition that it was just assigned. Postgres says where
// the group is; Kafka's commit counts only if it is another client's, or if Postgres knows nothing.
// moved means that the commit is that of a database whose tables the service has left behind.
func Resume(a transport.Assignment, positions inboxdb.Positions) (_ inboxdb.Position, moved bool) {
	next := inboxdb.Position{Partition: a.Partition, TopicID: a.TopicID, At: a.Commit, Exact: true}
	stored, isStored := storedIn(positions, a)
	foreign := a.Commit != transport.NoCommit && a.Database == ""

	switch {
	case isStored && !foreign:
		// So a restore, a failover or expired offsets mend themselves.
		next.At, next.PassedUntil = stored.At, stored.PassedUntil
	case !isStored && a.Database == positions.Database:
		// This database has gone back to before it read the partition.
		next.At = transport.NoCommit
	case !isStored || !stored.Exact:
		// The group is new, adopted or upgraded, or has moved.
		moved = a.Database != ""
	case a.Commit.Offset > stored.At.Offset:
		// The other client may have applied what lies between. We read that too, but only to
		// find the records that have no claim.
		next.At, next.PassedUntil = stored.At, a.Commit.Offset
	}
	return next, moved
}

// storedIn returns the partition's stored position, unless that is in an earlier topic of the same name.
func storedIn(positions inboxdb.Positions, a transport.Assignment) (inboxdb.Position, bool) {
	stored, isStored := positions.Stored[a.Partition]
	replaced := stored.TopicID != "" && a.TopicID != "" && stored.TopicID != a.TopicID
	return stored, isStored && !replaced
}

// standing is the point from which the group will next run records.
func standing(now transport.PartitionState, positions inboxdb.Positions) transport.Point {
	next, _ := Resume(transport.Assignment{Partition: now.Partition, TopicID: now.TopicID, Commit: now.Commit, Database: now.Database}, positions)
	if next.PassedUntil > next.At.Offset && next.PassedUntil > 0 {
		return transport.Point{Offset: next.PassedUntil, Epoch: -1}
	}
	return next.At
}
