package admin

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Chosen is exactly the events that a filter selected at one moment. It lets an action
// take what the operator has seen, however much later and in whichever process.
type Chosen struct {
	at   time.Time
	seqs []inboxdb.Span
}

// spansOf takes its numbers in rising order. It never returns nil, which would select everything.
func spansOf(seqs []int64) []inboxdb.Span {
	spans := []inboxdb.Span{}
	for _, seq := range seqs {
		if last := len(spans) - 1; last >= 0 && seq <= spans[last].End {
			spans[last].End = seq + 1
		} else {
			spans = append(spans, inboxdb.Span{First: seq, End: seq + 1})
		}
	}
	return spans
}

func (c Chosen) spans() []inboxdb.Span { return append([]inboxdb.Span{}, c.seqs...) }

// Choose returns the events that f selects now.
func (s *Store) Choose(ctx context.Context, f Filter) (Chosen, error) {
	selection, err := s.selection(ctx, f)
	if err != nil {
		return Chosen{}, err
	}
	return s.choose(ctx, selection)
}

func (s *Store) choose(ctx context.Context, selection inboxdb.Selection) (Chosen, error) {
	seqs, at, err := s.Seqs(ctx, selection)
	return Chosen{at, spansOf(seqs)}, err
}

// ChooseFor is Choose for an action on all that f selects. A replay leaves out, and counts, the late
// events and those whose writes may be committed, unless f names them by their ids or their cause.
func (s *Store) ChooseFor(ctx context.Context, verb Verb, f Filter) (c Chosen, leftOut int64, err error) {
	all, err := s.Choose(ctx, f)
	if err != nil || verb != Replay || f.Cause != "" || len(f.IDs) > 0 {
		return all, 0, err
	}
	c, err = s.choose(ctx, inboxdb.Selection{Group: f.Group, Seqs: all.spans(), SafeToReplay: true})
	if err != nil {
		return Chosen{}, 0, err
	}
	c.at = all.at
	stillThere, err := s.CountSelected(ctx, inboxdb.Selection{Group: f.Group, Seqs: all.spans()})
	return c, max(0, stillThere-c.Len()), err
}

// Len is how many events were chosen.
func (c Chosen) Len() (events int64) {
	for _, s := range c.seqs {
		events += s.End - s.First
	}
	return events
}

// String is a form for ParseChosen that is safe in a URL and a shell. It takes about
// three bytes for each run of events that were stored one after the other.
func (c Chosen) String() string {
	packed := binary.BigEndian.AppendUint64(nil, uint64(c.at.UnixMicro()))
	packed = binary.AppendVarint(packed, int64(len(c.seqs)))
	var end int64
	for _, s := range c.seqs {
		packed = binary.AppendVarint(binary.AppendVarint(packed, s.First-end), s.End-s.First)
		end = s.End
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
		c.seqs = append(c.seqs, inboxdb.Span{First: end + gap, End: end + gap + length})
		end += gap + length
	}
	return c, nil
}
