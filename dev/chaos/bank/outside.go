package bank

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/dlq"
)

// Outside stands for other systems: a journal of what they see, and a provider that may be
// down. Both are files, which no fault touches and no transaction rolls back.
type Outside struct {
	Journal *os.File
	outage  string
}

// OpenOutside opens the one that is kept in dir.
func OpenOutside(dir string) (*Outside, error) {
	journal, err := os.OpenFile(filepath.Join(filepath.Clean(dir), "journal.log"), os.O_CREATE|os.O_APPEND|os.O_RDWR, 0o600)
	return &Outside{Journal: journal, outage: filepath.Join(dir, "outage")}, err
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

// StopProvider begins an outage.
func (o *Outside) StopProvider() error { return os.WriteFile(o.outage, nil, 0o600) }

// StartProvider ends it.
func (o *Outside) StartProvider() error { return os.Remove(o.outage) }

func (o *Outside) callProvider() error {
	if _, err := os.Stat(o.outage); err == nil {
		o.Note(check.Sighting{Act: check.Refused})
		return dlq.Unavailable(errors.New("the provider is down"), 0)
	}
	return nil
}
