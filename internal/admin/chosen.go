package admin

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// Chosen is exactly the events that a filter selected at one moment. It lets an action
// take what the operator has seen, however much later and in whichever process.
type Chosen struct {
	at   time.Time
	seqs []span
}

// span is the sequence numbers from first up to end, which is not one of them.
type span struct{ first, end int64 }

// spansOf takes its numbers in rising order.
func spansOf(seqs []int64) (spans []span) {
	for _, seq := range seqs {
		if last := len(spans) - 1; last >= 0 && seq <= spans[last].end {
			spans[last].end = seq + 1
		} else {
			spans = append(spans, span{seq, seq + 1})
		}
	}
	return spans
}

func addSeqs(c *statement.Where, spans []span) {
	ranges := make([]string, len(spans))
	for i, s := range spans {
		ranges[i] = fmt.Sprintf("[%d,%d)", s.first, s.end)
	}
	c.Add("seq <@ ?::int8multirange", "{"+strings.Join(ranges, ",")+"}")
}

const (
	chooseSQL = `SELECT clock_timestamp(), ARRAY(SELECT seq FROM {{schema}}.parked WHERE %s ORDER BY seq)`
	// An event that somebody has acted on since is no longer what was seen. So a request that
	// is sent twice does not replay what has died again. A failover can set the sequence back.
	untouchedSQL = `parked_at <= ? AND NOT EXISTS (SELECT FROM {{schema}}.audit a
		WHERE a.event_id = parked.event_id COLLATE "default" AND a.group_name = parked.group_name AND a.at > ? AND a.action <> 'outcome' OFFSET 0)`
)

// Choose returns the events that f selects now.
func (s *Store) Choose(ctx context.Context, f Filter) (Chosen, error) {
	where, err := s.where(ctx, f)
	if err != nil {
		return Chosen{}, err
	}
	return one(query(ctx, s, func(row pgx.CollectableRow) (c Chosen, err error) {
		var seqs []int64
		err = row.Scan(&c.at, &seqs)
		c.seqs = spansOf(seqs)
		return c, err
	}, fmt.Sprintf(chooseSQL, where), where.Args...))
}

// Len is how many events were chosen.
func (c Chosen) Len() (events int64) {
	for _, s := range c.seqs {
		events += s.end - s.first
	}
	return events
}

// String is a form for ParseChosen that is safe in a URL and a shell. It takes about
// three bytes for each run of events that were parked one after the other.
func (c Chosen) String() string {
	packed := binary.BigEndian.AppendUint64(nil, uint64(c.at.UnixMicro()))
	packed = binary.AppendVarint(packed, int64(len(c.seqs)))
	var end int64
	for _, s := range c.seqs {
		packed = binary.AppendVarint(binary.AppendVarint(packed, s.first-end), s.end-s.first)
		end = s.end
	}
	return base64.RawURLEncoding.EncodeToString(packed)
}

var errNotChosen = errors.New("the list of chosen events is damaged or cut short: choose them again")

// ParseChosen is the reverse of String.
func ParseChosen(text string) (Chosen, error) {
	const stampBytes = 8
	packed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(packed) < stampBytes {
		return Chosen{}, errNotChosen
	}
	c := Chosen{at: time.UnixMicro(int64(binary.BigEndian.Uint64(packed)))} //nolint:gosec // checked below
	var numbers []int64
	for packed = packed[stampBytes:]; len(packed) > 0; {
		n, size := binary.Varint(packed)
		if size <= 0 || n < 0 {
			return Chosen{}, errNotChosen
		}
		numbers = append(numbers, n)
		packed = packed[size:]
	}
	if len(numbers)%2 != 1 || numbers[0] != int64(len(numbers)/2) || c.at.Year() < 1970 || c.at.Year() > 9999 {
		return Chosen{}, errNotChosen
	}
	var end int64
	for rest := numbers[1:]; len(rest) > 0; rest = rest[2:] {
		gap, length := rest[0], rest[1]
		if gap > math.MaxInt64-end || length > math.MaxInt64-end-gap {
			return Chosen{}, errNotChosen
		}
		c.seqs = append(c.seqs, span{end + gap, end + gap + length})
		end += gap + length
	}
	return c, nil
}
