package dispatch

import "time"

const (
	// horizon is how much work a line holds for each worker. More would be hoarded from other replicas.
	horizon = 200 * time.Millisecond
	// maxRun bounds the events of one lease, and maxAhead those that wait beyond the free workers' tasks.
	maxRun   = 250
	maxAhead = 2000
	// maxBytes bounds the records that wait in a line.
	maxBytes = 32 << 20
)

// Room is how much more a line can begin soon.
type Room struct {
	// Events is 0 while the line has at least half of what it could hold.
	Events int
	// Run is the most events that one lease should have.
	Run int
	// FreeWorkers could begin a task now.
	FreeWorkers int
	// Waiting counts the events that the line has.
	Waiting int
}

// Room goes by how long the line's events have lately taken. Until that is known, there is room
// only for the workers that are free.
func (l *Line[L]) Room() Room {
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	if l.service == nil || l.stopping {
		return Room{}
	}
	room := Room{Run: 1, FreeWorkers: l.free(), Waiting: l.waitingEvents()}
	perTask := 1
	if l.config.Batch {
		perTask, room.Run = l.config.Size, l.config.Size
	}
	now, ahead := room.FreeWorkers*perTask, 0
	if l.perEvent > 0 {
		perWorker := float64(horizon) / float64(l.perEvent)
		ahead = int(min(float64(l.running+room.FreeWorkers)*perWorker, maxAhead))
		room.Run = max(room.Run, int(min(perWorker, maxRun)))
	}
	// Leases wait although workers are free while the gate is closed, or a batch lingers.
	if room.Waiting < now+(ahead+1)/2 && l.waitingBytes() < maxBytes {
		room.Events = now + ahead - room.Waiting
	}
	return room
}

func (l *Line[L]) waitingBytes() (bytes int) {
	for _, p := range l.waiting {
		bytes += p.Lease.Bytes()
	}
	return bytes
}

// measure takes in how long an event has taken.
func (l *Line[L]) measure(took time.Duration) {
	if l.perEvent == 0 {
		l.perEvent = took
	}
	l.perEvent = max(time.Microsecond, (7*l.perEvent+took)/8)
}
