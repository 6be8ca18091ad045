package park

import (
	"time"

	"github.com/jackc/pgx/v5"
)

const markRepairSQL = `UPDATE {{schema}}.parked SET replay_id = $3 WHERE group_name = $1 AND event_id = $2`

// QueueRepair adds the statements that park an event which the group has missed, due
// after delay. Its outcome will refer to the audit row. The caller holds the aggregate's
// lock, and has seen that the event is neither parked nor finished.
func (s *Store) QueueRepair(batch *pgx.Batch, e *Event, delay time.Duration, auditID int64) {
	batch.Queue(s.sql.forget, s.group, e.ID) // its record as absent, if any
	batch.Queue(s.sql.hold, s.holdArgs(e, Hold{State: Waiting, Due: true, Delay: delay})...)
	batch.Queue(s.schema.SQL(markRepairSQL), s.group, e.ID, auditID)
}
