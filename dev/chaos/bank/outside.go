package bank

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/dlq"
)

// Outside stands for all that is not in Postgres: a journal of what other systems see, and the
// conditions in which the replicas run. Both are files, which no fault touches and no transaction rolls back.
type Outside struct {
	Journal *os.File
	dir     string
}

// Condition is something that the run begins and ends, and that replicas look for.
type Condition string

const (
	// ProviderDown makes the handlers that call the provider return dlq.Unavailable.
	ProviderDown Condition = "provider-down"
	// Closed ends the recurring events.
	Closed Condition = "closed"
)

// Mended lets a poisoned entry through, as a corrected program would.
func Mended(token int64) Condition { return Condition(fmt.Sprint("mended-", token)) }

// PoolBusy has a replica's other work take all the connections of its pool.
func PoolBusy(replica string) Condition { return Condition("pool-busy-" + replica) }

// OpenOutside opens the one that is kept in dir.
func OpenOutside(dir string) (*Outside, error) {
	journal, err := os.OpenFile(filepath.Join(filepath.Clean(dir), "journal.log"), os.O_CREATE|os.O_APPEND|os.O_RDWR, 0o600)
	return &Outside{Journal: journal, dir: dir}, err
}

// Note appends to the journal, in one write. It ends the process if it cannot: a journal
// with a hole could hide a breach.
func (o *Outside) Note(s check.Sighting) {
	if s.At = time.Now(); s.PID == 0 {
		s.PID = os.Getpid()
	}
	if err := json.NewEncoder(o.Journal).Encode(s); err != nil {
		log.Fatal(err)
	}
}

// BusiestWorker returns the id of the process that has done the most work of late, or 0.
func (o *Outside) BusiestWorker() (pid int) {
	tail := make([]byte, 4096)
	size, _ := o.Journal.Seek(0, io.SeekEnd)
	n, _ := o.Journal.ReadAt(tail, max(0, size-int64(len(tail))))
	work := map[int]int{}
	for line := range bytes.Lines(tail[:n]) {
		var s check.Sighting
		if json.Unmarshal(line, &s) == nil && s.Act == check.Worked {
			if work[s.PID]++; work[s.PID] > work[pid] {
				pid = s.PID
			}
		}
	}
	return pid
}

func (o *Outside) file(c Condition) string { return filepath.Join(o.dir, string(c)) }

// Begin makes a condition hold.
func (o *Outside) Begin(c Condition) error { return os.WriteFile(o.file(c), nil, 0o600) }

// End undoes Begin.
func (o *Outside) End(c Condition) error { return os.Remove(o.file(c)) }

// Is reports whether a condition holds.
func (o *Outside) Is(c Condition) bool {
	_, err := os.Stat(o.file(c))
	return err == nil
}

func (o *Outside) callProvider() error {
	if o.Is(ProviderDown) {
		o.Note(check.Sighting{Act: check.Refused})
		return dlq.Unavailable(errors.New("the provider is down"), 0)
	}
	return nil
}
