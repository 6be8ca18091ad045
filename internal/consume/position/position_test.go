package position

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// scripted is topic t, of one partition, and group g's Tracker. It stages the orders of
// events that real brokers show only by chance; eventctl's tests use real ones.
type scripted struct {
	transport.History
	*Tracker
	pool      *pgxpool.Pool
	t         *testing.T
	state     transport.PartitionState
	epochEnds map[int32]int64
	oldest    time.Time
	meanwhile func()
}

func newScript(t *testing.T) *scripted {
	t.Parallel()
	pool, text := testenv.Schema(t)
	name, err := schema.Parse(text)
	testenv.Check(t, err)
	testenv.Check(t, schema.Migrate(t.Context(), pool, name))
	s := &scripted{Tracker: New(inboxdb.New(pool, name, "g")), pool: pool, t: t, epochEnds: map[int32]int64{}}
	s.create("A")
	return s
}

func (s *scripted) create(id string) {
	s.state = transport.PartitionState{Partition: transport.Partition{Topic: "t"}, TopicID: id, Commit: transport.NoCommit}
}

// at sets the log's end and the group's commit.
func (s *scripted) at(commit, end int64) {
	s.state.Commit = transport.Point{Offset: commit, Epoch: s.state.End.Epoch}
	s.state.End.Offset = end
}

// elect begins a new leader's epoch, with the log that it has.
func (s *scripted) elect(end int64) {
	s.epochEnds[s.state.End.Epoch] = end
	s.state.End = transport.Point{Offset: end, Epoch: s.state.End.Epoch + 1}
}

func (s *scripted) Partitions(context.Context, string, []string) ([]transport.PartitionState, error) {
	state := s.state
	if do := s.meanwhile; do != nil {
		s.meanwhile = nil
		do()
	}
	if state.Topic == "" {
		return nil, nil
	}
	return []transport.PartitionState{state}, nil
}

func (s *scripted) EpochEnd(_ context.Context, _ transport.Partition, epoch int32) (int64, error) {
	return s.epochEnds[epoch], nil
}

func (s *scripted) Scan(_ context.Context, _ string, _, _ map[int32]int64, each func(*message.Message) error) error {
	msg := message.NewMessage("", nil)
	msg.Metadata[transport.TimestampMetadata] = fmt.Sprint(s.oldest.UnixMilli())
	return each(msg)
}

// finds looks, and compares the losses with want: "expired 10-50; ...".
func (s *scripted) finds(mode Mode, want string) Sight {
	s.t.Helper()
	sight, err := s.Look(s.t.Context(), s, []string{"t"}, mode)
	testenv.Check(s.t, err)
	var got []string
	for _, l := range sight.Losses {
		if got = append(got, fmt.Sprintf("%s %d-%d", l.Cause, l.From, l.To)); l.Records != l.To-l.From {
			s.t.Errorf("%+v: the count is not that of the offsets", l)
		}
	}
	if strings.Join(got, "; ") != want {
		s.t.Fatalf("got %q, want %q", got, want)
	}
	return sight
}

func (s *scripted) gap(cause inboxdb.Cause, from, to int64) {
	s.t.Helper()
	testenv.Check(s.t, s.RecordGap(s.t.Context(), s, transport.Gap{Topic: "t", From: from, To: to, Cause: cause}))
}

func (s *scripted) accept() {
	s.exec(`UPDATE losses SET accepted = true`)
}

func (s *scripted) exec(sql string) {
	s.t.Helper()
	_, err := s.pool.Exec(s.t.Context(), sql)
	testenv.Check(s.t, err)
}

// suffixed reports whether a record with no id at the offset gets one.
func (s *scripted) suffixed(offset int64) bool {
	s.t.Helper()
	origins, err := s.Origins(s.t.Context())
	testenv.Check(s.t, err)
	r := envelope.Record{Topic: "t", Offset: offset, Headers: map[string]string{}}
	origins.Identify(r, s.state.TopicID)
	return strings.HasPrefix(r.Header(envelope.HeaderEventID), fmt.Sprintf("t/0/%d~", offset))
}

func TestExpiredRecordsAreCountedOnceWhoeverFindsThem(t *testing.T) {
	s := newScript(t)
	s.at(10, 200)
	s.state.First = 50
	s.finds(ReadOnly, "expired 10-50")
	s.finds(Stopped, "expired 10-50")
	s.state.First = 70
	s.finds(ReadOnly, "expired 10-70")
	s.gap(inboxdb.Expired, 10, 70)
	s.gap(inboxdb.Expired, 10, 70)
	s.at(200, 200)
	s.finds(ReadOnly, "expired 10-70")
}

func TestOnlyWhatExpiresAfterAnAcceptanceRaisesTheAlarmAgain(t *testing.T) {
	s := newScript(t)
	s.at(10, 200)
	s.state.First = 50
	s.finds(Accepting, "expired 10-50")
	s.accept()
	s.gap(inboxdb.Expired, 10, 50)
	s.finds(Stopped, "")
	s.state.First = 60
	s.gap(inboxdb.Expired, 10, 60)
	s.finds(Running, "expired 50-60")
}

func TestRecordsThatARunningGroupHadInMemoryAreNotLost(t *testing.T) {
	s := newScript(t)
	s.at(10, 60)
	s.state.First = 50
	s.finds(Running, "expired 10-50")
	s.at(60, 60)
	s.finds(Running, "")
}

func TestANewGroupLosesOnlyWhatExpiresAfterItsFirstLook(t *testing.T) {
	s := newScript(t)
	s.state.First, s.state.End.Offset = 500, 500
	s.finds(Starting, "")
	s.state.First, s.state.End.Offset = 600, 610
	s.finds(Starting, "expired 500-600")
	s.at(610, 610)
	s.finds(Running, "expired 500-600")
}

func TestARewindLosesNothingUnlessTheClaimsWentToo(t *testing.T) {
	s := newScript(t)
	s.at(100, 100)
	s.finds(Running, "")
	s.at(0, 100)
	s.state.First = 30
	if sight := s.finds(Stopped, ""); sight.Partitions[0].Resume != 30 {
		t.Errorf("got %+v", sight)
	}
	s.gap(inboxdb.Expired, 0, 30)
	testenv.Check(t, s.store.RewindPartitions(t.Context(), transport.Offsets{"t": {0: 30}}))
	s.finds(Stopped, "")
	s.state.First = 40
	s.finds(Stopped, "expired 30-40")
}

func TestATruncationShowsEvenAheadOfTheGroupAndAfterTheLogHasGrown(t *testing.T) {
	s := newScript(t)
	s.at(30, 100)
	s.finds(Running, "")
	s.elect(100)
	s.finds(Running, "")
	s.elect(50)
	s.state.End.Offset = 130
	s.finds(ReadOnly, "truncated 50-100")
	s.finds(Stopped, "truncated 50-100")
	if s.suffixed(49) || !s.suffixed(50) || !s.suffixed(129) {
		t.Error("the ids do not change at offset 50")
	}
}

func TestAnAcceptedTruncationStaysAcceptedUntilThereIsAnother(t *testing.T) {
	s := newScript(t)
	s.at(100, 100)
	s.elect(50)
	s.state.End.Offset = 130
	if sight := s.finds(Accepting, "truncated 50-100"); sight.Partitions[0].Resume != 50 {
		t.Errorf("got %+v", sight)
	}
	s.accept()
	s.finds(Stopped, "")
	s.gap(inboxdb.Truncated, 100, 50)
	s.at(130, 130)
	s.finds(Running, "")
	s.elect(50)
	s.finds(Running, "truncated 50-130")
}

func TestATruncationThatOnlyTheSubscriberSawIsRecorded(t *testing.T) {
	s := newScript(t)
	s.at(10, 10)
	s.finds(Running, "")
	s.elect(50)
	s.gap(inboxdb.Truncated, 100, 50)
	s.finds(ReadOnly, "truncated 50-100")
	if s.suffixed(49) || !s.suffixed(50) {
		t.Error("the ids do not change at offset 50")
	}
}

func TestAMissingTopicIsRecordedOnlyOnAcceptance(t *testing.T) {
	s := newScript(t)
	s.at(10, 30)
	s.finds(Running, "")
	there := s.state
	s.state.Topic = ""
	s.finds(Stopped, "deleted 10-30")
	s.state = there
	s.finds(Stopped, "")
	s.state.Topic = ""
	s.finds(Accepting, "deleted 10-30")
	s.accept()
	s.finds(Stopped, "")
	s.create("B")
	s.finds(Stopped, "")
	s.at(5, 5)
	s.finds(Running, "")
	s.create("C")
	s.finds(ReadOnly, "recreated 5-5")
	if !s.suffixed(0) {
		t.Error("a record of the new topic has the id of one in the first")
	}
}

func TestAnOlderSightOfTheLogDoesNotReplaceANewer(t *testing.T) {
	s := newScript(t)
	s.finds(Running, "")
	s.at(10, 10)
	s.meanwhile = func() {
		s.create("B")
		s.finds(Running, "recreated 0-0")
		s.accept()
	}
	s.finds(Running, "")
	s.finds(Running, "")
}

func TestClaimsOlderThanTheLogShowARecreationThatNobodySaw(t *testing.T) {
	for age, recreated := range map[time.Duration]bool{time.Minute: true, 2 * time.Hour: false} {
		t.Run(age.String(), func(t *testing.T) {
			s := newScript(t)
			s.exec(`INSERT INTO inbox VALUES (now() - interval '1 hour', 't/0/1', 'g', 'handled'), (now(), 't/01/1', 'g', 'handled')`)
			s.state.End.Offset = 3
			s.oldest = time.Now().Add(-age)
			if s.finds(Starting, ""); s.suffixed(0) != recreated {
				t.Errorf("suffixed is %t", !recreated)
			}
		})
	}
}

func TestOnlyARecordWithNoIDIsAnonymous(t *testing.T) {
	t.Parallel()
	for _, topic := range []string{"t", strings.Repeat("t", 249)} {
		for header, want := range map[string]bool{"Other": true, "event-id": false, "id": false} {
			for _, value := range []string{"1", "\x00"} {
				r := envelope.Record{Topic: topic, Offset: 1234567, Headers: map[string]string{header: value}}
				if Anonymous(r) != want {
					t.Errorf("%+v: got %t", r, !want)
				}
			}
		}
	}
}
